"""Shares the API server between passes."""

import asyncio
from bisect import bisect_left, insort
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

_Ticket = asyncio.Future[None]


class _Request(NamedTuple):
    # Each counts up: the first with passes, the second with requests, so that no two compare equal.
    seniority: int
    serial: int
    size: float
    ticket: _Ticket


def _smallest_then_newest(request: _Request) -> tuple[float, int, int]:
    return request.size, -request.seniority, request.serial


class _Line:
    """One namespace's requests. Turns go alternately to the oldest pass and to the smallest.

    The oldest makes sure that none starves, and that gangs become whole one after another and not all at the
    end. The smallest keeps a change of status, or a small job, from waiting for a burst.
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
        request = (self._by_age if self._oldest_next else self._by_size)[0]
        self._oldest_next = not self._oldest_next
        del self._by_age[bisect_left(self._by_age, request)]
        del self._by_size[
            bisect_left(self._by_size, _smallest_then_newest(request), key=_smallest_then_newest)
        ]
        return request.ticket


class WriteLimiter:
    """Admits a bounded number of requests at once. Namespaces take turns."""

    def __init__(self, width: int) -> None:
        self.width = self._free = width
        self._lines: dict[str, _Line] = {}
        self._serials = count()
        self._emptied = asyncio.Event()

    @property
    def crowded(self) -> bool:
        return bool(self._lines)

    async def await_room(self, patience: float) -> None:
        """Return when no request has to wait, or after `patience` seconds."""
        if self.crowded:
            self._emptied.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._emptied.wait()

    def slot(self, namespace: str) -> "WriteSlot":
        return WriteSlot(self, namespace, next(self._serials))

    async def enter(self, slot: "WriteSlot") -> None:
        if self._free:
            self._free -= 1
            return
        ticket = asyncio.get_running_loop().create_future()
        request = _Request(slot.seniority, next(self._serials), slot.size, ticket)
        self._lines.setdefault(slot.namespace, _Line()).add(request)
        try:
            await ticket
        except asyncio.CancelledError:
            if not ticket.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        while self._lines:
            namespace = next(iter(self._lines))
            line = self._lines.pop(namespace)
            ticket = line.take()
            if line:
                self._lines[namespace] = line
            elif not self._lines:
                self._emptied.set()
            if not ticket.done():
                ticket.set_result(None)
                return
        self._free += 1


@dataclass
class WriteSlot:
    """One pass's standing at the gate."""

    limiter: WriteLimiter
    namespace: str
    seniority: int
    # How many children its workload lacks. Infinite if it is in no hurry.
    size: float = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self.limiter.enter(self)
        try:
            yield
        finally:
            self.limiter.leave()
