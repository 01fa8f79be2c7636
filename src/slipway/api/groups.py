"""What a service's status remembers of a group of pods that serve one copy of a model together."""

from datetime import datetime

from msgspec import field

from slipway.kube.objects import Record


class GroupState(Record, frozen=True):
    """One group: its present attempt, and whether that is being replaced."""

    attempt: int = 0
    # Its pods, with the leader.
    size: int = 1
    # The digest of the pod templates that this attempt was made from.
    revision: str = ""
    # A user has edited something since. If only Slipway has changed, the pods are kept.
    is_outdated: bool = False
    # Set once all its servers have run at the same time. By pod, a mark of its UID and its restarts.
    members: dict[str, str] = field(default_factory=dict)
    has_been_ready: bool = False
    # How many attempts in a row were lost before they became ready.
    failed_starts: int = 0
    # When its pods are to be deleted, once that is decided. The next attempt begins when they have gone.
    replace_at: datetime | None = None
    # Why it is being replaced, or was last.
    cause: str = ""
