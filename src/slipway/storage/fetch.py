"""One fetch from start to end: find the source's files, assemble them out of sight, move them into place."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from slipway.storage import destination, sources
from slipway.storage.cache import ModelCache
from slipway.storage.errors import FetchError, explain
from slipway.storage.report import amount, say, without_credentials
from slipway.storage.schemes import BUCKET_PLACEHOLDER


async def fetch_all(pairs: Sequence[tuple[str, Path]]) -> None:
    """Fetch each source into its folder. Any failure is raised as a FetchError."""
    cache = ModelCache(Path(os.environ["SLIPWAY_CACHE"])) if "SLIPWAY_CACHE" in os.environ else None
    source = pairs[0][0]
    try:
        # For all folders first: one source's folder may hold another's.
        if cache:
            for _, folder in pairs:
                if folder.is_dir():
                    with destination.locked(folder):
                        cache.unlink(folder)
        for source, folder in pairs:
            await _fetch(source, folder, cache)
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise
    except BaseException as error:  # A panic in obstore is not an Exception.
        raise FetchError(f"cannot fetch {_shown(source)}: {explain(error)}") from error


async def _fetch(source: str, folder: Path, cache: ModelCache | None) -> None:
    started = time.monotonic()
    say(f"Fetching {_shown(source)} into {folder}")
    async with AsyncExitStack() as connections:
        snapshot = await sources.locate(source, folder, os.environ, connections)
        with destination.locked(folder), destination.staging(folder) as staged:
            if cache:
                await cache.link(snapshot, staged)
            else:
                destination.make_room(snapshot.sizes, folder)
                await snapshot.fill(staged)
            if version := os.environ.get("SLIPWAY_MODEL_VERSION"):
                destination.put_in_version_folder(staged, version)
            sizes = [path.stat().st_size for path in staged.rglob("*") if path.is_file()]
            destination.publish(staged, folder)
    files = "1 file" if len(sizes) == 1 else f"{len(sizes)} files"
    say(f"Fetched {files}, {amount(sum(sizes))}, in {time.monotonic() - started:.1f} s")


def _shown(source: str) -> str:
    """The source as it may be printed."""
    if source.startswith(BUCKET_PLACEHOLDER):
        return f"storage path {source.removeprefix(BUCKET_PLACEHOLDER)!r}"
    return without_credentials(source)
