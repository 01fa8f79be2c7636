"""Reads a gateway's metrics, and turns readings into rates and latencies."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

HISTORY_SECONDS = 300
# The period that the figures cover.
RECENT_SECONDS = 60
_PREFIX = "slipway_gateway_"
_DURATION = "request_duration_seconds_bucket"
_FIRST_BYTE = "first_byte_seconds_bucket"
_COUNTERS = ("requests_total", _DURATION, _FIRST_BYTE)
_GAUGES = ("requests_in_flight", "requests_held", "ready_replicas")


class SeriesKey(NamedTuple):
    """One of a gateway's series."""

    metric: str
    component: str
    revision: str
    # A status code, or a bucket's upper bound.
    detail: str


Reading = dict[SeriesKey, float]


class RequestFigures(NamedTuple):
    """What is known of some requests. A latency is None if there were none."""

    requests: int
    # Answered with a 5xx, and with a 4xx.
    failed: int
    refused: int
    median: float | None
    slow: float | None
    first_byte: float | None


def read_metrics(text: str) -> Reading:
    """Raises ValueError if the text is not Prometheus's."""
    reading = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            metric = sample.name.removeprefix(_PREFIX)
            labels = sample.labels
            if metric in (*_COUNTERS, *_GAUGES) and math.isfinite(sample.value):
                detail = labels.get("code") or labels.get("le", "")
                key = SeriesKey(metric, labels.get("component", ""), labels.get("revision", ""), detail)
                reading[key] = sample.value
    return reading


def summed(readings: Iterable[Reading]) -> Reading:
    total: Reading = {}
    for reading in readings:
        for key, value in reading.items():
            total[key] = total.get(key, 0) + value
    return total


def from_callers(reading: Reading, components: Iterable[str]) -> Reading:
    """Leave out the requests that a transformer passes on, which would be counted twice."""
    if "transformer" not in components:
        return reading
    return {key: value for key, value in reading.items() if key.component != "predictor"}


def total_of(reading: Reading, metric: str) -> int:
    return round(sum(value for key, value in reading.items() if key.metric == metric))


def figures_of(reading: Reading) -> RequestFigures:
    by_class: Counter[str] = Counter()
    for key, value in reading.items():
        # 499 stands for a caller who left.
        if key.metric == "requests_total" and key.detail != "499":
            by_class[key.detail[:1]] += round(value)
    return RequestFigures(
        requests=total_of(reading, "requests_total"),
        failed=by_class["5"],
        refused=by_class["4"],
        median=_quantile(reading, _DURATION, 0.5),
        slow=_quantile(reading, _DURATION, 0.95),
        first_byte=_quantile(reading, _FIRST_BYTE, 0.5),
    )


def _quantile(reading: Reading, metric: str, share: float) -> float | None:
    """Interpolate within a histogram's bucket, as Prometheus does."""
    buckets: dict[float, float] = {}
    for key, value in reading.items():
        # A request that was refused before it had a revision says nothing of the model's speed.
        if key.metric == metric and key.revision:
            buckets[float(key.detail)] = buckets.get(float(key.detail), 0) + value
    rank = share * buckets.get(math.inf, 0)
    if not rank:
        return None
    lower = 0.0
    below = 0.0
    for upper, count in sorted(buckets.items()):
        if count >= rank and upper != math.inf:
            return lower + (upper - lower) * (rank - below) / (count - below)
        if upper != math.inf:
            lower = upper
            below = count
    return lower


class TrafficInterval(NamedTuple):
    """The time between two readings."""

    end: float
    seconds: float
    # How much each counter grew.
    growth: Reading
    replicas: int


@dataclass
class TrafficHistory:
    """The last few minutes of a service's gateway, as far as someone was looking."""

    intervals: deque[TrafficInterval] = field(default_factory=deque)
    # By the gateway's replica.
    latest: Mapping[str, Reading] = field(default_factory=dict)
    read_at: float = -math.inf

    def add(self, now: float, readings: Mapping[str, Reading], replicas: int) -> None:
        # A replica that was not there before may only have been unready, so its counts need not be new.
        known = readings.keys() & self.latest.keys()
        if known and 0 < now - self.read_at <= RECENT_SECONDS:
            growth = summed(_growth(self.latest[name], readings[name]) for name in known)
            self.intervals.append(TrafficInterval(now, now - self.read_at, growth, replicas))
        self.latest = readings
        self.read_at = now
        while self.intervals and self.intervals[0].end < now - HISTORY_SECONDS:
            self.intervals.popleft()

    def recent(self) -> list[TrafficInterval]:
        return [each for each in self.intervals if each.end > self.read_at - RECENT_SECONDS]


def _growth(before: Reading, after: Reading) -> Reading:
    counters = {key: value for key, value in after.items() if key.metric in _COUNTERS}
    has_restarted = any(value < before.get(key, 0) for key, value in counters.items())
    growth = {key: value - (0 if has_restarted else before.get(key, 0)) for key, value in counters.items()}
    # An idle revision's series are dropped, but not a busy one's empty buckets, which a quantile needs.
    busy = {key.revision for key, value in growth.items() if value}
    return {key: value for key, value in growth.items() if key.revision in busy}
