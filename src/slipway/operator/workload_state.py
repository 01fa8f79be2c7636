"""What the controller remembers about a workload from one pass to the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

from slipway.operator.pod_tracker import PodTracker
from slipway.planning.evidence import Evidence
from slipway.planning.observed import LogActivity, Refusal


class WorkloadKey(NamedTuple):
    """Names a workload in the queue. A workload that is deleted and created again has the same key."""

    kind: str
    namespace: str
    name: str


@dataclass(slots=True)
class WorkloadState:
    """The controller's notes on one workload. They are kept in memory only, and a restart may lose them."""

    pod_tracker: PodTracker = field(default_factory=PodTracker)
    # Why the last pass could not write a child. The next plan puts this into the status.
    refusal: Refusal | None = None
    # What was found in the logs that the last plan asked about.
    log_activity: LogActivity | None = None
    # What was read about a failure. It is kept until a status records that, so that it is read only once.
    evidence: Evidence | None = None
    # After a plan has run out of time, the monotonic time before which no other is tried.
    paused_until: float = 0
    # True if the last pass ran to its end and sent nothing. It has then planned on every reply in the caches.
    is_settled: bool = False
