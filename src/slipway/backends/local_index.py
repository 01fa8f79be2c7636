"""Finds the runs that a folder keeps, and leads from each workload back to its record."""

import asyncio
from collections.abc import Callable, Sequence

from slipway.backends.names import Name
from slipway.kube.objects import Workload
from slipway.local.store import Run, Store, run_id
from slipway.registry.kinds import KINDS


class RunIndex:
    """A name that has run several times stands for its newest live run, or else its newest."""

    def __init__(self, store: Store, on_damaged_run: Callable[[str], None]) -> None:
        self._store = store
        self._on_damaged_run = on_damaged_run
        self._runs: dict[tuple[str, ...], Run] = {}

    def remember(self, runs: Sequence[tuple[Run, Workload]]) -> None:
        for run, workload in runs:
            self._runs[_identity(workload)] = run

    def record_of(self, workload: Workload) -> Run:
        """Return the record of a workload that was remembered, or that this index has returned."""
        return self._runs[_identity(workload)]

    async def workloads(self, kind: str, namespace: str) -> list[Workload]:
        """Return one workload for each run, oldest first. An empty kind or namespace means any."""
        runs = await asyncio.to_thread(self._store.runs, self._on_damaged_run)
        self.remember(runs)
        kinds = [kind] if kind else list(KINDS)
        return [
            workload
            for _, workload in runs
            if workload.kind in kinds and namespace in ("", workload.metadata.namespace)
        ]

    async def find(self, name: Name, namespace: str) -> Workload:
        workloads = await self.workloads("", namespace)
        # The sort is stable, so the last of a name is its newest live run, or else its newest.
        workloads.sort(key=lambda each: name.matches(each) and self.record_of(each).is_live())
        return name.pick(workloads, "among this folder's runs", run_id)

    async def get(self, kind: str, namespace: str, name: str, uid: str) -> Workload | None:
        namesakes = [
            workload
            for workload in reversed(await self.workloads(kind, ""))
            if (workload.metadata.namespace, workload.metadata.name) == (namespace, name)
            and uid in ("", workload.metadata.uid)
        ]
        # Of equals, max takes the first, which is the newest.
        return max(namesakes, key=lambda each: self.record_of(each).is_live(), default=None)


def _identity(workload: Workload) -> tuple[str, ...]:
    metadata = workload.metadata
    return workload.kind, metadata.namespace, metadata.name, metadata.uid
