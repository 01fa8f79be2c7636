"""What is installed: components, versions, and Applications with their readiness."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, cast

import msgspec
from aiohttp import web

from slipway.api.platform import (
    APPLICATION,
    DATA_SCIENCE_CLUSTER,
    INSTALLATION_LABEL,
    ApplicationSpec,
    ApplicationStatus,
    ClusterSpec,
    ClusterStatus,
    PlatformCondition,
    StoredCluster,
)
from slipway.client.client import group_path
from slipway.kube.objects import Json, Record, RelatedObject, Resource, WorkloadMetadata
from slipway.planning.settings import Settings
from slipway.platform.switches import active_cluster, why_off
from slipway.registry.components import COMPONENTS
from slipway.registry.kinds import DEFINITIONS
from slipway.ui.cluster_view import ClusterView, FetchedLookup, if_allowed
from slipway.ui.page_context import PageContext

routes = web.RouteTableDef()


class ComponentRow(NamedTuple):
    """One of Slipway's components, and whether it is installed and switched on."""

    name: str
    state: str
    # For each of its kinds, whether the cluster has it.
    kinds: dict[str, bool]
    note: str


class Application(Record, frozen=True):
    """An Application object as the page reads it: a group of objects, and whether they are ready."""

    metadata: WorkloadMetadata
    spec: ApplicationSpec = msgspec.field(default_factory=ApplicationSpec)
    status: ApplicationStatus = msgspec.field(default_factory=ApplicationStatus)

    @property
    def readiness(self) -> tuple[str, str]:
        """Its state, and the message that goes with it."""
        state, message = _readiness(self.status.conditions)
        # Members of a kind that is not looked at may be in any state.
        return "Incomplete" if state == "Ready" and self.error else state, message

    @property
    def error(self) -> str:
        conditions = self.status.conditions
        return next(
            (each.message for each in conditions if (each.type, each.status) == ("Error", "True")), ""
        )


class SwitchesRow(NamedTuple):
    """A DataScienceCluster, and whether what it switches on is there."""

    name: str
    state: str
    message: str
    # The `managementState` of each component that it names.
    components: dict[str, str]


def _readiness(conditions: Sequence[PlatformCondition]) -> tuple[str, str]:
    for condition in conditions:
        if condition.type == "Ready":
            return "Ready" if condition.status == "True" else "NotReady", condition.message
    return "New", "no operator has looked at it yet"


def _switches_row(cluster: StoredCluster) -> SwitchesRow:
    name = cluster.metadata.name
    try:
        spec = msgspec.convert(cluster.spec, ClusterSpec)
        status = msgspec.convert(cluster.status, ClusterStatus)
    except msgspec.ValidationError as error:
        return SwitchesRow(name, "Unreadable", str(error), {})
    components = {key: switch.management_state or "Removed" for key, switch in spec.components.items()}
    return SwitchesRow(name, *_readiness(status.conditions), components)


@routes.get("/platform")
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    cluster = context.cluster
    kubernetes, served, switches, applications, installations = await asyncio.gather(
        cluster.cache.get("version", 60, lambda: if_allowed(cluster.client.request("GET", "/version", Json))),
        cluster.cache.get("served", 5, lambda: _served(cluster)),
        if_allowed(cluster.list_all(DATA_SCIENCE_CLUSTER, "", StoredCluster)),
        if_allowed(cluster.list_all(APPLICATION, context.namespace, Application)),
        if_allowed(cluster.list_all(APPLICATION, "", Application, {"labelSelector": INSTALLATION_LABEL})),
    )
    return context.render(
        "platform.html",
        kubernetes=(kubernetes or {}).get("gitVersion", ""),
        installation=installations[0] if installations else None,
        components=[_component(name, served, switches or ()) for name in COMPONENTS],
        switches=None if switches is None else list(map(_switches_row, switches)),
        applications=applications,
    )


async def _served(cluster: ClusterView) -> set[Resource]:
    """Return those of our kinds that the cluster has. This uses discovery, which every user may read."""
    resources = [each.resource for each in DEFINITIONS.values()]
    versions = list({each.api_version for each in resources})
    groups = await asyncio.gather(*(cluster.client.get(group_path(each), Json) for each in versions))
    names = {
        (version, each["name"])
        for version, group in zip(versions, groups, strict=True)
        for each in (group or {}).get("resources", ())
    }
    return {each for each in resources if (each.api_version, each.plural) in names}


def _component(name: str, served: set[Resource], switches: Sequence[StoredCluster]) -> ComponentRow:
    kinds = {kind: DEFINITIONS[kind].resource in served for kind in COMPONENTS[name].kinds}
    if not any(kinds.values()):
        return ComponentRow(name, "NotInstalled", kinds, "the cluster has none of its kinds")
    objects = {DATA_SCIENCE_CLUSTER: cast(Sequence[RelatedObject], switches)}
    lookup = FetchedLookup((), "", Settings(), objects=objects)
    cluster = active_cluster(lookup)
    if cluster and why_off(name, lookup):
        cause = f"{name} is not Managed in the DataScienceCluster {cluster.metadata.name}"
        return ComponentRow(name, "Off", kinds, f"its objects are left as they are, because {cause}")
    if missing := [kind for kind, there in kinds.items() if not there]:
        return ComponentRow(name, "Incomplete", kinds, f"the cluster lacks {', '.join(missing)}")
    return ComponentRow(name, "Available", kinds, "")
