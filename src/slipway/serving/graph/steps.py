"""Turns a graph's nodes into the gateway's record, with the address of each service that they name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from slipway.api.inference_graph import PROPAGATE_HEADERS, GraphSpec, StepSpec
from slipway.api.kserve import INFERENCE_SERVICE, service_spec_schema
from slipway.errors import BlockedError, Problem, format_path
from slipway.kube.objects import Workload, without_nulls
from slipway.kube.validate import validate
from slipway.planning.observed import Observed
from slipway.planning.summary import State
from slipway.serving.graph.node_checks import steps_of
from slipway.serving.graph.predict_path import predict_path
from slipway.serving.guard.certificates import ServingCertificate, certificate_for
from slipway.serving.inference_service import InferenceService
from slipway.serving.status.conditions import TRUE, ConditionValue
from slipway.traffic.graph import DEFAULT_STEP_SECONDS, Graph, GraphNode, GraphStep, RouterType

_MAX_NAMED = 10


@dataclass(frozen=True)
class StepService:
    """What is known of an InferenceService that a step names."""

    # Empty while it has none.
    url: str = ""
    # Completes "the InferenceService NAME ...". Empty if it is ready.
    obstacle: str = ""
    # Waiting will not help: something must be created or edited.
    is_unusable: bool = False
    # What it proves itself with, if it speaks TLS.
    certificate: ServingCertificate | None = None


def find_services(graph: Workload, spec: GraphSpec, observed: Observed) -> dict[str, StepService]:
    names = dict.fromkeys(step.service_name for _, step in steps_of(spec.nodes) if step.service_name)
    return {name: _find(graph.metadata.namespace, name, observed) for name in names}


def _find(namespace: str, name: str, observed: Observed) -> StepService:
    found = observed.lookup.find(INFERENCE_SERVICE, namespace, name)
    if found is None:
        return StepService(obstacle="does not exist", is_unusable=True)
    spec = without_nulls(found.spec)
    if validate(spec, service_spec_schema()).problems:
        return StepService(obstacle="has a spec that cannot be read", is_unusable=True)
    workload = Workload(INFERENCE_SERVICE.api_version, INFERENCE_SERVICE.kind, found.metadata, spec)
    service = InferenceService.read(workload)
    try:
        path = quote(predict_path(service, observed), safe="/:")
    except BlockedError as error:
        return StepService(obstacle=f"cannot start: {error.problem.cause}")
    if not path:
        return StepService(obstacle="speaks only gRPC, and a graph's steps speak HTTP", is_unusable=True)

    summary = observed.lookup.summary_of(INFERENCE_SERVICE.kind, namespace, name)
    obstacle = ""
    if summary is None:
        obstacle = "is not running"
    elif summary.state is not State.READY:
        obstacle = f"is not ready: {summary.message}"
    if not observed.backend.has_control_plane:
        if summary and summary.url:
            return StepService(summary.url + path, obstacle)
        return StepService(obstacle=obstacle or "has no address yet")
    domain = observed.settings.cluster_domain or "cluster.local"
    usual = f"http://{service.entry.name}.{namespace}.svc.{domain}"
    address = found.status.get("address", {}).get("url") or usual
    if not address.startswith("https://"):
        return StepService(address + path, obstacle)
    return StepService(address + path, obstacle, certificate=certificate_for(workload, "", observed))


def graph_record(graph: Workload, spec: GraphSpec, services: Mapping[str, StepService]) -> Graph:
    nodes = {
        name: GraphNode(
            RouterType(node.router_type),
            tuple(_step(index, step, node.router_type, services) for index, step in enumerate(node.steps)),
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


def _step(index: int, step: StepSpec, router: str, services: Mapping[str, StepService]) -> GraphStep:
    service = services.get(step.service_name, StepService(step.service_url.strip()))
    return GraphStep(
        key=step.name or str(index),
        node=step.node_name,
        url=service.url,
        service=step.service_name,
        authority=service.certificate.trusted_file if service.certificate else "",
        takes_response=step.data == "$response",
        maps_predictions=step.map_predictions_to_instances,
        condition=step.condition if router in (RouterType.SEQUENCE, RouterType.SWITCH) else "",
        weight=(step.weight or 0) if router == RouterType.SPLITTER else 0,
        is_hard=step.dependency == "Hard",
    )


def steps_condition(spec: GraphSpec, services: Mapping[str, StepService]) -> ConditionValue:
    """The value of StepsReady."""
    unready = [
        f"{format_path(path)}: the InferenceService {step.service_name} {obstacle}"
        for path, step in steps_of(spec.nodes)
        if step.service_name and (obstacle := services[step.service_name].obstacle)
    ]
    if not unready:
        return TRUE
    if len(unready) > _MAX_NAMED:
        unready[_MAX_NAMED:] = [f"{len(unready) - _MAX_NAMED} more steps are not ready"]
    is_unusable = any(service.is_unusable for service in services.values())
    return ConditionValue("False", "StepUnusable" if is_unusable else "NotReady", "; ".join(unready))


def unusable_steps(graph: Workload, observed: Observed) -> Iterator[Problem]:
    spec = msgspec.convert(graph.spec, GraphSpec)
    services = find_services(graph, spec, observed)
    for path, step in steps_of(spec.nodes):
        if step.service_name and (service := services[step.service_name]).is_unusable:
            cause = f"the InferenceService {step.service_name} {service.obstacle}"
            remedy = "run the graph together with a service of that name that speaks HTTP, or use serviceUrl"
            yield Problem((*path, "serviceName"), cause, remedy)
