"""The operator's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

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
