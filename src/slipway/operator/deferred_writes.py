"""Defers status writes that only report progress, so that ten changes during a burst cost one write."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from slipway.operator.write_limiter import WriteLimiter

K = TypeVar("K", bound=Hashable)

MAX_WAIT = 30.0


class DeferredStatusWrites(Generic[K]):
    """Holds the keys whose status write was deferred, and wakes them when the write limiter has room."""

    def __init__(self, limiter: WriteLimiter, wake: Callable[[K], None]) -> None:
        self._limiter = limiter
        self._wake = wake
        self._waiting: set[K] = set()
        self._any_waiting = asyncio.Event()
        self._due: set[K] = set()

    def defer(self, key: K) -> bool:
        """Defer this status write if other writes are queued, and return whether it was deferred.

        A key is deferred once, for `MAX_WAIT` seconds at most.
        """
        if key in self._due or not self._limiter.has_waiters:
            return False
        self._waiting.add(key)
        self._any_waiting.set()
        return True

    def forget(self, key: K) -> None:
        """Note that the key has no deferred write any more, so that its next one may be deferred."""
        self._waiting.discard(key)
        self._due.discard(key)

    async def run(self) -> None:
        while True:
            await self._any_waiting.wait()
            await self._limiter.wait_for_room(MAX_WAIT)
            self._any_waiting.clear()
            while self._waiting:
                key = self._waiting.pop()
                self._due.add(key)
                self._wake(key)
