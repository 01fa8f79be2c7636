"""How other commands reach the process that runs a job: through a Unix socket that only its user can open.

No process ID is ever stored or signalled, so a request cannot reach a stranger that has taken the number.
"""

import asyncio
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.local.run_log import open_file
from slipway.local.store import Run

# The file, in a run's folder, that holds the socket's path. The socket itself cannot be kept there: its
# path may have only about 100 bytes, and not every file system holds sockets.
_ADDRESS_FILE = "control"
_LONGEST_FOLDER = 70
_LONGEST_MESSAGE = 16 * 2**20


class ControlRequest(msgspec.Struct, frozen=True):
    """What a command asks of one run."""

    action: Literal["stop", "kill", "describe", "exec"]
    uid: str
    # These are for `exec`.
    replica: str = ""
    container: str = ""
    command: tuple[str, ...] = ()
    terminal: bool = False


# Gets a request, and a function that sends the answer. The connection stays open until it returns.
Handler = Callable[[ControlRequest, Callable[[Json], None]], Awaitable[None]]


class RunEndedError(UserError):
    """No process answers for the run any more."""


@contextmanager
def listening(runs: Iterable[Run], scratch: Path, handler: Handler) -> Iterator[None]:
    """Answer requests about these runs, in the running event loop, until the block ends."""
    parent = scratch if len(bytes(scratch)) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent) as folder, socket.socket(socket.AF_UNIX) as listener:
        address = os.path.join(folder, "control")
        listener.bind(address)
        listener.listen()
        for run in runs:
            # A full disk stops no job.
            with suppress(OSError):
                (run.folder / _ADDRESS_FILE).write_bytes(os.fsencode(address))
        serving = asyncio.create_task(_serve(listener.dup(), handler))
        try:
            yield
        finally:
            serving.cancel()


async def _serve(listener: socket.socket, handler: Handler) -> None:
    answer = partial(_answer, handler)
    with closing(await asyncio.start_unix_server(answer, sock=listener, limit=_LONGEST_MESSAGE)):
        await asyncio.Event().wait()


async def _answer(handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    def reply(answer: Json) -> None:
        writer.write(msgspec.json.encode(answer) + b"\n")

    with closing(writer):
        try:
            await handler(msgspec.json.decode(await reader.readline(), type=ControlRequest), reply)
        except (UserError, ValueError, OSError) as error:
            reply({"error": str(error)})


@asynccontextmanager
async def asking(run: Run, request: ControlRequest) -> AsyncIterator[tuple[Json, asyncio.StreamReader]]:
    """Yield the answer to a request, and the connection, which ends when the run is done with it."""
    try:
        with open_file(run.folder / _ADDRESS_FILE) as file:
            address = os.fsdecode(file.read(200))
        reader, writer = await asyncio.open_unix_connection(address, limit=_LONGEST_MESSAGE)
    except OSError as error:
        raise _unreachable(run, error.strerror or str(error)) from None
    with closing(writer):
        writer.write(msgspec.json.encode(request) + b"\n")
        line = b""
        with suppress(ConnectionError):
            line = await reader.readline()
        if not line:
            raise RunEndedError(f"{run.workload_name} has ended")
        answer = msgspec.json.decode(line, type=Json)
        if "error" in answer:
            raise UserError(answer["error"])
        yield answer, reader


async def ask(run: Run, request: ControlRequest) -> Json:
    async with asking(run, request) as (answer, _):
        return answer


def _unreachable(run: Run, cause: str) -> UserError:
    if not run.is_live():
        return RunEndedError(f"{run.workload_name} is not running")
    return UserError(
        f"cannot reach the process that runs {run.workload_name} ({cause}); "
        "only its own user can, on the machine where it was started"
    )
