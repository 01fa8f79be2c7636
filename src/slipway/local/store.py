"""`.slipway/`: each run's status and output, and the folders that stand in for claims."""

import fcntl
import io
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec

from slipway.errors import UserError
from slipway.kube.decoding import decode_object
from slipway.kube.objects import Workload

FOLDER = ".slipway"
FORMAT = "1"
_BLOCK = 256 * 1024
_LARGEST_RECORD = 64 * 2**20


def _read_format(marker: Path) -> str:
    try:
        with _open_file(marker) as file:
            return file.read(100).decode(errors="replace").strip()
    except OSError:
        return ""


def _open_file(path: Path) -> BinaryIO:
    """Opening a named pipe would wait for ever, and reading a device might never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(f"{path.name} is not a plain file")
    return path.open("rb")


class Store:
    def __init__(self, folder: Path) -> None:
        self.root = folder / FOLDER
        found = _read_format(self.root / "format")
        # Anything but a number is damage, and no later format.
        if found.isdecimal() and found != FORMAT:
            raise UserError(
                f"{self.root} is in format {found!r}, and this Slipway reads {FORMAT}; upgrade Slipway"
            )

    def claim(self, namespace: str, name: str) -> Path:
        return self.root / "claims" / namespace / name

    @property
    def models(self) -> Path:
        return self.root / "models"

    def new_run(self, workload: Workload) -> "Run":
        stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%f")
        return Run(self.root / "runs" / f"{stamp}-{workload.metadata.name}-{workload.metadata.uid[:4]}")

    def prepare(self) -> None:
        try:
            (self.root / "runs").mkdir(parents=True, exist_ok=True)
            for name, text in (("format", FORMAT), (".gitignore", "*")):
                if not (self.root / name).exists():
                    (self.root / name).write_text(f"{text}\n")
        except OSError as error:
            raise UserError(
                f"cannot write to {self.root}: {error.strerror}; run from another folder"
            ) from None

    def runs(self, complain: Callable[[str], None]) -> list[tuple["Run", Workload]]:
        """Oldest first."""
        runs = []
        for file in sorted(self.root.glob("runs/*/workload.json")):
            try:
                runs.append((Run(file.parent), _read_workload(file)))
            except (OSError, ValueError) as error:
                complain(f"passing over {file.parent}: {error}")
        return runs


def _read_workload(path: Path) -> Workload:
    with _open_file(path) as file:
        data = file.read(_LARGEST_RECORD)
    workload = decode_object(data, Workload)
    if not workload.metadata.name:
        raise ValueError("its workload has no name")
    if (created := workload.metadata.creation_timestamp) and not created.tzinfo:
        raise ValueError("its time of creation has no time zone")
    return workload


@dataclass(frozen=True)
class Run:
    """A recorded run. One whose log is lost reads as having written nothing."""

    folder: Path

    def log_error(self) -> str:
        """Why the log cannot be read. Empty if it can."""
        try:
            _open_file(self.folder / "output.log").close()
        except OSError as error:
            return error.strerror or str(error)
        return ""

    def _open_log(self) -> BinaryIO:
        try:
            return _open_file(self.folder / "output.log")
        except OSError:
            return io.BytesIO()

    def is_live(self) -> bool:
        """The writer holds a lock on the output, which the system releases however it dies."""
        try:
            with _open_file(self.folder / "output.log") as output:
                fcntl.flock(output, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def lines(self, offset: int = 0) -> Iterator[tuple[int, str, str]]:
        """Yield each whole line's end offset, source and text."""
        with self._open_log() as output:
            output.seek(offset)
            for line in output:
                if line.endswith(b"\n"):
                    offset += len(line)
                    yield offset, *_parse(line[:-1])

    def last_lines(self, count: int, wanted: Callable[[str], bool]) -> list[tuple[int, str, str]]:
        """As `lines`, but only the last of the `wanted` sources, and read from the end."""
        found = ((end, source, text) for end, source, text in self.lines_backwards() if wanted(source))
        return list(islice(found, count))[::-1]

    def lines_backwards(self) -> Iterator[tuple[int, str, str]]:
        with self._open_log() as output:
            start = output.seek(0, os.SEEK_END)
            rest = b""
            while start:
                size = min(start, _BLOCK)
                output.seek(start := start - size)
                block = output.read(size) + rest
                # What follows the last line break is still being written. What leads may be half a line.
                whole = block[: block.rfind(b"\n") + 1]
                lines = whole.split(b"\n")[:-1]
                end = start + len(whole)
                rest = lines.pop(0) + b"\n" if start and lines else b""
                for line in reversed(lines):
                    yield end, *_parse(line)
                    end -= len(line) + 1


def _parse(line: bytes) -> tuple[str, str]:
    source, _, text = line.decode(errors="replace").partition("\t")
    return source, text


class Recording:
    """Writes a run. A full disk costs the record, not the job."""

    def __init__(self, run: Run) -> None:
        run.folder.mkdir()
        self._folder = run.folder
        self._output = os.open(run.folder / "output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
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
