"""The work queue, which decides when each workload gets its next pass."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)

FIRST_BACKOFF = 0.25
MAX_BACKOFF = 30.0
_STARTED_TOGETHER = 8


class Requeue(NamedTuple):
    """When a pass wants the next one, if nothing changes before then."""

    # In seconds. None waits for a change.
    after: float | None = None
    # A pass that failed is also retried, with exponential backoff.
    failed: bool = False
    # The next pass waits at least this many seconds, and then handles all changes made meanwhile.
    cooldown: float = 0


class WorkQueue(Generic[K]):
    """Runs one pass at a time for a key. Wake-ups merge, and one that comes mid-pass brings another."""

    def __init__(self, work: Callable[[K], Awaitable[Requeue]]) -> None:
        self._work = work
        self._due: set[K] = set()
        self._running: dict[K, asyncio.Task[None]] = {}
        # For passes under way, oldest first.
        self._began: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoff: dict[K, float] = {}
        self._tasks: asyncio.TaskGroup | None = None

    def __len__(self) -> int:
        return len(self._due | self._began.keys())

    @property
    def longest_pass(self) -> float:
        """For how many seconds the oldest pass under way has run."""
        if not self._began:
            return 0
        return monotonic() - next(iter(self._began.values()))

    def wake(self, key: K) -> None:
        self._due.add(key)
        if self._tasks and key not in self._running:
            self._running[key] = self._tasks.create_task(self._drain(key))

    async def wake_all(self, keys: Iterable[K]) -> None:
        for number, key in enumerate(keys, 1):
            self.wake(key)
            # Started together, thousands of passes would keep the lease and all replies waiting.
            if number % _STARTED_TOGETHER == 0:
                await asyncio.sleep(0)

    async def run(self) -> None:
        """Work until cancelled. Keys that were woken earlier are started now."""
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
            self._began[key] = monotonic()
            try:
                requeue = await self._work(key)
            except Exception:
                # This ends `run`, but not at once, and meanwhile its group would refuse new tasks.
                self._tasks = None
                raise
            del self._began[key]
            self._schedule(key, requeue)
            # Even with no cooldown, this lets the watches and the Lease run between two passes.
            await asyncio.sleep(requeue.cooldown)
        del self._running[key]

    def _schedule(self, key: K, requeue: Requeue) -> None:
        delays = [] if requeue.after is None else [max(requeue.after, 0)]
        if requeue.failed:
            self._backoff[key] = min(self._backoff.get(key, FIRST_BACKOFF / 2) * 2, MAX_BACKOFF)
            delays.append(self._backoff[key])
        else:
            self._backoff.pop(key, None)
        if delays:
            self._timers[key] = asyncio.get_running_loop().call_later(min(delays), self.wake, key)
