"""Writes the gateway's table, and the Services by which it finds the pods."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import ServicePort, SteeringState
from slipway.kube.objects import SERVICE
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.serving.deployment.children import Slot
from slipway.serving.deployment.component import ComponentPlan, RevisionShare
from slipway.serving.gateway.readiness_probes import repeatable_probes
from slipway.serving.guard.certificates import ServingCertificate
from slipway.serving.model_server import ModelServer
from slipway.serving.names import pods_service
from slipway.serving.ports import listener_port, speaks_tls
from slipway.serving.status import health
from slipway.traffic.endpoints import GATEWAY_LABEL
from slipway.traffic.table import TABLE_VERSION, GatewayTable, Listener, ScalingRule, Target, Upstream


def relayed_ports(slot: Slot) -> list[ServicePort]:
    """The ports of a Service that a gateway can stand for."""
    return [port for port in slot.ports if port.protocol == "TCP"]


def build_table(
    server: ModelServer,
    components: Sequence[ComponentPlan],
    state: SteeringState,
    certificate: ServingCertificate | None,
    observed: Observed,
) -> GatewayTable:
    """Every component is in it, so a Service can be moved to the gateway or back with no change of table."""
    return GatewayTable(
        version=TABLE_VERSION,
        namespace=server.namespace,
        name=server.name,
        peers_service=server.gateway_name,
        listeners=tuple(
            listener for component in components for listener in _listeners(component, certificate)
        ),
        upstreams=tuple(
            _upstream(server, component, state, certificate, observed) for component in components
        ),
        access=server.access,
        tls=certificate.files if certificate else None,
    )


def pods_services(server: ModelServer, component: ComponentPlan) -> Iterator[DesiredChild]:
    """A headless Service for each Deployment. Its ports have the same names for every revision."""
    for slot in component.slots:
        ports = [
            ServicePort(_port_name(index, port), port.port, port.target_port, port.protocol)
            for index, port in enumerate(relayed_ports(slot))
        ]
        spec = {"clusterIP": "None", "selector": slot.selector, "ports": msgspec.to_builtins(ports)}
        yield server.child(SERVICE, pods_service(slot.name), spec, {GATEWAY_LABEL: server.gateway_name})


def settles_at(state: SteeringState, rule: ScalingRule) -> datetime | None:
    """Until then, connections from before a Service was moved may carry requests that are not counted."""
    return state.moved_at + timedelta(seconds=rule.window_seconds) if state.moved_at else None


def _port_name(index: int, port: ServicePort) -> str:
    return f"port-{port.port}" if index else "http"


def _listeners(component: ComponentPlan, certificate: ServingCertificate | None) -> Iterator[Listener]:
    served = component.served
    for index, port in enumerate(relayed_ports(component.stable)):
        is_http = index == 0 and not port.is_grpc
        yield Listener(
            port=listener_port(served.role, index),
            upstream=served.upstream.name,
            port_name=_port_name(index, port),
            protocol="HTTP" if is_http else "TCP",
            routes=served.routes if is_http else (),
            tls=certificate is not None and speaks_tls(port),
        )


def _upstream(
    server: ModelServer,
    component: ComponentPlan,
    state: SteeringState,
    certificate: ServingCertificate | None,
    observed: Observed,
) -> Upstream:
    served = component.served
    targets = tuple(_target(component, share, state, observed) for share in component.shares)
    host = f"{served.service_name}.{server.namespace}.svc"
    has_tls = certificate is not None and speaks_tls(component.stable.ports[0])
    return replace(served.upstream, targets=targets, tls_server_name=host if has_tls else "")


def _target(
    component: ComponentPlan, share: RevisionShare, state: SteeringState, observed: Observed
) -> Target:
    slot = share.slot
    served = component.served
    # A gateway that does not see the requests would take the model for idle.
    rule = slot.rule if served.service_name in state.fronted else None
    if rule:
        settled_at = settles_at(state, rule)
        if not slot.state.was_ready:
            rule = replace(rule, min_replicas=max(rule.min_replicas, rule.initial_replicas))
        elif settled_at and observed.now < settled_at:
            rule = replace(rule, min_replicas=max(rule.min_replicas, 1))
    cause = ""
    if health.cannot_start(slot.name, observed):
        # Callers may be strangers, and status may quote the model's log.
        cause = f"`slipway why` says what stops {slot.name}"
    return Target(
        revision=share.name,
        deployment=slot.name,
        service=pods_service(slot.name),
        weight=share.percent,
        tags=share.tags,
        stable=slot is component.stable,
        scaling=rule,
        hard_limit=served.component.options.container_concurrency or 0,
        cause=cause,
        readiness=repeatable_probes(slot.template["spec"]),
    )
