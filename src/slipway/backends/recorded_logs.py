"""Reads and follows the log that a local run keeps in `.slipway/`. Files are read in a thread."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.backends.base import LogViewer
from slipway.kube.logs import LAST_LINES
from slipway.local.run_log import RecordedLine
from slipway.local.store import Run
from slipway.output.watcher import Watcher

_POLL_SECONDS = 0.2
_LINES_PER_READ = 1_000
_BYTES_PER_CHUNK = 256 * 1024


class _Batch(NamedTuple):
    lines: list[RecordedLine]
    # The offset at which the next read starts.
    end: int
    reached_end: bool = True


async def _follow(
    read: Callable[[int], _Batch], more_to_come: Callable[[], bool]
) -> AsyncIterator[list[RecordedLine]]:
    """Yield what `read` finds beyond the last offset, again and again.

    This is the one way in which a recorded log is followed, by commands and by the dashboard.
    """
    offset = 0
    while True:
        # Asked before reading, so that lines written just before the end are not lost.
        last_round = not more_to_come()
        batch = await asyncio.to_thread(read, offset)
        offset = batch.end
        yield batch.lines
        if batch.reached_end:
            if last_round:
                return
            await asyncio.sleep(_POLL_SECONDS)


async def read_logs(run: Run, watcher: Watcher, *, follow: bool) -> None:
    """Give the watcher every line so far. With `follow`, go on for as long as the run does."""
    async for lines in _follow(partial(_next_lines, run), lambda: follow and run.is_live()):
        for line in lines:
            watcher.line(line.source, line.text)


def _next_lines(run: Run, offset: int) -> _Batch:
    lines = list(islice(run.log.lines(offset), _LINES_PER_READ))
    end = lines[-1].end if lines else offset
    return _Batch(lines, end, reached_end=len(lines) < _LINES_PER_READ)


async def tail_logs(run: Run, replica: str, viewer: LogViewer) -> None:
    """Show the end of the log, and then follow it until cancelled."""
    is_first = True
    async for lines in _follow(partial(_newest_lines, run, replica, viewer), lambda: True):
        if len(lines) > viewer.max_lines:
            if is_first:
                viewer.note_earlier_lines(viewer.max_lines, of_each_log=False)
            else:
                viewer.note_gap()
        for line in lines[-viewer.max_lines :]:
            viewer.line(line.source, line.text)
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


async def log_file(run: Run, replica: str) -> AsyncIterator[bytes]:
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
    sources = (failure.replica, f"{failure.replica}/{failure.container}")
    lines = await asyncio.to_thread(run.log.last_lines, LAST_LINES, sources)
    return [line.text for line in lines]
