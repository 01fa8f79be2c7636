"""Checks whether the routes that KServe made would outlive a take-over.

Their settings are not carried over: an installation remembers nothing, so its next upgrade would drop them.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from slipway.install.names import title
from slipway.kube.objects import HTTP_ROUTE, Json, Workload
from slipway.serving.routing.hosts import ServiceHosts

_NO_ROUTES = "--disable-ingress-creation"


def route_obstacles(routes: Sequence[Json], services: Sequence[Json], flags: Sequence[str]) -> list[str]:
    """`routes` are the cluster's Ingresses and HTTPRoutes, and `flags` those for the operator."""
    owners = {service["metadata"]["uid"]: service for service in services}
    owned = [(route, owners[uid]) for route in routes if (uid := controller_uid(route)) in owners]
    chosen = _parse(flags)
    if not owned or chosen.disable_ingress_creation:
        return []
    found = Counter(tuple(_flags_for(route, service)) for route, service in owned)
    commonest, _ = found.most_common(1)[0]
    needed = _parse(commonest)
    lacks_controller = (needed.gateway or needed.ingress_class) and not (
        chosen.gateway or chosen.ingress_class
    )
    if not chosen.ingress_domain or lacks_controller:
        return [
            f"InferenceServices have routes ({len(owned)} in all), such as {title(owned[0][0])}, and Slipway"
            f" keeps them only if told to. Give `extraArgs: [{', '.join(commonest)}]` in a file for --values,"
            f" now and at each upgrade; or `extraArgs: [{_NO_ROUTES}]` to have it keep none"
        ]
    return [
        f"{title(route)} would lose the host {', '.join(lost)}, since Slipway's are"
        f" NAME-NAMESPACE.{chosen.ingress_domain}; correct --ingress-domain, or delete that route once KServe"
        " is stopped, after making a copy of your own if you need it"
        for route, service in owned
        if (lost := _lost_hosts(route, service, chosen.ingress_domain))
    ]


def _parse(flags: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--ingress-domain", "--ingress-class", "--gateway"):
        parser.add_argument(name, nargs="?", default="")
    parser.add_argument(_NO_ROUTES, action="store_true")
    return parser.parse_known_args(flags)[0]


def controller_uid(route: Json) -> str:
    owners = route["metadata"].get("ownerReferences", ())
    return next((str(owner["uid"]) for owner in owners if owner.get("controller")), "")


def _hosts(route: Json) -> list[str]:
    if route["kind"] == HTTP_ROUTE.kind:
        return list(route["spec"].get("hostnames", ()))
    return [rule["host"] for rule in route["spec"].get("rules", ()) if "host" in rule]


def _dns_labels(service: Json) -> list[str]:
    hosts = ServiceHosts(msgspec.convert(service, Workload))
    return [hosts.usual_label(name) for name in hosts.names]


def _flags_for(route: Json, service: Json) -> Iterator[str]:
    """The flags with which the operator would make the same route."""
    parts = (host.partition(".") for host in _hosts(route))
    domains = (domain for label, _, domain in parts if label in _dns_labels(service))
    yield f"--ingress-domain={next(domains, 'DOMAIN')}"
    if ingress_class := route["spec"].get("ingressClassName"):
        yield f"--ingress-class={ingress_class}"
    if parents := route["spec"].get("parentRefs"):
        parent = parents[0]
        yield f"--gateway={parent.get('namespace', route['metadata']['namespace'])}/{parent['name']}"
    if service.get("status", {}).get("url", "").startswith("https://"):
        yield "--url-scheme=https"


def _lost_hosts(route: Json, service: Json, domain: str) -> list[str]:
    kept = {f"{label}.{domain}" for label in _dns_labels(service)}
    return sorted(set(_hosts(route)) - kept)
