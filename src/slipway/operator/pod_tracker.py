"""What a job's next pass must know of its pods, and could not learn from the cache alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slipway.kube.objects import Child, Pod


@dataclass
class PodTracker:
    # Each pod as it was when it first ended or was told to go. It may be gone before any pass has seen that.
    ends: dict[str, Pod] = field(default_factory=dict)
    # Names that the cache lacks, though their pods may exist: a creation got no answer, or a label is gone.
    unconfirmed: set[str] = field(default_factory=set)
    # Until a first status is stored, a pod may have lost its label before the watch began.
    newly_arrived: bool = True

    def saw(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new and not old.metadata.deletion_timestamp:
            self.unconfirmed.add(old.metadata.name)
        # The two are one object when the reply to a request came before the watch's news.
        known = old and new and old is not new and old.metadata.uid == new.metadata.uid and _is_over(old)
        if new and _is_over(new) and not known:
            self.ends.setdefault(new.metadata.name, new)

    def unjudged(self, owner_uid: str) -> dict[str, Pod]:
        """To be shown to the planner in place of what the cache has."""
        self.ends = {
            name: pod
            for name, pod in self.ends.items()
            if (owner := pod.metadata.controller) and owner.uid == owner_uid
        }
        return dict(self.ends)

    def judged(self, shown: Mapping[str, Pod], cached: Mapping[str, Child]) -> bool:
        """A status that accounts for `shown` is stored. Return whether they hid anything newer."""
        for name in shown:
            del self.ends[name]
        return any(cached.get(name) is not pod for name, pod in shown.items())


def _is_over(pod: Pod) -> bool:
    return pod.ended or pod.metadata.deletion_timestamp is not None
