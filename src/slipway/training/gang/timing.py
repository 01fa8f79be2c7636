"""Arithmetic on moments that may not exist."""

from datetime import datetime, timedelta

LONGEST_PAUSE = 300
# A pod that is still there this long after its grace period is taken to be stuck.
STUCK_AFTER = timedelta(seconds=30)
_LONGEST_TIMER = 10**9


def later(moment: datetime, seconds: int | None) -> datetime | None:
    """The time that many seconds after `moment`, or None if no number of seconds is set."""
    return None if seconds is None else moment + timedelta(seconds=min(seconds, _LONGEST_TIMER))


def soonest(*moments: datetime | None) -> datetime | None:
    """The earliest of the moments that are set."""
    return min(filter(None, moments), default=None)


def pause_after(failures: int) -> int | None:
    """No pause after the first failure, then 1 s, 2 s, 4 s and so on."""
    return _doubled(1, times=failures - 2) if failures > 1 else None


def batch_pause_after(failures: int) -> int:
    """As for a batch Job: 10 s, 20 s, 40 s and so on."""
    return _doubled(10, times=failures - 1)


def _doubled(seconds: int, times: int) -> int:
    # The count is capped first, so that a huge one does not make a huge number.
    return min(seconds << min(times, 20), LONGEST_PAUSE)
