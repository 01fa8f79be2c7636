"""Follows the edits of local services, which go on running in other processes."""

import asyncio
from collections.abc import Iterable

from slipway.backends.base import Backend
from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome, Watcher


class FollowedEdits:
    """The services that were edited through one backend."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._uids: set[str] = set()
        self._waits: list[asyncio.Task[Outcome]] = []

    def add(self, workloads: Iterable[Workload]) -> None:
        self._uids.update(workload.metadata.uid for workload in workloads)

    def has(self, workload: Workload) -> bool:
        return workload.metadata.uid in self._uids

    async def follow(self, workload: Workload, watcher: Watcher) -> Outcome:
        """As on a cluster, until the new spec answers or has failed."""
        waiting = asyncio.create_task(self._backend.wait(workload, watcher.note))
        self._waits.append(waiting)
        try:
            await asyncio.wait([waiting])
        finally:
            waiting.cancel()
        if waiting.cancelled():
            return Outcome(workload, abandoned="is no longer followed, and goes on with the edit")
        outcome = waiting.result()
        summary = self._backend.summary(outcome.workload)
        if summary.url and summary.failed:
            watcher.note(f"an earlier revision goes on answering at {summary.url}")
        elif summary.url:
            watcher.ready(workload.metadata.name, summary.url)
        return outcome

    def interrupt(self) -> None:
        """Stop following. The services go on."""
        for waiting in self._waits:
            waiting.cancel()
