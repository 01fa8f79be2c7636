"""How another command, such as `exec` or `stacks`, gets into a container of a run that is under way.

An entrance holds a container's variables, and so its Secrets. It is therefore kept in the run's private
folder, and the record in `.slipway/` only says where that is.
"""

import marshal
import os
import stat
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from slipway.local.mounts import Mounts
from slipway.local.process import Launch

_POINTER = "entrances"


@dataclass(frozen=True)
class Entrance:
    """The way into one running container."""

    pod: str
    container: str
    # Whether it runs the user's program, and so is the one meant when only a replica is named.
    is_main: bool
    # Where a command is started on this machine.
    folder: str = "/"
    # These three are for a container that runs as processes. The keeper is the parent of them all.
    keeper: int = 0
    environment: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, str] = field(default_factory=dict)
    # These two are for a container of an engine: the path of podman or docker, and its name there.
    engine: str = ""
    name_in_engine: str = ""

    def launch(self, command: Sequence[str], *, with_input: bool = False, terminal: bool = False) -> Launch:
        """What to run on this machine so that `command` runs in the container."""
        if not self.engine:
            mounts = Mounts(self.mounts)
            return Launch([mounts.rewrite(word) for word in command], self.environment, self.folder)
        words = [self.engine, "exec"]
        if with_input:
            words.append("--interactive")
        if terminal:
            words.append("--tty")
        return Launch([*words, self.name_in_engine, *command], dict(os.environ), self.folder)

    def process_ids(self) -> list[int]:
        """The container's processes as this machine numbers them, parents first.

        Empty if they cannot be seen from here, as when the engine runs in a virtual machine.
        """
        if not self.engine:
            return _descendants(self.keeper)
        question = [self.engine, "container", "inspect", "--format={{.State.Pid}} {{.Id}}"]
        answer = subprocess.run([*question, self.name_in_engine], capture_output=True, text=True, check=False)
        with suppress(OSError, ValueError):
            first, container_id = answer.stdout.split()
            # Another machine's number may be that of an unrelated process here.
            traces = (Path("/proc", first, name).read_text() for name in ("cgroup", "mountinfo"))
            if any(container_id in trace for trace in traces):
                return [int(first), *_descendants(int(first))]
        return []


def entrances_of(run_folder: Path) -> list[Entrance]:
    """The containers of a run that are running now, by pod. Empty if the run is over, or another user's."""
    found = []
    with suppress(OSError, ValueError):
        folder = Path((run_folder / _POINTER).read_text())
        private = folder.parent.lstat()
        # A record may have been copied from anywhere, so only this user's private folder is believed.
        if private.st_uid != os.getuid() or stat.S_IMODE(private.st_mode) != stat.S_IRWXU:
            return []
        for file in sorted(folder.glob("*.entrance")):
            with suppress(OSError):
                found.append(Entrance(**marshal.loads(file.read_bytes())))
    return found


@contextmanager
def published(entrance: Entrance, run_folder: Path, scratch: Path) -> Iterator[None]:
    """Let `entrances_of` find the container until the block ends."""
    folder = scratch / f"entrances-{run_folder.name}"
    file = folder / f"{entrance.pod}.{entrance.container}.entrance"
    # A full disk stops no job.
    with suppress(OSError):
        if not folder.exists():
            folder.mkdir()
            (run_folder / _POINTER).write_text(str(folder))
        draft = file.with_suffix(".draft")
        # Variables need not be valid Unicode, which JSON would require.
        draft.write_bytes(marshal.dumps(asdict(entrance)))
        draft.replace(file)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def _descendants(ancestor: int) -> list[int]:
    children = _children_by_parent()
    found = list(children.get(ancestor, ()))
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def _children_by_parent() -> Mapping[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid, parent in sorted(_processes()):
        children.setdefault(parent, []).append(pid)
    return children


def _processes() -> Iterator[tuple[int, int]]:
    """Each process's ID, with its parent's."""
    if not Path("/proc/self/stat").exists():
        table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=False)
        for pid, parent in map(str.split, table.stdout.splitlines()):
            yield int(pid), int(parent)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            # After the program's name in brackets come its state, and then its parent.
            yield int(entry.name), int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
