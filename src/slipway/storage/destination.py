"""Puts a model into its folder, which may be a mount point, hold other models or be half filled."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from slipway.storage.errors import MAKE_ROOM, FetchError
from slipway.storage.names import STAGING
from slipway.storage.report import amount, say

# What a file may take beyond its size: the rest of its last block, and a folder of its own.
_SLACK = 8 << 10


def wait_for_lock(descriptor: int, purpose: str) -> None:
    """Lock an open file or folder until it is closed. `purpose` says what another holder would be doing."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"Waiting for another run that is {purpose}")
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder`, and keep other fetches out of it.

    The lock is on the folder itself, since a server might take a lock file for part of the model.
    """
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks, and must still take a model.
        with suppress(OSError):
            wait_for_lock(descriptor, f"fetching into {folder}")
        yield
    finally:
        os.close(descriptor)


@contextmanager
def staging(parent: Path, name: str = STAGING) -> Iterator[Path]:
    """An empty folder in which to assemble a model, inside a scratch folder of its own."""
    scratch = parent / name
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        (scratch / "model").mkdir(parents=True)
        yield scratch / "model"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_room(needed: int, available: int) -> None:
    if needed > available:
        raise FetchError(
            f"the disk is too full: it needs {amount(needed)} and has {amount(available)}; {MAKE_ROOM}"
        )


def make_room(sizes: Mapping[str, int | None], folder: Path) -> None:
    """Removes the files about to be replaced, if the volume fits the model once but not twice."""
    root = folder.resolve()
    paths = {name: root / name for name in sizes}
    old = {name: path.stat() for name, path in paths.items() if path.is_file() and path.resolve() == path}
    needed = 0
    for name, size in sizes.items():
        if size is not None:
            needed += size
        elif name in old:
            # The source gives no size, so the old file's is the best guess.
            needed += old[name].st_size
    free = shutil.disk_usage(root).free
    if needed + _SLACK * len(sizes) > free:
        # Removing a file that has another name frees nothing.
        freed = {name: stat.st_size for name, stat in old.items() if stat.st_nlink == 1}
        check_room(needed, free + sum(freed.values()))
        for name in freed:
            paths[name].unlink()


def put_in_version_folder(staged: Path, version: str) -> None:
    """Some servers look for a model only in a numbered folder. A model that has one is left as it is."""
    if not version.isdecimal():
        raise FetchError(f"the version {version!r} is not a number; correct SLIPWAY_MODEL_VERSION")
    if not any(entry.is_dir() and entry.name.isdecimal() for entry in staged.iterdir()):
        files = staged.rename(staged.with_name("unversioned"))
        staged.mkdir()
        files.rename(staged / version)


def publish(staged: Path, folder: Path) -> None:
    """Moves what is in `staged` into `folder`. A link in the way is replaced, never followed."""
    for entry in list(staged.iterdir()):
        place = folder / entry.name
        if entry.is_dir() and (place.is_symlink() or place.is_file()):
            place.unlink()
        if entry.is_dir() and place.is_dir():
            publish(entry, place)
        else:
            entry.replace(place)
