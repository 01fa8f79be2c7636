"""Runs one planned pod: its init containers in turn, and then its containers. Sidecars are stopped last."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from slipway.errors import UserError
from slipway.kube.logs import LogSource
from slipway.kube.objects import ChildMetadata, Json
from slipway.kube.pods import STOP_DEADLINE, Condition, Pod, PodSpec, PodStatus
from slipway.local.container import Container
from slipway.local.probes import Prober
from slipway.local.sandbox import Sandbox
from slipway.output.lines import Bars

# Kubernetes waits 30 s, which is too long for someone who has just pressed Ctrl-C.
DEFAULT_GRACE = 10


class LocalPod:
    """One pod on this machine. It starts as soon as it is constructed.

    It calls `emit` for each line of output, and `changed` whenever `observe` would show something new.
    """

    def __init__(
        self,
        manifest: Json,
        sandbox: Sandbox,
        emit: Callable[[LogSource, str | Bars], None],
        changed: Callable[[], None],
    ) -> None:
        self._metadata = msgspec.convert(manifest["metadata"], ChildMetadata)
        self._spec = manifest["spec"]
        self._sandbox = sandbox
        self._changed = changed
        self._status = PodStatus()
        self._told_to_stop = False
        name = self._metadata.name
        grace = self._spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE)

        def make_container(spec: Json, ambiguous: bool) -> Container:
            prober = Prober(
                partial(sandbox.answers, spec["name"]),
                partial(sandbox.launch_inside, spec["name"]),
                sandbox.exec_allowance,
            )
            output = partial(emit, LogSource(name, spec["name"], ambiguous))
            return Container(spec, partial(sandbox.start, spec["name"]), prober, grace, output, changed)

        # A line of output names its container, unless that is the pod's only main one.
        has_several = len(self._spec["containers"]) > 1
        self._init = [make_container(spec, ambiguous=True) for spec in self._spec.get("initContainers", ())]
        self._main = [make_container(spec, ambiguous=has_several) for spec in self._spec["containers"]]
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: changed())

    @property
    def gone(self) -> bool:
        """Whether it has been deleted, and all of its processes have ended."""
        return self.task.done() and self._metadata.deletion_timestamp is not None

    def observe(self) -> Pod:
        """The pod as the API server would show it."""
        ready = all(container.ready for container in self._main)
        status = replace(
            self._status,
            conditions=(Condition("Ready", str(ready)),),
            init_container_statuses=tuple(container.status for container in self._init),
            container_statuses=tuple(container.status for container in self._main),
        )
        return Pod(self._metadata, status, PodSpec(STOP_DEADLINE if self._told_to_stop else None))

    def stop(self) -> None:
        """End its containers, but stay to be observed."""
        self._told_to_stop = True
        self._expire()
        self._changed()

    def delete(self, *, at_once: bool = False) -> None:
        if self._metadata.deletion_timestamp is None:
            self._metadata = replace(self._metadata, deletion_timestamp=datetime.now(UTC))
            self._changed()
        self._stop(at_once=at_once)

    def _stop(self, *, at_once: bool = False) -> None:
        for container in (*self._init, *self._main):
            container.stop(at_once=at_once)

    def _expire(self) -> None:
        self._status = replace(
            self._status, reason="DeadlineExceeded", message="it ran past its activeDeadlineSeconds"
        )
        self._stop()

    async def _run(self) -> None:
        seconds = self._spec.get("activeDeadlineSeconds")
        timer = asyncio.get_running_loop().call_later(seconds, self._expire) if seconds else None
        try:
            await self._sandbox.prepare()
            await self._run_containers()
        except* (OSError, UserError) as errors:
            self._status = replace(self._status, reason="CannotStart", message=str(errors.exceptions[0]))
        await self._sandbox.remove()
        if timer:
            timer.cancel()
        succeeded = all(container.succeeded for container in self._main) and not self._status.reason
        self._status = replace(self._status, phase="Succeeded" if succeeded else "Failed")

    async def _run_containers(self) -> None:
        policy = self._spec.get("restartPolicy", "Always")
        async with asyncio.TaskGroup() as tasks:
            if await self._initialize(tasks, policy):
                self._status = replace(self._status, phase="Running")
                running = {tasks.create_task(container.run(policy)) for container in self._main}
                while running:
                    _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    if running:
                        # The end of the last container is reported together with the pod's own.
                        self._changed()
            # Only sidecars can still be running.
            self._stop()

    async def _initialize(self, tasks: asyncio.TaskGroup, policy: str) -> bool:
        """Run the init containers in turn, and leave sidecars running. Return whether all succeeded."""
        for container, spec in zip(self._init, self._spec.get("initContainers", ()), strict=True):
            if spec.get("restartPolicy") == "Always":
                tasks.create_task(container.run("Always"))
                await container.started.wait()
            else:
                await container.run("Never" if policy == "Never" else "OnFailure")
                if not container.succeeded:
                    return False
        return True
