"""Checks what a take-over would do to the LLMInferenceServices that KServe runs."""

import argparse
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from slipway.api.llm import LLM_CONFIG
from slipway.errors import BlockedError, Problem
from slipway.install.names import title
from slipway.kube.objects import DEPLOYMENT, HTTP_ROUTE, LLM_SERVICE_LABEL, SERVICE, Json, Resource, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.serving.llm.configs import CONFIG_NOT_FOUND, CombinedSpec, combine_configs
from slipway.serving.llm.names import deployment_name, route_name, workload_service_name
from slipway.serving.llm.routes import parents_of

# The kinds of KServe's children that hold resources or lead somewhere.
CHILD_KINDS = (
    DEPLOYMENT,
    SERVICE,
    HTTP_ROUTE,
    Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"),
    Resource("inference.networking.k8s.io/v1", "InferencePool", "inferencepools"),
)


def check_llm_services(
    services: Sequence[Json], configs: Sequence[Json], children: Sequence[Json], flags: Sequence[str]
) -> Iterator[Problem]:
    """Each problem is an obstacle, unless it is a warning. `flags` are those for the operator."""
    settings = _settings(flags)
    observed = Observed(datetime.now(UTC), FileLookup(configs, "", settings), settings=settings)
    if theirs := [service for service in services if "slipway" not in service.get("status", {})]:
        cause = f"each LLMInferenceService ({len(theirs)} in all) rolls its pods once, onto Slipway's preset"
        yield Problem((), cause, "put what you changed in KServe's presets into a config", warning=True)
    for service in services:
        uid = service["metadata"]["uid"]
        owned = [child for child in children if uid in _owner_uids(child)]
        workload = msgspec.convert(service, Workload)
        try:
            combined = combine_configs(workload, observed)
        except BlockedError as error:
            yield _uncombined(service, error.problem, configs)
        except msgspec.ValidationError:
            # The check of every stored object reports it.
            continue
        else:
            yield from _check_route(service, combined, owned, settings)
            yield from _check_leftovers(service, combined, owned)


def _settings(flags: Sequence[str]) -> Settings:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--gateway", nargs="?", default="")
    parser.add_argument("--profile-namespace", nargs="?", default=Settings().profile_namespace)
    parser.add_argument("--disable-ingress-creation", action="store_true")
    chosen = parser.parse_known_args(flags)[0]
    return Settings(
        gateway=chosen.gateway or "",
        profile_namespace=chosen.profile_namespace or "",
        creates_ingress=not chosen.disable_ingress_creation,
    )


def _owner_uids(child: Json) -> list[str]:
    return [owner["uid"] for owner in child["metadata"].get("ownerReferences", ())]


def _uncombined(service: Json, problem: Problem, configs: Sequence[Json]) -> Problem:
    if problem.reason == CONFIG_NOT_FOUND:
        wanted = service["spec"]["baseRefs"][problem.path[2]]["name"]
        homes = [each["metadata"]["namespace"] for each in configs if each["metadata"]["name"] == wanted]
        if homes:
            cause = f"{title(service)} needs the {LLM_CONFIG.kind} {wanted} from namespace {homes[0]}"
            remedy = f"add --profile-namespace={homes[0]} to extraArgs, or copy the config beside the service"
            return Problem((), cause, remedy)
    cause = f"{title(service)} keeps its pods but gets no new ones until it is mended: {problem.described}"
    return Problem((), cause, problem.remedy, warning=True)


def _check_route(
    service: Json, combined: CombinedSpec, owned: Sequence[Json], settings: Settings
) -> Iterator[Problem]:
    namespace = service["metadata"]["namespace"]
    if not settings.creates_ingress or parents_of(combined.spec.router, namespace, settings):
        return
    for route in owned:
        if route["kind"] == HTTP_ROUTE.kind and (parents := route["spec"].get("parentRefs")):
            flag = f"--gateway={parents[0].get('namespace', namespace)}/{parents[0]['name']}"
            cause = f"{title(service)} has a route, which Slipway keeps only if it knows the Gateway"
            yield Problem((), cause, f"add {flag} to extraArgs, now and at each upgrade")


def _check_leftovers(service: Json, combined: CombinedSpec, owned: Sequence[Json]) -> Iterator[Problem]:
    """Slipway sees only children with its own label, so it never deletes those that it has no use for."""
    name = service["metadata"]["name"]
    # With prefill, the Deployment has another selector, which cannot be changed.
    is_reused = combined.spec.worker is None and combined.spec.prefill is None
    reused = {(HTTP_ROUTE.kind, route_name(name)), (SERVICE.kind, workload_service_name(name))}
    if is_reused:
        reused.add((DEPLOYMENT.kind, deployment_name(name)))
    leftovers = [
        f"{child['kind'].lower()}/{child['metadata']['name']}"
        for child in owned
        if LLM_SERVICE_LABEL not in child["metadata"].get("labels", {})
        and ((child["kind"], child["metadata"]["name"]) not in reused or _says_https(child))
    ]
    if leftovers:
        command = f"kubectl delete -n {service['metadata']['namespace']} {' '.join(leftovers)}"
        when = "once it is ready again" if is_reused else "to let its new pods start, with a gap in service"
        cause = f"{title(service)} has children that Slipway does not use"
        yield Problem((), cause, f"run `{command}` {when}", warning=True)


def _says_https(child: Json) -> bool:
    """A Gateway would go on speaking TLS to such a Service, since Slipway leaves others' fields alone."""
    return any(port.get("appProtocol") == "https" for port in child["spec"].get("ports", ()))
