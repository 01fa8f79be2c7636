"""python -m slipway.storage.workdir PARTS DIGEST FOLDER [MOUNTED ... -- COMMAND ...]

Unpacks a job's folder, and then becomes the command if there is one. This text is also run with the Python of
a job's own image, so it needs only the standard library of Python 3.6.
"""

import hashlib
import io
import os
import shutil
import sys
import tarfile

# Nothing of this name travels, so the archive cannot hold it.
MARKER = b".slipway/unpacked"


def unpack(parts: "list[str]", digest: str, folder: str, mounted: "list[str]") -> None:
    """Write the files of the archive that `parts` make up, less those under the names in `mounted`."""
    root = os.path.realpath(os.fsencode(folder))
    # A container that restarts in its pod keeps what it has written.
    if os.path.exists(os.path.join(root, MARKER)):
        return
    links = []
    with _checked(parts, digest) as stream, tarfile.open(fileobj=stream, encoding="utf-8") as tar:
        for member in tar:
            if member.name.startswith("/") or ".." in member.name.split("/"):
                raise ValueError(f"{member.name!r} leads outside the folder")
            if member.name.split("/")[0] in mounted:
                continue
            path = os.path.join(root, _as_bytes(member.name))
            if member.issym():
                links.append((path, _as_bytes(member.linkname)))
            else:
                _write(tar, member, root, path)
    # Links come last, so that no file is written through one.
    for path, target in links:
        _make_way(root, path)
        os.symlink(target, path)
    _make_way(root, os.path.join(root, MARKER))
    open(os.path.join(root, MARKER), "xb").close()


def _checked(parts: "list[str]", digest: str) -> "io.BufferedIOBase":
    checksum = hashlib.sha256()
    joined = io.BytesIO()
    for part in parts:
        with open(part, "rb") as stream:
            while stream.peek():
                chunk = stream.read(2**20)
                checksum.update(chunk)
                if len(parts) > 1:
                    joined.write(chunk)
    if checksum.hexdigest() != digest:
        raise ValueError("it is not the archive that the job was submitted with")
    joined.seek(0)
    # An archive in one piece may be too large for the container's memory.
    return open(parts[0], "rb") if len(parts) == 1 else joined


def _as_bytes(name: str) -> bytes:
    # An image with no locale may be unable to encode an accent by itself.
    return name.encode("utf-8", "surrogateescape")


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, root: bytes, path: bytes) -> None:
    _make_way(root, path)
    content = tar.extractfile(member) if member.isfile() else None
    if member.isdir():
        os.makedirs(path, exist_ok=True)
    elif content is None:
        raise ValueError(f"{member.name!r} is not a file, a folder or a symbolic link")
    else:
        mode = 0o777 if member.mode & 0o100 else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as output:
            shutil.copyfileobj(content, output)


def _make_way(root: bytes, path: bytes) -> None:
    """Make the path's parent, and remove a file or link that an interrupted try has left at the path."""
    parent = os.path.realpath(os.path.dirname(path))
    if os.path.commonpath([root, parent]) != root:
        raise ValueError(f"{os.fsdecode(path)!r} leads outside the folder")
    os.makedirs(parent, exist_ok=True)
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)


def main(arguments: "list[str]") -> None:
    parts_folder, digest, folder, *rest = arguments
    separator = rest.index("--") if rest else 0
    command = rest[separator + 1 :]
    # The kubelet keeps folders of its own beside the parts, and their names begin with dots.
    parts = [os.path.join(parts_folder, name) for name in sorted(os.listdir(parts_folder)) if name[0] != "."]
    if not command:
        # The job's image may have another user, who must be able to write here.
        os.umask(0)
    try:
        unpack(parts, digest, folder, rest[:separator])
    except (OSError, ValueError, EOFError, tarfile.TarError) as error:
        sys.exit(f"error: cannot unpack the job's folder: {error}")
    if command:
        os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
