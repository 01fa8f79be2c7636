"""The events in which Kubernetes says why a pod has not started."""

import re

from msgspec.structs import force_setattr

from slipway.kube.objects import Metadata, Record

# Events of every pod in the cluster are held in memory, and their messages have no limit.
_KEPT_AT_THE_START = 120
_KEPT_AT_THE_END = 360
# Without these, a failure that recurs gives the same message, and so costs no write of a status.
_CHANGING_PARTS = re.compile(r'^\(combined from similar events\): | "[0-9a-f]{64}"')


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
        message = _CHANGING_PARTS.sub("", self.message)
        if len(message) > _KEPT_AT_THE_START + _KEPT_AT_THE_END:
            # Each layer of a container runtime puts its own words first, so the cause comes last.
            message = f"{message[:_KEPT_AT_THE_START]} ... {message[-_KEPT_AT_THE_END:]}"
        force_setattr(self, "message", message)

    @property
    def order(self) -> int:
        """Sorts events by when they were last reported. Their times come from several clocks."""
        return int(self.metadata.resource_version or 0)
