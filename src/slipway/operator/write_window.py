"""Finds how many writes one large batch should keep in flight."""

import asyncio
from collections.abc import Awaitable, Callable
from statistics import median

_SMALLEST = 5
# The first replies, which come while the window is at its smallest, tell how long a write usually takes.
_SAMPLE_SIZE = 15
# The window settles where a write takes this many times as long as usual.
_TOLERATED_SLOWDOWN = 1.5


class WriteWindow:
    """Widens while that hardly slows the server's replies, and narrows when it does.

    Writes beyond what the server can work on finish the batch no sooner. They only queue there, and every
    other client's request then waits behind them. A server that is merely far away, or that waits for a
    webhook, answers many as quickly as few, and so gets the widest window.
    """

    def __init__(self, writes: int, concurrency: int) -> None:
        # More than the limiter admits, so that one is always waiting when a write ends.
        self._largest = 2 * concurrency
        # A batch that fits in one round is over before anyone has waited twice.
        self._smallest = writes if writes <= concurrency else min(_SMALLEST, self._largest)
        self._size = float(self._smallest)
        self._sample: list[float] = []

    @property
    def size(self) -> int:
        return round(self._size)

    def note_reply(self, seconds: float) -> None:
        if len(self._sample) < _SAMPLE_SIZE:
            self._sample.append(seconds)
            return
        usual = median(self._sample)
        slowdown = seconds / usual if usual else 1
        # One very late reply must not undo many prompt ones.
        step = max(_TOLERATED_SLOWDOWN - slowdown, -1)
        self._size = min(max(self._size + step, self._smallest), self._largest)

    async def keep_full(
        self, has_next: Callable[[], bool], write_next: Callable[[], Awaitable[None]]
    ) -> None:
        """Run as many writes at a time as the window holds, until none is left."""
        writers = 0

        def add_writers() -> None:
            nonlocal writers
            while writers < self.size and has_next():
                writers += 1
                tasks.create_task(write_while_needed())

        async def write_while_needed() -> None:
            nonlocal writers
            while writers <= self.size and has_next():
                await write_next()
                add_writers()
            writers -= 1

        async with asyncio.TaskGroup() as tasks:
            add_writers()
