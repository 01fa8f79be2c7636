"""Runs one container as the kubelet would: probes, restarts and their growing pauses."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from slipway.kube.objects import Json
from slipway.kube.pods import KILLED_BY_PROBE, ContainerState, ContainerStatus, Running, Terminated, Waiting
from slipway.local.probes import Prober
from slipway.local.sandbox import Execution
from slipway.output.lines import Bars

_FIRST_PAUSE = 1
_LONGEST_PAUSE = 60
# After a run of this many seconds, the pause before a restart is the first one again.
_FORGIVEN_AFTER = 600
# How much of a log the kubelet copies into a termination message.
_MESSAGE_LINES = 80
_MESSAGE_LENGTH = 2048


class Container:
    """One container of a local pod. It calls `emit` for each line of output, and `changed` for news."""

    def __init__(
        self,
        spec: Json,
        start: Callable[[], Awaitable[Execution]],
        prober: Prober,
        grace: float,
        emit: Callable[[str | Bars], None],
        changed: Callable[[], None],
    ) -> None:
        self.status = ContainerStatus(spec["name"], state=ContainerState(waiting=Waiting("PodInitializing")))
        self.started = asyncio.Event()
        self.ready = False
        self._spec = spec
        self._start = start
        self._prober = prober
        self._grace = grace
        self._emit = emit
        self._changed = changed
        self._execution: Execution | None = None
        self._stopped = asyncio.Event()
        self._last_lines: deque[str] = deque(maxlen=_MESSAGE_LINES)
        self._killed_by_probe = False

    @property
    def succeeded(self) -> bool:
        end = self.status.state.terminated
        return end is not None and not end.failed

    def stop(self, *, at_once: bool = False) -> None:
        if at_once:
            self._grace = 0
        self._stopped.set()
        if self._execution:
            self._execution.stop(self._grace)

    async def run(self, restart_policy: str) -> None:
        """Run the command until it is stopped, or until the policy calls for no restart."""
        pause = _FIRST_PAUSE
        now = asyncio.get_running_loop().time
        while not self._stopped.is_set():
            began = now()
            end = ContainerState(terminated=await self._run_once())
            self.ready = False
            self.status = replace(self.status, state=end)
            is_done = restart_policy == "Never" or (restart_policy == "OnFailure" and self.succeeded)
            if is_done or self._stopped.is_set():
                break
            self._update(state=ContainerState(waiting=Waiting("CrashLoopBackOff")), last_state=end)
            if now() - began > _FORGIVEN_AFTER:
                pause = _FIRST_PAUSE
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        # Nobody must go on waiting for a start that will not come.
        self.started.set()

    async def _run_once(self) -> Terminated:
        execution = await self._start()
        self._execution = execution
        if self._stopped.is_set():
            execution.stop(self._grace)
        restarts = self.status.restart_count
        if self.status.last_state.terminated:
            restarts += 1
        started_at = datetime.now(UTC)
        self._update(state=ContainerState(running=Running(started_at)), restart_count=restarts)
        self._last_lines.clear()
        self._killed_by_probe = False
        probing = asyncio.create_task(self._probe(execution))
        try:
            code, reason, message = await execution.wait(self._line)
        finally:
            probing.cancel()
            self._execution = None
        quotes_log = code and self._spec.get("terminationMessagePolicy") == "FallbackToLogsOnError"
        if quotes_log and not message:
            message = "\n".join(self._last_lines)[-_MESSAGE_LENGTH:]
        if not reason:
            reason = "Error" if code else "Completed"
        if self._killed_by_probe:
            reason = KILLED_BY_PROBE
        return Terminated(code, reason, datetime.now(UTC), message, started_at)

    def _line(self, output: str | Bars) -> None:
        if isinstance(output, str):
            self._last_lines.append(output[-_MESSAGE_LENGTH:])
        self._emit(output)

    async def _probe(self, execution: Execution) -> None:
        startup = self._spec.get("startupProbe")
        if startup and not await anext(self._prober.verdicts(startup, eager=True)):
            self._give_up(execution, "startup")
            return
        self.started.set()
        await asyncio.gather(self._track_readiness(), self._track_liveness(execution))

    async def _track_readiness(self) -> None:
        if probe := self._spec.get("readinessProbe"):
            async for verdict in self._prober.verdicts(probe, eager=True):
                self._set_ready(verdict)
        self._set_ready(True)

    async def _track_liveness(self, execution: Execution) -> None:
        if probe := self._spec.get("livenessProbe"):
            async for verdict in self._prober.verdicts(probe, eager=False):
                if not verdict:
                    self._give_up(execution, "liveness")
                    break

    def _give_up(self, execution: Execution, probe: str) -> None:
        self._emit(f"slipway: the {probe} probe failed; stopping this container")
        self._killed_by_probe = True
        execution.stop(self._grace)

    def _set_ready(self, ready: bool) -> None:
        if ready != self.ready:
            self.ready = ready
            self._changed()

    def _update(self, **changes: object) -> None:
        self.status = replace(self.status, **changes)
        self._changed()
