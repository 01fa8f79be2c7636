"""What a backend shows a planner, beside the workload itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol, cast

from slipway.api.annotations import predecessor
from slipway.api.platform import ManifestSource
from slipway.kube.events import ObjectEvent
from slipway.kube.objects import POD, Child, KillEvent, RelatedObject, Resource, SelectedObject, Workload
from slipway.kube.pods import Pod
from slipway.planning.evidence import Evidence
from slipway.planning.settings import Capabilities, Settings
from slipway.planning.summary import Summary


class Address(NamedTuple):
    """Where a pod can be reached."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class LogActivity(NamedTuple):
    """What a backend found when it last read a workload's logs."""

    read_at: datetime
    # A log that could not be read counts as one that has just written a line, and so never as silence.
    last_line_at: datetime | None
    error: str = ""


class Peers(Protocol):
    """Tells a planner at which address the pods of a workload find each other."""

    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        """Say where to reach `port` of the pod `replica`, whose DNS name on a cluster is `name`."""

    def publish(self, replica: str, port: int, wanted: int | None) -> Address:
        """Make a pod's port reachable from the user's machine, on the port `wanted` if one is given."""


class ClusterPeers:
    """On a cluster, a pod is reached by its DNS name and its own port."""

    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        return Address(name, port)

    def publish(self, replica: str, port: int, wanted: int | None) -> Address:
        """Routes do that here, so the port stays where it is."""
        return Address(replica, port)


class Lookup(Protocol):
    """Finds objects that are not a workload's children, such as runtimes and Secrets.

    The operator records what a planner asked for, and plans the workload again when that changes.
    """

    @property
    def sees_all_objects(self) -> bool:
        """False when only files are known, so that what they lack may well exist on a cluster."""

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None: ...

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]: ...

    def members(self, resource: Resource, namespace: str) -> Sequence[SelectedObject]:
        """The objects of one kind among which an Application selects its members."""

    def kill_events(self, namespace: str) -> Sequence[KillEvent]:
        """The kubelet's events about containers that it killed."""

    def events_about(self, resource: Resource, namespace: str, name: str) -> Sequence[ObjectEvent]:
        """The events that may say why the pod or claim of this name waits, as far as they are known yet."""

    def has_resource(self, resource: Resource) -> bool:
        """Whether the API server has this kind."""

    def summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        """The state of another workload, if it exists."""


class KeyPair(NamedTuple):
    """The SSH keys with which an MPI launcher reaches its workers."""

    private: bytes
    public: bytes


class Refusal(NamedTuple):
    """Why a child could not be written."""

    message: str
    # The API server's own, such as Forbidden or Invalid. Empty if it was not the server that refused.
    reason: str = ""
    resource: Resource | None = None


@dataclass(frozen=True)
class Observed:
    """Everything that a planner may know beside the workload: the time, the children and the settings."""

    now: datetime
    lookup: Lookup
    children: Mapping[Resource, Mapping[str, Child]] = field(default_factory=dict)
    # Why the backend could not carry out the last plan.
    refusal: Refusal | None = None
    peers: Peers = field(default_factory=ClusterPeers)
    settings: Settings = field(default_factory=Settings)
    # For each tarball that the backend has tried to load, what went wrong. Empty if nothing did.
    manifest_errors: Mapping[ManifestSource, str] = field(default_factory=dict)
    log_activity: LogActivity | None = None
    evidence: Evidence | None = None
    # Randomness is a backend's job. A plan that is only shown gets empty keys.
    new_keys: Callable[[], KeyPair] = lambda: KeyPair(b"", b"")

    @property
    def pods(self) -> Mapping[str, Pod]:
        return cast(Mapping[str, Pod], self.children.get(POD, {}))

    @property
    def backend(self) -> Capabilities:
        return self.settings.backend

    @property
    def is_preview(self) -> bool:
        """Whether the plan will only be shown, as by `render`, so that nothing it waits for can happen."""
        return not self.lookup.sees_all_objects

    def awaited(self, workload: Workload) -> str:
        """Say why the job that `workload` comes after still holds it back. Empty if it does not."""
        before = predecessor(workload.metadata.annotations)
        if before is None or self.is_preview:
            return ""
        summary = self.lookup.summary_of(before[0], workload.metadata.namespace, before[1])
        name = "/".join(before)
        if summary is None:
            return f"waiting for {name}, which does not exist"
        if summary.failed:
            return f"waiting for {name}, which has failed"
        if summary.lingering:
            return f"waiting for the last replicas of {name} to end"
        return "" if summary.finished else f"waiting for {name} to succeed"
