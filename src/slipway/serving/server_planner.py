"""The planner of a `ModelServer`: its children, and how far they have come. It knows no kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import GATEWAY_REPLICAS, TLS_SECRET
from slipway.api.kserve import ServiceStatus, SteeringState
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import AUTOSCALER, NETWORK_POLICY, SCALED_OBJECT, SERVICE, STATEFUL_SET
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import DesiredChild
from slipway.serving.deployment import port_change
from slipway.serving.deployment.children import Slot
from slipway.serving.deployment.component import ComponentPlan, plan_component
from slipway.serving.deployment.templates import SlotTemplates
from slipway.serving.gateway import routing_table, steering
from slipway.serving.gateway.children import GATEWAY_KINDS, GatewayPods, gateway_children, gateway_condition
from slipway.serving.guard import enforcement
from slipway.serving.guard.certificates import ServingCertificate, certificate_for
from slipway.serving.guard.sidecar import Protection, guard_warnings
from slipway.serving.model_server import ModelServer, ServerComponent
from slipway.serving.names import slot_names
from slipway.serving.ports import listener_port
from slipway.serving.request_scaling import min_replicas
from slipway.serving.status.conditions import ConditionValue

# The kinds of object that a ServerPlan may hold.
SERVER_KINDS = (NETWORK_POLICY, *GATEWAY_KINDS, STATEFUL_SET, AUTOSCALER, SCALED_OBJECT)


@dataclass
class ServerPlan:
    """What a model server should have, apart from its routes and its status."""

    server: ModelServer
    components: list[ComponentPlan]
    gateway: SteeringState | None
    # The Services that callers use.
    services: list[DesiredChild] = field(default_factory=list)
    # The NetworkPolicy, the Deployments and their autoscalers.
    workloads: list[DesiredChild] = field(default_factory=list)
    gateway_children: list[DesiredChild] = field(default_factory=list)
    # GatewayReady and AuthEnforced, where they apply.
    conditions: dict[str, ConditionValue] = field(default_factory=dict)
    # Without a cluster, where each component answers, by role.
    addresses: dict[str, Address] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    # The next moment at which time alone changes the plan.
    wake_at: datetime | None = None

    @property
    def slots(self) -> list[Slot]:
        return [slot for component in self.components for slot in component.slots]

    @property
    def entry(self) -> ComponentPlan:
        return next(each for each in self.components if each.served.role == self.server.entry.role)

    def is_fronted(self, component: ComponentPlan) -> bool:
        """Whether the component's Service leads to the gateway."""
        return self.gateway is not None and component.served.service_name in self.gateway.fronted


def plan_server(server: ModelServer, old: ServiceStatus, observed: Observed) -> ServerPlan:
    """Raises BlockedError if the server cannot be run as it is described."""
    components = [
        plan_component(SlotTemplates(server, served, Protection.of(server, served, observed), old, observed))
        for served in server.components
    ]
    plan = ServerPlan(
        server, components, steering.steer(server.gateway_name, components, old.slipway.gateway, observed)
    )
    plan.warnings += (warning for component in components for warning in component.warnings)
    plan.warnings += (warning for slot in plan.slots for warning in slot.warnings)
    gateway = _add_gateway(plan, plan.gateway, observed) if plan.gateway else None
    if server.access:
        _add_protection(plan, observed)
    plan.workloads += (child for slot in plan.slots for child in slot.children[:1])
    plan.workloads += (child for slot in plan.slots for child in slot.children[1:])
    for component in components:
        plan.services += _services(plan, component, gateway if plan.is_fronted(component) else None, observed)
        if address := _local_address(plan, component, observed):
            plan.addresses[component.served.role] = address
    moments = (moment for moment in _moments(plan, observed.now) if moment and moment > observed.now)
    plan.wake_at = min(moments, default=None)
    return plan


def _add_gateway(plan: ServerPlan, state: SteeringState, observed: Observed) -> GatewayPods:
    server = plan.server
    certificate = _gateway_certificate(plan, observed)
    scaled = [component.served.name for component in plan.components if component.latest.rule]
    pull_secrets = server.entry.template["spec"].get("imagePullSecrets")
    gateway = GatewayPods(
        server.workload,
        server.gateway_name,
        server.label,
        routing_table.build_table(server, plan.components, state, certificate, observed),
        replicas=_gateway_replicas(server, observed),
        scaled=[name for component in scaled for name in slot_names(component)],
        certificate=certificate,
        pod_fields={"imagePullSecrets": pull_secrets} if pull_secrets else {},
    )
    own = gateway_children(gateway, observed)
    plan.conditions["GatewayReady"] = gateway_condition(own, observed)
    for component in plan.components:
        plan.gateway_children += routing_table.pods_services(server, component)
        if component.needs_gateway and len(routing_table.relayed_ports(component.stable)) < len(
            component.stable.ports
        ):
            cause = "the gateway relays only TCP, so the Service leaves out its other ports"
            plan.warnings.append(Problem(component.served.component.path, cause, "remove them", warning=True))
    plan.gateway_children += own
    return gateway


def _gateway_replicas(server: ModelServer, observed: Observed) -> int:
    if not observed.backend.has_control_plane:
        return 1
    if written := server.workload.metadata.annotations.get(GATEWAY_REPLICAS.key):
        return int(written)
    if server.gateway_replicas:
        return server.gateway_replicas
    return 2 if any(min_replicas(served.component) >= 2 for served in server.components) else 1


def _gateway_certificate(plan: ServerPlan, observed: Observed) -> ServingCertificate | None:
    server = plan.server
    if server.access is None:
        return None
    behind = [each for each in plan.components if each.needs_gateway or plan.is_fronted(each)] or [plan.entry]
    certificates = {certificate_for(server.workload, each.served.service_name, observed) for each in behind}
    if len(certificates) > 1:
        raise BlockedError(
            behind[0].served.component.path,
            "needs the gateway as well as another component, and a gateway has one certificate",
            f"name a Secret whose certificate is for both Services in the annotation {TLS_SECRET.key}",
        )
    return certificates.pop()


def _add_protection(plan: ServerPlan, observed: Observed) -> None:
    server = plan.server
    policy = None
    if observed.backend.has_control_plane:
        policy = enforcement.network_policy(server, [slot.template for slot in plan.slots], observed)
        for served in server.components:
            for each in (served, *(canary.served for canary in served.canaries)):
                plan.warnings += guard_warnings(each)
        if certificate_for(server.workload, server.entry.service_name, observed) is None:
            path = ("metadata", "annotations", TLS_SECRET.key)
            cause = "is not set, so callers' tokens cross the cluster's network unencrypted"
            remedy = "name a Secret with tls.crt and tls.key, unless the network encrypts by itself"
            plan.warnings.append(Problem(path, cause, remedy, warning=True, reason="TokensNotEncrypted"))
    # It comes before the Deployments, so that no pod starts if it cannot be made.
    plan.workloads += [policy] if policy else []
    plan.conditions["AuthEnforced"] = enforcement.auth_condition(policy, observed)


def _services(
    plan: ServerPlan, component: ComponentPlan, gateway: GatewayPods | None, observed: Observed
) -> Iterator[DesiredChild]:
    server = plan.server
    served = component.served
    selector = component.stable.selector
    ports = list(component.stable.ports)
    if gateway:
        selector = gateway.selector
        relayed = enumerate(routing_table.relayed_ports(component.stable))
        ports = [replace(port, target_port=listener_port(served.role, index)) for index, port in relayed]
    certificate = certificate_for(server.workload, served.service_name, observed) if server.access else None
    annotations = {**served.annotations, **(certificate.service_annotations if certificate else {})}
    spec = {"selector": selector, "ports": msgspec.to_builtins(ports)}
    yield server.child(SERVICE, served.service_name, spec, served.labels, annotations)
    for canary, slot in _canary_slots(served, component.slots):
        spec = {"selector": slot.selector, "ports": msgspec.to_builtins(list(slot.ports))}
        yield server.child(SERVICE, canary.service_name, spec, canary.labels, canary.annotations)


def _canary_slots(served: ServerComponent, slots: Sequence[Slot]) -> list[tuple[ServerComponent, Slot]]:
    by_name = {slot.name: slot for slot in slots}
    return [
        (each.served, by_name[each.served.name]) for each in served.canaries if each.served.name in by_name
    ]


def _local_address(plan: ServerPlan, component: ComponentPlan, observed: Observed) -> Address | None:
    server = plan.server
    served = component.served
    if observed.backend.has_control_plane or not plan.is_fronted(component):
        return served.local_address
    wanted_port = server.local_port if served is server.entry else None
    return observed.peers.publish(server.gateway_name, listener_port(served.role, 0), wanted_port)


def _moments(plan: ServerPlan, now: datetime) -> Iterator[datetime | None]:
    yield from (component.wake_at for component in plan.components)
    if plan.gateway:
        yield steering.leaves_at(plan.gateway)
    for slot in plan.slots:
        yield slot.health.expires_at
        if slot.state.port_change:
            yield port_change.next_moment(slot.state.port_change, now)
        if plan.gateway and slot.rule:
            yield routing_table.settles_at(plan.gateway, slot.rule)
