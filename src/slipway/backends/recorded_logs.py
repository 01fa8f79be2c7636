"""Reads and follows the log that a local run keeps in `.slipway/`. Files are read in a thread."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.attribution.model import LogLine
from slipway.backends.base import LogViewer
from slipway.backends.log_query import LogQuery
from slipway.errors import UserError
from slipway.kube.logs import LAST_LINES
from slipway.local.run_log import RecordedLine
from slipway.local.store import Run
from slipway.output.lines import Bars, show_bars
from slipway.output.screen import shortened
from slipway.output.watcher import Watcher

_POLL_SECONDS = 0.2
_LONGEST_LAST_LINE = 2_000
_BYTES_PER_CHUNK = 256 * 1024


class _Batch(NamedTuple):
    lines: list[RecordedLine]
    # The offset at which the next read starts.
    end: int
    reached_end: bool = True


async def _follow(
    read: Callable[[int], _Batch], more_to_come: Callable[[], bool], offset: int = 0
) -> AsyncIterator[_Batch]:
    """Yield what `read` finds beyond the last offset, again and again.

    This is the one way in which a recorded log is followed, by commands and by the dashboard.
    """
    while True:
        # Asked before reading, so that lines written just before the end are not lost.
        last_round = not more_to_come()
        batch = await asyncio.to_thread(read, offset)
        offset = batch.end
        yield batch
        if batch.reached_end:
            if last_round:
                return
            await asyncio.sleep(_POLL_SECONDS)


class _ShownBars:
    """Tells a watcher of each change in a run's bars."""

    def __init__(self, watcher: object) -> None:
        self._watcher = watcher
        self._shown: dict[str, list[str]] = {}

    def update(self, rows: Iterable[RecordedLine]) -> None:
        bars = defaultdict[str, list[str]](list)
        for row in rows:
            bars[row.source].append(row.text)
        for source in self._shown | bars:
            if self._shown.get(source) != bars.get(source):
                show_bars(self._watcher, source, Bars(tuple(bars.get(source, ()))))
        self._shown = dict(bars)


async def read_logs(run: Run, watcher: Watcher, query: LogQuery, failure: Failure | None = None) -> None:
    """Give the watcher the lines that the query asks for. It must name its replica in full.

    `failure` is the one that ended the job. A tail of that container ends where it failed.
    """
    shown_bars = _ShownBars(watcher)
    latest_attempt = None

    def wanted(lines: Iterable[RecordedLine]) -> list[RecordedLine]:
        return [line for line in lines if query.wants(line.replica, line.attempt)]

    def show(lines: Iterable[RecordedLine]) -> None:
        nonlocal latest_attempt
        for line in wanted(lines):
            if latest_attempt is not None and (line.attempt or 0) > latest_attempt:
                watcher.note(f"attempt {line.attempt}:")
            latest_attempt = max(latest_attempt or 0, line.attempt or 0)
            watcher.line(line.source, query.text_of(LogLine(line.time, line.text)))

    _check_that_it_is_recorded(run, query, watcher)
    offset = 0
    if query.tail is not None:
        tail = await asyncio.to_thread(_tail, run, query, query.tail, failure)
        offset = tail.end
        show(tail.lines)
        if not query.follow:
            return
    async for batch in _follow(partial(_next_lines, run), lambda: query.follow and run.is_live(), offset):
        show(batch.lines)
        if query.follow and batch.reached_end:
            shown_bars.update(wanted(run.log.bars()))
    shown_bars.update(())
    show(run.log.bars())


def _check_that_it_is_recorded(run: Run, query: LogQuery, watcher: Watcher) -> None:
    first = next(run.log.lines(), None)
    if first is None or first.attempt is not None:
        return
    if query.attempt is not None:
        raise UserError("an earlier Slipway recorded this run without its attempts; leave out --attempt")
    if query.timestamps:
        watcher.note("an earlier Slipway recorded this run without timestamps")


def _next_lines(run: Run, offset: int) -> _Batch:
    lines = []
    for line in run.log.lines(offset):
        lines.append(line)
        if line.end - offset >= _BYTES_PER_CHUNK:
            return _Batch(lines, line.end, reached_end=False)
    return _Batch(lines, lines[-1].end if lines else offset)


def _tail(run: Run, query: LogQuery, count: int, failure: Failure | None) -> _Batch:
    """Return the last lines of each container, from the last attempt in which any of them wrote."""
    end = next((line.end for line in run.log.lines_backwards()), 0)
    bars = [] if query.follow else run.log.bars()
    newest_first: list[RecordedLine] = []
    counts = Counter[str]()
    for line in chain(reversed(bars), run.log.lines_backwards()):
        if not count or (newest_first and (line.attempt or 0) < (newest_first[0].attempt or 0)):
            break
        if counts[line.source] == count or line.end > end or not query.wants(line.replica, line.attempt):
            continue
        if not _follows(line, failure):
            counts[line.source] += 1
            newest_first.append(line)
    return _Batch(newest_first[::-1], end)


def _follows(line: RecordedLine, failure: Failure | None) -> bool:
    """Whether the container that failed wrote the line in a later run, which the job's end cut short."""
    if failure is None or failure.time is None or failure.exit_code is None:
        return False
    if line.source not in _sources_of(failure):
        return False
    # A status keeps whole seconds.
    return line.time is not None and line.time >= failure.time + timedelta(seconds=1)


def _sources_of(failure: Failure) -> tuple[str, str]:
    return failure.replica, f"{failure.replica}/{failure.container}"


async def tail_logs(run: Run, replica: str, viewer: LogViewer) -> None:
    """Show the end of the log, and then follow it until cancelled."""
    is_first = True
    shown_bars = _ShownBars(viewer)
    async for lines, _, _ in _follow(partial(_newest_lines, run, replica, viewer), lambda: True):
        if len(lines) > viewer.max_lines:
            if is_first:
                viewer.note_earlier_lines(viewer.max_lines, of_each_log=False)
            else:
                viewer.note_gap()
        for line in lines[-viewer.max_lines :]:
            viewer.line(line.source, line.text)
        shown_bars.update(row for row in run.log.bars() if replica in ("", row.replica))
        if is_first:
            viewer.caught_up()
            is_first = False


def _newest_lines(run: Run, replica: str, viewer: LogViewer, offset: int) -> _Batch:
    """Read from the end, so that a huge log costs no more than a small one.

    If there are more lines than the viewer takes, one extra line is returned to show it.
    """
    end = next((line.end for line in run.log.lines_backwards()), 0)
    new_lines = takewhile(lambda line: line.end > offset, run.log.lines_backwards())
    wanted = (line for line in new_lines if line.end <= end and replica in ("", line.replica))
    newest_first = [
        line._replace(text=viewer.shorten(line.text)) for line in islice(wanted, viewer.max_lines + 1)
    ]
    return _Batch(newest_first[::-1], end)


async def log_file(run: Run, replica: str) -> AsyncGenerator[bytes, None]:
    lines = _labelled_lines(run, replica)
    while chunk := await asyncio.to_thread(_next_chunk, lines):
        yield chunk


def _labelled_lines(run: Run, replica: str) -> Iterator[str]:
    for line in run.log.lines():
        if line.source == replica:
            yield f"{line.text}\n"
        elif replica in ("", line.replica):
            yield f"[{line.source}] {line.text}\n"


def _next_chunk(lines: Iterator[str]) -> bytes:
    chunk = bytearray()
    for line in lines:
        chunk += line.encode()
        if len(chunk) >= _BYTES_PER_CHUNK:
            break
    return bytes(chunk)


async def last_lines(run: Run, failure: Failure | None) -> list[str]:
    """Return the last lines of the container that failed."""
    if failure is None:
        return []
    if failure.from_log:
        return list(failure.last_lines)
    lines = await asyncio.to_thread(run.log.last_lines, LAST_LINES, _sources_of(failure))
    return [shortened(line.text, _LONGEST_LAST_LINE) for line in lines]
