"""Puts a model into its folder, which may be a mount point, hold other models or be half filled."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slipway.storage.names import STAGING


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


def make_room(names: Iterable[str], folder: Path) -> None:
    """Removes the files about to be replaced: a volume that fits the model once may not fit it twice."""
    root = folder.resolve()
    for name in names:
        path = root / name
        if path.is_file() and path.parent.resolve() == path.parent:
            path.unlink()


def publish(staged: Path, folder: Path) -> None:
    """Moves what is in `staged` into `folder`. A link in the way is replaced, never followed."""
    for entry in list(staged.iterdir()):
        place = folder / entry.name
        if place.is_symlink() or place.is_file():
            place.unlink()
        if entry.is_dir() and place.is_dir():
            publish(entry, place)
        else:
            entry.replace(place)
