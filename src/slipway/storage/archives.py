"""Unpacks tar and zip archives.

Nothing here makes a symbolic link: a link in an archive becomes a second name for its target's files. So a
name that `safe_name` accepts cannot be led out of the folder by an earlier member.
"""

import gzip
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from slipway.storage.errors import FetchError
from slipway.storage.names import safe_name
from slipway.storage.report import say

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
PYTORCH_CHECKPOINTS = (".pth.tar", ".pt.tar")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_CHUNK = 1 << 20
# The number that torch.save pickled first, before PyTorch 1.6 made it write zips.
_PYTORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


@dataclass(frozen=True)
class ArchiveEntry:
    """One member of a tar or zip archive.

    A file has content, a link has a target (named from the archive's root), and a folder has neither.
    """

    name: str
    content: IO[bytes] | None = None
    target: str | None = None
    executable: bool = False
    hard: bool = False


def may_be_archive(name: str) -> bool:
    """Judge by the name.

    Content alone cannot tell: .pt, .keras, .mar and .npz files are zips that servers want whole.
    """
    if name.lower().endswith(SUFFIXES):
        return not name.lower().endswith(PYTORCH_CHECKPOINTS)
    return Path(name).suffix in {"", ".gz"}


def should_unpack(path: Path) -> bool:
    """Whether the file is an archive. A PyTorch checkpoint is a zip or a tar too, but is wanted whole."""
    if not may_be_archive(path.name) or _is_checkpoint(path):
        return False
    if path.name.lower().endswith(SUFFIXES) or _is_zip(path):
        return True
    try:
        with _open_tar(path) as tar:
            return tar.next() is not None
    except _DAMAGE:
        return False


def replace_with_contents(path: Path, folder: Path) -> None:
    """If `path`, the only file in `folder`, is an archive, leaves its contents there instead."""
    if should_unpack(path):
        archive = path.rename(folder.with_name(f"packed-{path.name}"))
        shutil.rmtree(folder)
        folder.mkdir()
        say(f"Unpacking {path.name}")
        unpack(archive, folder)
        archive.unlink()


def unpack(archive: Path, folder: Path) -> None:
    resolve_links(extract(members(archive), folder), folder)
    if not any(path.is_file() for path in folder.rglob("*")):
        raise FetchError("the archive holds no files; pack the model again")


def members(archive: Path) -> Iterator[ArchiveEntry]:
    """Each member's content can be read until the next is asked for."""
    return _zip_members(archive) if _is_zip(archive) else _tar_members(archive)


def extract(entries: Iterable[ArchiveEntry], folder: Path, *below: Path) -> dict[str, str]:
    """Writes the files, folders and hard links. Returns the other links, for `resolve_links`.

    A hard link takes the content that its target has at that point, in `folder` or else `below` it.
    """
    links: dict[str, str] = {}
    try:
        for member in entries:
            name = safe_name(member.name)
            path = folder / name
            links.pop(name, None)
            if original := _hard_linked(member, links, (folder, *below)):
                if original != path:
                    _clear(path)
                    os.link(original, path)
            elif member.target is not None:
                links[name] = member.target
            elif member.content is None:
                path.mkdir(parents=True, exist_ok=True)
            else:
                _clear(path)
                with path.open("wb") as output:
                    shutil.copyfileobj(member.content, output, _CHUNK)
                if member.executable:
                    path.chmod(0o755)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise FetchError(
            f"it is not a whole tar or zip archive ({reason}); check the address, or upload it again"
        ) from error
    return links


def resolve_links(links: dict[str, str], folder: Path) -> None:
    """Replace each link with hard links to its target's files. `links` maps names to targets."""
    pending = {name: posixpath.normpath(target) for name, target in links.items()}
    for name, target in pending.items():
        if _leads_outside(target):
            raise FetchError(
                f"the link {name!r} is unsafe: it leads outside the model's folder; pack the file itself"
            )
    while pending:
        # A target has to be whole before it is copied, which also holds back every cycle.
        unresolved = {path for name in pending for path in (folder / name, *(folder / name).parents)}
        ready = [
            name
            for name, target in pending.items()
            if folder / target not in unresolved and (folder / target).exists()
        ]
        if not ready:
            raise FetchError(f"the link {next(iter(pending))!r} leads to no file; pack the file itself")
        for name in ready:
            path = folder / name
            original = folder / pending.pop(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if original.is_dir():
                shutil.copytree(original, path, copy_function=os.link)
            else:
                path.unlink(missing_ok=True)
                os.link(original, path)


def _hard_linked(member: ArchiveEntry, links: dict[str, str], folders: Iterable[Path]) -> Path | None:
    """The file that a hard link refers to, if it has been written already."""
    target = posixpath.normpath(member.target or ".")
    if not member.hard or target in links or _leads_outside(target):
        return None
    return next((folder / target for folder in folders if (folder / target).is_file()), None)


def _leads_outside(target: str) -> bool:
    return target.split("/")[0] in {"", ".."}


def _clear(path: Path) -> None:
    """Make way for a new file. Writing over the old one would change it under its other names too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_file():
        path.unlink()


def _is_checkpoint(path: Path) -> bool:
    """Whether PyTorch wrote it. Its own tutorials name checkpoints .tar."""
    if not _is_zip(path):
        with path.open("rb") as stream:
            return _PYTORCH_MAGIC in stream.read(32)
    try:
        with zipfile.ZipFile(path) as archive:
            records = {name.partition("/")[2] for name in archive.namelist()}
    except _DAMAGE:
        return False
    return "data.pkl" in records and not records.isdisjoint({"version", ".data/version"})


def _is_zip(path: Path) -> bool:
    # zipfile.is_zipfile looks at the end, and so also takes a tar whose last member is a zip.
    with path.open("rb") as stream:
        return stream.read(4) in {b"PK\x03\x04", b"PK\x05\x06"} and zipfile.is_zipfile(stream)


def _open_tar(path: Path) -> tarfile.TarFile:
    # Left to guess, tarfile reads a file of zeros as endless empty LZMA streams, for minutes.
    with path.open("rb") as stream:
        compressed = stream.read(6).startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))
    return tarfile.open(path, "r:*" if compressed else "r:")


def _tar_members(path: Path) -> Iterator[ArchiveEntry]:
    with _open_tar(path) as tar:
        for entry in tar:
            if entry.isfile():
                yield ArchiveEntry(
                    entry.name, tar.extractfile(entry), executable=bool(entry.mode & stat.S_IXUSR)
                )
            elif entry.issym():
                yield ArchiveEntry(entry.name, target=_beside(entry.name, entry.linkname))
            elif entry.islnk():
                yield ArchiveEntry(entry.name, target=entry.linkname, hard=True)
            elif entry.isdir():
                yield ArchiveEntry(entry.name)
        # tarfile takes a cut between members for the end, and stops short of the compression's checksum.
        assert tar.fileobj
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("its end is missing")
        while tar.fileobj.read(_CHUNK):
            pass


def _zip_members(path: Path) -> Iterator[ArchiveEntry]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            if entry.filename.endswith("/"):
                yield ArchiveEntry(entry.filename)
                continue
            try:
                content = archive.open(entry)
            except RuntimeError as error:
                raise FetchError(
                    f"{entry.filename!r} is encrypted or oddly compressed; pack a plain zip or tar"
                ) from error
            with content:
                if stat.S_ISLNK(mode):
                    target = _beside(entry.filename, os.fsdecode(content.read(4096)))
                    yield ArchiveEntry(entry.filename, target=target)
                else:
                    yield ArchiveEntry(entry.filename, content, executable=bool(mode & stat.S_IXUSR))


def _beside(link: str, target: str) -> str:
    """A symbolic link's target, named from the archive's root."""
    return posixpath.join(posixpath.dirname(link), target)
