"""A served model as its planner sees it. Every kind that serves one is translated into this record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slipway.errors import FieldPath
from slipway.kube.objects import Json, Resource, Workload
from slipway.planning.observed import Address
from slipway.planning.plan import DesiredChild
from slipway.serving.inference_service import Component
from slipway.traffic.table import AccessRule, PathRoute, Upstream


class GroupWorkers(NamedTuple):
    """The workers without which a component's pod cannot answer."""

    # With the leader.
    group_size: int
    template: Json
    # Where they are written, for messages.
    path: FieldPath


@dataclass(frozen=True)
class ServerComponent:
    """One Service, and the pods that should answer behind it."""

    # Its role, its Deployment's name, and its bounds and other options.
    component: Component
    service_name: str
    # Picks its pods. For the second slot of a canary, the first label gets another value.
    selector: Mapping[str, str]
    # Of its Deployment, Service and autoscaler.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # The pod template of its newest revision, with no guard.
    template: Json
    # Digests of what users wrote to make that template. They tell an edit from an upgrade of Slipway.
    inputs: Mapping[str, str]
    # How a gateway is to send it requests. The planner adds the targets.
    upstream: Upstream
    # The Service's first port.
    port: int = 80
    # The flags and variables that set the address on which its server listens.
    listen_on: Sequence[str] = ()
    # Its Service must lead to the gateway, even if no canary is under way.
    needs_gateway: bool = False
    # For the gateway's listener that stands for the Service's first port.
    routes: tuple[PathRoute, ...] = ()
    # Other models that each take a share of its requests.
    canaries: Sequence["NamedCanary"] = ()
    # Without a cluster, where its pod answers.
    local_address: Address | None = None
    # With workers, each replica is a group, and `template` is its leader's.
    workers: GroupWorkers | None = None

    @property
    def role(self) -> str:
        return self.component.role

    @property
    def name(self) -> str:
        return self.component.name


class NamedCanary(NamedTuple):
    """A revision that the user has named and described beside the stable one. It has a Service of its own."""

    name: str
    percent: int
    served: ServerComponent


@dataclass(frozen=True)
class ModelServer:
    """Everything that one workload serves."""

    workload: Workload
    # The key of the label that all its children and pods carry, with the workload's name as its value.
    label: str
    # The model comes first. Requests reach the last one first, or the one before an explainer.
    components: Sequence[ServerComponent]
    # The name of its gateway, if it comes to need one.
    gateway_name: str
    # The right that a caller must have. None leaves the model open.
    access: AccessRule | None = None
    # Without a cluster, the port of loopback on which it is to answer. None if any free one will do.
    local_port: int | None = None
    # The runtime that its first component was built from, for the status.
    runtime_name: str = ""
    has_cluster_runtime: bool = False
    # The size of its gateway, if its spec gives one.
    gateway_replicas: int | None = None

    @property
    def name(self) -> str:
        return self.workload.metadata.name

    @property
    def namespace(self) -> str:
        return self.workload.metadata.namespace

    @property
    def entry(self) -> ServerComponent:
        return [each for each in self.components if each.role != "explainer"][-1]

    @property
    def has_groups(self) -> bool:
        return any(component.workers for component in self.components)

    def child(
        self,
        resource: Resource,
        name: str,
        spec: Json,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> DesiredChild:
        manifest = self.workload.child(resource, name, {**(labels or {}), self.label: self.name}, spec)
        manifest["metadata"]["annotations"] = dict(annotations or {})
        return DesiredChild.kept_current(resource, manifest)
