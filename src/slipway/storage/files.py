"""Reads file:// URIs and bare paths."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from slipway.storage import archives
from slipway.storage.errors import FetchError
from slipway.storage.names import Patterns, safe_name
from slipway.storage.settings import Env
from slipway.storage.snapshot import Snapshot


def locate(source: Path, destination: Path, env: Env) -> Snapshot:
    if not source.exists():
        raise FetchError(f"{source.absolute()} does not exist; check the path")
    source = Path(os.path.abspath(source))
    root = source if source.is_dir() else source.parent
    if root.resolve() == destination.resolve():
        raise FetchError("it is already in the destination; name another folder")
    names = [source.name]
    if source.is_dir():
        own_folders = {destination, Path(env.get("SLIPWAY_CACHE", destination))}
        paths = _walk(source, {folder.resolve() for folder in own_folders})
        names = Patterns.from_env(env).select([safe_name(str(path.relative_to(root))) for path in paths])
    if not names:
        raise FetchError("the folder holds no files; check the path")
    # In a pod a link would dangle, since the server's container does not see this one's files.
    link_or_copy = os.symlink if "SLIPWAY_CACHE" in env else shutil.copy

    async def fill(folder: Path) -> None:
        if len(names) == 1 and archives.should_unpack(root / names[0]):
            archives.unpack(root / names[0], folder)
            return
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(root / name, folder / name)
            if not (folder / name).is_symlink():
                (folder / name).chmod((folder / name).stat().st_mode & 0o755 | 0o644)

    stats = [(name, (root / name).stat()) for name in names]
    return Snapshot(repr((root, [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])), fill)


def _walk(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    """The files below `folder`. Follows links, but not into a skipped folder, and not in a circle."""
    if folder.resolve() in skipped:
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from _walk(path, skipped | {folder.resolve()})
        elif path.is_file():
            yield path
        elif not path.exists():
            raise FetchError(f"the link {path} leads to no file; repair or remove it")
