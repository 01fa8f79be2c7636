"""Which record each kind of child is decoded into."""

from slipway.kube.objects import (
    CONFIG_MAP,
    DEPLOYMENT,
    HTTP_ROUTE,
    POD,
    ROUTE,
    VOLCANO_GROUP,
    Child,
    ChildWithStatus,
    Deployment,
    PodGroupChild,
    Resource,
    RuntimeSnapshot,
)
from slipway.kube.pods import Pod

_CHILD_RECORDS: dict[Resource, type[Child]] = {
    POD: Pod,
    VOLCANO_GROUP: PodGroupChild,
    CONFIG_MAP: RuntimeSnapshot,
    DEPLOYMENT: Deployment,
    HTTP_ROUTE: ChildWithStatus,
    ROUTE: ChildWithStatus,
}


def child_record(resource: Resource) -> type[Child]:
    """The record into which children of this kind are decoded."""
    return _CHILD_RECORDS.get(resource, Child)
