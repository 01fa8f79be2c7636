"""Answers questions about a local run's log: which replicas wrote it, and which lines a query means."""

import asyncio
import re

from slipway.backends import recorded_logs
from slipway.backends.log_query import LogQuery, ending_failure, resolve
from slipway.backends.names import replica_order
from slipway.backends.silence import main_entrances
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.store import Run
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.summary import Summary

_MAX_SKIPPED_NAMES = 16


class LocalLogs:
    """Reads runs' logs, and remembers how far each has been searched for replicas' names."""

    def __init__(self) -> None:
        self._searched: dict[Run, tuple[int, frozenset[str]]] = {}

    async def show(
        self, run: Run, workload: Workload, summary: Summary, watcher: Watcher, query: LogQuery
    ) -> None:
        _require_log(run, workload)

        async def replicas() -> list[str]:
            others = [row.replica for row in run.log.bars()] + [each.pod for each in main_entrances(run)]
            return [*await self.replica_names(run), *others]

        query = await resolve(query, workload, summary, replicas)
        await recorded_logs.read_logs(run, watcher, query, ending_failure(summary))

    async def replica_names(self, run: Run) -> list[str]:
        return await asyncio.to_thread(self._search_for_replicas, run)

    def _search_for_replicas(self, run: Run) -> list[str]:
        offset, known = self._searched.get(run, (0, frozenset()))
        names = set(known)
        for end, block in run.log.blocks(offset):
            offset = end
            names |= _other_replicas(block, names)
        self._searched[run] = (offset, frozenset(names))
        return sorted(names, key=replica_order)


def _other_replicas(block: bytes, known: set[str]) -> set[str]:
    """A page waits for this, and a log may have millions of lines, so those of known replicas are skipped."""
    alternatives = "|".join(map(re.escape, sorted(known)[:_MAX_SKIPPED_NAMES])).encode()
    found = re.findall(rb"\n(?!(?:%b)[ /\t])([^ /\t\n]+)" % alternatives, b"\n" + block)
    return {name.decode(errors="replace") for name in set(found)}


async def follow_log(run: Run, workload: Workload, watcher: Watcher) -> None:
    _require_log(run, workload)
    await recorded_logs.read_logs(run, watcher, LogQuery(follow=True))


async def outcome_with_lines(run: Run, workload: Workload, summary: Summary) -> Outcome:
    return Outcome(
        workload,
        last_lines=await recorded_logs.last_lines(run, summary.first_failure),
        fatal_lines=await recorded_logs.last_lines(run, summary.fatal_failure),
    )


def _require_log(run: Run, workload: Workload) -> None:
    if error := run.log_error():
        raise UserError(f"cannot read the log of {workload.metadata.name} in {run.folder}: {error}")
