"""The operator's Prometheus metrics."""

import collections
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from slipway.kube.objects import Workload
from slipway.planning.summary import State
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

PASSES = Counter("slipway_reconciles", "Passes over a workload, by how they ended.", ["kind", "result"])
PASS_SECONDS = Histogram(
    "slipway_reconcile_seconds",
    "How long a pass took, its writes included.",
    ["kind"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30),
)
_REQUESTS = Counter(
    "slipway_api_requests", "Requests to the API server. Code 0 is no answer.", ["method", "code"]
)

# Under the Kubeflow operator's names, so that its dashboards go on working.
_JOB_COUNTERS = {
    what: Counter(f"training_operator_jobs_{what}", f"Jobs {what}.", ["job_namespace", "framework"])
    for what in ("created", "deleted", "successful", "failed", "restarted")
}
_COUNTED_STATES = {State.SUCCEEDED: "successful", State.FAILED: "failed", State.RESTARTING: "restarted"}


class ControllerGauges(NamedTuple):
    """The values that a running controller reports at each scrape."""

    workloads: Iterable[Workload] = ()
    refused: int = 0
    queue_depth: int = 0
    longest_pass: float = 0
    # The resource of each watch, and whether its last try failed.
    watches: Iterable[tuple[str, bool]] = ()


class _Gauges(Collector):
    """Read at each scrape, so that a process that has lost the Lease reports nothing stale."""

    read: Callable[[], ControllerGauges] | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = self.read() if self.read else ControllerGauges()
        for name, meaning, value in (
            ("leader", "1 while this process runs the controller, 0 on standby.", self.read is not None),
            ("queue_depth", "Workloads that are being planned, or wait to be.", now.queue_depth),
            (
                "longest_reconcile_seconds",
                "For how long the oldest pass under way has run.",
                now.longest_pass,
            ),
            ("refused_workloads", "Workloads with a child that the API server refuses.", now.refused),
        ):
            yield GaugeMetricFamily(f"slipway_{name}", meaning, value)
        workloads = GaugeMetricFamily("slipway_workloads", "Objects known.", labels=["kind", "state"])
        counts = collections.Counter((workload.kind, _state(workload)) for workload in now.workloads)
        for labels, count in counts.items():
            workloads.add_metric(labels, count)
        yield workloads
        failing = collections.Counter[str]()
        for resource, failed in now.watches:
            failing[resource] += int(failed)
        watches = GaugeMetricFamily("slipway_failing_watches", "Whose last try failed.", labels=["resource"])
        for resource, count in failing.items():
            watches.add_metric([resource], count)
        yield watches


_GAUGES = _Gauges()
REGISTRY.register(_GAUGES)


@contextmanager
def leading(read: Callable[[], ControllerGauges]) -> Iterator[None]:
    """Report this process as the leader, with the gauges that `read` gives, until the block ends."""
    _GAUGES.read = read
    try:
        yield
    finally:
        _GAUGES.read = None


def _state(workload: Workload) -> str:
    return summarize(workload).state if workload.kind in KINDS else ""


def count_request(method: str, status: int) -> None:
    _requests(method, status).inc()


# Finding a series by its labels costs several times as much as adding to it.
_requests = cache(_REQUESTS.labels)


def count_job(before: Workload, after: Workload | None) -> None:
    """Count what a status that we wrote, or a deletion, says has happened to a job."""
    kind = KINDS.get(before.kind)
    if kind is None or kind.long_running:
        return
    happened = []
    if after is None:
        happened.append("deleted")
    else:
        if not before.status:
            happened.append("created")
        state = summarize(after).state
        if state in _COUNTED_STATES and state != summarize(before).state:
            happened.append(_COUNTED_STATES[state])
    framework = "tensorflow" if before.kind == "TFJob" else before.kind.removesuffix("Job").lower()
    # The other counters are raised by 0, since Prometheus sees no increase in a series that starts at 1.
    for what, counter in _JOB_COUNTERS.items():
        counter.labels(before.metadata.namespace, framework).inc(1 if what in happened else 0)
