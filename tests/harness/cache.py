"""The per-user cache of downloads and built images, shared by every checkout."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slipway-dev"


def lock(name: str) -> FileLock:
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / f"{name}.lock")


def cached(name: str, pins: object, fill: Callable[[Path], object]) -> Path:
    """A folder that `fill` has filled, once for each value of `pins`, however many runs ask at a time."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(pins).encode()).hexdigest()[:12]}"
    # Filled in place and then marked, not renamed: conda packages record the path that they are put at.
    complete = folder / ".complete"
    if not complete.exists():
        with lock(folder.name):
            if not complete.exists():
                print(f"Preparing {folder}", file=sys.stderr, flush=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
    return folder
