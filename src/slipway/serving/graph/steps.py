"""Turns a graph's nodes into the gateway's record, with the address of each service that they name."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import quote

import msgspec
from yarl import URL

from slipway.api.inference_graph import INFERENCE_GRAPH, PROPAGATE_HEADERS, GraphSpec, StepSpec
from slipway.api.kserve import INFERENCE_SERVICE
from slipway.api.kserve_schemas import service_spec_schema
from slipway.errors import BlockedError, FieldPath, Problem, closest, format_path
from slipway.kube.objects import Workload, without_nulls
from slipway.kube.validate import validate
from slipway.planning.observed import Observed
from slipway.planning.summary import State, Summary
from slipway.serving.checks.auth import asks_for_auth
from slipway.serving.graph.node_checks import steps_of
from slipway.serving.graph.predict_path import predict_path
from slipway.serving.guard.certificates import ServingCertificate, certificate_for
from slipway.serving.inference_service import InferenceService
from slipway.serving.service_urls import UrlTarget, target_of
from slipway.serving.status.conditions import TRUE, ConditionValue
from slipway.traffic.graph import DEFAULT_STEP_SECONDS, Graph, GraphNode, GraphStep, RouterType

_MAX_NAMED = 10


@dataclass(frozen=True)
class StepService:
    """What is known of the workload that a step calls."""

    # Empty while it has none.
    url: str = ""
    # Such as "the InferenceService iris does not exist". Empty if it is ready.
    obstacle: str = ""
    # Waiting will not help: something must be created or edited.
    is_unusable: bool = False
    # What it proves itself with, if it speaks TLS.
    certificate: ServingCertificate | None = None


def find_services(graph: Workload, spec: GraphSpec, observed: Observed) -> dict[str, StepService]:
    """By serviceName. Without a cluster, also by each serviceUrl that leads to a workload that runs here."""
    namespace = graph.metadata.namespace
    steps = [step for _, step in steps_of(spec.nodes)]
    names = dict.fromkeys(step.service_name for step in steps if step.service_name)
    services = {name: _find(namespace, name, observed) for name in names}
    if not observed.backend.has_control_plane:
        for url in dict.fromkeys(step.service_url for step in steps if step.service_url):
            if service := _behind_url(url, graph, observed):
                services[url] = service
    return services


def needs_service(workload: Workload, service: Workload) -> bool:
    """Whether the workload is a graph that cannot be ready on one machine until that service is."""
    if workload.kind != INFERENCE_GRAPH.kind or service.kind == INFERENCE_GRAPH.kind:
        return False
    namespace = workload.metadata.namespace
    wanted = (service.kind, service.metadata.namespace, service.metadata.name)
    for _, step in steps_of(msgspec.convert(workload.spec, GraphSpec).nodes):
        target: UrlTarget | None = None
        if step.service_name:
            target = UrlTarget(INFERENCE_SERVICE, namespace, step.service_name)
        elif step.service_url:
            target = target_of(step.service_url, namespace)
        if target and (target.kind, target.namespace, target.name) == wanted:
            return True
    return False


def _called_by(step: StepSpec) -> str:
    return step.service_name or step.service_url


def _behind_url(url: str, graph: Workload, observed: Observed) -> StepService | None:
    """No name of a Service resolves on one machine, so the URL is moved to where its workload answers."""
    target = target_of(url, graph.metadata.namespace)
    if target is None:
        return None
    summary = observed.lookup.summary_of(target.kind, target.namespace, target.name)
    if summary is None and observed.lookup.find(target.resource, target.namespace, target.name) is None:
        return None
    return _on_this_machine(target, summary, URL(url.strip()).raw_path_qs)


def _on_this_machine(target: UrlTarget, summary: Summary | None, path: str) -> StepService:
    address = summary.addresses.get(target.role, "") if summary else ""
    # Graphs that call each other would wait for each other, and each would quote the other's message.
    obstacle = "" if target.kind == INFERENCE_GRAPH.kind else _readiness_obstacle(target, summary)
    if address:
        return StepService(address + path, obstacle)
    lack = f"has no {target.role or 'address yet'}"
    return StepService(obstacle=obstacle or f"the {target.kind} {target.name} {lack}")


def _readiness_obstacle(target: UrlTarget, summary: Summary | None) -> str:
    subject = f"the {target.kind} {target.name}"
    if summary is None:
        return f"{subject} is not running"
    return "" if summary.state is State.READY else f"{subject} is not ready: {summary.message}"


def _find(namespace: str, name: str, observed: Observed) -> StepService:
    subject = f"the InferenceService {name}"
    found = observed.lookup.find(INFERENCE_SERVICE, namespace, name)
    if found is None:
        # Another run may have it, but only its spec tells at which path it takes requests.
        lack = "does not exist" if observed.backend.has_control_plane else "is not among this run's files"
        return StepService(obstacle=f"{subject} {lack}", is_unusable=True)
    spec = without_nulls(found.spec)
    if validate(spec, service_spec_schema()).problems:
        return StepService(obstacle=f"{subject} has a spec that cannot be read", is_unusable=True)
    workload = Workload(INFERENCE_SERVICE.api_version, INFERENCE_SERVICE.kind, found.metadata, spec)
    service = InferenceService.read(workload)
    try:
        path = quote(predict_path(service, observed), safe="/:")
    except BlockedError as error:
        return StepService(obstacle=f"{subject} cannot start: {error.problem.cause}")
    if not path:
        return StepService(obstacle=f"{subject} speaks only gRPC, and steps speak HTTP", is_unusable=True)

    target = UrlTarget(INFERENCE_SERVICE, namespace, name)
    summary = observed.lookup.summary_of(target.kind, namespace, name)
    if not observed.backend.has_control_plane:
        return _on_this_machine(target, summary, path)
    obstacle = _readiness_obstacle(target, summary)
    domain = observed.settings.cluster_domain or "cluster.local"
    usual = f"http://{service.entry.name}.{namespace}.svc.{domain}"
    address = found.status.get("address", {}).get("url") or usual
    if not address.startswith("https://"):
        return StepService(address + path, obstacle)
    # The gateway and a transformer ask for this form of the name too, so a certificate needs only the one.
    short = address.replace(f".svc.{domain}", ".svc")
    return StepService(short + path, obstacle, certificate=certificate_for(workload, "", observed))


def denied_the_token(graph: Workload, spec: GraphSpec, observed: Observed) -> set[str]:
    """The serviceNames that ask for no token, if callers must send one of the cluster's.

    Where nothing asks for one, `Authorization` holds a model's own API key, and every service gets it.
    """
    if not observed.backend.has_control_plane:
        return set()
    names = {step.service_name for _, step in steps_of(spec.nodes) if step.service_name}
    protected = {name for name in names if _asks_for_a_token(graph.metadata.namespace, name, observed)}
    return names - protected if protected or asks_for_auth(graph) else set()


def _asks_for_a_token(namespace: str, name: str, observed: Observed) -> bool:
    found = observed.lookup.find(INFERENCE_SERVICE, namespace, name)
    if found is None:
        return False
    # Only status tells whether its runtime asks for one.
    is_guarded = any(each.get("type") == "AuthEnforced" for each in found.status.get("conditions", ()))
    return is_guarded or asks_for_auth(found)


def graph_record(
    graph: Workload, spec: GraphSpec, services: Mapping[str, StepService], denied: Collection[str]
) -> Graph:
    """`denied` are the serviceNames that are not to get the caller's token."""
    nodes = {
        name: GraphNode(
            RouterType(node.router_type),
            tuple(
                _step(index, step, node.router_type, services, denied)
                for index, step in enumerate(node.steps)
            ),
        )
        for name, node in spec.nodes.items()
    }
    timeouts = spec.router_timeouts
    return Graph(
        nodes,
        propagated_headers=propagated_headers(graph),
        step_timeout_seconds=timeouts.service_client or DEFAULT_STEP_SECONDS,
        timeout_seconds=min(filter(None, [spec.timeout, timeouts.server_write]), default=None),
    )


def propagated_headers(graph: Workload) -> tuple[str, ...]:
    names = graph.metadata.annotations.get(PROPAGATE_HEADERS, "").lower().split(",")
    return tuple(name.strip() for name in names if name.strip())


def _step(
    index: int, step: StepSpec, router: str, services: Mapping[str, StepService], denied: Collection[str]
) -> GraphStep:
    service = services.get(_called_by(step), StepService(step.service_url.strip()))
    return GraphStep(
        key=step.name or str(index),
        node=step.node_name,
        url=service.url,
        service=step.service_name,
        withholds_token=step.service_name in denied,
        authority=service.certificate.trusted_file if service.certificate else "",
        takes_response=step.data == "$response",
        maps_predictions=step.map_predictions_to_instances,
        condition=step.condition if router in (RouterType.SEQUENCE, RouterType.SWITCH) else "",
        weight=(step.weight or 0) if router == RouterType.SPLITTER else 0,
        is_hard=step.dependency == "Hard",
    )


def steps_condition(spec: GraphSpec, services: Mapping[str, StepService]) -> ConditionValue:
    """The value of StepsReady."""
    held_up: dict[str, list[str]] = {}
    for path, step in steps_of(spec.nodes):
        if obstacle := services.get(_called_by(step), StepService()).obstacle:
            held_up.setdefault(obstacle, []).append(format_path(path))
    unready = [f"{', '.join(paths[:_MAX_NAMED])}: {obstacle}" for obstacle, paths in held_up.items()]
    if not unready:
        return TRUE
    if len(unready) > _MAX_NAMED:
        unready[_MAX_NAMED:] = [f"{len(unready) - _MAX_NAMED} more services are not ready"]
    is_unusable = any(service.is_unusable for service in services.values())
    return ConditionValue("False", "StepUnusable" if is_unusable else "NotReady", "; ".join(unready))


def check_called_services(graph: Workload, observed: Observed) -> Iterator[Problem]:
    namespace = graph.metadata.namespace
    spec = msgspec.convert(graph.spec, GraphSpec)
    services = find_services(graph, spec, observed)
    known = [each.metadata.name for each in observed.lookup.find_all(INFERENCE_SERVICE, namespace)]
    for path, step in steps_of(spec.nodes):
        if step.service_url:
            yield from _check_host(step.service_url, (*path, "serviceUrl"), namespace, known)
        elif step.service_name and (service := services[step.service_name]).is_unusable:
            remedy = "run the graph together with one that speaks HTTP, or use serviceUrl for any other kind"
            if step.service_name not in known and (near := closest(step.service_name, known, 0.6)):
                remedy = f"did you mean {near!r}?"
            yield Problem((*path, "serviceName"), service.obstacle, remedy)


def _check_host(url: str, path: FieldPath, namespace: str, known: Collection[str]) -> Iterator[Problem]:
    """Under Knative an InferenceService answers at its bare name, which here only a graph does."""
    target = target_of(url, namespace)
    if target is None or target.name not in known:
        return
    if target == UrlTarget(INFERENCE_GRAPH, namespace, target.name):
        cause = f"the InferenceService {target.name} has no Service of that name"
        remedy = f"write {target.name}-predictor, or {target.name}-transformer if it has one"
        yield Problem(path, cause, remedy, warning=True)
