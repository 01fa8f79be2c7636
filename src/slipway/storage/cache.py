"""The local cache: CACHE/v1/KEY/ holds one version of one source, and exists only when it is whole."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slipway.storage.destination import staging, wait_for_lock
from slipway.storage.names import STAGING
from slipway.storage.report import say
from slipway.storage.snapshot import Snapshot

LAYOUT = "v1"


class ModelCache:
    """Keeps each model once, so that local runs link to its files instead of fetching them again."""

    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve() / LAYOUT

    async def link(self, snapshot: Snapshot, folder: Path) -> None:
        """Fills the empty `folder` with links to the snapshot's files, fetching them if they are new."""
        key = hashlib.sha256(repr(snapshot.version).encode()).hexdigest()[:32]
        entry = self._root / key
        with self._lock(key):
            if entry.exists():
                say("Unchanged since it was cached")
            else:
                with staging(self._root, f"{key}.partial") as staged:
                    await snapshot.fill(staged)
                    if snapshot.version is None:
                        entry = self._root / _digest(staged)
                    _keep(staged, entry)
        shutil.copytree(entry, folder, copy_function=os.symlink, dirs_exist_ok=True)

    def unlink(self, folder: Path) -> None:
        """Removes earlier runs' links, so that a file which the model has lost does not linger."""
        for path in list(folder.rglob("*")):
            # A run into a folder within this one may be at work there.
            if STAGING not in path.parts and path.is_symlink() and path.readlink().is_relative_to(self._root):
                path.unlink()
                # Servers take an empty numbered folder for a version of the model.
                for parent in path.parents:
                    if parent == folder or any(parent.iterdir()):
                        break
                    parent.rmdir()

    @contextmanager
    def _lock(self, key: str) -> Iterator[None]:
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / f"{key}.lock").open("w") as lock:
            wait_for_lock(lock.fileno(), "fetching it")
            yield


def _keep(staged: Path, entry: Path) -> None:
    """Make the staged files read-only, and move them into the cache."""
    # A server that wrote through its links would change the model for every other run.
    for path in staged.rglob("*"):
        if path.is_file() and not path.is_symlink():
            path.chmod(path.stat().st_mode & 0o555)
    if not entry.exists():
        staged.rename(entry)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").digest()
            digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + content)
    return digest.hexdigest()[:32]
