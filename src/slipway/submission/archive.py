"""Packs a folder into an archive whose bytes depend only on names, contents and executable bits."""

import gzip
import hashlib
import os
import stat
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from slipway.errors import UserError
from slipway.storage.report import amount
from slipway.submission.progress import ByteProgress
from slipway.submission.selection import IGNORE_FILE, FolderEntry, unreadable

_MIB = 2**20
_PARTS_NAMED = 5
# Higher levels take twice as long, and save a few percent.
_COMPRESSION = 4


class ArchiveLimits(NamedTuple):
    """How much may travel one way, and what to do about more."""

    entries: int
    unpacked_bytes: int
    packed_bytes: int
    remedy: str


IN_SECRETS = ArchiveLimits(
    entries=10_000,
    unpacked_bytes=128 * _MIB,
    packed_bytes=8 * _MIB,
    remedy=f"name what the job does not need in {IGNORE_FILE}, or use a bucket with --stage s3://BUCKET/PATH",
)
IN_A_BUCKET = ArchiveLimits(
    entries=100_000,
    unpacked_bytes=10 * 1024 * _MIB,
    packed_bytes=11 * 1024 * _MIB,
    remedy=f"name what the job does not need in {IGNORE_FILE}, and keep data in a claim",
)


@dataclass(frozen=True)
class Archive:
    """A packed folder: a tar file, compressed with gzip."""

    # A temporary file with no name. It goes when it is closed.
    file: IO[bytes]
    digest: str
    size: int
    entries: Sequence[FolderEntry]
    links_that_lead_outside: Sequence[str]

    def __str__(self) -> str:
        return f"{_describe(self.entries)} ({amount(self.size)} compressed)"


def pack(
    folder: Path,
    entries: Iterable[FolderEntry],
    limits: ArchiveLimits,
    on_progress: Callable[[str], None] = lambda text: None,
    *,
    only: Path | None = None,
) -> Archive:
    """Pack those entries of a resolved folder. Raise UserError as soon as they pass a limit.

    `only` is the one file that the user named, if they named no folder.
    """
    subject = only or folder
    if Path.home().resolve().is_relative_to(subject):
        seen = []
        # A part that cannot be read is not why it is refused.
        with suppress(UserError, OSError):
            for entry in islice(entries, IN_SECRETS.entries):
                seen.append(entry)
        cause = "holds your whole home folder, keys and all"
        raise _refusal(subject, cause, seen, "run from the project's own folder, or name it with --workdir")
    chosen = sorted(islice(entries, limits.entries + 1))
    if len(chosen) > limits.entries:
        raise _refusal(
            folder, f"has more than {limits.entries:,} files", chosen, limits.remedy, by_count=True
        )
    if sum(entry.size for entry in chosen) > limits.unpacked_bytes:
        cause = f"holds {_describe(chosen)}, past the limit of {amount(limits.unpacked_bytes)}"
        raise _refusal(subject, cause, chosen, limits.remedy)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    progress = ByteProgress("packing the folder: {} so far", on_progress)
    try:
        outside = _write(folder, chosen, _LimitedWriter(file, limits.packed_bytes, progress))
    except OverflowError:
        file.close()
        cause = f"holds {_describe(chosen)}, past the limit of {amount(limits.packed_bytes)} compressed"
        raise _refusal(subject, cause, chosen, limits.remedy) from None
    size = file.tell()
    file.seek(0)
    return Archive(file, hashlib.file_digest(file, "sha256").hexdigest(), size, chosen, outside)


class _LimitedWriter:
    """Raises OverflowError at the first write past the limit, and drops what callers write as they close."""

    def __init__(self, file: IO[bytes], limit: int, progress: ByteProgress) -> None:
        self._progress = progress
        self._file = file
        self._room = limit

    def write(self, data: bytes) -> int:
        if self._room < 0:
            return len(data)
        self._room -= len(data)
        if self._room < 0:
            raise OverflowError
        self._progress.add(len(data))
        return self._file.write(data)

    def flush(self) -> None:
        self._file.flush()


def _write(folder: Path, entries: Sequence[FolderEntry], output: _LimitedWriter) -> list[str]:
    """Return the names of the links that lead outside the folder."""
    outside = []
    with (
        gzip.GzipFile("", "wb", _COMPRESSION, output, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar,
    ):
        for entry in entries:
            path = folder / entry.name
            member = tarfile.TarInfo(entry.name)
            member.mode = 0o755 if entry.mode & stat.S_IXUSR else 0o644
            if stat.S_ISDIR(entry.mode):
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            elif stat.S_ISLNK(entry.mode):
                member.type = tarfile.SYMTYPE
                member.linkname = os.readlink(path)
                target = Path(os.path.realpath(path))
                if not target.is_relative_to(folder):
                    outside.append(entry.name)
                elif os.path.isabs(member.linkname):
                    # The copy lies at another path.
                    member.linkname = os.path.relpath(target, path.parent)
                tar.addfile(member)
            else:
                _add_file(tar, member, path)
    return outside


def _add_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    try:
        content = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    with content:
        member.size = os.fstat(content.fileno()).st_size
        tar.addfile(member, content)


def _describe(entries: Sequence[FolderEntry]) -> str:
    count = sum(not stat.S_ISDIR(entry.mode) for entry in entries)
    files = "1 file" if count == 1 else f"{count:,} files"
    return f"{files}, {amount(sum(entry.size for entry in entries))}"


def _refusal(
    folder: Path, cause: str, entries: Sequence[FolderEntry], remedy: str, *, by_count: bool = False
) -> UserError:
    largest = ", ".join(_largest_parts(entries, by_count=by_count)) or "none"
    return UserError(f"{folder} {cause}, so nothing was sent. Its largest parts are {largest}; {remedy}")


def _largest_parts(entries: Sequence[FolderEntry], *, by_count: bool) -> list[str]:
    """Name each large file by itself, and count the others under the subfolder at the top."""
    large = sum(entry.size for entry in entries) / 10
    weights = Counter[str]()
    for entry in entries:
        if stat.S_ISDIR(entry.mode):
            continue
        top, slash, _ = entry.name.partition("/")
        part = entry.name if entry.size > large and not by_count else top + slash
        weights[part] += 1 if by_count else entry.size
    parts = weights.most_common(_PARTS_NAMED)
    if by_count:
        return [f"{name} ({count:,} or more files)" if name.endswith("/") else name for name, count in parts]
    return [f"{name} ({amount(size)})" for name, size in parts]
