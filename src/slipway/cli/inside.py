"""`slipway exec` and `slipway cp`, which reach inside a workload's replicas."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path

from slipway.backends.names import Name
from slipway.backends.orders import CopyOrder, ExecOrder
from slipway.cli.backend import open_backend
from slipway.cli.console import note, printable
from slipway.cli.options import CommandOptions
from slipway.errors import UserError
from slipway.storage.report import amount

_REDRAW_SECONDS = 0.2
_NOTE_SECONDS = 3


@dataclass(frozen=True)
class InsideOptions(CommandOptions):
    """The flags that choose a container."""

    replica: str
    container: str
    local: bool


@dataclass(frozen=True)
class ExecOptions(InsideOptions):
    """The arguments of `slipway exec`."""

    name: str
    command: list[str]


@dataclass(frozen=True)
class CopyOptions(InsideOptions):
    """The arguments of `slipway cp`."""

    source: str
    folder: str


def execute(options: ExecOptions) -> int:
    command = options.command[1:] if options.command[0] == "--" else options.command
    order = ExecOrder(
        command,
        options.replica,
        options.container,
        stdin=0 if sys.stdin else None,
        terminal=os.isatty(0) and os.isatty(1),
        note=note,
    )
    return _run_tidily(_execute(Name.parse(options.name), order, options))


async def _execute(name: Name, order: ExecOrder, options: ExecOptions) -> int:
    async with open_backend(options, local=options.local) as backend:
        workload = await backend.find(name)
        if backend.runs_in_this_process and order.terminal:
            # The command shares our terminal, and decides for itself what Ctrl-C means.
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
        return await backend.execute(workload, order)


def copy(options: CopyOptions) -> int:
    name, _, path = options.source.partition(":")
    if not name or not path:
        raise UserError(f"write the source as NAME:PATH, such as train:/out, and not {options.source!r}")
    folder = Path(options.folder).expanduser()
    if not options.folder or (folder.exists() and not folder.is_dir()):
        raise UserError(f"{options.folder!r} is not a folder; name the folder that the copy is to be put in")
    meter = _Meter()
    order = CopyOrder(path, folder, options.replica, options.container, meter.note, meter.show)
    try:
        return _run_tidily(_copy(Name.parse(name), order, options, meter))
    finally:
        meter.clear()


async def _copy(name: Name, order: CopyOrder, options: CopyOptions, meter: "_Meter") -> int:
    async with open_backend(options, local=options.local) as backend:
        copied = await backend.copy(await backend.find(name), order)
    meter.clear()
    files = "1 file" if copied.files == 1 else f"{copied.files} files"
    print(printable(f"Copied {files}, {amount(copied.size)}, to {copied.path}"))
    return 0


def _run_tidily(work: Coroutine[None, None, int]) -> int:
    """Have SIGTERM and SIGHUP cancel the work, so that it restores the terminal and removes what it made."""
    received: list[int] = []

    async def run() -> int:
        task = asyncio.create_task(work)

        def cancel(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await task

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        return 128 + received[0]


class _Meter:
    """Shows how far a copy is: on one line of a terminal, or else in a note every few seconds."""

    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._began: float | None = None
        self._shown_at = 0.0
        self._is_drawn = False

    def show(self, done: int, total: int | None) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now
            self._shown_at = now
        if now - self._shown_at < (_REDRAW_SECONDS if self._in_place else _NOTE_SECONDS):
            return
        self._shown_at = now
        share = f" of {amount(total)} ({min(done / total, 1):.0%})" if total else ""
        text = f"{amount(done)}{share}, {amount(done / (now - self._began))}/s"
        if self._in_place:
            self._is_drawn = True
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        else:
            note(text)

    def note(self, text: str) -> None:
        self.clear()
        note(text)

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
