"""The operator's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

from slipway.api.objects import Workload
from slipway.kinds import KINDS

PASSES = Counter("slipway_reconciles", "Passes over a workload, by how they ended.", ["kind", "result"])
PASS_SECONDS = Histogram(
    "slipway_reconcile_seconds",
    "How long a pass took, its writes included.",
    ["kind"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30),
)
REQUESTS = Counter(
    "slipway_api_requests", "Requests to the API server. Code 0 is no answer.", ["method", "code"]
)
QUEUE_DEPTH = Gauge("slipway_queue_depth", "Workloads that are being planned, or wait to be.")
WORKLOADS = Gauge("slipway_workloads", "Workloads that the operator knows.", ["kind"])
LEADER = Gauge("slipway_leader", "1 while this process runs the controller, 0 on standby.")

# Under the Kubeflow operator's names, so that its dashboards go on working.
_JOB_COUNTERS = {
    what: Counter(f"training_operator_jobs_{what}", f"Jobs {what}.", ["job_namespace", "framework"])
    for what in ("created", "deleted", "successful", "failed", "restarted")
}
_COUNTED_STATES = {"Succeeded": "successful", "Failed": "failed", "Restarting": "restarted"}


def count_job(before: Workload, after: Workload | None) -> None:
    """Count what a status that we wrote, or a deletion, says has happened to a job."""
    kind = KINDS.get(before.kind)
    if kind is None or kind.serves:
        return
    happened = ["deleted"] if after is None else ["created"] * (not before.status)
    if (
        after
        and (state := kind.summarize(after).state) != kind.summarize(before).state
        and state in _COUNTED_STATES
    ):
        happened.append(_COUNTED_STATES[state])
    framework = "tensorflow" if before.kind == "TFJob" else before.kind.removesuffix("Job").lower()
    for what in happened:
        _JOB_COUNTERS[what].labels(before.metadata.namespace, framework).inc()
