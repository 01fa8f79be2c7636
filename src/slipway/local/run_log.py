"""The files of one local run: writes its record and its log, and reads the log."""

import fcntl
import io
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from slipway.kube.objects import Workload

_BLOCK = 256 * 1024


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
            open_file(self.folder / "output.log").close()
        except OSError as error:
            return error.strerror or str(error)
        return ""

    def _open_log(self) -> BinaryIO:
        try:
            return open_file(self.folder / "output.log")
        except OSError:
            return io.BytesIO()

    def is_live(self) -> bool:
        """Whether a process is still running it. That process holds a lock on the log until it dies."""
        try:
            with open_file(self.folder / "output.log") as output:
                fcntl.flock(output, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def lines(self, offset: int = 0) -> Iterator[RecordedLine]:
        """Yield each whole line from `offset` on."""
        with self._open_log() as output:
            output.seek(offset)
            for line in output:
                if line.endswith(b"\n"):
                    offset += len(line)
                    yield _parse(line[:-1], offset)

    def last_lines(self, count: int, sources: Collection[str]) -> list[RecordedLine]:
        """Return the last `count` lines that these sources wrote, oldest first."""
        newest_first = (line for line in self.lines_backwards() if line.source in sources)
        return list(islice(newest_first, count))[::-1]

    def lines_backwards(self) -> Iterator[RecordedLine]:
        """Yield each whole line, newest first, reading only as much of the file as is asked for."""
        with self._open_log() as output:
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
                for line in reversed(lines):
                    yield _parse(line, end)
                    end -= len(line) + 1


def _parse(line: bytes, end: int) -> RecordedLine:
    source, _, text = line.decode(errors="replace").partition("\t")
    return RecordedLine(end, source, text)


class Recording:
    """Writes the record of one run. A failed write is kept in `error`, so that a full disk stops no job."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._output = os.open(folder / "output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        fcntl.flock(self._output, fcntl.LOCK_EX)
        self.error: OSError | None = None

    def save(self, workload: Workload) -> None:
        draft = self._folder / "workload.json.new"
        try:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(workload)))
            draft.replace(self._folder / "workload.json")
        except OSError as error:
            self.error = error

    def line(self, source: str, text: str) -> None:
        try:
            os.write(self._output, f"{source}\t{text}\n".encode())
        except OSError as error:
            self.error = error

    def close(self) -> None:
        os.close(self._output)
