"""Builds what leads to a service from outside the cluster: an Ingress, HTTPRoutes or an OpenShift Route."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from slipway.api.kserve import ServicePort
from slipway.errors import FieldPath, Problem
from slipway.kube.objects import (
    HTTP_ROUTE,
    INGRESS,
    ROUTE,
    ChildWithStatus,
    Json,
    Resource,
    Workload,
)
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.planning.settings import Settings
from slipway.serving.deployment.component import ComponentPlan
from slipway.serving.deployment.metadata import inheritable
from slipway.serving.inference_service import CLUSTER_LOCAL, EXPOSED, visibility_of
from slipway.serving.model_server import ModelServer
from slipway.serving.ports import speaks_tls
from slipway.serving.routing.hosts import ServiceHosts, assign_labels
from slipway.serving.server_planner import ServerPlan

_ROUTE_TIMEOUT = "haproxy.router.openshift.io/timeout"
_INGRESS_TIMEOUTS = (
    "nginx.ingress.kubernetes.io/proxy-read-timeout",
    "nginx.ingress.kubernetes.io/proxy-send-timeout",
)
# A route with no host would take every request that reaches its Gateway. Callers send this one as a header.
_DOMAIN_ON_A_GATEWAY = "example.com"


@dataclass
class Routing:
    """Where a service answers, and the objects that lead there."""

    url: str
    cluster_url: str
    # By role.
    component_urls: dict[str, str]
    # The first DNS label of each host, by name. Empty if none has been given out.
    host_labels: dict[str, str] = field(default_factory=dict)
    children: list[DesiredChild] = field(default_factory=list)
    # Why the route does not work yet. Empty if it does, or if none is wanted.
    obstacle: str = ""
    warnings: list[Problem] = field(default_factory=list)


class RouteTarget(NamedTuple):
    """A Service that gets a host."""

    role: str
    name: str
    ports: Sequence[ServicePort]
    timeout: int | None
    # How long a request may wait for its first byte behind a gateway. Zero if it passes through none.
    gateway_seconds: int

    @classmethod
    def of(cls, component: ComponentPlan) -> "RouteTarget":
        served = component.served
        seconds = int(served.upstream.hold_seconds + served.upstream.timeout_seconds)
        return cls(
            served.role,
            served.service_name,
            component.stable.ports,
            served.component.options.timeout,
            seconds if component.needs_gateway else 0,
        )


def cluster_url(service: ModelServer, target: RouteTarget, settings: Settings) -> str:
    host = f"{target.name}.{service.namespace}.svc.{settings.cluster_domain or 'cluster.local'}"
    port = target.ports[0]
    scheme = "https" if speaks_tls(port) else "http"
    return f"{scheme}://{host}" if port.port == 80 else f"{scheme}://{host}:{port.port}"


def _gateway_seconds(targets: Sequence[RouteTarget]) -> int:
    return sum(target.gateway_seconds for target in targets)


def public_domain(workload: Workload, settings: Settings) -> str:
    """Empty unless the service has hosts outside the cluster."""
    internal = ("svc.cluster.local", f"svc.{settings.cluster_domain}")
    if visibility_of(workload) == CLUSTER_LOCAL or settings.ingress_domain in internal:
        return ""
    if settings.gateway:
        return settings.ingress_domain or _DOMAIN_ON_A_GATEWAY
    return settings.ingress_domain


def kind_of_route(workload: Workload, observed: Observed) -> Resource | None:
    """The kind of object that should expose the service, or None if none should."""
    settings = observed.settings
    if visibility_of(workload) == EXPOSED and observed.lookup.has_resource(ROUTE):
        return ROUTE
    if not public_domain(workload, settings) or not settings.creates_ingress:
        return None
    return HTTP_ROUTE if settings.gateway else INGRESS


def route(plan: ServerPlan, observed: Observed) -> Routing:
    """Decide an InferenceService's URLs and routes."""
    service = plan.server
    if urls := {role: f"http://{address}" for role, address in plan.addresses.items()}:
        return Routing(urls[service.entry.role], urls[service.entry.role], urls)
    targets = [RouteTarget.of(component) for component in plan.components]
    routing = route_to(service, RouteTarget.of(plan.entry), targets, observed)
    if visibility_of(service.workload) == EXPOSED and kind_of_route(service.workload, observed) != ROUTE:
        path = ("metadata", "labels", "networking.kserve.io/visibility")
        routing.warnings.append(
            Problem(path, "has no effect: this cluster has no OpenShift Routes", "remove it", warning=True)
        )
    return routing


def route_to(
    service: ModelServer, entry: RouteTarget, targets: Sequence[RouteTarget], observed: Observed
) -> Routing:
    """The URLs and routes on a cluster. The service's own host leads to `entry`, which is among `targets`."""
    workload = service.workload
    settings = observed.settings
    kind = kind_of_route(workload, observed)
    domain = public_domain(workload, settings)
    urls = {target.role: cluster_url(service, target, settings) for target in targets}
    routing = Routing(urls[entry.role], urls[entry.role], urls)
    if kind or domain:
        routing.host_labels = assign_labels(workload, observed.lookup)
    hosts = {name: f"{label}.{domain}" for name, label in routing.host_labels.items()}
    if domain:
        routing.url = f"{settings.url_scheme}://{hosts[service.name]}"
        routing.component_urls = {
            target.role: f"{settings.url_scheme}://{hosts[target.name]}" for target in targets
        }

    if kind == ROUTE:
        return _openshift_route(routing, service, entry, targets, observed)
    # Each name that has a host, and the Service behind it.
    backends = {service.name: entry} | {target.name: target for target in targets}
    if kind == INGRESS:
        by_host = {hosts[name]: backend for name, backend in backends.items()}
        routing.children.append(ingress(service, by_host, _gateway_seconds(targets), settings))
    elif kind == HTTP_ROUTE and not observed.lookup.has_resource(HTTP_ROUTE):
        routing.obstacle = "the operator is set to use a Gateway, but the cluster has no HTTPRoute kind"
    elif kind == HTTP_ROUTE:
        for name, backend in backends.items():
            # The services `a` and `a-predictor` would want one object's name, as they want one host.
            own_name = name if _has_usual_label(service, name, routing) else routing.host_labels[name]
            routing.children.append(_http_route(service, own_name, hosts[name], backend, settings))
        routing.warnings += (
            backend_tls_warning(("spec",), target.name) for target in targets if speaks_tls(target.ports[0])
        )
        obstacles = (
            why
            for child in routing.children
            for why in http_route_obstacles(child.name, settings.gateway, observed)
        )
        routing.obstacle = next(obstacles, "")
    return routing


def backend_tls_warning(path: FieldPath, service_name: str) -> Problem:
    """For an HTTPRoute to a Service that speaks TLS. Unlike an Ingress, it has no way to say so."""
    cause = f"the Service {service_name} speaks TLS, which a Gateway uses only if it is told to"
    return Problem(path, cause, "give that Service a BackendTLSPolicy, if it has none", warning=True)


def _has_usual_label(service: ModelServer, name: str, routing: Routing) -> bool:
    """False if another service already had the host that KServe would give this name."""
    return routing.host_labels[name] == ServiceHosts(service.workload).usual_label(name)


def _child(
    service: ModelServer,
    resource: Resource,
    name: str,
    spec: Json,
    annotations: dict[str, str],
    **labels: str,
) -> DesiredChild:
    manifest = service.workload.child(resource, name, {service.label: service.name, **labels}, spec)
    manifest["metadata"]["annotations"] = annotations
    return DesiredChild.kept_current(resource, manifest)


def _status(resource: Resource, name: str, observed: Observed) -> Json:
    child = observed.children.get(resource, {}).get(name)
    return cast(ChildWithStatus, child).status if child else {}


def _message_of(condition: Json) -> str:
    return str(condition.get("message") or condition.get("reason"))


def ingress(
    service: ModelServer, backends: dict[str, RouteTarget], seconds: int, settings: Settings, name: str = ""
) -> DesiredChild:
    rules = []
    for host, target in backends.items():
        backend = {"service": {"name": target.name, "port": {"number": target.ports[0].port}}}
        rules.append(
            {
                "host": host,
                "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
            }
        )
    spec: Json = {"rules": rules}
    if settings.ingress_class:
        spec["ingressClassName"] = settings.ingress_class
    # An Ingress has no fields for these. Traefik needs neither: it has no limit, and goes by the port's name.
    annotations = dict.fromkeys(_INGRESS_TIMEOUTS, str(seconds)) if seconds else {}
    if any(speaks_tls(target.ports[0]) for target in backends.values()):
        annotations["nginx.ingress.kubernetes.io/backend-protocol"] = "HTTPS"
    annotations |= inheritable(service.workload.metadata.annotations)
    return _child(service, INGRESS, name or service.name, spec, annotations)


def _http_route(
    service: ModelServer, name: str, host: str, target: RouteTarget, settings: Settings
) -> DesiredChild:
    """The HTTPRoute that leads from `host` to the Service of one component."""
    # KServe's routes set these, so a server or an access log behind the Gateway may rely on them.
    headers = [
        {"name": "KServe-Isvc-Name", "value": service.name},
        {"name": "KServe-Isvc-Namespace", "value": service.namespace},
    ]
    timeout = target.timeout
    if timeout is not None and target.gateway_seconds:
        # Zero is no limit. One would cut a held request or a long stream, and the gateway has its own.
        timeout = 0

    def rule(prefix: str, port: int) -> Json:
        http_rule: Json = {
            "matches": [{"path": {"type": "PathPrefix", "value": prefix}}],
            "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}}],
            "backendRefs": [{"kind": "Service", "name": target.name, "port": port}],
        }
        # Time limits are optional in the Gateway API, and a Gateway without them refuses the whole route.
        if timeout is not None:
            http_rule["timeouts"] = {"request": f"{timeout}s"}
        return http_rule

    # KServe's gRPC service goes to a port of its own, if the server has one.
    rules = [rule("/", target.ports[0].port)]
    if grpc_port := next((port for port in target.ports[1:] if port.is_grpc), None):
        rules.insert(0, rule("/inference.GRPCInferenceService/", grpc_port.port))
    namespace, _, gateway = settings.gateway.partition("/")
    spec = {
        "parentRefs": [
            {"group": HTTP_ROUTE.group, "kind": "Gateway", "namespace": namespace, "name": gateway}
        ],
        "hostnames": [host],
        "rules": rules,
    }
    return _child(service, HTTP_ROUTE, name, spec, inheritable(service.workload.metadata.annotations))


def http_route_obstacles(name: str, gateway: str, observed: Observed) -> Iterator[str]:
    parents = _status(HTTP_ROUTE, name, observed).get("parents")
    if not parents:
        yield f"the Gateway {gateway} has not taken up the HTTPRoute {name}"
        return
    for parent in parents:
        for condition in parent.get("conditions", ()):
            if condition.get("status") == "False":
                yield f"the Gateway refuses the HTTPRoute {name}: {_message_of(condition)}"


def _openshift_route(
    routing: Routing,
    service: ModelServer,
    entry: RouteTarget,
    targets: Sequence[RouteTarget],
    observed: Observed,
) -> Routing:
    names = [port.name for port in entry.ports]
    seconds = sum(each.timeout or 30 for each in targets)
    seconds = max(seconds, _gateway_seconds(targets))
    termination = "reencrypt" if speaks_tls(entry.ports[0]) else "edge"
    spec: Json = {
        "to": {"kind": "Service", "name": entry.name, "weight": 100},
        "port": {"targetPort": "http" if "http" in names else names[0]},
        "tls": {"termination": termination, "insecureEdgeTerminationPolicy": "Redirect"},
    }
    if not _has_usual_label(service, service.name, routing):
        # The router's default would be the host that another service has.
        spec["subdomain"] = routing.host_labels[service.name]
    annotations = {_ROUTE_TIMEOUT: service.workload.metadata.annotations.get(_ROUTE_TIMEOUT, f"{seconds}s")}
    children = [
        _child(service, ROUTE, service.name, spec, annotations, **{"inferenceservice-name": service.name})
    ]
    obstacle = f"no router has admitted the Route {service.name}"
    for router in _status(ROUTE, service.name, observed).get("ingress") or ():
        for condition in router.get("conditions", ()):
            if condition.get("type") == "Admitted" and condition.get("status") == "True":
                return replace(routing, url=f"https://{router.get('host')}", children=children)
            obstacle = f"the router refuses the Route {service.name}: {_message_of(condition)}"
    return replace(routing, url=routing.cluster_url, children=children, obstacle=obstacle)
