"""Shares the operator's one thread. A plan never yields, so a slow one blocks everything else."""

import asyncio
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Of processor time, so that a busy node does not make a good plan fail.
MAX_PLAN_SECONDS = 2
# Ordinary plans take a small part of this.
_SLOW_SECONDS = 0.02
# A renewal of the Lease takes several iterations of the event loop, which must fit between two slow plans.
_SHARED_PAUSE = 0.25


class OverBudgetError(BaseException):
    """A plan took too long. It is no Exception, so that no handler within a planner can swallow it."""


class PlanningBudget:
    """Ends a plan that takes too long, and makes a namespace wait for as long as its slow plans took."""

    def __init__(self) -> None:
        self._namespace_free_at: dict[str, float] = {}
        self._all_free_at = 0.0
        self._planning = False
        # Python runs signal handlers in the main thread alone.
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        if self._can_interrupt:
            signal.signal(signal.SIGPROF, self._interrupt)

    async def wait_until_free(self, namespace: str) -> None:
        """Wait out the pause that recent slow plans have caused."""
        while (wait := self._free_at(namespace) - time.monotonic()) > 0:  # noqa: ASYNC110 - it may be extended
            await asyncio.sleep(wait)
        self._namespace_free_at.pop(namespace, None)

    @contextmanager
    def planning(self, namespace: str) -> Iterator[None]:
        """Raises OverBudgetError anywhere in the block, which must therefore neither await nor write."""
        began = time.thread_time()
        self._planning = True
        self._set_timer(MAX_PLAN_SECONDS)
        try:
            yield
        finally:
            self._planning = False
            self._set_timer(0)
            if (spent := time.thread_time() - began) > _SLOW_SECONDS:
                self._charge(namespace, spent)

    def _charge(self, namespace: str, spent: float) -> None:
        self._all_free_at = time.monotonic() + min(spent / 4, _SHARED_PAUSE)
        self._namespace_free_at[namespace] = self._all_free_at + spent

    def _free_at(self, namespace: str) -> float:
        return max(self._all_free_at, self._namespace_free_at.get(namespace, 0))

    def _set_timer(self, seconds: float) -> None:
        if self._can_interrupt:
            signal.setitimer(signal.ITIMER_PROF, seconds)

    def _interrupt(self, *_: object) -> None:
        if self._planning:
            raise OverBudgetError
