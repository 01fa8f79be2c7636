"""Sums the totals of a gateway's replicas into one history of a Deployment's load."""

import bisect
import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from slipway.traffic.load import LoadTotals


class MeanLoad(NamedTuple):
    """The load of all replicas together, averaged over some time."""

    concurrency: float = 0
    requests_per_second: float = 0


class _Sum(NamedTuple):
    time: float
    requests: float = 0
    request_seconds: float = 0


class _Report(NamedTuple):
    time: float
    totals: LoadTotals


class LoadHistory:
    """The recent load of one Deployment. Times are in seconds, on a clock that never goes back."""

    def __init__(self, now: float) -> None:
        self._sums = deque([_Sum(now)])
        self._reports: dict[str, _Report] = {}
        # The last time at which a request may have been held or in flight.
        self.last_used = -math.inf
        self.active = 0
        # Whether every replica reported last time.
        self.complete = True

    @property
    def seconds_known(self) -> float:
        return self._sums[-1].time - self._sums[0].time

    def add(self, now: float, replicas: Mapping[str, LoadTotals | None], keep_seconds: float) -> None:
        """Take in each replica's totals, or None for one that is silent. One that is left out has gone."""
        last = self._sums[-1]
        if now <= last.time:
            return
        loads = [self._load_since_report(name, totals, now) for name, totals in replicas.items()]
        self._reports = {name: report for name, report in self._reports.items() if name in replicas}
        self.active = sum(report.totals.active for report in self._reports.values())
        self.complete = None not in replicas.values()
        if self.active or any(load != MeanLoad() for load in loads):
            self.last_used = now

        elapsed = now - last.time
        requests = last.requests + elapsed * sum(load.requests_per_second for load in loads)
        request_seconds = last.request_seconds + elapsed * sum(load.concurrency for load in loads)
        self._sums.append(_Sum(now, requests, request_seconds))
        while self._sums[1].time < now - keep_seconds:
            self._sums.popleft()

    def mean(self, seconds: float) -> MeanLoad:
        """The mean over the last `seconds`, or over as many of them as are known."""
        last = self._sums[-1]
        seconds = min(seconds, self.seconds_known)
        if seconds <= 0:
            return MeanLoad()
        start = last.time - seconds
        index = bisect.bisect_right(self._sums, start, 1, len(self._sums) - 1, key=lambda each: each.time)
        before = self._sums[index - 1]
        after = self._sums[index]
        share = (start - before.time) / (after.time - before.time)
        requests = before.requests + share * (after.requests - before.requests)
        request_seconds = before.request_seconds + share * (after.request_seconds - before.request_seconds)
        return MeanLoad(
            concurrency=(last.request_seconds - request_seconds) / seconds,
            requests_per_second=(last.requests - requests) / seconds,
        )

    def _load_since_report(self, replica: str, totals: LoadTotals | None, now: float) -> MeanLoad:
        known = self._reports.get(replica)
        if totals is None:
            # What a silent replica last had in flight is the best guess.
            return MeanLoad(concurrency=known.totals.active if known else 0)
        self._reports[replica] = _Report(now, totals)
        if known is None or _has_restarted(known.totals, totals):
            # Its totals cover an unknown time, so they say only that there were requests.
            if totals.requests:
                self.last_used = now
            return MeanLoad(concurrency=totals.active)
        elapsed = now - known.time
        return MeanLoad(
            concurrency=(totals.request_seconds - known.totals.request_seconds) / elapsed,
            requests_per_second=(totals.requests - known.totals.requests) / elapsed,
        )


def _has_restarted(earlier: LoadTotals, later: LoadTotals) -> bool:
    return later.requests < earlier.requests or later.request_seconds < earlier.request_seconds
