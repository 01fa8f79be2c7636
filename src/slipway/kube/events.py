"""The events in which Kubernetes says why a pod has not started."""

from msgspec.structs import force_setattr

from slipway.kube.objects import Metadata, Record

# Events of every pod in the cluster are held in memory, and their messages have no limit.
_LONGEST_MESSAGE = 500


class InvolvedObject(Record, frozen=True):
    """The pod or claim that an event is about."""

    name: str = ""
    uid: str = ""


class ObjectEvent(Record, frozen=True):
    """What a kubelet or a controller has reported about one pod or claim."""

    metadata: Metadata
    involved_object: InvolvedObject = InvolvedObject()
    reason: str = ""
    message: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "message", self.message[:_LONGEST_MESSAGE])

    @property
    def order(self) -> int:
        """Sorts events by when they were last reported. Their times come from several clocks."""
        return int(self.metadata.resource_version or 0)
