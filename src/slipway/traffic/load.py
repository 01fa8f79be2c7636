"""Counts a Deployment's load in totals that only grow, so that a reader who looks seldom misses nothing."""

from slipway.kube.objects import Record


class LoadTotals(Record, frozen=True):
    """What one gateway replica has counted for one Deployment since the replica started."""

    # Requests, and TCP connections, that have begun.
    requests: int = 0
    # Time spent held or in flight, summed over requests. Its growth per second is the mean concurrency.
    request_seconds: float = 0
    # Requests that are held or in flight at this moment.
    active: int = 0


class LoadCounter:
    """Keeps the totals of one Deployment. `now` is in seconds, on a clock that never goes back."""

    def __init__(self) -> None:
        self._requests = 0
        self._request_seconds = 0.0
        self._active = 0
        self._counted_until = 0.0

    def begin(self, now: float) -> None:
        self._advance(now)
        self._requests += 1
        self._active += 1

    def end(self, now: float) -> None:
        self._advance(now)
        self._active -= 1

    def totals(self, now: float) -> LoadTotals:
        self._advance(now)
        return LoadTotals(self._requests, self._request_seconds, self._active)

    def _advance(self, now: float) -> None:
        self._request_seconds += self._active * (now - self._counted_until)
        self._counted_until = now
