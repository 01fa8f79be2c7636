"""Translates an InferenceGraph into a gateway that has a graph in place of a model."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from slipway.api.inference_graph import GRAPH_POD_FIELDS, INFERENCE_GRAPH, GraphSpec
from slipway.api.kserve import DEFAULT_PORT, ComponentOptions, ServicePort
from slipway.kube.objects import AUTOSCALER, AUTOSCALER_CLASS, GRAPH_LABEL, SERVICE, Json, Workload
from slipway.kube.rules import MAX_NAME
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.serving.checks.auth import asks_for_auth
from slipway.serving.containers import merge_container
from slipway.serving.deployment.metadata import for_pods, inheritable
from slipway.serving.gateway.children import GatewayPods, gateway_children
from slipway.serving.graph.steps import StepService, denied_the_token, graph_record
from slipway.serving.guard.certificates import ServingCertificate, certificate_for
from slipway.serving.inference_service import EXPOSED, Component, visibility_of
from slipway.serving.model_server import ModelServer
from slipway.serving.names import suffixed
from slipway.serving.pod.sizing import small_container_resources
from slipway.serving.request_scaling import RESOURCE_METRICS
from slipway.serving.routing.routes import RouteTarget, Routing, cluster_url, route_to
from slipway.serving.scaling import Scaling
from slipway.serving.workloads import local_port_of
from slipway.traffic.graph import AUTHORITIES_FOLDER, Graph
from slipway.traffic.guard import GUARD_PORT
from slipway.traffic.table import TABLE_VERSION, AccessRule, GatewayTable, Listener, Upstream

_ROLE = "router"
_AUTHORITIES = "slipway-authorities"


@dataclass(frozen=True)
class RouterPlan:
    """What one graph should have."""

    gateway: list[DesiredChild]
    # Its Service, and its autoscaler if it has one.
    others: list[DesiredChild]
    routing: Routing
    checks_tokens: bool
    speaks_tls: bool


def plan_router(
    workload: Workload, spec: GraphSpec, services: Mapping[str, StepService], observed: Observed
) -> RouterPlan:
    name = workload.metadata.name
    server = _as_server(workload, observed)
    certificate = certificate_for(workload, name, observed) if server.access else None
    port = ServicePort(name, 80, DEFAULT_PORT, "TCP")
    if certificate:
        port = ServicePort("https", GUARD_PORT, GUARD_PORT, "TCP")
    graph = graph_record(workload, spec, services, denied_the_token(workload, spec, observed))
    scaling = Scaling(_as_component(workload, spec))
    # KServe's, which a Deployment that is taken over cannot change.
    selector = {"app": f"isvc.{name}"[:MAX_NAME].rstrip("-")}
    pod_fields, container_fields = _fields(server, spec, services, observed)
    pods = GatewayPods(
        workload,
        server.gateway_name,
        GRAPH_LABEL,
        _table(server, graph, port, certificate),
        replicas=scaling.replicas if observed.backend.has_control_plane else 1,
        certificate=certificate,
        pod_fields=pod_fields,
        container_fields=container_fields,
        deployment_name=name,
        deployment_selector=selector,
        pod_labels=for_pods(inheritable(workload.metadata.labels)),
        pod_annotations=for_pods(inheritable(workload.metadata.annotations)),
    )

    # KServe's routers answer until ours are ready, unless they would let callers in without a token.
    service = {"selector": pods.selector if server.access else selector, "ports": msgspec.to_builtins([port])}
    labels = inheritable(workload.metadata.labels) | selector
    annotations = inheritable(workload.metadata.annotations)
    annotations |= certificate.service_annotations if certificate else {}
    others = [server.child(SERVICE, name, service, labels, annotations)]
    if observed.backend.has_control_plane and (autoscaler := scaling.autoscaler(name)):
        others.append(server.child(AUTOSCALER, name, autoscaler, labels))
    seconds = int(graph.timeout_seconds or graph.step_timeout_seconds)
    routing = _routing(server, RouteTarget(_ROLE, name, [port], spec.timeout, seconds), observed)
    return RouterPlan(
        gateway_children(pods, observed), others, routing, bool(server.access), bool(certificate)
    )


def _as_server(workload: Workload, observed: Observed) -> ModelServer:
    name = workload.metadata.name
    access = None
    if asks_for_auth(workload):
        kind = INFERENCE_GRAPH
        access = AccessRule(workload.metadata.namespace, name, kind.plural, kind.group, kind.version)
    # On a cluster, a ConfigMap or a service account of the user's own may well have the graph's name.
    gateway_name = suffixed(name, _ROLE) if observed.backend.has_control_plane else name
    return ModelServer(workload, GRAPH_LABEL, (), gateway_name, access, local_port_of(workload))


def _as_component(workload: Workload, spec: GraphSpec) -> Component:
    """The router, as far as its autoscaler goes. It never sleeps, since nothing would wake it."""
    is_on_a_resource = spec.scale_metric in RESOURCE_METRICS
    options = ComponentOptions(
        min_replicas=max(spec.min_replicas, 1),
        max_replicas=spec.max_replicas,
        scale_metric=spec.scale_metric if is_on_a_resource else "cpu",
        scale_target=spec.scale_target if is_on_a_resource else None,
    )
    annotations = {AUTOSCALER_CLASS: workload.metadata.annotations.get(AUTOSCALER_CLASS, "hpa")}
    return Component(_ROLE, workload.metadata.name, {}, options, workload.spec, annotations, ("spec",))


def _table(
    server: ModelServer, graph: Graph, port: ServicePort, certificate: ServingCertificate | None
) -> GatewayTable:
    return GatewayTable(
        version=TABLE_VERSION,
        namespace=server.namespace,
        name=server.name,
        peers_service=suffixed(server.name, _ROLE),
        listeners=(Listener(port.target_port, _ROLE, tls=certificate is not None),),
        upstreams=(Upstream(_ROLE, graph=graph),),
        access=server.access,
        tls=certificate.files if certificate else None,
    )


def _fields(
    server: ModelServer,
    spec: GraphSpec,
    services: Mapping[str, StepService],
    observed: Observed,
) -> tuple[Json, Json]:
    """What is laid over a gateway's pod, and over its container."""
    written = server.workload.spec
    pod = {key: written[key] for key in GRAPH_POD_FIELDS if written.get(key)}
    usual = {"resources": small_container_resources(server.namespace, observed)}
    container = merge_container(usual, {"resources": spec.resources or {}})
    # With the name of KServe's container and arguments of its own, it replaces that one in a take-over.
    container |= {
        "name": server.name,
        "command": ["slipway"],
        "args": ["gateway", "--table", server.gateway_name],
    }
    trusted = {
        each.certificate.trusted_file: each.certificate for each in services.values() if each.certificate
    }
    if trusted:
        sources = [trusted[file].trusted_source() for file in sorted(trusted)]
        pod["volumes"] = [{"name": _AUTHORITIES, "projected": {"sources": sources}}]
        container["volumeMounts"] = [
            {"name": _AUTHORITIES, "mountPath": AUTHORITIES_FOLDER, "readOnly": True}
        ]
    return pod, container


def _routing(server: ModelServer, target: RouteTarget, observed: Observed) -> Routing:
    if not observed.backend.has_control_plane:
        url = f"http://{observed.peers.publish(server.name, DEFAULT_PORT, server.local_port)}"
    elif visibility_of(server.workload) == EXPOSED:
        return route_to(server, target, [target], observed)
    else:
        # KServe gives a graph no route, and a graph opens the way to services that may be private.
        url = cluster_url(server, target, observed.settings)
    return Routing(url, url, {})
