"""Hands a local run to a process of its own, which outlives the caller and its terminal.

The caller starts a fresh interpreter on this module, and so never forks inside its own event loop. The order
goes through a pipe, which keeps Secrets off the disk. Both ends are this same program, so pickle is safe.
"""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from slipway.backends.base import Note
from slipway.errors import Finding, RejectedError, UserError
from slipway.kube.objects import Workload
from slipway.registry.bundle import Bundle

if TYPE_CHECKING:
    from slipway.backends.local import LocalBackend

# `-P` keeps a user's own `random.py` or `slipway/` from being imported in place of ours.
_COMMAND = (sys.executable, "-P", "-c", f"import {__name__} as detach; detach.main()", "slipway-detached-run")
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class DetachOrder:
    """What the new process is to run, and how it is to open its backend."""

    open_backend: Callable[[], "LocalBackend"]
    bundle: Bundle
    replace: bool


@dataclass
class _Report:
    """What the new process tells the caller, before it lets go of the pipes. It is that run's watcher too."""

    notes: list[str] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    error: str = ""
    is_sent: bool = False

    def line(self, source: str, text: str) -> None:
        """The run's log has it."""

    def ready(self, name: str, url: str) -> None:
        """The run's status has it."""

    def note(self, text: str) -> None:
        if not self.is_sent:
            self.notes.append(text)
            return
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


async def detach(order: DetachOrder, note: Note) -> list[Workload]:
    """Start the workloads, or raise what `submit` would have raised."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *_COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    answer, complaints = await process.communicate(pickle.dumps(order))
    if not answer:
        last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"the process that was to run this ended at once: {last_line or 'it was killed'}")
    report: _Report = pickle.loads(answer)
    for text in report.notes:
        note(text)
    if report.findings:
        raise RejectedError(report.findings)
    if report.error:
        raise UserError(report.error)
    return report.workloads


def main() -> None:
    # The caller collects this first process at once, so a long-lived caller is left no zombie. The second
    # leads no session, and so can never come by a terminal that could hang up on it.
    if os.fork():
        os._exit(0)
    asyncio.run(_run(pickle.load(sys.stdin.buffer)))


async def _run(order: DetachOrder) -> None:
    report = _Report()
    async with order.open_backend() as backend:
        try:
            report.workloads = await backend.submit(order.bundle, report, replace=order.replace)
        except RejectedError as error:
            report.findings = error.findings
        except (UserError, OSError) as error:
            report.error = str(error)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, backend.interrupt)
        # A handler, since the jobs would inherit a signal that is ignored.
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
        runs = [backend.record_of(workload) for workload in report.workloads]
        # So that the caller hears the notes of the first pods, and the next command finds a status.
        while any(run.is_live() and not run.read().status for run in runs):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.sleep(_POLL_SECONDS)
        # If the caller has gone, this raises, and the run that nobody was told of is stopped.
        _send(report, str(runs[0].notes_file) if runs else os.devnull)
        await asyncio.gather(*(backend.follow(workload, report) for workload in report.workloads))


def _send(report: _Report, notes_file: str) -> None:
    """Send the report, and let go of the caller's pipes. Whatever is said later goes to the file."""
    sys.stdout.buffer.write(pickle.dumps(report))
    sys.stdout.buffer.flush()
    report.is_sent = True
    with open(os.devnull, "r+b") as nothing, open(notes_file, "ab") as notes:
        os.dup2(nothing.fileno(), 0)
        os.dup2(notes.fileno(), 1)
        os.dup2(notes.fileno(), 2)
