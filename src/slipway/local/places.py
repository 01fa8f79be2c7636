"""Records which folders stood in for each container's mounts, so that its files can be found afterwards."""

import json
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from slipway.local.run_log import open_file

# In a pod's folder, beside its volumes. No volume's name has a dot.
_FILE = "places.json"


class ContainerPlaces(msgspec.Struct, frozen=True):
    """Where one container's paths are on this machine."""

    pod: str
    container: str
    # The folder of each mount, by its path in the container.
    mounts: dict[str, str]
    # As the container names it. Empty if only its image knows.
    working_folder: str
    # Otherwise it ran as processes, and a path that is on no volume is this machine's own.
    in_an_image: bool

    def on_a_volume(self, path: str) -> Path | None:
        """Return where the container's path is, if that is on one of its volumes."""
        whole = PurePosixPath(posixpath.normpath(posixpath.join(self.working_folder, path)))
        holders = [mount for mount in self.mounts if whole.is_relative_to(mount)]
        if not holders:
            return None
        innermost = max(holders, key=len)
        return Path(self.mounts[innermost], whole.relative_to(innermost))


def record_places(pod_folder: Path, containers: Sequence[ContainerPlaces]) -> None:
    # A full disk stops no job.
    with suppress(OSError):
        pod_folder.mkdir(parents=True, exist_ok=True)
        # msgspec would refuse a path that is not Unicode.
        (pod_folder / _FILE).write_text(json.dumps([msgspec.structs.asdict(each) for each in containers]))


def places_of(run_folder: Path) -> list[ContainerPlaces]:
    """Return the containers of a run's pods. Of a pod that was started several times, the last counts."""
    by_pod: dict[str, list[ContainerPlaces]] = {}
    for path in sorted(run_folder.glob(f"volumes/*/{_FILE}"), key=lambda path: path.lstat().st_mtime_ns):
        with suppress(OSError, ValueError, IndexError), open_file(path) as file:
            containers = msgspec.convert(json.load(file), list[ContainerPlaces])
            by_pod[containers[0].pod] = containers
    return [places for containers in by_pod.values() for places in containers]
