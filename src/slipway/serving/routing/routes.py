"""The way in from outside the cluster: an Ingress, HTTPRoutes or an OpenShift Route."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from slipway.errors import Problem
from slipway.kube.objects import (
    HTTP_ROUTE,
    INGRESS,
    ROUTE,
    SERVICE_LABEL,
    ChildWithStatus,
    Json,
    Resource,
    Workload,
)
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import DesiredChild
from slipway.planning.settings import Settings
from slipway.serving.deployment.children import ComponentChildren
from slipway.serving.deployment.metadata import inheritable
from slipway.serving.inference_service import InferenceService, visibility_of
from slipway.serving.routing.hosts import ServiceHosts, assign_labels

KINDS = (INGRESS, HTTP_ROUTE, ROUTE)

_ROUTE_TIMEOUT = "haproxy.router.openshift.io/timeout"
# A route with no host would take every request that reaches its Gateway. Callers send this one as a header.
_DOMAIN_ON_A_GATEWAY = "example.com"


@dataclass
class Routing:
    """Where a service answers, and the objects that lead there."""

    url: str
    # From within the cluster.
    inside: str
    # Each component's own, by role.
    components: dict[str, str]
    # The first label of each host, by name. Empty if none has been given out.
    labels: dict[str, str] = field(default_factory=dict)
    children: list[DesiredChild] = field(default_factory=list)
    # Why the way in is not open. Empty if it is, or if none is wanted.
    obstacle: str = ""
    warnings: list[Problem] = field(default_factory=list)


def _cluster_url(service: InferenceService, name: str, settings: Settings) -> str:
    return f"http://{name}.{service.namespace}.svc.{settings.cluster_domain or 'cluster.local'}"


def public_domain(workload: Workload, settings: Settings) -> str:
    """Empty unless the service has hosts outside the cluster."""
    internal = ("svc.cluster.local", f"svc.{settings.cluster_domain}")
    if visibility_of(workload) == "cluster-local" or settings.ingress_domain in internal:
        return ""
    if settings.gateway:
        return settings.ingress_domain or _DOMAIN_ON_A_GATEWAY
    return settings.ingress_domain


def kind_of_route(workload: Workload, observed: Observed) -> Resource | None:
    settings = observed.settings
    if visibility_of(workload) == "exposed" and observed.lookup.has_resource(ROUTE):
        return ROUTE
    if not public_domain(workload, settings) or not settings.creates_ingress:
        return None
    return HTTP_ROUTE if settings.gateway else INGRESS


def route(
    service: InferenceService,
    components: Sequence[ComponentChildren],
    observed: Observed,
    addresses: Mapping[str, Address],
) -> Routing:
    """`addresses` are where the components answer when there is no cluster."""
    if urls := {role: f"http://{address}" for role, address in addresses.items()}:
        return Routing(urls[service.entry.role], urls[service.entry.role], urls)
    workload = service.workload
    settings = observed.settings
    kind = kind_of_route(workload, observed)
    domain = public_domain(workload, settings)
    urls = {each.role: _cluster_url(service, each.name, settings) for each in service.components}
    routing = Routing(urls[service.entry.role], urls[service.entry.role], urls)
    if kind or domain:
        routing.labels = assign_labels(workload, observed.lookup)
    hosts = {name: f"{label}.{domain}" for name, label in routing.labels.items()}
    if domain:
        routing.url = f"{settings.url_scheme}://{hosts[service.name]}"
        routing.components = {
            each.role: f"{settings.url_scheme}://{hosts[each.name]}" for each in service.components
        }

    if kind == ROUTE:
        return _openshift_route(routing, service, components, observed)
    if visibility_of(workload) == "exposed":
        path = ("metadata", "labels", "networking.kserve.io/visibility")
        routing.warnings.append(
            Problem(path, "has no effect: this cluster has no OpenShift Routes", "remove it", warning=True)
        )
    # Each name that has a host, and the component behind it.
    backends = {service.name: components[-1]} | {each.service.name: each for each in components}
    if kind == INGRESS:
        by_host = {hosts[name]: each for name, each in backends.items()}
        routing.children.append(_ingress(service, by_host, settings))
    elif kind == HTTP_ROUTE and not observed.lookup.has_resource(HTTP_ROUTE):
        routing.obstacle = "the operator is set to use a Gateway, but the cluster has no HTTPRoute kind"
    elif kind == HTTP_ROUTE:
        for name, each in backends.items():
            # The services `a` and `a-predictor` would want one object's name, as they want one host.
            own_name = name if _has_usual_label(service, name, routing) else routing.labels[name]
            routing.children.append(_http_route(service, own_name, hosts[name], each, settings))
        obstacles = (why for each in routing.children for why in _http_route_obstacles(each.name, observed))
        routing.obstacle = next(obstacles, "")
    return routing


def _has_usual_label(service: InferenceService, name: str, routing: Routing) -> bool:
    return routing.labels[name] == ServiceHosts(service.workload).usual_label(name)


def _child(
    service: InferenceService,
    resource: Resource,
    name: str,
    spec: Json,
    annotations: dict[str, str],
    **labels: str,
) -> DesiredChild:
    manifest = service.workload.child(resource, name, {SERVICE_LABEL: service.name, **labels}, spec)
    manifest["metadata"]["annotations"] = annotations
    return DesiredChild.kept_current(resource, manifest)


def _status(resource: Resource, name: str, observed: Observed) -> Json:
    child = observed.children.get(resource, {}).get(name)
    return cast(ChildWithStatus, child).status if child else {}


def _said(condition: Json) -> str:
    return str(condition.get("message") or condition.get("reason"))


def _ingress(
    service: InferenceService, backends: dict[str, ComponentChildren], settings: Settings
) -> DesiredChild:
    rules = []
    for host, each in backends.items():
        backend = {"service": {"name": each.service.name, "port": {"number": 80}}}
        rules.append(
            {
                "host": host,
                "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
            }
        )
    spec = {"rules": rules} | ({"ingressClassName": settings.ingress_class} if settings.ingress_class else {})
    return _child(service, INGRESS, service.name, spec, inheritable(service.annotations))


def _http_route(
    service: InferenceService, name: str, host: str, target: ComponentChildren, settings: Settings
) -> DesiredChild:
    headers = [
        {"name": "KServe-Isvc-Name", "value": service.name},
        {"name": "KServe-Isvc-Namespace", "value": service.namespace},
    ]
    timeout = target.pod.component.options.timeout

    def rule(prefix: str, port: int) -> Json:
        made: Json = {
            "matches": [{"path": {"type": "PathPrefix", "value": prefix}}],
            "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}}],
            "backendRefs": [{"kind": "Service", "name": target.service.name, "port": port}],
        }
        # Time limits are optional in the Gateway API, and a Gateway without them refuses the whole route.
        if timeout is not None:
            made["timeouts"] = {"request": f"{timeout}s"}
        return made

    grpc = [
        rule("/inference.GRPCInferenceService/", each.port) for each in target.ports[1:] if each.app_protocol
    ]
    namespace, _, gateway = settings.gateway.partition("/")
    spec = {
        "parentRefs": [
            {"group": HTTP_ROUTE.group, "kind": "Gateway", "namespace": namespace, "name": gateway}
        ],
        "hostnames": [host],
        "rules": [*grpc[:1], rule("/", 80)],
    }
    return _child(service, HTTP_ROUTE, name, spec, inheritable(service.annotations))


def _http_route_obstacles(name: str, observed: Observed) -> Iterator[str]:
    parents = _status(HTTP_ROUTE, name, observed).get("parents")
    if not parents:
        yield f"the Gateway {observed.settings.gateway} has not taken up the HTTPRoute {name}"
    for condition in (each for parent in parents or () for each in parent.get("conditions", ())):
        if condition.get("status") == "False":
            yield f"the Gateway refuses the HTTPRoute {name}: {_said(condition)}"


def _openshift_route(
    routing: Routing, service: InferenceService, components: Sequence[ComponentChildren], observed: Observed
) -> Routing:
    entry = components[-1]
    names = [port.name for port in components[-1].ports]
    seconds = sum(each.pod.component.options.timeout or 30 for each in components)
    spec: Json = {
        "to": {"kind": "Service", "name": entry.service.name, "weight": 100},
        "port": {"targetPort": "http" if "http" in names else names[0]},
        "tls": {"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"},
    }
    if not _has_usual_label(service, service.name, routing):
        # Left to itself, the router would spell the host that another service has.
        spec["subdomain"] = routing.labels[service.name]
    annotations = {_ROUTE_TIMEOUT: service.annotations.get(_ROUTE_TIMEOUT, f"{seconds}s")}
    children = [
        _child(service, ROUTE, service.name, spec, annotations, **{"inferenceservice-name": service.name})
    ]
    obstacle = f"no router has admitted the Route {service.name}"
    for router in _status(ROUTE, service.name, observed).get("ingress") or ():
        for condition in router.get("conditions", ()):
            if (condition.get("type"), condition.get("status")) == ("Admitted", "True"):
                return replace(routing, url=f"https://{router.get('host')}", children=children)
            obstacle = f"the router refuses the Route {service.name}: {_said(condition)}"
    return replace(routing, url=routing.inside, children=children, obstacle=obstacle)
