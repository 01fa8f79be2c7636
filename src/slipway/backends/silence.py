"""For how long a replica has written nothing, and how that is found for a local run."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from slipway.attribution.model import LogLine
from slipway.backends.names import replica_order
from slipway.local.run_log import RecordedLine
from slipway.local.store import Run
from slipway.output.screen import shortened

if TYPE_CHECKING:
    from slipway.local.entrances import Entrance

_LONGEST_LINE = 2_000


class Silence(NamedTuple):
    """What one running replica last wrote, and when."""

    replica: str
    # Since its last output, or if there is none, since it started. None if that is unknown.
    seconds: float | None = None
    # None if its log is empty, or was not read.
    last_line: str | None = None
    # Why its log was not read.
    unread: str = ""
    # It may be drawing a progress bar, of which a container runtime passes on nothing until 16 KB are full.
    may_hide_a_bar: bool = False


def silence_since(replica: str, started: datetime | None, last: LogLine | None) -> Silence:
    since = last.time if last else started
    seconds = max((datetime.now(UTC) - since).total_seconds(), 0) if since else None
    return Silence(replica, seconds, shortened(last.text, _LONGEST_LINE) if last else None)


def main_entrances(run: Run) -> list["Entrance"]:
    """The main containers of a local run that are running now."""
    from slipway.local.entrances import entrances_of

    entrances = entrances_of(run.folder) if run.is_live() else []
    return sorted((each for each in entrances if each.is_main), key=lambda each: replica_order(each.pod))


def local_silences(run: Run, attempt: int) -> list[Silence]:
    """This reads the log from its end, as far back as the last line of the quietest replica."""
    entrances = main_entrances(run)
    if error := run.log_error():
        return [Silence(entrance.pod, unread=error) for entrance in entrances]
    newest = _newest_lines(run, entrances, attempt)
    silences = []
    for entrance in entrances:
        started = _start_of(entrance)
        line = newest.get(entrance.pod)
        last = LogLine(line.time, line.text) if line else None
        if last and last.time and started and last.time < started:
            # The container has been restarted since.
            last = None
        silences.append(silence_since(entrance.pod, started, last))
    return silences


def _newest_lines(run: Run, entrances: Sequence["Entrance"], attempt: int) -> dict[str, RecordedLine]:
    sources = {source for each in entrances for source in (each.pod, f"{each.pod}/{each.container}")}
    newest: dict[str, RecordedLine] = {}
    for line in chain(reversed(run.log.bars()), run.log.lines_backwards()):
        if len(newest) == len(entrances) or (line.attempt or 0) < attempt:
            break
        if line.source in sources:
            newest.setdefault(line.replica, line)
    return newest


def _start_of(entrance: "Entrance") -> datetime | None:
    import psutil

    with suppress(psutil.Error):
        if entrance.keeper:
            return datetime.fromtimestamp(psutil.Process(entrance.keeper).create_time(), UTC)
    return None
