"""Calls a backend from ordinary code, which may itself be inside an event loop, as a notebook's cells are."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from slipway.backends.base import Backend
from slipway.backends.local import LocalBackend
from slipway.cli.backend import open_cluster
from slipway.cli.console import note, printable, replica_line
from slipway.cli.options import CommandOptions
from slipway.sdk.exceptions import public_errors

T = TypeVar("T")
_MAX_WAITING_LINES = 1000
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RunPlace:
    """Where a workload runs. It is fixed when that is found, so a later change of folder does not lose it."""

    folder: Path
    cluster: bool
    scope: CommandOptions
    # These two are only for what is submitted to this machine.
    claims: dict[str, Path] = field(default_factory=dict)
    containers: bool | None = None

    def open(self, watcher: "Relay") -> AbstractAsyncContextManager[Backend]:
        if self.cluster:
            return open_cluster(self.scope)
        return LocalBackend(
            self.folder,
            self.scope.namespace or "",
            claims=self.claims,
            containers=self.containers,
            on_damaged_run=watcher.note,
        )


def scope_of(namespace: str | None, context: str | None, kubeconfig: str | Path | None) -> CommandOptions:
    path = str(Path(kubeconfig).expanduser().absolute()) if kubeconfig else None
    return CommandOptions(namespace, context, path)


class Relay:
    """A watcher that has the caller's own thread print, so that a notebook shows it under the right cell."""

    def __init__(self) -> None:
        # None comes last.
        self.to_print: queue.Queue[Callable[[], None] | None] = queue.Queue(_MAX_WAITING_LINES)

    def line(self, source: str, text: str) -> None:
        self.to_print.put(partial(print, log_line(source, text), flush=True))

    def note(self, text: str) -> None:
        self.to_print.put(partial(note, text))

    def ready(self, name: str, url: str) -> None:
        self.note(f"{name} is ready at {url}")

    def print_until_the_end(self) -> None:
        cancellations = _cancellations()
        # Under `asyncio.run`, Ctrl-C raises nothing. It cancels the task that this call is blocking.
        while _cancellations() == cancellations:
            with suppress(queue.Empty):
                show = self.to_print.get(timeout=_POLL_SECONDS)
                if show is None:
                    return
                show()
        raise asyncio.CancelledError


def _cancellations() -> int:
    """How often the caller's task has been asked to end. It is 0 outside an event loop."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return 0
    return task.cancelling() if task else 0


def log_line(source: str, text: str) -> str:
    return f"[{printable(source)}] {replica_line(text)}"


def call(place: RunPlace, work: Callable[[Backend, Relay], Awaitable[T]]) -> T:
    """Do the work in a thread with a loop of its own. An interrupt cancels it, and is raised again."""
    relay = Relay()
    result: Future[T] = Future()
    loop = asyncio.new_event_loop()
    runner = asyncio.Runner(loop_factory=lambda: loop)
    interrupted = asyncio.Event()

    async def open_and_work() -> T:
        async with place.open(relay) as backend:
            return await work(backend, relay)

    async def until_interrupted() -> T:
        working = asyncio.create_task(open_and_work())
        waiting = asyncio.create_task(interrupted.wait())
        waiting.add_done_callback(lambda _: working.cancel())
        return await working

    def in_the_thread() -> None:
        try:
            with runner:
                result.set_result(runner.run(until_interrupted()))
        except BaseException as error:
            result.set_exception(error)
        finally:
            relay.to_print.put(None)

    threading.Thread(target=in_the_thread, name="slipway", daemon=True).start()
    try:
        relay.print_until_the_end()
    except BaseException:
        # If the loop is closed, the work has ended by itself.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(interrupted.set)
        # It removes what it has half made, which a second interrupt does not wait for.
        while not result.done() and relay.to_print.get():
            pass
        raise
    with public_errors():
        return result.result()
