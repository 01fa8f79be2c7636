"""Runs every workload of a set of files on this machine, side by side or one after another."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from slipway.api.annotations import predecessor
from slipway.errors import RejectedError, UserError
from slipway.kube.objects import Json, Workload, to_json
from slipway.local.control import listening
from slipway.local.edits import taking_edits
from slipway.local.gpus import GpuLender
from slipway.local.host import DATA_KINDS, Host
from slipway.local.preflight import Preflight
from slipway.local.runner import Runner
from slipway.local.runtimes import first_choice, second_choice
from slipway.local.sandbox import ContainerRuntime
from slipway.local.scratch import scratch_folder
from slipway.local.services import check_local_ports, with_installed_runtimes
from slipway.local.store import Run, Store
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.settings import Settings
from slipway.planning.summary import State, Summary
from slipway.registry.bundle import Bundle
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS, definition_of
from slipway.registry.summaries import summarize
from slipway.serving.graph.steps import needs_service

# Kinds that are not Slipway's own, but that a local run reads.
_READ_HERE = (*DATA_KINDS, "PersistentVolumeClaim", "ServiceAccount", "HardwareProfile", "AcceleratorProfile")
# A kind, a namespace and a name.
_Key = tuple[str, str, str]


@dataclass
class LocalSession:
    """The workloads that were submitted together. They share Secrets and cores, and may wait for each other.

    Call `start` in a running event loop, and `close` afterwards even if `start` raised.
    """

    bundle: Bundle
    watcher: Watcher
    # Where processes start, and where `.slipway/` is kept.
    folder: Path
    claims: Mapping[str, Path] = field(default_factory=dict)
    # Whether to use an engine. None means only if a container has no command.
    containers: bool | None = None
    # Is told of each workload that a later command has edited, with the files as they are then.
    on_edit: Callable[[Run, Workload, Bundle], None] = lambda run, workload, bundle: None
    _runners: dict[_Key, Runner] = field(default_factory=dict)
    # By the workload's UID.
    _tasks: dict[str, asyncio.Task[Outcome]] = field(default_factory=dict)
    _noted: set[str] = field(default_factory=set)
    _cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def start(self, make_room: Callable[[], Awaitable[None]]) -> list[tuple[Run, Workload]]:
        """Check that every workload can run here, and then start them all. Return each with its record.

        `make_room` stops the runs that these replace. It is called only once every check has passed.
        """
        scratch = self._cleanup.enter_context(scratch_folder())
        host, preflight = self._choose_runtime(scratch)
        runtime = host.runtime
        host.store.prepare()
        self._cleanup.push_async_callback(runtime.close)
        await runtime.open(preflight.pod_specs)
        await make_room()
        check_local_ports(self.bundle)
        self._note_differences_from_a_cluster(preflight, runtime)
        for _, workload in self.bundle.workloads:
            templates = preflight.templates[workload.metadata.uid]
            self._runners[_key(workload)] = Runner(workload, templates, host, self.watcher)
        for runner in self._runners.values():
            runner.on_new_status = partial(self._wake_all_but, runner)
            self._tasks[runner.workload.metadata.uid] = asyncio.create_task(self._run(runner))
        runs = [runner.record for runner in self._runners.values()]
        self._cleanup.enter_context(listening(runs, scratch, self._stop))
        if self._has_a_service():
            await self._cleanup.enter_async_context(taking_edits(runs, scratch, partial(self._edit, host)))
        return [(runner.record, runner.workload) for runner in self._runners.values()]

    def has(self, workload: Workload) -> bool:
        return workload.metadata.uid in self._tasks

    async def wait(self, workload: Workload) -> Outcome:
        """Wait until the workload's last process has gone. Cancelling the wait leaves it running."""
        return await asyncio.shield(self._tasks[workload.metadata.uid])

    def interrupt(self) -> None:
        """Ask the processes to stop. Asked a second time, kill them."""
        for runner in self._runners.values():
            runner.interrupt("was interrupted")

    async def close(self) -> None:
        """Stop what still runs, wait for it, and remove the folder that holds the Secrets."""
        async with self._cleanup:
            for runner in self._runners.values():
                if not runner.interrupted:
                    runner.interrupt("was interrupted")
            # An error belongs to whoever waits for that workload.
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _stop(self, uid: str) -> None:
        """For `slipway stop`. A second request kills nothing, since a checkpoint may be under way."""
        for runner in self._runners.values():
            if runner.workload.metadata.uid == uid and not (runner.interrupted or runner.over):
                runner.record.mark_stopped()
                runner.interrupt("was stopped")

    def _edit(self, host: Host, edited: Bundle) -> None:
        """Give running services their new specs. As on a cluster, objects that the files omit stay."""
        others = {_identity(each.value, self.bundle.namespace): each for each in self.bundle.others}
        others |= {_identity(each.value, edited.namespace): each for each in edited.others}
        if edited.namespace != self.bundle.namespace:
            raise UserError(f"it was started in namespace {self.bundle.namespace}")
        edited = replace(edited, others=list(others.values()))
        trial = replace(host, data=dict(host.data))
        _give_objects(trial, edited)
        edited = with_installed_runtimes(edited, trial, self.watcher.note)
        running = [to_json(runner.workload) for runner in self._runners.values()]
        _give_services(trial, [*running, *edited.services()])
        preflight = Preflight(edited, trial)
        for _, workload in edited.workloads:
            self._runners[_key(workload)].check_edit(workload)

        _give_objects(host, edited)
        host.lookup = trial.lookup
        self.bundle = replace(self.bundle, others=edited.others)
        for _, workload in edited.workloads:
            runner = self._runners[_key(workload)]
            runner.edit(workload, preflight.templates[workload.metadata.uid])
            self.on_edit(runner.record, workload, edited)

    def _choose_runtime(self, scratch: Path) -> tuple[Host, Preflight]:
        try:
            return self._check(first_choice(self.containers, self.watcher.note), scratch)
        except RejectedError as refusal:
            runtime = second_choice(refusal, self.watcher.note) if self.containers is None else None
            if runtime is None:
                raise
        return self._check(runtime, scratch)

    def _has_a_service(self) -> bool:
        return any(KINDS[workload.kind].long_running for _, workload in self.bundle.workloads)

    def _check(self, runtime: ContainerRuntime, scratch: Path) -> tuple[Host, Preflight]:
        """Fit the bundle to this runtime. If it cannot run there, it is left as it was."""
        gpus = GpuLender()
        settings = Settings(runtime.capabilities)
        # Looking for GPUs can take seconds, and decides only which image a service gets.
        if runtime.capabilities.runs_images and self._has_a_service():
            settings = Settings(runtime.capabilities, has_gpus=bool(gpus.pool.gpus))
        lookup = FileLookup((), self.bundle.namespace, settings, self._summary_of)
        host = Host(Store(self.folder), scratch, lookup, self.folder, runtime, self.claims, gpus=gpus)
        _give_objects(host, self.bundle)
        bundle = with_installed_runtimes(self.bundle, host, self.watcher.note)
        _give_services(host, bundle.services())
        preflight = Preflight(bundle, host)
        self.bundle = bundle
        return host, preflight

    async def _run(self, runner: Runner) -> Outcome:
        metadata = runner.workload.metadata
        kind, name = predecessor(metadata.annotations) or ("", "")
        before = self._runners.get((kind, metadata.namespace, name))
        outcome = await runner.run(lambda: before is not None and not before.over)
        if KINDS[runner.workload.kind].long_running and not runner.has_served:
            self._go_on_without(runner, outcome)
        self._wake_all_but(runner)
        return outcome

    def _go_on_without(self, service: Runner, outcome: Outcome) -> None:
        """End the graphs that would wait for ever for a service that never loaded."""
        title = f"{service.workload.kind} {service.workload.metadata.name}"
        for other in self._runners.values():
            is_starting = not (other.over or other.interrupted or other.has_served)
            if is_starting and needs_service(other.workload, service.workload):
                other.interrupt(f"cannot go on: the {title} did not start")
        # The summary comes only when the last workload has ended, which a service never does by itself.
        if any(not (other.over or other.interrupted) for other in self._runners.values()):
            verdict = outcome.abandoned or f"Failed: {service.summary().message}"
            self.watcher.note(f"{title} {verdict}")

    def _wake_all_but(self, runner: Runner) -> None:
        """One of the others may have been waiting for this one."""
        for other in self._runners.values():
            if other is not runner:
                other.wake()

    def _summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        """Summarize a workload that another waits for: one of this session's, or else its newest past run."""
        key = (kind, namespace, name)
        if kind in KINDS and KINDS[kind].long_running:
            return self._summary_of_service(key)
        if runner := self._runners.get(key):
            # It counts as running until its last process has gone, and with it the last write to a claim.
            return runner.summary() if runner.over else Summary(State.RUNNING, "", "")
        workload = Store(self.folder).newest_run(kind, namespace, name, self._note_once)
        return summarize(workload) if workload and kind in KINDS else None

    def _summary_of_service(self, key: _Key) -> Summary | None:
        """A service exists only while it runs, in this session or in another of this folder."""
        runner = self._runners.get(key)
        if runner and not runner.over:
            return runner.summary()
        live = [workload for _, workload in Store(self.folder).live_runs() if _key(workload) == key]
        return summarize(live[-1]) if live else None

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.watcher.note(text)

    def _note_differences_from_a_cluster(self, preflight: Preflight, runtime: ContainerRuntime) -> None:
        note = self.watcher.note
        for document in self.bundle.others:
            kind = document.value["kind"]
            if kind not in _READ_HERE and not definition_of(document.value):
                note(f"passing over {kind} {document.value['metadata'].get('name', '')}: it needs a cluster")
        ignoring = f"; ignoring {', '.join(sorted(preflight.ignored))}" if preflight.ignored else ""
        note(f"running {runtime.description}{ignoring}")
        workloads = [workload for _, workload in self.bundle.workloads]
        jobs = [workload for workload in workloads if not KINDS[workload.kind].long_running]
        if len(jobs) < len(workloads):
            note("a service gets no route, and only behind a gateway more than one replica")
        sizes = [sum(template.replicas for template in preflight.templates[job.metadata.uid]) for job in jobs]
        if any(size > 1 for size in sizes) and not runtime.capabilities.has_pod_network:
            note("peers talk over loopback, but most frameworks open their meeting port on every interface")


def _give_objects(host: Host, bundle: Bundle) -> None:
    """Let planners and pods find the bundle's runtimes, Secrets and so on."""
    others = [document.value for document in bundle.others]
    host.lookup = replace(host.lookup, manifests=others)
    host.add_data([manifest for manifest in others if manifest["kind"] in DATA_KINDS], bundle.namespace)


def _give_services(host: Host, services: list[Json]) -> None:
    """Let a graph find its services, with the runtimes that they were given. A later namesake wins."""
    host.lookup = replace(host.lookup, manifests=[*host.lookup.manifests, *services])


def _identity(manifest: Json, namespace: str) -> _Key:
    metadata = manifest["metadata"]
    return manifest["kind"], metadata.get("namespace") or namespace, metadata.get("name", "")


def _key(workload: Workload) -> _Key:
    return workload.kind, workload.metadata.namespace, workload.metadata.name
