"""What passes between a planner, which decides, and a backend, which acts."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol, cast

import msgspec

from slipway import __version__
from slipway.api.annotations import predecessor
from slipway.api.objects import (
    DIGEST_ANNOTATION,
    POD,
    Child,
    Json,
    KillEvent,
    Member,
    Metadata,
    Pod,
    Referent,
    Resource,
    Workload,
)
from slipway.api.output import Source
from slipway.api.platform import ManifestSource
from slipway.api.problems import FieldPath, Problem
from slipway.api.progress import Failure
from slipway.api.schema import Schema

OWN_IMAGE = f"slipway:{__version__}"
# The command of an MPI worker on one machine, where mpirun starts every rank itself.
IDLE = ["sleep", "31536000"]
# For one workload. Each is kept in its status, so that it is reported once.
MOST_WARNINGS = 20


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Summary(NamedTuple):
    """A workload's status in the terms that every kind shares."""

    state: str
    message: str
    replicas: str
    # A job has ended. A service never does.
    finished: bool = False
    failed: bool = False
    first_failure: Failure | None = None
    # The one that ended a job, if that was not the first.
    fatal_failure: Failure | None = None
    # From its start to its end, once it has both.
    seconds: float | None = None
    # Where a service answers, once its newest spec has been rolled out or has failed.
    url: str = ""
    # A job has succeeded, but some of its replicas may still be writing their results.
    lingering: bool = False

    @property
    def settled(self) -> bool:
        """Whether a job has ended, and none of its replicas is still waited for."""
        return self.finished and not self.lingering


class Heard(NamedTuple):
    """What a backend found when it last read a workload's logs."""

    read_at: datetime
    # If they could not be read, that counts as a line.
    last_line_at: datetime | None
    error: str = ""


class Peers(Protocol):
    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        """Say where to reach `port` of the pod `replica`, whose DNS name on a cluster is `name`."""


class ClusterPeers:
    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        return Address(name, port)


class Surroundings(Protocol):
    """Objects that are not a workload's children. To ask for one is to be woken when it changes."""

    @property
    def complete(self) -> bool:
        """False when only files are known, so that what they lack may well exist on a cluster."""

    def find(self, resource: Resource, namespace: str, name: str) -> Referent | None: ...

    def find_all(self, resource: Resource, namespace: str) -> Sequence[Referent]: ...

    def members(self, resource: Resource, namespace: str) -> Sequence[Member]: ...

    def kill_events(self, namespace: str) -> Sequence[KillEvent]: ...

    def serves(self, resource: Resource) -> bool: ...

    def summary_of(self, kind: str, namespace: str, name: str) -> Summary | None: ...


@dataclass(frozen=True)
class Settings:
    """The operator's flags, as far as they change a plan."""

    # Pods are processes of one machine: there is no image, no ingress and one set of ports.
    local: bool = False
    # For jobs that set none. Empty means that pods are stopped once they have nothing left to do.
    clean_pod_policy: str = ""
    # Annotations that a job has unless it says otherwise.
    job_defaults: Mapping[str, str] = field(default_factory=dict)
    cluster_domain: str = ""
    pytorch_init_image: str = ""
    pytorch_init_tries: int = 900
    # volcano, or the name of a scheduler-plugins scheduler. Empty means no PodGroups.
    gang_scheduler: str = ""
    # Empty means that kubectl comes from `storage_image`, which is Slipway's own.
    kubectl_image: str = ""
    storage_image: str = OWN_IMAGE
    # Those that the operator was started with. A DataScienceCluster may switch some off.
    components: Sequence[str] = ()
    # The Application that the operator makes for its own installation.
    application: str = ""
    # Where a DataScienceCluster's devFlags may load manifests from.
    manifest_prefixes: Sequence[str] = ()
    # Overrides of the built-in runtimes' images, by their keys in params.env.
    runtime_images: Mapping[str, str] = field(default_factory=dict)
    # Empty means that no administrator has named one.
    ingress_domain: str = ""
    ingress_class: str = ""
    creates_ingress: bool = True
    # NAMESPACE/NAME. If set, HTTPRoutes take the place of Ingresses.
    gateway: str = ""
    url_scheme: str = "http"
    # The one namespace whose profiles every service may use.
    profile_namespace: str = "opendatahub"


class KeyPair(NamedTuple):
    private: bytes
    public: bytes


@dataclass(frozen=True)
class Observed:
    now: datetime
    around: Surroundings
    children: Mapping[Resource, Mapping[str, Child]] = field(default_factory=dict)
    # Why the backend could not carry out the last plan.
    refusal: str = ""
    peers: Peers = field(default_factory=ClusterPeers)
    settings: Settings = field(default_factory=Settings)
    # For each tarball that the backend has tried to load, what went wrong. Empty if nothing did.
    manifest_errors: Mapping[ManifestSource, str] = field(default_factory=dict)
    heard: Heard | None = None
    # For SSH. Only a backend can make one; what is merely shown has none.
    new_keys: Callable[[], KeyPair] = lambda: KeyPair(b"", b"")

    @property
    def pods(self) -> Mapping[str, Pod]:
        return cast(Mapping[str, Pod], self.children.get(POD, {}))

    def awaited(self, workload: Workload) -> str:
        """Say why the job that `workload` comes after still holds it back. Empty if it does not."""
        before = predecessor(workload.metadata.annotations)
        if before is None or not self.around.complete:
            return ""
        summary, name = (
            self.around.summary_of(before[0], workload.metadata.namespace, before[1]),
            "/".join(before),
        )
        if summary is None:
            return f"waiting for {name}, which does not exist"
        if summary.failed:
            return f"waiting for {name}, which has failed"
        if summary.lingering:
            return f"waiting for the last replicas of {name} to end"
        return "" if summary.finished else f"waiting for {name} to succeed"


def stamp(manifest: Json) -> str:
    """Annotate `manifest` with a digest of itself, by which a later pass knows it, and return that."""
    digest = hashlib.sha256(msgspec.json.encode(manifest, order="sorted")).hexdigest()[:16]
    metadata = manifest["metadata"]
    metadata["annotations"] = metadata.get("annotations", {}) | {DIGEST_ANNOTATION: digest}
    return digest


class Wanted(NamedTuple):
    """A child that should exist. Its manifest is built only if it has to be written."""

    resource: Resource
    name: str
    # None keeps a child that exists, and never makes one.
    build: Callable[[], Json] | None = None
    # If set, an existing child with another digest is updated. If not, it stays as it was made.
    digest: str = ""
    # For a pod: its containers are to be stopped, while it stays with its logs.
    stopped: bool = False

    @classmethod
    def kept_current(cls, resource: Resource, manifest: Json) -> "Wanted":
        return cls(resource, manifest["metadata"]["name"], lambda: manifest, stamp(manifest))


class Adoption(NamedTuple):
    """An edit to the owners of an object that is not a child."""

    resource: Resource
    metadata: Metadata
    # One operation of a JSON patch.
    change: Json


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
    # Only an edit of the workload could still let it succeed.
    hopeless: bool = False
    adoptions: Sequence[Adoption] = ()
    # Logs that the backend is to read before it plans again.
    listen_to: Sequence[Source] = ()
    # If it ends an attempt, the pods that it takes not to exist. A backend that may have missed one checks.
    absent: Sequence[str] = ()
    # What is new in `status` only tells of progress. No plan relies on it, so it may be stored late.
    routine: bool = False

    def seconds_to_wake(self, now: datetime) -> float | None:
        return (self.wake_at - now).total_seconds() if self.wake_at else None


class Template(NamedTuple):
    """The spec of some of a workload's pods, and where in the workload it comes from."""

    path: FieldPath
    spec: Json
    main_container: str
    replicas: int
    # From a runtime and the workload together, so that the paths within it are in no file.
    assembled: bool = False


class Definition(Protocol):
    """A kind whose CRD we install, and whose objects we check."""

    @property
    def resource(self) -> Resource: ...

    def schema(self) -> Schema: ...

    def crd(self) -> Json: ...

    def check(self, workload: Workload) -> Iterator[Problem]:
        """Apply the rules that the schema cannot state. Fields may be absent, but not mistyped."""


class Controlled(Definition, Protocol):
    """A kind whose objects the operator plans."""

    @property
    def children(self) -> Sequence[Resource]: ...

    @property
    def child_label(self) -> str:
        """A label that all children and pods carry, with the workload's name as its value."""

    @property
    def serves(self) -> bool:
        """Whether it runs until it is stopped. Its pods are then its Deployments', not its own."""

    def plan(self, workload: Workload, observed: Observed) -> Plan: ...


class Kind(Controlled, Protocol):
    """A kind that runs: everything that a backend or a command needs to know about it."""

    def held(self, workload: Workload) -> Problem | None:
        """Say what keeps a valid workload from starting until someone edits it."""

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        """The merge patch that suspends a job or stops a service, or undoes that."""

    def written_as(self, workload: Workload) -> Resource:
        """The version that its author chose, and through which it is to be edited."""

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        """Raises BlockedError if something that they are built from is missing."""

    def foresee(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        """Say what, beyond `check`, the objects around a valid workload would make of it."""

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        """Say that the workload is not being looked after, and touch nothing."""

    def summarize(self, workload: Workload) -> Summary: ...
