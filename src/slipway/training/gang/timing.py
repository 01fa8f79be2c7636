"""Arithmetic on moments that may not exist."""

from datetime import datetime, timedelta

LONGEST_PAUSE = 300
# A pod that is still there this long after its grace period is taken to be stuck.
STUCK_AFTER = timedelta(seconds=30)
_LONGEST_TIMER = 10**9


def later(moment: datetime, seconds: int | None) -> datetime | None:
    return None if seconds is None else moment + timedelta(seconds=min(seconds, _LONGEST_TIMER))


def soonest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def pause_after(failures: int) -> int | None:
    """No pause after the first failure, then 1 s, 2 s, 4 s and so on."""
    return min(1 << min(failures - 2, 20), LONGEST_PAUSE) if failures > 1 else None


def batch_pause_after(failures: int) -> int:
    """As for a batch Job: 10 s, 20 s, 40 s and so on."""
    return min(10 << min(failures - 1, 20), LONGEST_PAUSE)
