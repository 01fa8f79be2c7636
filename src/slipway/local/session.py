"""`slipway run` without a cluster: runs every workload of the files, side by side or one after another."""

import asyncio
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slipway.api.annotations import predecessor
from slipway.local.host import DATA_KINDS, Host
from slipway.local.preflight import Preflight
from slipway.local.runner import Runner
from slipway.local.scratch import scratch_folder
from slipway.local.store import Store
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.settings import PROCESSES, Settings
from slipway.planning.summary import State, Summary
from slipway.registry.bundle import Bundle
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS, definition_of
from slipway.registry.summaries import summarize

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_READ_HERE = (*DATA_KINDS, "PersistentVolumeClaim", "ServiceAccount", "HardwareProfile", "AcceleratorProfile")


@dataclass
class LocalSession:
    bundle: Bundle
    watcher: Watcher
    claims: Mapping[str, Path] = field(default_factory=dict)
    command: Sequence[str] = ()
    # The signal that cut the run short.
    signal: int | None = None
    _store: Store = field(default_factory=lambda: Store(Path.cwd()))
    _runners: dict[tuple[str, str, str], Runner] = field(default_factory=dict)

    async def run(self) -> list[Outcome]:
        others = [document.value for document in self.bundle.others]
        lookup = FileLookup(others, self.bundle.namespace, Settings(PROCESSES), self._summary_of)
        with scratch_folder() as scratch:
            host = Host(self._store, scratch, lookup, Path.cwd(), self.claims, self.command)
            host.add_data((each for each in others if each["kind"] in DATA_KINDS), self.bundle.namespace)
            preflight = Preflight(self.bundle, host)
            self._store.prepare()
            self._introduce(preflight)
            for number in _SIGNALS:
                # Under nohup, a hang-up is to be ignored.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, self.interrupt, number)
                    # The loop hears of a signal only when it runs, and a full pipe may be holding it.
                    signal.signal(number, lambda *_: self.watcher.unblock())
            for _, each in self.bundle.workloads:
                runner = Runner(each, preflight.templates[each.metadata.uid], host, self.watcher)
                self._runners[each.kind, each.metadata.namespace, each.metadata.name] = runner
            return await asyncio.gather(*map(self._run_one, self._runners.values()))

    def interrupt(self, number: int) -> None:
        if self.signal is None and number == signal.SIGINT:
            self.watcher.note("stopping; press Ctrl-C again to kill")
        self.signal = self.signal or number
        for runner in self._runners.values():
            runner.interrupt("was interrupted")

    async def _run_one(self, runner: Runner) -> Outcome:
        metadata = runner.workload.metadata
        kind, name = predecessor(metadata.annotations) or ("", "")
        before = self._runners.get((kind, metadata.namespace, name))
        outcome = await runner.run(lambda: before is not None and not before.over)
        for other in self._runners.values():
            other.wake()
        return outcome

    def _summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        if runner := self._runners.get((kind, namespace, name)):
            # Not before its last process has gone, and with it the last write to a claim.
            return runner.summary() if runner.over else Summary(State.RUNNING, "", "")
        for _, workload in reversed(self._store.runs(self.watcher.note)):
            if kind in KINDS and (workload.kind, workload.metadata.namespace, workload.metadata.name) == (
                kind,
                namespace,
                name,
            ):
                return summarize(workload)
        return None

    def _introduce(self, preflight: Preflight) -> None:
        note = self.watcher.note
        for each in (document.value for document in self.bundle.others):
            if each["kind"] not in _READ_HERE and not definition_of(each):
                note(f"passing over {each['kind']} {each['metadata'].get('name', '')}: it needs a cluster")
        note(f"running as processes of this machine; ignoring {', '.join(sorted(preflight.ignored))}")
        workloads = [workload for _, workload in self.bundle.workloads]
        if any(KINDS[each.kind].long_running for each in workloads):
            note("a service gets one replica, and no autoscaler or route")
        jobs = (
            preflight.templates[each.metadata.uid] for each in workloads if not KINDS[each.kind].long_running
        )
        if any(sum(template.replicas for template in templates) > 1 for templates in jobs):
            note("peers talk over loopback, but most frameworks open their meeting port on every interface")
