"""What passes between a planner, which decides, and a backend, which acts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol, cast

from slipway.api.objects import POD, Child, Json, Pod, Resource, Workload
from slipway.api.problems import FieldPath, Problem
from slipway.api.progress import Failure
from slipway.api.schema import Schema


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Peers(Protocol):
    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        """Say where to reach `port` of the pod `replica`, whose DNS name on a cluster is `name`."""


class ClusterPeers:
    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        return Address(name, port)


@dataclass(frozen=True)
class Settings:
    """The operator's flags, as far as they change a plan."""

    clean_pod_policy: str = "None"
    cluster_domain: str = ""
    pytorch_init_image: str = ""
    pytorch_init_tries: int = 900


@dataclass(frozen=True)
class Observed:
    now: datetime
    children: Mapping[Resource, Mapping[str, Child]] = field(default_factory=dict)
    # Why the backend could not carry out the last plan.
    refusal: str = ""
    peers: Peers = field(default_factory=ClusterPeers)
    settings: Settings = Settings()

    @property
    def pods(self) -> Mapping[str, Pod]:
        return cast(Mapping[str, Pod], self.children.get(POD, {}))


class Wanted(NamedTuple):
    """A child that should exist. Its manifest is built only if it has to be written."""

    resource: Resource
    name: str
    # None keeps a child that exists, and never makes one.
    build: Callable[[], Json] | None = None
    # Whether an existing child follows changes to its manifest.
    mutable: bool = False


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Plan:
    """A backend stores `status` first, and only then touches the children that it accounts for."""

    status: Json
    # Made kind by kind, in this order. Children not listed are deleted; None leaves all as they are.
    children: Sequence[Wanted] | None = None
    # Reported once, when `status` has been stored.
    events: Sequence[Event] = ()
    wake_at: datetime | None = None
    # The workload itself is to be deleted.
    expired: bool = False

    def seconds_to_wake(self, now: datetime) -> float | None:
        return (self.wake_at - now).total_seconds() if self.wake_at else None


class Template(NamedTuple):
    """A pod template in a workload's spec."""

    path: FieldPath
    spec: Json
    main_container: str
    replicas: int


class Summary(NamedTuple):
    """A workload's status in the terms that every kind shares."""

    state: str
    message: str
    replicas: str
    finished: bool = False
    failed: bool = False
    first_failure: Failure | None = None
    # From its start to its end, once it has both.
    seconds: float | None = None


class Kind(Protocol):
    """Everything that a backend or a command needs to know about one of our kinds."""

    @property
    def resource(self) -> Resource: ...

    @property
    def children(self) -> Sequence[Resource]: ...

    @property
    def child_label(self) -> str:
        """A label that all children carry, with the workload's name as its value."""

    def schema(self) -> Schema: ...

    def crd(self) -> Json: ...

    def check(self, workload: Workload) -> Iterator[Problem]:
        """Apply the rules that the schema cannot state. Fields may be absent, but not mistyped."""

    def held(self, workload: Workload) -> Problem | None:
        """Say what keeps a valid workload from starting until someone edits it."""

    def templates(self, workload: Workload) -> Iterator[Template]: ...

    def plan(self, workload: Workload, observed: Observed) -> Plan: ...

    def summarize(self, workload: Workload) -> Summary: ...
