"""Reads a local run's curves from the files in `.slipway/`. Files are read in a thread."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from time import monotonic

from slipway.backends.curve_query import CurveQuery
from slipway.backends.local_logs import LocalLogs
from slipway.backends.replicas import pick_replica
from slipway.curves.collector import CurveCollector
from slipway.curves.model import JobCurves
from slipway.curves.reader import LogReader
from slipway.kube.objects import Workload
from slipway.local.run_log import LOG_FILE, REDRAWS_FILE
from slipway.local.store import Run

_POLL_SECONDS = 0.5
# A thread cannot be cancelled, so it reads for only so long at a time.
_TURN_SECONDS = 0.2
_END_BYTES = 128 * 1024
# A log that would take a moment to read is first shown by this many samples, each of a few lines.
_LONG_LOG_BYTES = 4 * 2**20
_SAMPLES = 500
_PREVIEW_SECONDS = 0.3
_SAMPLE_BYTES = 700
_MAX_SOURCES = 32


async def local_curves(run: Run, workload: Workload, query: CurveQuery) -> AsyncGenerator[JobCurves, None]:
    if query.replica:
        names = [*await LocalLogs().replica_names(run), *(row.replica for row in run.log.bars())]
        query = query._replace(replica=pick_replica(query.replica, workload.metadata.name, names))
    if query.follow and _size(run, LOG_FILE) > _LONG_LOG_BYTES:
        yield await asyncio.to_thread(_RunReader(run, query).preview)
        # Reading takes all of a core, which would hold up the drawing of the sample.
        await asyncio.sleep(_PREVIEW_SECONDS)
    reader = _RunReader(run, query)
    while True:
        # Asked before reading, so that lines written just before the end are not lost.
        is_live = run.is_live()
        ends = {name: _size(run, name) for name in (LOG_FILE, REDRAWS_FILE)}
        has_more = True
        while has_more:
            has_more = await asyncio.to_thread(reader.read_on, ends)
        yield await asyncio.to_thread(reader.result, is_live)
        if not (query.follow and is_live):
            return
        await asyncio.sleep(_POLL_SECONDS)


def _size(run: Run, name: str) -> int:
    with run.log.open(name) as file:
        return file.seek(0, os.SEEK_END)


class _RunReader:
    """Keeps its place in a run's log, and in its record of bars."""

    def __init__(self, run: Run, query: CurveQuery) -> None:
        self._run = run
        self._query = query
        self._collector = CurveCollector(query.max_points, query.metrics)
        self._offsets = {name: self._start_of(name) for name in (LOG_FILE, REDRAWS_FILE)}
        self._sources: set[str] = set()
        self._has_other_sources = False
        self._attempt = 0

    def _start_of(self, name: str) -> int:
        start = _size(self._run, name) - _END_BYTES
        if not self._query.only_end or start <= 0:
            return 0
        with self._run.log.open(name) as file:
            file.seek(start)
            return start + len(file.readline(_END_BYTES))

    def read_on(self, ends: dict[str, int]) -> bool:
        """Read for a moment, and say whether the files have more before these offsets."""
        deadline = monotonic() + _TURN_SECONDS
        for name, offset in self._offsets.items():
            for end, block in self._run.log.blocks(offset, name):
                self._read_block(block, of_redraws=name == REDRAWS_FILE)
                self._offsets[name] = end
                if end >= ends[name]:
                    break
                if monotonic() > deadline:
                    return True
        return False

    def _read_block(self, block: bytes, *, of_redraws: bool) -> None:
        last_writer = None
        reader = None
        for line in block.decode(errors="replace").split("\n")[:-1]:
            # SOURCE ATTEMPT TIME or, from the first release, SOURCE alone.
            label, _, text = line.partition("\t")
            writer, _, stamp = label.rpartition(" ")
            if not writer:
                writer = stamp
                stamp = ""
            if writer != last_writer:
                last_writer = writer
                source, _, attempt = writer.partition(" ")
                reader = self._reader(source, int(attempt[:9]) if attempt.isdecimal() else 0, of_redraws)
            if reader:
                reader.read(text, stamp)

    def _reader(self, source: str, attempt: int, of_redraws: bool) -> LogReader | None:
        if self._query.replica not in ("", source.partition("/")[0]):
            return None
        if source not in self._sources and len(self._sources) == _MAX_SOURCES:
            self._has_other_sources = True
            return None
        self._sources.add(source)
        self._attempt = max(self._attempt, attempt)
        reader = self._collector.reader(source, of_redraws=of_redraws)
        reader.begin_run(attempt)
        return reader

    def result(self, is_live: bool) -> JobCurves:
        for source in self._sources:
            self._collector.reader(source).forget_bar()
        # The first row is the outermost bar, so it is read last.
        for row in reversed(self._run.log.bars()):
            if reader := self._reader(row.source, row.attempt or 0, of_redraws=False):
                reader.read_progress(row.text, row.stamp)
        notes = []
        if self._has_other_sources:
            notes.append(f"only {_MAX_SOURCES} logs are read; `slipway metrics -r REPLICA` reads another")
        return self._collector.result(self._attempt if is_live else None, notes)

    def preview(self) -> JobCurves:
        for block in self._samples():
            self._read_block(block, of_redraws=False)
        return JobCurves(self._collector.result(None).curves, is_preview=True)

    def _samples(self) -> Iterator[bytes]:
        last_start = _size(self._run, LOG_FILE) - _SAMPLE_BYTES
        with self._run.log.open() as file:
            for number in range(_SAMPLES + 1):
                file.seek(last_start * number // _SAMPLES)
                if number:
                    file.readline(_END_BYTES)
                yield file.read(_SAMPLE_BYTES) + file.readline(_END_BYTES)
