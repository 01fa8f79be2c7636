"""The dashboard's view of a folder's runs. It changes nothing: `slipway run` alone writes there."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import aiohttp
import msgspec

from slipway.backends.chat import Opener, open_direct
from slipway.backends.history import outcome_of_run, summarize_run
from slipway.kube.objects import RelatedObject, Resource, Workload
from slipway.local.store import Run, Store
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS
from slipway.serving.catalog import cluster_runtimes
from slipway.ui.backend import Detail, Listing, Row, Runtimes
from slipway.ui.feed import TAIL, Feed, shortened
from slipway.ui.ttl_cache import TtlCache

_POLL_SECONDS = 0.25
_CHUNK = 256 * 1024


class InFolder:
    def __init__(self, folder: Path, session: aiohttp.ClientSession) -> None:
        self._folder = folder
        self._store = Store(folder)
        self._session = session
        self.memory = TtlCache()
        self._by_uid: dict[str, Run] = {}
        # For each run, how far its log has been searched for replicas' names, and those found.
        self._replicas: dict[Run, tuple[int, frozenset[str]]] = {}

    @property
    def place(self) -> str:
        return str(self._folder)

    async def user(self) -> str:
        return ""

    async def home(self) -> str:
        return "default"

    async def namespaces(self) -> Sequence[str]:
        return sorted({workload.metadata.namespace for _, workload in await self._runs()})

    async def sees_all_namespaces(self) -> bool:
        return True

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        return False

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        rows = []
        for run, each in reversed(await self._runs()):
            its = each.metadata
            if each.kind in kinds and namespace in ("", its.namespace):
                summary = summarize_run(run, each)
                rows.append(Row(each.kind, its.namespace, its.name, its.creation_timestamp, summary, its.uid))
        return Listing(rows)

    async def find(self, kind: str, namespace: str, name: str, run: str) -> Workload | None:
        """With no `run`, the newest of that name."""
        for _, each in reversed(await self._runs()):
            identity = each.kind, each.metadata.namespace, each.metadata.name
            if identity == (kind, namespace, name) and run in ("", each.metadata.uid):
                return each
        return None

    def summary(self, workload: Workload) -> Summary:
        return summarize_run(self._by_uid[workload.metadata.uid], workload)

    async def detail(self, workload: Workload) -> Detail:
        run = self._by_uid[workload.metadata.uid]
        outcome = await asyncio.to_thread(outcome_of_run, run, workload)
        return Detail(outcome, summarize_run(run, workload), await asyncio.to_thread(self._replicas_of, run))

    async def follow_logs(self, workload: Workload, replica: str, feed: Feed) -> None:
        run = self._by_uid[workload.metadata.uid]
        seen = 0
        while True:
            seen, lines = await asyncio.to_thread(_added, run, seen, replica)
            if len(lines) > TAIL and feed.begun:
                feed.note_gap()
            elif len(lines) > TAIL:
                feed.note(f"Only the last {TAIL} lines are shown. Download has the rest.")
            for source, text in lines[-TAIL:]:
                feed.line(source, text)
            feed.begun = True
            await asyncio.sleep(_POLL_SECONDS)

    async def whole_log(self, workload: Workload, replica: str) -> AsyncIterator[bytes]:
        lines = (
            f"{text}\n" if source == replica else f"[{source}] {text}\n"
            for _, source, text in self._by_uid[workload.metadata.uid].lines()
            if replica in ("", _replica(source))
        )
        while chunk := await asyncio.to_thread(_chunk, lines):
            yield chunk

    def opener(self, workload: Workload) -> Opener:
        return partial(open_direct, self._session, workload.status["url"])

    async def runtimes(self, namespace: str) -> Runtimes:
        return Runtimes(msgspec.convert(cluster_runtimes({}), list[RelatedObject]))

    async def _runs(self) -> list[tuple[Run, Workload]]:
        # `slipway list --local` names the runs that cannot be read.
        runs = await asyncio.to_thread(self._store.runs, lambda _: None)
        self._by_uid |= {workload.metadata.uid: run for run, workload in runs}
        return [each for each in runs if each[1].kind in KINDS]

    def _replicas_of(self, run: Run) -> list[str]:
        offset, known = self._replicas.get(run, (0, frozenset()))
        sources = set(known)
        for end, source, _ in run.lines(offset):
            offset = end
            sources.add(source)
        self._replicas[run] = offset, frozenset(sources)
        return sorted(
            set(map(_replica, sources)), key=lambda name: (name.rstrip("0123456789"), len(name), name)
        )


def _replica(source: str) -> str:
    return source.partition("/")[0]


def _added(run: Run, seen: int, replica: str) -> tuple[int, list[tuple[str, str]]]:
    """Return where the log ends, and the last lines beyond `seen`: one more than TAIL, if there are more."""
    last = next((end for end, _, _ in run.lines_backwards()), 0)
    new = takewhile(lambda line: line[0] > seen, run.lines_backwards())
    wanted = (
        (source, shortened(text))
        for end, source, text in new
        if end <= last and replica in ("", _replica(source))
    )
    return last, list(islice(wanted, TAIL + 1))[::-1]


def _chunk(lines: Iterator[str]) -> bytes:
    chunk = bytearray()
    for line in lines:
        chunk += line.encode()
        if len(chunk) >= _CHUNK:
            break
    return bytes(chunk)
