"""Limits the writes in flight, and shares them fairly among namespaces and passes."""

import asyncio
from bisect import bisect_left, insort
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

_Ticket = asyncio.Future[None]


class _Request(NamedTuple):
    pass_number: int
    # Counts requests, so that no two compare equal.
    serial: int
    size: float
    ticket: _Ticket


def _smallest_then_newest(request: _Request) -> tuple[float, int, int]:
    return request.size, -request.pass_number, request.serial


class _NamespaceQueue:
    """One namespace's waiting requests. It serves the oldest pass and the smallest pass alternately.

    Serving the oldest makes sure that none starves, and that gangs become whole one after another and not all
    at the end. Serving the smallest keeps a change of status, or a small job, from waiting for a burst.
    """

    def __init__(self) -> None:
        self._by_age: list[_Request] = []
        self._by_size: list[_Request] = []
        self._oldest_next = True

    def __bool__(self) -> bool:
        return bool(self._by_age)

    def add(self, request: _Request) -> None:
        insort(self._by_age, request)
        insort(self._by_size, request, key=_smallest_then_newest)

    def take(self) -> _Ticket:
        request = self._by_age[0] if self._oldest_next else self._by_size[0]
        self._oldest_next = not self._oldest_next
        del self._by_age[bisect_left(self._by_age, request)]
        position = bisect_left(self._by_size, _smallest_then_newest(request), key=_smallest_then_newest)
        del self._by_size[position]
        return request.ticket


class WriteLimiter:
    """Admits a bounded number of requests at once. Waiting namespaces are served round-robin."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self._free = concurrency
        self._queues: dict[str, _NamespaceQueue] = {}
        self._serials = count()
        self._emptied = asyncio.Event()

    @property
    def has_waiters(self) -> bool:
        return bool(self._queues)

    async def wait_for_room(self, seconds: float) -> None:
        """Return when no request has to wait, or after `seconds` seconds."""
        if self.has_waiters:
            self._emptied.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._emptied.wait()

    def slot(self, namespace: str) -> "WriteSlot":
        return WriteSlot(self, namespace, next(self._serials))

    async def enter(self, slot: "WriteSlot") -> None:
        if self._free:
            self._free -= 1
            return
        ticket = asyncio.get_running_loop().create_future()
        request = _Request(slot.pass_number, next(self._serials), slot.size, ticket)
        self._queues.setdefault(slot.namespace, _NamespaceQueue()).add(request)
        try:
            await ticket
        except asyncio.CancelledError:
            if not ticket.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        """End a request, and admit the next that is waiting."""
        while self._queues:
            namespace = next(iter(self._queues))
            queue = self._queues.pop(namespace)
            ticket = queue.take()
            if queue:
                self._queues[namespace] = queue
            elif not self._queues:
                self._emptied.set()
            if not ticket.done():
                ticket.set_result(None)
                return
        self._free += 1


@dataclass
class WriteSlot:
    """One pass's place among those that wait for the limiter. All its writes go through this."""

    limiter: WriteLimiter
    namespace: str
    # Counts up, so an older pass has a lower number.
    pass_number: int
    # How many children its workload lacks. Infinite if the pass only reports progress.
    size: float = 0
    # Whether the pass has sent any request.
    is_used: bool = False

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        """Wait until one more request may be sent, and count it as in flight until the block ends."""
        self.is_used = True
        await self.limiter.enter(self)
        try:
            yield
        finally:
            self.limiter.leave()
