"""How a second `slipway run` hands edited manifests to the process that runs their services.

The socket is in a folder that only its user can enter, so Secrets stay off the disk and pickle is safe.
"""

import asyncio
import os
import pickle
import stat
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from slipway import __version__
from slipway.errors import RejectedError, UserError
from slipway.local.control import socket_folder
from slipway.local.run_log import open_file
from slipway.local.store import Run
from slipway.registry.bundle import Bundle

# The file, in a run's folder, that holds the socket's path.
_ADDRESS_FILE = "edits"
_VERSION_LINE = f"{__version__}\n".encode()
_ANSWER_SECONDS = 60
_USE_REPLACE = "add --replace to start it anew"


@asynccontextmanager
async def taking_edits(
    runs: Iterable[Run], scratch: Path, edit: Callable[[Bundle], None]
) -> AsyncIterator[None]:
    """Call `edit` with each bundle that is sent, until the block ends. Its refusal goes to the sender."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, EOFError, pickle.UnpicklingError):
            writer.write(_VERSION_LINE)
            bundle = pickle.loads(await reader.read())
            try:
                edit(bundle)
            except RejectedError as refusal:
                writer.write(pickle.dumps(refusal.findings))
            except UserError as error:
                writer.write(pickle.dumps(str(error)))
            else:
                writer.write(pickle.dumps(None))

    with socket_folder(scratch) as folder:
        address = os.path.join(folder, _ADDRESS_FILE)
        for run in runs:
            # A full disk stops no service.
            with suppress(OSError):
                (run.folder / _ADDRESS_FILE).write_bytes(os.fsencode(address))
        with closing(await asyncio.start_unix_server(answer, address)):
            yield


def address_of(run: Run) -> str:
    """Where a run takes edits. Empty if it takes none, or none from this user."""
    with suppress(OSError, ValueError), open_file(run.folder / _ADDRESS_FILE) as file:
        address = os.fsdecode(file.read(200))
        # A record may have been copied from anywhere, so only this user's private folder is believed.
        folder = os.lstat(os.path.dirname(address))
        if folder.st_uid == os.getuid() and folder.st_mode == stat.S_IFDIR | stat.S_IRWXU:
            return address
    return ""


async def send_edit(address: str, bundle: Bundle) -> None:
    """Return once the run has recorded the new specs. If it refuses one, it changes none."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            reader, writer = await asyncio.open_unix_connection(address)
            with closing(writer):
                if await reader.readline() != _VERSION_LINE:
                    raise UserError(f"another version of Slipway runs this service; {_USE_REPLACE}")
                writer.write(pickle.dumps(bundle))
                writer.write_eof()
                refusal = pickle.loads(await reader.read())
    except (OSError, EOFError):
        raise UserError(f"the process that runs this service does not answer; {_USE_REPLACE}") from None
    if isinstance(refusal, str):
        raise UserError(f"{refusal}; {_USE_REPLACE}")
    if refusal:
        raise RejectedError(refusal)
