"""Has a container send a path, with whichever programs its image has: Python, tar, or only a shell."""

import asyncio
import os
import posixpath
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from slipway.backends.copying import sender
from slipway.backends.copying.programs import (
    CAT,
    LIST,
    NO_TAR,
    TAR,
    Ended,
    RunInside,
    python_program,
    run_program,
    shell_program,
)
from slipway.backends.copying.staging import CutShortError, StagedCopy, staged_copy
from slipway.backends.orders import Copied, CopyOrder
from slipway.errors import UserError, shortened

PYTHONS = ("python3", "python")
_LARGEST_LISTING = 64 * 2**20


class NoSenderError(UserError):
    """The container has no program that can send a file."""


class ReadDeniedError(UserError):
    """The container's user may not read a file, but its owner could."""

    def __init__(self, message: str, user: int, group: int) -> None:
        super().__init__(message)
        self.user = user
        self.group = group


def target_of(order: CopyOrder) -> Path:
    """As with cp, PATH arrives in the folder under its own name, and PATH/. stands for its contents."""
    name = posixpath.basename(order.path.rstrip("/"))
    return order.folder.resolve() if name in ("", ".", "..") else order.folder / name


async def transfer(run: RunInside, source: str, order: CopyOrder, pythons: Sequence[str] = PYTHONS) -> Copied:
    """Copy `source`, which is the order's path as the container is to be told it."""
    if not posixpath.isabs(source):
        # So that no program takes it for a flag.
        source = f"./{source}"
    try:
        with staged_copy(order.folder, source, order.progress) as copy:
            await _receive(run, source, copy, pythons)
            return copy.publish(target_of(order), order.note)
    except OSError as error:
        raise UserError(f"cannot write in {order.folder}: {error.strerror or error}") from None


async def _receive(run: RunInside, source: str, copy: StagedCopy, pythons: Sequence[str]) -> None:
    for python in pythons:
        ended = await _receive_archive(run, python_program(python, source), copy)
        if ended is None:
            return
        if ended.code in (sender.FAILED, sender.DENIED):
            raise _failure(ended)
    ended = await _receive_archive(run, shell_program(TAR, source), copy)
    if ended is None:
        return
    if ended.code == NO_TAR:
        await _receive_file_by_file(run, source, copy)
    elif ended.code in (1, 2, sender.FAILED):
        raise _failure(ended)
    else:
        raise NoSenderError(
            f"neither Python nor a shell can be run there to send {source} ({ended.complaint})"
        )


async def _receive_archive(run: RunInside, command: Sequence[str], copy: StagedCopy) -> Ended | None:
    """Return None once the copy is whole, or else how the command ended without sending anything."""
    loop = asyncio.get_running_loop()
    # tarfile wants to block, so it reads in a thread. The socket's small buffer holds the sender back.
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    has_sent = False

    def unpack() -> None:
        with theirs, theirs.makefile("rb") as stream:
            copy.add_archive(stream)

    async def pass_on(chunk: bytes) -> None:
        nonlocal has_sent
        has_sent = True
        await loop.sock_sendall(ours, chunk)

    unpacking = loop.run_in_executor(None, unpack)
    ended = None
    try:
        # The socket breaks if the thread gives up. Its own error, below, says why.
        with ours, suppress(BrokenPipeError, ConnectionResetError):
            ended = await run_program(run, command, pass_on)
    finally:
        await asyncio.wait([unpacking])
        error = unpacking.exception()
    if ended and not has_sent:
        return ended
    if ended and ended.code:
        raise _failure(ended)
    if error or not ended:
        raise error or CutShortError("the connection was lost")
    return None


async def _receive_file_by_file(run: RunInside, source: str, copy: StagedCopy) -> None:
    listing = bytearray()

    def add_to_listing(chunk: bytes) -> None:
        listing.extend(chunk)
        if len(listing) > _LARGEST_LISTING:
            raise UserError(f"{source} holds too many files to copy without Python or tar")

    await _run_to_success(run, shell_program(LIST, source), add_to_listing)
    fields = os.fsdecode(bytes(listing)).split("\0")
    for letter, name, target in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        if letter == "d":
            copy.add_folder(name)
        elif letter == "l":
            copy.add_link(name, target)
        else:
            with copy.add_file(name, 0o777 if letter == "x" else 0o666) as write:
                await _run_to_success(run, shell_program(CAT, source + name.removeprefix(".")), write)


async def _run_to_success(run: RunInside, command: Sequence[str], write: Callable[[bytes], None]) -> None:
    async def pass_on(chunk: bytes) -> None:
        write(chunk)

    ended = await run_program(run, command, pass_on)
    if ended.code:
        raise _failure(ended)


def _failure(ended: Ended) -> UserError:
    complaint = ended.complaint.strip()
    owner = re.search(r"\n(\d+):(\d+)$", complaint)
    if ended.code == sender.DENIED and owner:
        return ReadDeniedError(f"cannot read {complaint[: owner.start()]}", int(owner[1]), int(owner[2]))
    if ended.code == sender.FAILED:
        return UserError(f"cannot read {complaint}")
    return UserError(
        f"the sending ended with exit code {ended.code}: {shortened(complaint) or 'it was killed'}"
    )
