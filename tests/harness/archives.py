"""Archives for tests, hostile ones included, and reading a folder back."""

import io
import stat
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ArchiveLink:
    """A member of an archive that is a symbolic or hard link."""

    target: str
    hard: bool = False


# A member is a file's bytes, a link, or None for a folder.
Members = Mapping[str, bytes | ArchiveLink | None] | Iterable[tuple[str, bytes | ArchiveLink | None]]


def _pairs(members: Members) -> Iterable[tuple[str, bytes | ArchiveLink | None]]:
    return members.items() if isinstance(members, Mapping) else members


def tar_of(members: Members, compression: str = "gz") -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, member in _pairs(members):
            entry = tarfile.TarInfo(name)
            if isinstance(member, ArchiveLink):
                entry.type = tarfile.LNKTYPE if member.hard else tarfile.SYMTYPE
                entry.linkname = member.target
            elif member is None:
                entry.type = tarfile.DIRTYPE
            else:
                entry.size = len(member)
            archive.addfile(entry, io.BytesIO(member) if isinstance(member, bytes) else None)
    return packed.getvalue()


def zip_of(members: Members) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, member in _pairs(members):
            entry = zipfile.ZipInfo(f"{name}/" if member is None else name)
            if isinstance(member, ArchiveLink):
                entry.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(entry, member.target if isinstance(member, ArchiveLink) else member or b"")
    return packed.getvalue()


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def files_in(folder: Path) -> dict[str, bytes]:
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()
    }
