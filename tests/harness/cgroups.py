"""The test node's own cgroup in every hierarchy, under which all that it makes can be found and removed."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Hierarchy:
    """One mounted cgroup file system."""

    mount_point: Path
    filesystem: str
    options: str


def hierarchies() -> list[Hierarchy]:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    return [
        Hierarchy(Path(mount_point), filesystem, options)
        for _, mount_point, filesystem, options, *_ in mounts
        if filesystem in {"cgroup", "cgroup2"} and Path(mount_point).is_relative_to(ROOT)
    ]


def paths(name: str) -> list[Path]:
    """Where the cgroup called `name` belongs: under this process's own, so that its limits still hold."""
    own = [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    found = []
    for hierarchy in hierarchies():
        if hierarchy.mount_point == ROOT:
            # In version 2, a cgroup that holds processes, as ours does, has no controllers to hand down.
            found.append(ROOT / name)
            continue
        options = set(hierarchy.options.split(",")) if hierarchy.filesystem == "cgroup" else {""}
        path = next(path for controllers, path in own if set(controllers.split(",")) <= options)
        parent = hierarchy.mount_point / path.lstrip("/")
        # In a container, the mount may already begin at our own cgroup.
        found.append((parent if parent.is_dir() else hierarchy.mount_point) / name)
    return found


def create_and_join(cgroup: Path) -> None:
    cgroup.mkdir()
    for setting in ("cpuset.cpus", "cpuset.mems"):
        # In version 1, a new cpuset has no cores and no memory, and takes no process.
        if (cgroup / "tasks").exists() and (cgroup / setting).exists():
            (cgroup / setting).write_text((cgroup.parent / setting).read_text())
    (cgroup / "cgroup.procs").write_text("0")
