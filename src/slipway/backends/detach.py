"""Hands a local run to a process of its own, which outlives the caller and its terminal.

The caller starts a fresh interpreter on this module, and so never forks inside its own event loop. They talk
through a socket pair, which keeps Secrets off the disk. Both ends are this same program, so pickle is safe.
"""

import asyncio
import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slipway.backends.base import Note
from slipway.errors import Finding, RejectedError, UserError
from slipway.kube.objects import Workload
from slipway.registry.bundle import Bundle

if TYPE_CHECKING:
    from slipway.backends.local import LocalBackend

# `-P` keeps a user's own `random.py` or `slipway/` from being imported in place of ours.
_COMMAND = (sys.executable, "-P", "-c", f"import {__name__} as detach; detach.main()", "slipway-detached-run")
_PAUSE_SECONDS = 0.02
_SIZE_BYTES = 4


@dataclass(frozen=True)
class DetachOrder:
    """What the new process is to run, and how it is to open its backend."""

    open_backend: Callable[[], "LocalBackend"]
    bundle: Bundle
    replace: bool


@dataclass(frozen=True)
class _Verdict:
    """The new process's last word to the caller. Before it come notes, as plain strings."""

    workloads: Sequence[Workload] = ()
    findings: Sequence[Finding] = ()
    error: str = ""


async def detach(order: DetachOrder, note: Note) -> list[Workload]:
    """Start the workloads, or raise what `submit` would have raised. If cancelled, leave none running."""
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as complaints:
        first = await asyncio.create_subprocess_exec(
            *_COMMAND, stdin=theirs.fileno(), stdout=complaints, stderr=complaints, start_new_session=True
        )
        theirs.close()
        reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
        try:
            writer.write(pickle.dumps(order))
            await first.wait()
            verdict = await _hear(reader, note)
        finally:
            writer.transport.abort()
        if verdict is None:
            complaints.seek(0)
            last_line = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"the process that was to run this ended at once: {last_line or 'it was killed'}")
    if verdict.findings:
        raise RejectedError(verdict.findings)
    if verdict.error:
        raise UserError(verdict.error)
    return list(verdict.workloads)


async def _hear(reader: asyncio.StreamReader, note: Note) -> _Verdict | None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(_SIZE_BYTES))
            message = pickle.loads(await reader.readexactly(size))
            if isinstance(message, _Verdict):
                return message
            note(message)
    return None


class _Caller:
    """The new process's view of who started it, and its run's watcher.

    If the caller has gone too soon, telling it anything raises. So a run that nobody was told of is stopped.
    """

    def __init__(self) -> None:
        self._is_there = True

    def line(self, source: str, text: str) -> None:
        """The run's log has it."""

    def ready(self, name: str, url: str) -> None:
        """The run's status has it."""

    def note(self, text: str) -> None:
        if self._is_there:
            self._tell(text)
            return
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)

    def part(self, verdict: _Verdict, notes_file: str) -> None:
        """Give the verdict. Whatever is said later goes to the file."""
        self._tell(verdict)
        self._is_there = False
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        # A full disk stops no job.
        with suppress(OSError), open(notes_file, "ab") as notes:
            os.dup2(notes.fileno(), 1)
            os.dup2(notes.fileno(), 2)

    def _tell(self, message: str | _Verdict) -> None:
        data = pickle.dumps(message)
        with open(0, "wb", closefd=False) as connection:
            connection.write(len(data).to_bytes(_SIZE_BYTES) + data)


def main() -> None:
    # The caller collects this first process at once, so a long-lived caller is left no zombie. The second
    # leads no session, and so can never come by a terminal that could hang up on it.
    if os.fork():
        os._exit(0)
    asyncio.run(_run(pickle.load(sys.stdin.buffer)))


async def _run(order: DetachOrder) -> None:
    caller = _Caller()
    async with order.open_backend() as backend:
        try:
            workloads = await backend.submit(order.bundle, caller, replace=order.replace)
        except RejectedError as error:
            caller.part(_Verdict(findings=error.findings), os.devnull)
            return
        except (UserError, OSError) as error:
            caller.part(_Verdict(error=str(error)), os.devnull)
            return
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, backend.interrupt)
        # A handler, since the jobs would inherit a signal that is ignored.
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
        runs = [backend.record_of(workload) for workload in workloads]
        # Each runner makes its first plan, and starts its pods, before it waits for anything. So after this
        # pause the caller has heard their notes, and the next command finds a status.
        await asyncio.sleep(0)
        await asyncio.sleep(_PAUSE_SECONDS)
        caller.part(_Verdict(workloads), str(runs[0].notes_file))
        await asyncio.gather(*(backend.follow(workload, caller) for workload in workloads))
