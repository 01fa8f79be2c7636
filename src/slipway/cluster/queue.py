"""Decides when each key is worked on, and shares the API server fairly between keys."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 30.0


class Again(NamedTuple):
    """When a pass wants the next one, if nothing changes before then."""

    after: float | None = None
    failed: bool = False


class WorkQueue(Generic[K]):
    """Runs one pass at a time for a key. Wake-ups merge, and one that comes mid-pass brings another."""

    def __init__(self, work: Callable[[K], Awaitable[Again]]) -> None:
        self._work = work
        self._due: set[K] = set()
        self._running: dict[K, asyncio.Task[None]] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoff: dict[K, float] = {}
        self._tasks: asyncio.TaskGroup | None = None

    def __len__(self) -> int:
        return len(self._due | self._running.keys())

    def wake(self, key: K) -> None:
        self._due.add(key)
        if self._tasks and key not in self._running:
            self._running[key] = self._tasks.create_task(self._drain(key))

    async def run(self) -> None:
        """Work until cancelled. Keys woken before this are held."""
        async with asyncio.TaskGroup() as self._tasks:
            try:
                for key in list(self._due):
                    self.wake(key)
                await asyncio.Future()
            finally:
                self._tasks = None
                for timer in self._timers.values():
                    timer.cancel()

    async def _drain(self, key: K) -> None:
        while key in self._due:
            self._due.remove(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._schedule(key, await self._work(key))
            # Let the watches and the lease in between passes that never had to wait.
            await asyncio.sleep(0)
        del self._running[key]

    def _schedule(self, key: K, again: Again) -> None:
        delays = [] if again.after is None else [max(again.after, 0)]
        if again.failed:
            self._backoff[key] = min(self._backoff.get(key, FIRST_BACKOFF / 2) * 2, LONGEST_BACKOFF)
            delays.append(self._backoff[key])
        else:
            self._backoff.pop(key, None)
        if delays:
            self._timers[key] = asyncio.get_running_loop().call_later(min(delays), self.wake, key)


class FairGate:
    """Admits a bounded number at once. Keys take turns, so a huge job cannot starve a small one."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def turn(self, key: Hashable) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            ticket = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(key, deque()).append(ticket)
            try:
                await ticket
            except asyncio.CancelledError:
                if not ticket.cancelled():
                    self._pass_on()
                raise
        try:
            yield
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        while self._waiting:
            key = next(iter(self._waiting))
            line = self._waiting.pop(key)
            ticket = line.popleft()
            if line:
                self._waiting[key] = line
            if not ticket.done():
                ticket.set_result(None)
                return
        self._free += 1
