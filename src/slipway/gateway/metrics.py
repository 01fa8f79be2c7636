"""The gateway's Prometheus metrics."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from prometheus_client import Counter, Gauge, Histogram

_LABELS = ("service_name", "component", "revision")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)

REQUESTS = Counter("slipway_gateway_requests", "Requests that have ended, by status", (*_LABELS, "code"))
DURATION = Histogram(
    "slipway_gateway_request_duration_seconds", "Time to an answer's last byte", _LABELS, buckets=_SECONDS
)
FIRST_BYTE = Histogram(
    "slipway_gateway_first_byte_seconds",
    "Time to the first byte of an answer's body",
    _LABELS,
    buckets=_SECONDS,
)
COLD_START = Histogram(
    "slipway_gateway_cold_start_seconds",
    "Time from a request that found no pod to the first ready pod",
    _LABELS,
    buckets=_SECONDS,
)
IN_FLIGHT = Gauge("slipway_gateway_requests_in_flight", "Requests that pods are answering", _LABELS)
HELD = Gauge("slipway_gateway_requests_held", "Requests that wait for a pod", _LABELS)
READY = Gauge("slipway_gateway_ready_replicas", "Pods that can be sent requests", _LABELS)
WANTED = Gauge("slipway_gateway_wanted_replicas", "Pods that the load calls for", _LABELS)
LOOP_LAG = Gauge(
    "slipway_gateway_event_loop_lag_seconds",
    "The longest delay of a timer in the last 10 s",
    ("service_name",),
)


class RevisionMetrics:
    """The series of one revision. They are looked up once, since that costs more than adding to them."""

    def __init__(self, service_name: str, component: str, revision: str) -> None:
        self.labels = (service_name, component, revision)
        self._duration = DURATION.labels(*self.labels)
        self._first_byte = FIRST_BYTE.labels(*self.labels)
        self._requests: dict[int, Counter] = {}

    def record(self, code: int, first_byte_seconds: float, seconds: float) -> None:
        if code not in self._requests:
            self._requests[code] = REQUESTS.labels(*self.labels, code)
        self._requests[code].inc()
        self._duration.observe(seconds)
        self._first_byte.observe(first_byte_seconds)

    def remove(self) -> None:
        for metric in (DURATION, FIRST_BYTE, COLD_START, IN_FLIGHT, HELD, READY, WANTED):
            with suppress(KeyError):
                metric.remove(*self.labels)
        for code in self._requests:
            with suppress(KeyError):
                REQUESTS.remove(*self.labels, code)


async def measure_loop_lag(service_name: str) -> None:
    interval = 0.5
    recent: deque[float] = deque([0.0], maxlen=20)
    LOOP_LAG.labels(service_name).set_function(lambda: max(recent))
    while True:
        began = time.monotonic()
        await asyncio.sleep(interval)
        recent.append(max(0, time.monotonic() - began - interval))
