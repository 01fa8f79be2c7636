"""Takes in what is copied, in a hidden folder of the destination, and moves it into place once it is whole.

The sender runs in someone's container, so nothing that it says is trusted. No link exists until every file
has been written, and so no file can be led out of the folder.
"""

import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from slipway.backends.base import Note
from slipway.backends.copying import sender
from slipway.backends.orders import Copied, Progress
from slipway.errors import UserError, quoted

_CHUNK = 256 * 1024
_MAX_NOTES = 10


class CutShortError(UserError):
    """The archive ended too soon, or was no archive."""


class StagedCopy:
    """One copy on its way in. A member's name is relative to the source, which is itself "."."""

    def __init__(self, scratch: Path, source: str, progress: Progress) -> None:
        self._root = scratch / "copy"
        self._source = source
        self._progress = progress
        self._links: dict[Path, str] = {}
        self._notes: list[str] = []
        self._is_unfinished_file = False
        self._files = 0
        self._size = 0
        self.total: int | None = None

    def add_folder(self, name: str) -> None:
        self._place(name).mkdir(parents=True, exist_ok=True)

    @contextmanager
    def add_file(self, name: str, mode: int) -> Iterator[Callable[[bytes], None]]:
        """Yield the function that takes the file's contents, a piece at a time."""
        place = self._place(name)
        place.parent.mkdir(parents=True, exist_ok=True)
        # As with cp, a private file stays private, the umask applies, and no setuid bit is copied.
        permissions = mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
        # A name that is there already is refused, as where this disk does not tell A from a.
        descriptor = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
        with open(descriptor, "wb") as file:

            def write(chunk: bytes) -> None:
                file.write(chunk)
                self._size += len(chunk)
                self._progress(self._size, self.total)

            yield write
        self._files += 1

    def add_link(self, name: str, target: str) -> None:
        place = self._place(name)
        place.parent.mkdir(parents=True, exist_ok=True)
        if posixpath.isabs(target) and posixpath.isabs(self._source):
            # A link such as latest -> /out/step-9 should lead to the copy of that.
            target = posixpath.relpath(target, posixpath.join(self._source, posixpath.dirname(name)))
        self._links[place] = target

    def add_archive(self, stream: BinaryIO) -> None:
        """Add the members of a tar archive, as they arrive."""
        counted = _CountedStream(stream)
        try:
            with tarfile.open(fileobj=cast(BinaryIO, counted), mode="r|", bufsize=_CHUNK) as archive:
                total = archive.pax_headers.get(sender.TOTAL, "")
                self.total = int(total) if total.isdecimal() else None
                for index, member in enumerate(archive):
                    # The archive of a single file has that file first, under any name.
                    name = "." if index == 0 and member.isfile() else member.name
                    self._add_member(archive, member, name)
                end = archive.offset
        except tarfile.TarError as error:
            raise CutShortError(f"what was sent is not whole ({error})") from None
        # tarfile takes a cut between two members, or a damaged header, for the end.
        if not counted.has_only_the_end_marker_from(end):
            raise CutShortError("what was sent is not whole (its end is missing)")

    def _add_member(self, archive: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> None:
        if sender.CHANGED in member.pax_headers:
            self._mark_unfinished(name)
        elif member.isdir():
            self.add_folder(name)
        elif member.issym():
            self.add_link(name, member.linkname)
        elif member.islnk():
            shutil.copy2(self._place(member.linkname), self._place(name))
            self._files += 1
        elif member.isfile() and (content := archive.extractfile(member)):
            with self.add_file(name, member.mode) as write:
                while chunk := content.read(_CHUNK):
                    write(chunk)
            with suppress(OverflowError, ValueError):
                os.utime(self._place(name), (member.mtime, member.mtime))
        else:
            self._notes.append(f"left out {self._shown(self._place(name))}, which is no file, folder or link")

    def _mark_unfinished(self, name: str) -> None:
        place = self._place(name)
        self._notes.append(f"{self._shown(place)} was being written, so its copy has the suffix .partial")
        if place == self._root:
            self._is_unfinished_file = True
        else:
            place.replace(f"{place}.partial")

    def _place(self, name: str) -> Path:
        if posixpath.isabs(name) or ".." in name.split("/") or "\0" in name:
            raise UserError(f"the name {quoted(name)} could lead outside the folder")
        return self._root / name

    def _shown(self, place: Path) -> str:
        return posixpath.normpath(posixpath.join(self._source, place.relative_to(self._root)))

    def publish(self, target: Path, note: Note) -> Copied:
        """Move the copy to `target`. It is merged into a folder that is there, and replaces files."""
        self._make_links()
        for text in self._notes[:_MAX_NOTES]:
            note(text)
        if len(self._notes) > _MAX_NOTES:
            note(f"and so on for {len(self._notes) - _MAX_NOTES} more")
        if not self._root.exists():
            raise UserError(f"{self._source} is no file or folder")
        if self._is_unfinished_file:
            target = target.with_name(f"{target.name}.partial")
        # All are listed before any is made, so that a clash changes nothing.
        for staged, place in list(_moves(self._root, target)):
            staged.replace(place)
        return Copied(target, self._files, self._size)

    def _make_links(self) -> None:
        for place, target in self._links.items():
            place.symlink_to(target)
        root = self._root.parent.resolve() / self._root.name
        leading_out = [
            place for place in self._links if not Path(os.path.realpath(place)).is_relative_to(root)
        ]
        for place in leading_out:
            place.unlink()
            self._notes.append(f"left out the link {self._shown(place)}, which leads outside {self._source}")


def _moves(staged: Path, place: Path) -> Iterator[tuple[Path, Path]]:
    """What to rename to what. A link that is in the way of a file is replaced, and never followed."""
    if _is_folder(staged) and _is_folder(place):
        for entry in staged.iterdir():
            yield from _moves(entry, place / entry.name)
    elif _is_folder(place):
        raise UserError(f"the folder {place} is in the way of a file of that name")
    elif _is_folder(staged) and os.path.lexists(place):
        raise UserError(f"{place} is a file or a link, and is in the way of a folder of that name")
    else:
        yield staged, place


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class _CountedStream:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._size = 0
        # The offset just after the last byte that is not zero.
        self._end_of_data = 0

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        if data := chunk.rstrip(b"\0"):
            self._end_of_data = self._size + len(data)
        self._size += len(chunk)
        return chunk

    def has_only_the_end_marker_from(self, offset: int) -> bool:
        while self.read(_CHUNK):
            pass
        return self._end_of_data <= offset and self._size >= offset + 2 * tarfile.BLOCKSIZE


@contextmanager
def staged_copy(folder: Path, source: str, progress: Progress) -> Iterator[StagedCopy]:
    """Whatever has not been published by the end of the block is removed, as is a `folder` made for it."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".slipway-partial-", dir=folder) as scratch:
            yield StagedCopy(Path(scratch), source, progress)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
