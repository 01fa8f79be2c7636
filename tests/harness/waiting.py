"""Waiting for something that another process will do."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(
    probe: Callable[[], T | None], timeout: float = 30, *, interval: float = 0.1, what: str = ""
) -> T:
    """Polls until `probe` returns something truthy, and returns that. AssertionError means "not yet".

    The polls grow rarer as the wait goes on, because most probes start a program, which takes the cores
    from whatever is being waited for.
    """
    __tracebackhide__ = True
    start = time.monotonic()
    deadline = start + timeout
    while True:
        try:
            result = probe()
        except AssertionError:
            if time.monotonic() >= deadline:
                raise
        else:
            if result:
                return result
            if time.monotonic() >= deadline:
                what = what or getattr(probe, "__qualname__", repr(probe))
                raise AssertionError(f"waited {timeout} s for {what}; the last result was {result!r}")
        waited = time.monotonic() - start
        time.sleep(max(interval, min(waited / 8, 5 * interval, 1)))
