"""What a job's next pass must know of its pods, and could not learn from the cache alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slipway.kube.objects import Child
from slipway.kube.pods import Pod


@dataclass
class PodTracker:
    """Remembers which of one job's pods have ended, and which the cache may have lost sight of."""

    # Each pod as it was when it ended or its deletion began. It may be gone before any pass has seen that.
    ended_pods: dict[str, Pod] = field(default_factory=dict)
    # Names that the cache lacks, though their pods may exist: a creation got no answer, or a label is gone.
    unconfirmed: set[str] = field(default_factory=set)
    # True until a pass has got past its status write. A pod may have lost its label before the watch began.
    is_new: bool = True

    def note_change(self, old: Pod | None, new: Pod | None) -> None:
        """Take in one watch event."""
        if old and not new and not old.metadata.deletion_timestamp:
            self.unconfirmed.add(old.metadata.name)
        if not new or not _is_over(new):
            return
        # `old` and `new` are one object when the reply to a request came before the watch event.
        already_noted = old and old is not new and old.metadata.uid == new.metadata.uid and _is_over(old)
        if not already_noted:
            self.ended_pods.setdefault(new.metadata.name, new)

    def unrecorded_ends(self, owner_uid: str) -> dict[str, Pod]:
        """The ended pods that no status accounts for yet. The planner sees these, not the cached ones."""
        self.ended_pods = {
            name: pod
            for name, pod in self.ended_pods.items()
            if (owner := pod.metadata.controller) and owner.uid == owner_uid
        }
        return dict(self.ended_pods)

    def mark_recorded(self, recorded: Mapping[str, Pod], cached: Mapping[str, Child]) -> bool:
        """Forget pods that a stored status accounts for. Return whether the cache has news of any of them."""
        for name in recorded:
            del self.ended_pods[name]
        return any(cached.get(name) is not pod for name, pod in recorded.items())


def _is_over(pod: Pod) -> bool:
    return pod.ended or pod.metadata.deletion_timestamp is not None
