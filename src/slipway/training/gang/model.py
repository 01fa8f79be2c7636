"""The gang: the one record into which every kind of job translates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from slipway.api.job_state import JobState
from slipway.kube.objects import Json

DEFAULT_LINGER = 15 * 60


class OnFailure(Enum):
    """What the planner does when one of a role's pods fails."""

    # Fail the job.
    FAIL = auto()
    # Delete the pod, and create another.
    REPLACE = auto()
    # Replace it unless the program itself chose the exit code, that is, unless it is below 128.
    REPLACE_IF_KILLED = auto()
    # Go on without that replica.
    CARRY_ON = auto()
    # Fail the job if the pod was evicted. Replace a pod that was otherwise disrupted, and go on without
    # one that failed by itself.
    FAIL_IF_EVICTED = auto()


class Reason(StrEnum):
    """Why a job, or one of its roles, has failed."""

    REPLICA = "ReplicaFailed"
    RETRIES = "BackoffLimitExceeded"
    DEADLINE = "DeadlineExceeded"
    RESTARTS = "ReachedMaxRestarts"
    START = "StartTimeout"
    STALL = "Stalled"


class LimitAction(Enum):
    """What the gang does when a role reaches one of its own limits."""

    FAIL = auto()
    RESTART = auto()
    # Restart without counting it against `Gang.max_restarts`.
    RESTART_UNCOUNTED = auto()


@dataclass(frozen=True)
class RoleLimits:
    """A role's own limits, counted as Kubernetes counts a batch Job's."""

    retry_limit: int | None = None
    # Counted from when the role could first start.
    deadline_seconds: int | None = None
    # What the gang does when a limit is reached. By default it fails.
    actions: Mapping[Reason, LimitAction] = field(default_factory=dict)


class Need(Enum):
    """What a goal asks of a role's replicas."""

    ALL_SUCCEEDED = auto()
    ANY_SUCCEEDED = auto()
    # The replica with index 0 has succeeded.
    FIRST_SUCCEEDED = auto()
    ALL_READY = auto()
    # Nothing more is to be gained by waiting: each replica is ready, keeps crashing, or has ended for good.
    ALL_SETTLED = auto()


class Goal(NamedTuple):
    """A state that one role must reach, for the job to succeed or for another role to start."""

    role: str
    need: Need


@dataclass(frozen=True)
class Role:
    """A group of replicas that share a pod template, such as a job's workers."""

    name: str
    # The name of each replica's pod, by index.
    pods: Sequence[str]
    template: Json
    main_container: str
    on_failure: OnFailure
    # Its pods are created only once all of these are met.
    waits_for: Sequence[Goal] = ()
    # The restartPolicy of its pods, which the kubelet applies.
    pod_restart_policy: str = "Never"
    # If it has limits of its own, the role's retries do not count against the gang's limit.
    role_limits: RoleLimits | None = None
    # If set, this overrides `Gang.clean_up`.
    clean_up: str = ""
    # Its pods are deleted this long after the job's end.
    ttl_seconds: int | None = None
    # False for a server, which waits for requests until it is stopped.
    ends_by_itself: bool = True


class Replica(NamedTuple):
    """One place in a role. It keeps its name and index when its pod is replaced."""

    role: Role
    number: int

    @property
    def name(self) -> str:
        return self.role.pods[self.number]


@dataclass(frozen=True)
class Gang:
    """A job of any kind, as the planner sees it: its roles, when it has succeeded, and its limits."""

    # Pods are created in this order, so the role that the others connect to comes first.
    roles: Sequence[Role]
    # The job has succeeded when all the goals of any one entry are met.
    success: Sequence[Sequence[Goal]]
    retry_limit: int | None = None
    deadline_seconds: int | None = None
    ttl_seconds: int | None = None
    # The cleanPodPolicy, which says which pods are deleted when the job ends: None, Running or All.
    # If it is empty, the pods that have nothing left to do are stopped, and kept.
    clean_up: str = ""
    # How long the replicas that outlive a success may be silent before they are stopped.
    linger_seconds: int = DEFAULT_LINGER
    suspended: bool = False
    # What must happen elsewhere before the job first starts. Empty when nothing must.
    awaited: str = ""
    # Why no pod may be created yet, such as a scheduler's full queue. Empty when pods may be created.
    admission_wait: str = ""
    # How often the gang may restart because a role has reached one of its own limits.
    max_restarts: int = 0
    # Whether a replica's success outlasts a suspension.
    resumes: bool = False
    # Whether one replica's failure restarts all of them.
    restarts_together: bool = False
    # How many seconds the replicas have until all must be running.
    start_timeout: int | None = None
    # For how many seconds all of the replicas' logs may be silent.
    stall_timeout: int | None = None
    # Whether a pod counts as ended once its main container has, even if a sidecar runs on.
    judges_main_container: bool = False
    # With no retry limit, whether even a program that keeps failing at once in the same way is retried.
    # On a cluster someone may yet mend its cause, such as a missing file on a claim.
    retries_for_ever: bool = True

    def replicas(self) -> Iterator[Replica]:
        return (Replica(role, number) for role in self.roles for number in range(len(role.pods)))

    def preparations(self) -> set[str]:
        """The roles that must have ended before another begins."""
        return {name for role in self.roles for name, need in role.waits_for if need is Need.ALL_SUCCEEDED}


class Phase(Enum):
    """Where a job is in its life. Each kind has its own way to write this in a status."""

    # It has not started yet.
    NEW = auto()
    # Its pods are starting or running.
    ACTIVE = auto()
    RESTARTING = auto()
    SUSPENDED = auto()
    SUCCEEDED = auto()
    FAILED = auto()

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def under_way(self) -> bool:
        return self in (Phase.ACTIVE, Phase.RESTARTING)


@dataclass(frozen=True)
class StoredProgress:
    """What a job's stored status says, whatever its kind's wording."""

    phase: Phase
    job_state: JobState
    finished_at: datetime | None = None


class Transition(NamedTuple):
    """The end of a job, or of an attempt."""

    phase: Phase
    job_state: JobState
    reason: Reason | None = None
    # The role that reached one of its own limits, if that is the cause.
    role: str = ""
    has_stalled: bool = False
