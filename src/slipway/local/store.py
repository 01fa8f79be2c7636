"""`.slipway/`: each run's status and output, and the folders that stand in for claims."""

import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from slipway.errors import UserError
from slipway.kube.decoding import decode_object
from slipway.kube.objects import Workload
from slipway.local.run_log import RunLog, open_file

FOLDER = ".slipway"
FORMAT = "1"
_LARGEST_RECORD = 64 * 2**20
_ID_LENGTH = 8
_STAMP = re.compile(r"[0-9]{8}T[0-9]{6}\.[0-9]{6}-")


def run_id(workload: Workload) -> str:
    """The short name that tells a run from other runs of the same workload."""
    return workload.metadata.uid[:_ID_LENGTH]


def remove_folder(folder: Path) -> None:
    """Remove a folder of `.slipway/`. No link is followed, so nothing that one leads to is touched."""
    if folder.is_symlink():
        folder.unlink()
        return
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        return
    except PermissionError:
        # A job may have left a folder that even its owner cannot write in.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)


def _read_format(marker: Path) -> str:
    try:
        with open_file(marker) as file:
            return file.read(100).decode(errors="replace").strip()
    except OSError:
        return ""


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

    def claims(self) -> dict[tuple[str, str], Path]:
        """The folders that are kept for claims, by namespace and name."""
        return {(folder.parent.name, folder.name): folder for folder in sorted(self.root.glob("claims/*/*"))}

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

    def all_runs(self) -> list["Run"]:
        """Return every run, oldest first, damaged or not. Whatever else is among them is not ours."""
        return [Run(folder) for folder in sorted(self.root.glob("runs/*")) if _STAMP.match(folder.name)]

    def live_runs(self) -> list[tuple["Run", Workload]]:
        """Return the runs that some process is running now. No record of any other run is read."""
        live = []
        for run in self.all_runs():
            with suppress(UserError):
                if run.is_live():
                    live.append((run, run.read()))
        return live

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
    with open_file(path) as file:
        data = file.read(_LARGEST_RECORD)
    workload = decode_object(data, Workload)
    if not workload.metadata.name:
        raise ValueError("its workload has no name")
    if (created := workload.metadata.creation_timestamp) and not created.tzinfo:
        raise ValueError("its time of creation has no time zone")
    return workload


@dataclass(frozen=True)
class Run:
    """The record of one run, for reading."""

    folder: Path

    @property
    def workload_name(self) -> str:
        """From the folder's name, STAMP-NAME-UID, so it is known even if the record is damaged."""
        return self.folder.name.partition("-")[2].rpartition("-")[0]

    @property
    def log(self) -> RunLog:
        return RunLog(self.folder)

    def log_error(self) -> str:
        """Why the log cannot be read. Empty if it can."""
        return self.log.error()

    def is_live(self) -> bool:
        """Whether a process is still running it."""
        return self.log.is_live()

    def read(self) -> Workload:
        """The workload, as it was last saved."""
        try:
            return _read_workload(self.folder / "workload.json")
        except FileNotFoundError:
            raise UserError(f"the run of {self.workload_name} has been deleted") from None
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read the record in {self.folder}: {error}") from None

    @property
    def was_stopped(self) -> bool:
        """Whether someone asked for it to be stopped."""
        return (self.folder / "stopped").exists()

    def mark_stopped(self) -> None:
        # A full disk must not keep a job from stopping.
        with suppress(OSError):
            (self.folder / "stopped").touch()

    @property
    def gateway_port(self) -> int | None:
        """Where its gateway serves metrics, on loopback, while the run is live."""
        with suppress(OSError, ValueError), open_file(self.folder / "gateway-port") as file:
            return int(file.read(10))
        return None

    def save_gateway_port(self, port: int) -> None:
        # A full disk stops no service.
        with suppress(OSError):
            (self.folder / "gateway-port").write_text(str(port))

    @property
    def notes_file(self) -> Path:
        """Holds what Slipway had to say about a detached run, which has no terminal."""
        return self.folder / "notes.log"
