"""What a planner returns: a status, the children that should exist, and when to look again."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from slipway.kube.logs import LogSource
from slipway.kube.objects import DIGEST_ANNOTATION, Json, Metadata, Resource
from slipway.planning.evidence import EvidenceWanted

# The command of an MPI worker on one machine, where mpirun starts every rank itself.
IDLE = ["sleep", "31536000"]
# The most warnings for one workload. Each is kept in its status, so that it is reported only once.
MAX_WARNINGS = 20


def stamp(manifest: Json) -> str:
    """Annotate `manifest` with a digest of itself, by which a later pass knows it, and return that."""
    digest = hashlib.sha256(msgspec.json.encode(manifest, order="sorted")).hexdigest()[:16]
    metadata = manifest["metadata"]
    metadata["annotations"] = metadata.get("annotations", {}) | {DIGEST_ANNOTATION: digest}
    return digest


class DesiredChild(NamedTuple):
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
    def kept_current(cls, resource: Resource, manifest: Json) -> "DesiredChild":
        """A child that is updated whenever its manifest changes."""
        return cls(resource, manifest["metadata"]["name"], lambda: manifest, stamp(manifest))


class Adoption(NamedTuple):
    """An edit to the ownerReferences of an object that is not a child, as an Application makes."""

    resource: Resource
    metadata: Metadata
    # One operation of a JSON patch.
    change: Json


class Event(NamedTuple):
    """A Kubernetes Event to report on the workload."""

    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class Plan:
    """What a planner wants for one workload.

    A backend stores `status` first, and only then touches the children. A crash in between therefore never
    leaves a change that the status does not account for.
    """

    status: Json
    # They are created kind by kind, in this order. Any other child is deleted. None leaves all as they are.
    children: Sequence[DesiredChild] | None = None
    # Reported once, when `status` has been stored.
    events: Sequence[Event] = ()
    wake_at: datetime | None = None
    # The workload itself is to be deleted.
    expired: bool = False
    # Only an edit of the workload could still let it succeed.
    hopeless: bool = False
    adoptions: Sequence[Adoption] = ()
    # Logs that the backend is to read before it plans again.
    logs_to_check: Sequence[LogSource] = ()
    # The plan records a failure. A backend that can read these logs plans again with them, and carries that
    # plan out instead.
    evidence_wanted: EvidenceWanted | None = None
    # The plan ends an attempt because these pods seem not to exist. A cache may lag, so the operator asks
    # the API server about each before it carries the plan out.
    absent: Sequence[str] = ()
    # The new status only reports progress. No later plan relies on it, so its write may be deferred.
    routine: bool = False

    def seconds_to_wake(self, now: datetime) -> float | None:
        return (self.wake_at - now).total_seconds() if self.wake_at else None
