"""Writes the file or folder that its first argument names to standard output, as a tar archive.

Its source is sent to a container, to run under any Python from 3.6 on. So it imports nothing of Slipway's.
"""

import io
import os
import stat
import sys
import tarfile
from collections.abc import Iterator

# The archive's own header says how many bytes its files hold.
TOTAL = "SLIPWAY.total"
# An empty member with this header follows a file that changed while it was being read.
CHANGED = "SLIPWAY.changed"
# Exit codes. With the second, the last line of standard error is the user and group that own the file.
FAILED = 70
DENIED = 77
_CHUNK = 1 << 20


def _walk(path: str, name: str, details: os.stat_result) -> "Iterator[tuple[str, str, os.stat_result]]":
    """Yield the path, the name in the archive and the details of `path` and of all that is below it."""
    yield path, name, details
    if not stat.S_ISDIR(details.st_mode):
        return
    for entry in sorted(os.listdir(path)):
        inner = os.path.join(path, entry)
        # The file system's own folder at the top of a volume, which only root can read.
        if entry == "lost+found" and os.path.ismount(path):
            continue
        try:
            yield from _walk(inner, name + "/" + entry, os.lstat(inner))
        except FileNotFoundError:
            # A running job has removed it meanwhile.
            continue


def _send_file(path: str, member: tarfile.TarInfo, output: "io.BufferedIOBase") -> None:
    with open(path, "rb") as file:
        before = os.fstat(file.fileno())
        member.size = before.st_size
        output.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8"))
        left = member.size
        while left:
            # The header has promised a size, so a file that has shrunk is filled up with zeros.
            chunk = file.read(min(left, _CHUNK)) or bytes(min(left, _CHUNK))
            output.write(chunk)
            left -= len(chunk)
        output.write(bytes(-member.size % tarfile.BLOCKSIZE))
        after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        member.size = 0
        member.pax_headers = {CHANGED: "true"}
        output.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8"))


def send(root: str, output: "io.BufferedIOBase") -> None:
    entries = list(_walk(root, ".", os.stat(root)))
    total = 0
    for path, _, details in entries:
        if stat.S_ISREG(details.st_mode):
            total += details.st_size
            # Found out now, before gigabytes have been sent for nothing.
            if os.path.exists(path) and not os.access(path, os.R_OK):
                raise PermissionError(13, "Permission denied", path)
    output.write(tarfile.TarInfo.create_pax_global_header({TOTAL: str(total)}))
    for path, name, details in entries:
        try:
            _send_entry(path, name, details, output)
        except FileNotFoundError:
            if path == root:
                raise
    output.write(bytes(2 * tarfile.BLOCKSIZE))
    output.flush()


def _send_entry(path: str, name: str, details: os.stat_result, output: "io.BufferedIOBase") -> None:
    member = tarfile.TarInfo(name)
    member.mode = stat.S_IMODE(details.st_mode)
    member.mtime = int(details.st_mtime)
    if stat.S_ISREG(details.st_mode):
        _send_file(path, member, output)
        return
    if stat.S_ISDIR(details.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(details.st_mode):
        member.type = tarfile.SYMTYPE
        member.linkname = os.readlink(path)
    else:
        member.type = tarfile.FIFOTYPE
    output.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8"))


def _owner_of(path: str) -> str:
    """The owner of the path or, if that is hidden, of the folder that hides it."""
    while not os.path.exists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    details = os.stat(path or ".")
    return f"{details.st_uid}:{details.st_gid}"


def main(root: str) -> int:
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            send(root, output)
    except OSError as error:
        print(f"{error.filename or root}: {error.strerror}", file=sys.stderr)
        if not isinstance(error, PermissionError):
            return FAILED
        print(_owner_of(error.filename or root), file=sys.stderr)
        return DENIED
    return 0


if __name__ == "__main__":
    code = main(sys.argv[1])
    # See programs.py for why the output ends with a mark, and for the wait.
    print(sys.argv[2], end="", flush=True)
    sys.stdin.read()
    sys.exit(code)
