"""What the gang planner answers with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from slipway.api.job_state import Failure, JobState
from slipway.kube.logs import LogSource
from slipway.planning.evidence import EvidenceWanted
from slipway.planning.plan import Event
from slipway.training.gang.model import Phase, Replica, Transition
from slipway.training.gang.replicas import ReplicaPod, RoleCounts


@dataclass(frozen=True)
class Decision:
    """What should happen to a gang next. The job's kind turns this into its own status and children."""

    phase: Phase
    job_state: JobState
    # Empty when the pods were not judged: the job is held back, or had already finished.
    counts_by_role: Mapping[str, RoleCounts] = field(default_factory=dict)
    # The names of the existing pods that stay. All others are deleted.
    keep: Sequence[str] = ()
    # Those of `keep` whose containers are to be stopped.
    stop: Sequence[str] = ()
    # The replicas that get a new pod.
    start: Sequence[Replica] = ()
    # Pods whose end this decision is the first to record.
    ended: Sequence[ReplicaPod] = ()
    # What keeps a pod from running, such as an image that cannot be pulled.
    trouble: Event | None = None
    # The pods are running, and the message in `job_state` says no more than that.
    runs_smoothly: bool = False
    # When to decide again, even if nothing changes.
    wake_at: datetime | None = None
    # The job has ended, but some pod runs on that nothing will stop.
    holds_resources: bool = False
    # The job's time to live is over.
    expired: bool = False
    # No replica is left that could make the job succeed.
    hopeless: bool = False
    # Logs that the backend must read before a silence can be judged.
    logs_to_check: Sequence[LogSource] = ()
    # Logs that would explain a failure that this decision is the first to record.
    evidence_wanted: EvidenceWanted | None = None
    # The failure or loss for which a gang that restarts together ends its attempt.
    noticed: Failure | None = None
    # Set only by the one decision that ends the job, or an attempt.
    transition: Transition | None = None
    # Replicas that had no pod when the attempt was ended or suspended.
    absent: Sequence[str] = ()
