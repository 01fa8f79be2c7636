"""The way in from outside the cluster: an Ingress, HTTPRoutes or an OpenShift Route."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from slipway.api.objects import HTTP_ROUTE, INGRESS, ROUTE, SERVICE_LABEL, Json, Reporting, Resource
from slipway.api.plan import Address, Observed, Settings, Wanted
from slipway.api.problems import Problem
from slipway.api.rules import MAX_NAME
from slipway.serving.children import Rendered, inheritable
from slipway.serving.service import Service

_ROUTE_TIMEOUT = "haproxy.router.openshift.io/timeout"


@dataclass
class Routing:
    url: str
    # From within the cluster.
    inside: str
    # Each component's own, by role.
    components: dict[str, str]
    children: list[Wanted] = field(default_factory=list)
    # Why the way in is not open. Empty if it is, or if none is wanted.
    obstacle: str = ""
    warnings: list[Problem] = field(default_factory=list)


def cluster_url(service: Service, name: str, settings: Settings) -> str:
    return f"http://{name}.{service.namespace}.svc.{settings.cluster_domain or 'cluster.local'}"


def public_url(service: Service, name: str, settings: Settings) -> str:
    if service.visibility == "cluster-local" or settings.ingress_domain == "svc.cluster.local":
        return cluster_url(service, service.entry.name if name == service.name else name, settings)
    return f"{settings.url_scheme}://{_host(service, name, settings)}"


def _host(service: Service, name: str, settings: Settings) -> str:
    label = f"{name}-{service.namespace}"
    if len(label) > MAX_NAME:
        label = f"{label[: MAX_NAME - 9].rstrip('-')}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return f"{label}.{settings.ingress_domain}"


def route(
    service: Service, components: Sequence[Rendered], observed: Observed, addresses: Mapping[str, Address]
) -> Routing:
    """`addresses` are where the components answer when there is no cluster."""
    if urls := {role: f"http://{address}" for role, address in addresses.items()}:
        return Routing(urls[service.entry.role], urls[service.entry.role], urls)
    settings, entry = observed.settings, components[-1]
    urls = {each.role: public_url(service, each.name, settings) for each in service.components}
    routing = Routing(
        public_url(service, service.name, settings), cluster_url(service, service.entry.name, settings), urls
    )
    # Each host name, and the component behind it.
    backends = {service.name: entry} | {each.blueprint.component.name: each for each in components}
    if service.visibility == "exposed":
        if observed.around.serves(ROUTE):
            return _openshift_route(routing, service, components, observed)
        path = ("metadata", "labels", "networking.kserve.io/visibility")
        routing.warnings.append(
            Problem(path, "has no effect: this cluster has no OpenShift Routes", "remove it", warning=True)
        )
    if ".svc." in routing.url or not settings.creates_ingress:
        return routing
    if not settings.gateway:
        routing.children.append(_ingress(service, backends, settings))
    elif not observed.around.serves(HTTP_ROUTE):
        routing.obstacle = "the operator is set to use a Gateway, but the cluster has no HTTPRoute kind"
    else:
        routing.children += (_http_route(service, name, each, settings) for name, each in backends.items())
        routing.obstacle = next(
            (why for name in backends for why in _http_route_obstacles(name, observed)), ""
        )
    return routing


def _child(
    service: Service, resource: Resource, name: str, spec: Json, annotations: dict[str, str], **labels: str
) -> Wanted:
    manifest = service.workload.child(resource, name, {SERVICE_LABEL: service.name, **labels}, spec)
    manifest["metadata"]["annotations"] = annotations
    return Wanted.kept_current(resource, manifest)


def _status(resource: Resource, name: str, observed: Observed) -> Json:
    child = observed.children.get(resource, {}).get(name)
    return cast(Reporting, child).status if child else {}


def _said(condition: Json) -> str:
    return str(condition.get("message") or condition.get("reason"))


def _ingress(service: Service, backends: dict[str, Rendered], settings: Settings) -> Wanted:
    rules = []
    for name, each in backends.items():
        backend = {"service": {"name": each.service.name, "port": {"number": 80}}}
        rules.append(
            {
                "host": _host(service, name, settings),
                "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
            }
        )
    spec = {"rules": rules} | ({"ingressClassName": settings.ingress_class} if settings.ingress_class else {})
    return _child(service, INGRESS, service.name, spec, inheritable(service.annotations))


def _http_route(service: Service, name: str, target: Rendered, settings: Settings) -> Wanted:
    headers = [
        {"name": "KServe-Isvc-Name", "value": service.name},
        {"name": "KServe-Isvc-Namespace", "value": service.namespace},
    ]
    timeout = target.blueprint.component.options.timeout

    def rule(prefix: str, port: int) -> Json:
        return {
            "matches": [{"path": {"type": "PathPrefix", "value": prefix}}],
            "filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}}],
            "backendRefs": [{"kind": "Service", "name": target.service.name, "port": port}],
            "timeouts": {"request": f"{60 if timeout is None else timeout}s"},
        }

    grpc = [
        rule("/inference.GRPCInferenceService/", port["port"])
        for port in target.ports[1:]
        if "appProtocol" in port
    ]
    namespace, _, gateway = settings.gateway.partition("/")
    spec = {
        "parentRefs": [
            {"group": HTTP_ROUTE.group, "kind": "Gateway", "namespace": namespace, "name": gateway}
        ],
        "hostnames": [_host(service, name, settings)],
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
    routing: Routing, service: Service, components: Sequence[Rendered], observed: Observed
) -> Routing:
    entry, names = components[-1], [port["name"] for port in components[-1].ports]
    seconds = sum(each.blueprint.component.options.timeout or 30 for each in components)
    spec = {
        "to": {"kind": "Service", "name": entry.service.name, "weight": 100},
        "port": {"targetPort": "http" if "http" in names else names[0]},
        "tls": {"termination": "edge", "insecureEdgeTerminationPolicy": "Redirect"},
    }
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
