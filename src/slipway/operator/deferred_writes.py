"""Puts routine work off while other writes wait. Ten changes in the meantime then cost one write."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from slipway.operator.write_limiter import WriteLimiter

K = TypeVar("K", bound=Hashable)

LONGEST_WAIT = 30.0


class DeferredStatusWrites(Generic[K]):
    def __init__(self, limiter: WriteLimiter, wake: Callable[[K], None]) -> None:
        self._limiter = limiter
        self._wake = wake
        self._waiting: set[K] = set()
        self._any_waiting = asyncio.Event()
        self._due: set[K] = set()

    def put_off(self, key: K) -> bool:
        """Return whether the key is to wait. If so it will be woken, and is not to wait then."""
        if key in self._due or not self._limiter.crowded:
            return False
        self._waiting.add(key)
        self._any_waiting.set()
        return True

    def forget(self, key: K) -> None:
        """Nothing of the key's is waiting any more."""
        self._waiting.discard(key)
        self._due.discard(key)

    async def run(self) -> None:
        while True:
            await self._any_waiting.wait()
            await self._limiter.await_room(LONGEST_WAIT)
            self._any_waiting.clear()
            while self._waiting:
                self._due.add(key := self._waiting.pop())
                self._wake(key)
