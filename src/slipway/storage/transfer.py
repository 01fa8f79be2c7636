"""Downloads remote files: several at once, large ones in ranges, each resumed where it broke off."""

import asyncio
import gzip
import math
import shutil
import zlib
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from slipway.storage import archives
from slipway.storage.destination import check_room
from slipway.storage.errors import CHANGED, FetchError, TransientError, retried
from slipway.storage.names import safe_name
from slipway.storage.report import DownloadProgress
from slipway.storage.snapshot import Snapshot

# Memory is a few chunks for each stream, whatever the model's size.
STREAMS = 8
CHUNK = 1 << 20
SMALLEST_RANGE = 16 << 20
# The Hub's CDN, like others, refuses to send tens of gigabytes in one response.
LARGEST_RANGE = 4 << 30


@dataclass(frozen=True)
class RemoteFile:
    """One file at a source, and a function that reads it."""

    name: str
    size: int | None
    version: str | None
    # Streams the bytes at the given offsets, or with None all of them.
    read: Callable[[range | None], AsyncGenerator[memoryview, None]]
    serves_ranges: bool = True


def snapshot_of(origin: str, files: Sequence[RemoteFile], gzipped: Collection[str] = ()) -> Snapshot:
    """A snapshot that downloads `files`, and unpacks a lone archive.

    `origin` tells these files from others that have the same names and versions. `gzipped` names those that
    arrive compressed; the caller may add to it during the download.
    """

    async def fill(folder: Path) -> None:
        await download(files, folder)
        for name in gzipped:
            _gunzip(folder / safe_name(name), scratch=folder.parent / "gunzipped")
        if len(files) == 1:
            archives.replace_with_contents(folder / safe_name(files[0].name), folder)

    version = repr((origin, sorted((file.name, file.size, file.version) for file in files)))
    sizes = {safe_name(file.name): file.size for file in files}
    if len(files) == 1 and archives.may_be_archive(files[0].name):
        sizes = {}
    return Snapshot(version if all(file.version for file in files) else None, fill, sizes)


def _gunzip(path: Path, scratch: Path) -> None:
    try:
        with gzip.open(path) as packed, scratch.open("wb") as plain:
            shutil.copyfileobj(packed, plain, CHUNK)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FetchError(
            f"{path.name} is marked as gzipped and is not; correct its Content-Encoding"
        ) from error
    scratch.replace(path)


async def download(files: Sequence[RemoteFile], folder: Path) -> None:
    known_size = sum(file.size or 0 for file in files)
    check_room(known_size, shutil.disk_usage(folder).free)
    progress = DownloadProgress(None if any(file.size is None for file in files) else known_size)
    parts = _parts(files, folder, progress)

    async def work() -> None:
        for part in parts:
            while not part.complete:
                await part.advance()

    async with asyncio.TaskGroup() as streams:
        for _ in range(STREAMS):
            streams.create_task(work())


@dataclass
class _Part:
    """One request's share of a file: a range of it, or all of a file that is not served in ranges."""

    file: RemoteFile
    path: Path
    remaining: range | None
    progress: DownloadProgress
    complete: bool = False

    @retried
    async def advance(self) -> None:
        """Download more of the part.

        It returns normally if any bytes of a range arrived, so only attempts that gain nothing use up
        retries.
        """
        wanted = self.remaining
        written = 0
        size = len(wanted) if wanted else self.file.size
        try:
            with self.path.open("r+b" if wanted else "wb") as output:
                output.seek(wanted.start if wanted else 0)
                async with aclosing(self.file.read(wanted)) as chunks:
                    async for chunk in chunks:
                        if size is not None and written + len(chunk) > size:
                            raise FetchError(f"{self.file.name} {CHANGED}")
                        written += output.write(chunk)
                        self.progress.add(len(chunk))
            if size is not None and written < size:
                raise TransientError(f"{self.file.name} keeps arriving incomplete; check the server")
        except TransientError:
            if not (wanted and written):
                self.progress.add(-written)
                raise
        self.remaining = wanted[written:] if wanted else None
        self.complete = not self.remaining


def ranges_of(size: int) -> list[range]:
    """Split a file of `size` bytes into the ranges to request."""
    share = math.ceil(size / STREAMS)
    step = min(max(share, SMALLEST_RANGE), LARGEST_RANGE)
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _parts(files: Sequence[RemoteFile], folder: Path, progress: DownloadProgress) -> Iterator[_Part]:
    # Largest first, so that small files fill the streams that finish early.
    for file in sorted(files, key=lambda file: -(file.size or 0)):
        path = folder / safe_name(file.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        if file.size and file.serves_ranges:
            for span in ranges_of(file.size):
                yield _Part(file, path, span, progress)
        elif file.size != 0:
            yield _Part(file, path, None, progress)
