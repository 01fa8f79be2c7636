"""The files of one local run: writes its record and its log, and reads the log."""

import asyncio
import fcntl
import io
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import BinaryIO, NamedTuple

import msgspec

from slipway.kube.objects import Workload
from slipway.output.redraws import RedrawSampler
from slipway.output.screen import LONGEST_LINE, shortened

_BLOCK = 256 * 1024
_BARS_FILE = "bars.json"
LOG_FILE = "output.log"
# Samples of the bars that show metrics, in the form of the log.
REDRAWS_FILE = "redraws.log"
_SAVE_BARS_SECONDS = 0.2
# No line that was recorded is longer, in UTF-8. A longer one is damage, and is passed over.
_LONGEST_RECORD = 5 * LONGEST_LINE
_LONGEST_BAR = 2_000
_LARGEST_BARS_FILE = 16 * 2**20


def open_file(path: Path) -> BinaryIO:
    """Open a plain file only. Opening a named pipe would wait for ever, and a device might never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(f"{path.name} is not a plain file")
    return path.open("rb")


class RecordedLine(NamedTuple):
    """One line of a run's log."""

    # The offset in the file just after this line.
    end: int
    # POD, or POD/CONTAINER if the pod has several containers.
    source: str
    text: str
    # The first release recorded neither this nor the time.
    attempt: int | None = None
    stamp: str = ""

    @property
    def time(self) -> datetime | None:
        with suppress(ValueError):
            return datetime.fromisoformat(self.stamp).astimezone(UTC)
        return None

    @property
    def replica(self) -> str:
        return self.source.partition("/")[0]


@dataclass(frozen=True)
class RunLog:
    """The log of one run, for reading. A log that is lost reads as if nothing had been written."""

    folder: Path

    def error(self) -> str:
        """Why the log cannot be read. Empty if it can."""
        try:
            open_file(self.folder / LOG_FILE).close()
        except OSError as error:
            return error.strerror or str(error)
        return ""

    def open(self, name: str = LOG_FILE) -> BinaryIO:
        try:
            return open_file(self.folder / name)
        except OSError:
            return io.BytesIO()

    def is_live(self) -> bool:
        """Whether a process is still running it. That process holds a lock on the log until it dies."""
        try:
            with open_file(self.folder / LOG_FILE) as output:
                fcntl.flock(output, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def lines(self, offset: int = 0) -> Iterator[RecordedLine]:
        """Yield each whole line from `offset` on."""
        with self.open() as output:
            output.seek(offset)
            is_too_long = False
            while line := output.readline(_LONGEST_RECORD):
                offset += len(line)
                is_whole = line.endswith(b"\n")
                if is_whole and not is_too_long:
                    yield _parse(line[:-1], offset)
                if not is_whole and len(line) < _LONGEST_RECORD:
                    # It is still being written.
                    return
                is_too_long = not is_whole

    def blocks(self, offset: int = 0, name: str = LOG_FILE) -> Iterator[tuple[int, bytes]]:
        """Yield the whole lines from `offset` on, many at a time, each time with the offset after them."""
        with self.open(name) as output:
            output.seek(offset)
            while block := output.read(_BLOCK):
                rest = output.readline(_LONGEST_RECORD)
                block += rest
                end = offset + len(block)
                whole = block[: block.rfind(b"\n") + 1]
                if len(whole) < len(block) and len(rest) < _LONGEST_RECORD:
                    # The last line is still being written.
                    yield offset + len(whole), whole
                    return
                offset = end
                yield end, whole

    def bars(self) -> list[RecordedLine]:
        """Return the rows that containers are still drawing, or were when the run was killed."""
        try:
            with open_file(self.folder / _BARS_FILE) as file:
                rows = msgspec.json.decode(file.read(_LARGEST_BARS_FILE), type=dict[str, list[RecordedLine]])
        except (OSError, ValueError):
            return []
        return [row for source_rows in rows.values() for row in source_rows]

    def last_lines(self, count: int, sources: Collection[str]) -> list[RecordedLine]:
        """Return the last `count` lines that these sources wrote, oldest first."""
        newest_first = (line for line in self.lines_backwards() if line.source in sources)
        return list(islice(newest_first, count))[::-1]

    def lines_backwards(self) -> Iterator[RecordedLine]:
        """Yield each whole line, newest first, reading only as much of the file as is asked for."""
        with self.open() as output:
            start = output.seek(0, os.SEEK_END)
            rest = b""
            while start:
                size = min(start, _BLOCK)
                start -= size
                output.seek(start)
                block = output.read(size) + rest
                # What follows the last line break is still being written.
                whole = block[: block.rfind(b"\n") + 1]
                lines = whole.split(b"\n")[:-1]
                end = start + len(whole)
                # Unless the block starts the file, its first line may have begun in the block before.
                rest = lines.pop(0) + b"\n" if start and lines else b""
                if len(rest) > _LONGEST_RECORD:
                    rest = b""
                for line in reversed(lines):
                    yield _parse(line, end)
                    end -= len(line) + 1


def _parse(line: bytes, end: int) -> RecordedLine:
    """Read SOURCE ATTEMPT TIME, or SOURCE alone, and then a tab and the text."""
    label, _, text = line.decode(errors="replace").partition("\t")
    source, _, rest = label.partition(" ")
    attempt, _, stamp = rest.partition(" ")
    return RecordedLine(end, source, text, int(attempt[:9]) if attempt.isdecimal() else None, stamp)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Recording:
    """Writes the record of one run. A failed write is kept in `error`, so that a full disk stops no job."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._output = os.open(folder / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        fcntl.flock(self._output, fcntl.LOCK_EX)
        self.error: OSError | None = None
        self._bars: dict[str, list[RecordedLine]] = {}
        self._sources_with_saved_bars: set[str] = set()
        self._next_save: asyncio.TimerHandle | None = None
        self._samplers = defaultdict[str, RedrawSampler](RedrawSampler)

    def save(self, workload: Workload) -> None:
        self._replace("workload.json", msgspec.json.format(msgspec.json.encode(workload)))

    def line(self, source: str, attempt: int, text: str) -> None:
        try:
            os.write(self._output, f"{source} {attempt} {_now()}\t{text}\n".encode())
        except OSError as error:
            self.error = error

    def bars(self, source: str, attempt: int, rows: Sequence[str]) -> None:
        """Keep what a container is drawing in a file that is overwritten, for other commands to show."""
        self._record_redraws(source, attempt, rows)
        self._bars[source] = [
            RecordedLine(0, source, shortened(row, _LONGEST_BAR), attempt, _now()) for row in rows
        ]
        if not rows and source in self._sources_with_saved_bars:
            # The bar is in the log now, and a reader must not find it twice.
            self._save_bars()
        elif rows and self._next_save is None:
            self._next_save = asyncio.get_running_loop().call_later(_SAVE_BARS_SECONDS, self._save_bars)

    def _record_redraws(self, source: str, attempt: int, rows: Sequence[str]) -> None:
        for row in self._samplers[source].sample(tuple(row[:_LONGEST_BAR] for row in rows), monotonic()):
            try:
                with (self._folder / REDRAWS_FILE).open("ab") as file:
                    file.write(f"{source} {attempt} {_now()}\t{row}\n".encode())
            except OSError as error:
                self.error = error

    def close(self) -> None:
        if self._next_save:
            self._save_bars()
        os.close(self._output)

    def _save_bars(self) -> None:
        if self._next_save:
            self._next_save.cancel()
            self._next_save = None
        self._bars = {source: rows for source, rows in self._bars.items() if rows}
        self._sources_with_saved_bars = set(self._bars)
        if self._bars:
            self._replace(_BARS_FILE, msgspec.json.encode(self._bars))
        else:
            with suppress(OSError):
                (self._folder / _BARS_FILE).unlink()

    def _replace(self, name: str, data: bytes) -> None:
        draft = self._folder / f"{name}.new"
        try:
            draft.write_bytes(data)
            draft.replace(self._folder / name)
        except OSError as error:
            self.error = error
