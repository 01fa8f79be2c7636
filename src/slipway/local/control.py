"""How `slipway stop` reaches the process that runs a job: through a Unix socket that only its user can open.

No process ID is ever stored or signalled, so a request cannot reach a stranger that has taken the number.
A request is the UID of the workload to stop.
"""

import asyncio
import os
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from slipway.errors import UserError
from slipway.local.run_log import open_file
from slipway.local.store import Run

# The file, in a run's folder, that holds the socket's path. The socket itself cannot be kept there: its
# path may have only about 100 bytes, and not every file system holds sockets.
_ADDRESS_FILE = "control"
_LONGEST_FOLDER = 70
_LONGEST_MESSAGE = 200


def socket_folder(scratch: Path) -> tempfile.TemporaryDirectory[str]:
    """A folder that only this user can enter, with a path short enough for a socket."""
    return tempfile.TemporaryDirectory(dir=scratch if len(bytes(scratch)) <= _LONGEST_FOLDER else "/tmp")


@contextmanager
def listening(runs: Iterable[Run], scratch: Path, stop: Callable[[str], None]) -> Iterator[None]:
    """Call `stop` with the UID in each request, in the running event loop, until the block ends."""
    loop = asyncio.get_running_loop()
    with socket_folder(scratch) as folder, closing(_datagram_socket()) as listener:
        address = os.path.join(folder, "control")
        listener.bind(address)
        for run in runs:
            # A full disk stops no job.
            with suppress(OSError):
                (run.folder / _ADDRESS_FILE).write_bytes(os.fsencode(address))
        loop.add_reader(listener, lambda: stop(listener.recv(_LONGEST_MESSAGE).decode(errors="replace")))
        try:
            yield
        finally:
            loop.remove_reader(listener)


def ask_to_stop(run: Run, uid: str) -> None:
    """Send the request, without waiting. It is no error if the run has ended meanwhile."""
    try:
        with open_file(run.folder / _ADDRESS_FILE) as file, closing(_datagram_socket()) as sender:
            sender.sendto(uid.encode(), file.read(_LONGEST_MESSAGE))
    except OSError as error:
        if run.is_live():
            raise UserError(
                f"cannot reach the process that runs {run.workload_name} ({error.strerror or error}); "
                "only its own user can, on the machine where it was started"
            ) from None


def _datagram_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made
