"""`.slipway/`: each run's status and output, and the folders that stand in for claims."""

import fcntl
import io
import os
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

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
    """Open a plain file only. Opening a named pipe would wait for ever, and a device might never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(f"{path.name} is not a plain file")
    return path.open("rb")


class Store:
    """The `.slipway/` of one folder. It holds a record of each run, the claims, and downloaded models."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / FOLDER
        found = _read_format(self.root / "format")
        # A marker that is not a number is damaged. It does not come from a later Slipway.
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
        """Create the folder, with its format marker and a .gitignore, unless they exist."""
        try:
            (self.root / "runs").mkdir(parents=True, exist_ok=True)
            for name, text in (("format", FORMAT), (".gitignore", "*")):
                if not (self.root / name).exists():
                    (self.root / name).write_text(f"{text}\n")
        except OSError as error:
            raise UserError(
                f"cannot write to {self.root}: {error.strerror}; run from another folder"
            ) from None

    def runs(self, on_damage: Callable[[str], None]) -> list[tuple["Run", Workload]]:
        """Return the runs, oldest first. Each one that cannot be read is reported and left out."""
        runs = []
        for file in sorted(self.root.glob("runs/*/workload.json")):
            try:
                runs.append((Run(file.parent), _read_workload(file)))
            except (OSError, ValueError) as error:
                on_damage(f"passing over {file.parent}: {error}")
        return runs

    def newest_run(
        self, kind: str, namespace: str, name: str, on_damage: Callable[[str], None]
    ) -> Workload | None:
        """Return the workload as its newest run left it. If that run is damaged, no older one stands in."""
        for folder in sorted(self.root.glob("runs/*"), reverse=True):
            if Run(folder).workload_name != name:
                continue
            try:
                workload = _read_workload(folder / "workload.json")
            except (OSError, ValueError) as error:
                on_damage(f"the outcome of {folder} is unknown: {error}")
                return None
            if workload.kind == kind and workload.metadata.namespace == namespace:
                return workload
        return None


def _read_workload(path: Path) -> Workload:
    with _open_file(path) as file:
        data = file.read(_LARGEST_RECORD)
    workload = decode_object(data, Workload)
    if not workload.metadata.name:
        raise ValueError("its workload has no name")
    if (created := workload.metadata.creation_timestamp) and not created.tzinfo:
        raise ValueError("its time of creation has no time zone")
    return workload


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
class Run:
    """The record of one run, for reading. A run whose log is lost reads as if it had written nothing."""

    folder: Path

    @property
    def workload_name(self) -> str:
        """From the folder's name, STAMP-NAME-UID, so it is known even if the record is damaged."""
        return self.folder.name.partition("-")[2].rpartition("-")[0]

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
        """Whether a process is still running it. That process holds a lock on the log until it dies."""
        try:
            with _open_file(self.folder / "output.log") as output:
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
