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
    """What follows when a role's pod fails."""

    FAIL = auto()
    REPLACE = auto()
    # Replace it unless the program itself chose the exit code, that is, unless it is below 128.
    REPLACE_IF_KILLED = auto()
    CARRY_ON = auto()
    # Otherwise replace it if it was taken away, and carry on if it failed by itself.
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
    FAIL = auto()
    RESTART = auto()
    RESTART_UNCOUNTED = auto()


@dataclass(frozen=True)
class RoleLimits:
    """A role's own limits, counted as Kubernetes counts a batch Job's."""

    retry_limit: int | None = None
    # From when the role could first start.
    deadline_seconds: int | None = None
    # What the gang does when one is spent. By default it fails.
    actions: Mapping[Reason, LimitAction] = field(default_factory=dict)


class Need(Enum):
    ALL_SUCCEEDED = auto()
    ANY_SUCCEEDED = auto()
    FIRST_SUCCEEDED = auto()
    ALL_READY = auto()
    # Nothing more is to be gained by waiting: each replica is ready, keeps crashing, or has ended for good.
    ALL_SETTLED = auto()


class Goal(NamedTuple):
    role: str
    need: Need


@dataclass(frozen=True)
class Role:
    name: str
    # One name for each replica, by index.
    pods: Sequence[str]
    template: Json
    main_container: str
    on_failure: OnFailure
    waits_for: Sequence[Goal] = ()
    # What the kubelet is told.
    pod_restart_policy: str = "Never"
    # With one, the role's retries do not count against the gang's limit.
    role_limits: RoleLimits | None = None
    # In place of the gang's.
    clean_up: str = ""
    # Its pods go this long after the job's end.
    ttl_seconds: int | None = None
    # False for a server, which waits for requests until it is stopped.
    ends_by_itself: bool = True


class Replica(NamedTuple):
    role: Role
    number: int

    @property
    def name(self) -> str:
        return self.role.pods[self.number]


@dataclass(frozen=True)
class Gang:
    # Pods are created in this order, so the role that the others connect to comes first.
    roles: Sequence[Role]
    # The job has succeeded when all the goals of any one entry are met.
    success: Sequence[Sequence[Goal]]
    retry_limit: int | None = None
    deadline_seconds: int | None = None
    ttl_seconds: int | None = None
    # Which pods go when the job ends: None, Running or All. Empty stops those with nothing left to do.
    clean_up: str = ""
    # How long the replicas that outlive a success may be silent before they are stopped.
    linger_seconds: int = DEFAULT_LINGER
    suspended: bool = False
    # What must happen elsewhere before the job first starts. Empty when nothing must.
    awaited: str = ""
    # Why a scheduler would have no pod made just now. Empty when it would.
    admission_wait: str = ""
    # How often a spent allowance may restart the gang.
    max_restarts: int = 0
    # Whether a replica's success outlasts a suspension.
    resumes: bool = False
    restarts_together: bool = False
    start_timeout: int | None = None
    stall_timeout: int | None = None
    judges_main_container: bool = False

    def replicas(self) -> Iterator[Replica]:
        return (Replica(role, number) for role in self.roles for number in range(len(role.pods)))

    def preparations(self) -> set[str]:
        """The roles that must have ended before another begins."""
        return {name for role in self.roles for name, need in role.waits_for if need is Need.ALL_SUCCEEDED}


class Phase(Enum):
    NEW = auto()
    ACTIVE = auto()
    RESTARTING = auto()
    SUSPENDED = auto()
    SUCCEEDED = auto()
    FAILED = auto()

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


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
    # The role whose allowance was spent.
    role: str = ""
