"""Builds what leads to an LLMInferenceService from outside the cluster: an HTTPRoute, or else an Ingress."""

import re
from collections.abc import Iterator

from slipway.api.llm import LlmRouter, LlmSpec
from slipway.errors import Problem
from slipway.kube.objects import HTTP_GATEWAY, HTTP_ROUTE, INGRESS, Json, Resource, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.serving.deployment.metadata import inheritable
from slipway.serving.inference_service import CLUSTER_LOCAL, EXPOSED, visibility_of
from slipway.serving.llm import names
from slipway.serving.llm.configs import MODEL_HEADER
from slipway.serving.llm.vllm import published_name
from slipway.serving.ports import speaks_tls
from slipway.serving.routing import routes
from slipway.serving.routing.hosts import ServiceHosts
from slipway.serving.routing.routes import Routing
from slipway.serving.server_planner import ServerPlan

# The Gateway API allows no other path, and no more matches in one rule.
_PLAIN_PATH = re.compile(r"(/[\w~:@+=-][\w.~:@+=-]*)+", re.ASCII)
_MAX_MATCHES = 64


def path_prefixes(workload: Workload, spec: LlmSpec) -> list[str]:
    """The paths under which the model answers on a Gateway. No other namespace can want any of them."""
    metadata = workload.metadata
    prefixes = (
        f"/{metadata.namespace}/{metadata.name}",
        f"/{published_name(metadata.namespace, spec.model.name)}",
    )
    return list(filter(_PLAIN_PATH.fullmatch, prefixes))


def parents_of(router: LlmRouter, namespace: str, settings: Settings) -> list[Json]:
    """The `parentRefs` of the service's HTTPRoute. Empty if it is to have none."""
    if router.route is None or router.route.http.refs:
        return []
    gateway = {"group": HTTP_GATEWAY.group, "kind": HTTP_GATEWAY.kind}
    if router.gateway and router.gateway.refs:
        return [
            gateway
            | {"namespace": each.namespace or namespace, "name": each.name}
            | ({"sectionName": each.section_name} if each.section_name else {})
            for each in router.gateway.refs
        ]
    if written := (router.route.http.spec or {}).get("parentRefs"):
        # With a Service as its parent, a route would take over requests inside a mesh.
        return [{"namespace": namespace} | parent | gateway for parent in written]
    home, _, name = settings.gateway.partition("/")
    return [gateway | {"namespace": home, "name": name}] if name else []


def kept_route(workload: Workload, observed: Observed) -> Resource | None:
    """Under a spec that cannot be applied, the route stays unless the service plainly wants none."""
    router = workload.spec.get("router") or {}
    may_want_one = "route" in router or "ingress" in router or workload.spec.get("baseRefs")
    if not may_want_one or visibility_of(workload) == CLUSTER_LOCAL:
        return None
    return next((kind for kind in (HTTP_ROUTE, INGRESS) if observed.children.get(kind)), None)


def route_llm(spec: LlmSpec, plan: ServerPlan, observed: Observed) -> Routing:
    """Decide the service's URLs and routes."""
    server = plan.server
    role = server.entry.role
    if address := plan.addresses.get(role):
        return Routing(f"http://{address}", f"http://{address}", {role: f"http://{address}"})
    settings = observed.settings
    inside = routes.cluster_url(server, routes.RouteTarget.of(plan.entry), settings)
    routing = Routing(inside, inside, {role: inside})
    routing.warnings += _unmanaged(spec.router, plan)
    router = spec.router
    asks_for_one = (router.route and not router.route.http.refs) or (
        router.ingress and not router.ingress.refs
    )
    if not asks_for_one or visibility_of(server.workload) == CLUSTER_LOCAL or not settings.creates_ingress:
        return routing
    if parents := parents_of(router, server.namespace, settings):
        _add_http_route(routing, spec, parents, plan, observed)
    elif settings.ingress_domain and (domain := routes.public_domain(server.workload, settings)):
        _add_ingress(routing, domain, plan, settings)
    elif not observed.is_preview:
        cause = (
            "the operator knows no Gateway or ingress domain, so the model answers only inside the cluster"
        )
        routing.warnings.append(Problem(("spec", "router"), cause, "name one in gateway.refs", warning=True))
    return routing


def _unmanaged(router: LlmRouter, plan: ServerPlan) -> Iterator[Problem]:
    remedy = f"see that they lead to the Service {plan.server.entry.service_name}"
    cause = "are yours, so Slipway makes no route, and does not check them"
    if router.route and router.route.http.refs:
        yield Problem(("spec", "router", "route", "http", "refs"), cause, remedy, warning=True)
    if router.ingress and router.ingress.refs:
        yield Problem(("spec", "router", "ingress", "refs"), cause, remedy, warning=True)
    if visibility_of(plan.server.workload) == EXPOSED:
        path = ("metadata", "labels", "networking.kserve.io/visibility")
        yield Problem(path, "has no effect on this kind", "use spec.router.route", warning=True)


def _add_ingress(routing: Routing, domain: str, plan: ServerPlan, settings: Settings) -> None:
    server = plan.server
    # The usual label could be an InferenceService's too, and that kind does not look for rivals among ours.
    host = f"{ServiceHosts(server.workload).unique_label(server.entry.name)}.{domain}"
    target = routes.RouteTarget.of(plan.entry)
    seconds = target.gateway_seconds or int(server.entry.upstream.timeout_seconds)
    routing.children.append(
        routes.ingress(server, {host: target}, seconds, settings, names.route_name(server.name))
    )
    routing.url = f"{settings.url_scheme}://{host}"


def _add_http_route(
    routing: Routing, spec: LlmSpec, parents: list[Json], plan: ServerPlan, observed: Observed
) -> None:
    server = plan.server
    if not observed.lookup.has_resource(HTTP_ROUTE):
        routing.obstacle = (
            "the service is to have a route on a Gateway, but the cluster has no HTTPRoute kind"
        )
        return
    backend = {
        "kind": "Service",
        "name": server.entry.service_name,
        "port": plan.components[0].stable.ports[0].port,
    }
    if speaks_tls(plan.components[0].stable.ports[0]):
        path = ("spec", "router", "route")
        routing.warnings.append(routes.backend_tls_warning(path, server.entry.service_name))
    # A Gateway's own time limit, often 15 seconds, would cut a long answer.
    common = {"backendRefs": [backend], "timeouts": {"request": "0s", "backendRequest": "0s"}}
    prefixes = path_prefixes(server.workload, spec)
    rules = [_by_prefix(prefix) | common for prefix in prefixes]
    rules += (rule | common for rule in _by_header(spec, server.namespace))
    route_spec: Json = {"parentRefs": parents, "rules": rules}
    written = spec.router.route.http.spec if spec.router.route else None
    if hostnames := (written or {}).get("hostnames"):
        route_spec["hostnames"] = hostnames
    name = names.route_name(server.name)
    annotations = inheritable(server.workload.metadata.annotations)
    routing.children.append(server.child(HTTP_ROUTE, name, route_spec, annotations=annotations))

    gateway = f"{parents[0]['namespace']}/{parents[0].get('name')}"
    routing.obstacle = next(routes.http_route_obstacles(name, gateway, observed), "")
    # Only a Gateway that has taken the route is asked for its address.
    if not routing.obstacle and (origin := _origin(parents[0], hostnames or [], observed)):
        routing.url = origin + prefixes[0]


def _by_prefix(prefix: str) -> Json:
    rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}
    return {
        "matches": [{"path": {"type": "PathPrefix", "value": prefix}}],
        "filters": [{"type": "URLRewrite", "urlRewrite": rewrite}],
    }


def _by_header(spec: LlmSpec, namespace: str) -> Iterator[Json]:
    models = [spec.model.name, *(adapter.name for adapter in spec.model.lora.adapters)]
    matches = [
        {
            "path": {"type": "PathPrefix", "value": "/v1"},
            "headers": [{"type": "Exact", "name": MODEL_HEADER, "value": published_name(namespace, model)}],
        }
        for model in models
    ]
    for start in range(0, len(matches), _MAX_MATCHES):
        yield {"matches": matches[start : start + _MAX_MATCHES]}


def _origin(parent: Json, hostnames: list[str], observed: Observed) -> str:
    """The scheme, host and port at which a Gateway takes the route's requests. Empty if that is unknown."""
    gateway = observed.lookup.find(HTTP_GATEWAY, parent["namespace"], str(parent.get("name")))
    if gateway is None:
        return ""
    listeners = [
        listener
        for listener in gateway.spec.get("listeners", ())
        if listener.get("protocol") in ("HTTP", "HTTPS")
        and parent.get("sectionName") in (None, listener.get("name"))
    ]
    listener = max(listeners, key=lambda each: each["protocol"] == "HTTPS", default=None)
    if listener is None:
        return ""
    addresses = [address.get("value", "") for address in gateway.status.get("addresses", ())]
    hosts = (*hostnames, listener.get("hostname", ""), *addresses)
    host = next((host for host in hosts if host and "*" not in host), None)
    if host is None:
        return ""
    scheme = listener["protocol"].lower()
    origin = f"{scheme}://[{host}]" if ":" in host else f"{scheme}://{host}"
    is_usual_port = (scheme, listener.get("port")) in (("http", 80), ("https", 443))
    return origin if is_usual_port else f"{origin}:{listener.get('port')}"
