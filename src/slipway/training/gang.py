"""The gang: the one record into which every kind of job translates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from slipway.api.objects import Json
from slipway.api.progress import Ledger


class OnFailure(Enum):
    """What follows when a role's pod fails."""

    FAIL = auto()
    REPLACE = auto()
    # Replace it unless the program itself chose the exit code, that is, unless it is below 128.
    REPLACE_IF_KILLED = auto()
    CARRY_ON = auto()


class Need(Enum):
    ALL_SUCCEEDED = auto()
    ANY_SUCCEEDED = auto()
    FIRST_SUCCEEDED = auto()
    ALL_READY = auto()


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
    # Which pods go when the job ends: None, Running or All.
    clean_up: str = "None"
    suspended: bool = False
    # What must happen elsewhere before the job first starts. Empty when nothing must.
    awaited: str = ""
    restarts_together: bool = False
    start_timeout: int | None = None
    stall_timeout: int | None = None
    judges_main_container: bool = False

    def replicas(self) -> Iterator[Replica]:
        return (Replica(role, number) for role in self.roles for number in range(len(role.pods)))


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
class Progress:
    """What a job's stored status says, whatever its kind's wording."""

    phase: Phase
    ledger: Ledger
    finished_at: datetime | None = None
