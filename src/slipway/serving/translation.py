"""Translates an InferenceService into a `ModelServer`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import cast

from msgspec.structs import replace

from slipway.api.annotations import BALANCE, HOLD_TIMEOUT, LISTEN_ON, seconds_in
from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import AUTOSCALER_CLASS, SERVICE_LABEL, Workload
from slipway.planning.observed import Address, Lookup, Observed
from slipway.serving.checks.annotations import unused_on_runtime, unused_without_storage
from slipway.serving.checks.auth import asks_for_auth
from slipway.serving.containers import first_port
from slipway.serving.deployment import metadata
from slipway.serving.deployment.revisions import RecordingLookup, inputs_of
from slipway.serving.guard.certificates import certificate_for
from slipway.serving.guard.listening import switches_in
from slipway.serving.inference_service import Component, InferenceService, implementations
from slipway.serving.model_server import GroupWorkers, ModelServer, NamedCanary, ServerComponent
from slipway.serving.model_sources.attach import sources_of
from slipway.serving.named_canaries import CanaryService, canary_services
from slipway.serving.names import suffixed
from slipway.serving.pod import loopback
from slipway.serving.pod.build import ComponentPod, build_pod, point_at_predictor
from slipway.serving.pod.workers import add_workers
from slipway.serving.ports import front_container, listener_port
from slipway.serving.request_scaling import scaling_rule
from slipway.serving.request_steps import batch_rule, log_rule
from slipway.serving.runtimes import ServingRuntime
from slipway.traffic.guard import GUARD_PORT
from slipway.traffic.table import AccessRule, PathRoute, Upstream

_TO_EXPLAINER = PathRoute(suffix=":explain", upstream="explainer")


@dataclasses.dataclass
class ServicePods:
    """The pods of an InferenceService's components, in their order, and of its canaries."""

    components: list[ComponentPod]
    canaries: list[tuple[CanaryService, ComponentPod]]
    is_protected: bool
    # Without a cluster, where each pod answers, by the name of its Deployment.
    addresses: dict[str, Address] = dataclasses.field(default_factory=dict)

    @property
    def all(self) -> list[ComponentPod]:
        return [*self.components, *(pod for _, pod in self.canaries)]


def build_pods(service: InferenceService, observed: Observed, *, is_protected: bool = False) -> ServicePods:
    """Raises BlockedError if something that they are built from is missing."""
    components = [build_pod(service, component, observed) for component in service.components]
    for pod in components:
        add_workers(service, pod, observed)
    canaries = [(canary, _canary_pod(canary, observed)) for canary in canary_services(service)]
    pods = ServicePods(components, canaries, is_protected or asks_for_auth(service.workload))
    pods.is_protected |= any(pod.runtime and asks_for_auth(pod.runtime.source) for pod in pods.all)
    for pod in pods.all:
        if pod.component.role != "predictor":
            _point_at_predictor(pod, service, pods, observed)
        is_reached_directly = not _needs_gateway(service, pod.component, pods, observed)
        wanted_port = service.local_port if pod.component is service.entry and is_reached_directly else None
        name = pod.component.name
        if not observed.backend.has_pod_network:
            is_split = pod.component.options.canary_traffic_percent is not None
            has_canary = is_split or (bool(canaries) and pod.component.role == "predictor")
            pods.addresses[name] = loopback.localize(pod, observed.peers, wanted_port, has_canary=has_canary)
        elif not observed.backend.has_control_plane:
            pods.addresses[name] = observed.peers.publish(
                name, first_port(front_container(pod.spec)), wanted_port
            )
    if not any(_has_storage(service, pod) for pod in components):
        components[0].warnings.extend(unused_without_storage(service.annotations))
    return pods


def translate(
    service: InferenceService, observed: Observed, warnings: list[Problem], *, is_protected: bool = False
) -> ModelServer:
    """For a service that has passed its checks. Raises BlockedError as `build_pods` does."""
    recorder = RecordingLookup(observed.lookup)
    pods = build_pods(
        service, dataclasses.replace(observed, lookup=cast(Lookup, recorder)), is_protected=is_protected
    )
    runtime = pods.components[0].runtime
    if runtime:
        warnings += _runtime_warnings(runtime)
    warnings += (warning for pod in pods.all for warning in pod.warnings)
    looked_up = recorder.digests()
    canaries = [
        NamedCanary(canary.name, canary.percent, _server_component(canary.service, pod, looked_up, observed))
        for canary, pod in pods.canaries
    ]
    components = [
        dataclasses.replace(
            _server_component(service, pod, looked_up, observed),
            needs_gateway=_needs_gateway(service, pod.component, pods, observed),
            canaries=canaries if pod.component is service.predictor else (),
            local_address=pods.addresses.get(pod.component.name),
        )
        for pod in pods.components
    ]
    return ModelServer(
        workload=service.workload,
        label=SERVICE_LABEL,
        components=components,
        gateway_name=_gateway_name(service),
        access=AccessRule(service.namespace, service.name) if pods.is_protected else None,
        local_port=service.local_port,
        runtime_name=runtime.name if runtime else "",
        has_cluster_runtime=runtime is not None and not runtime.namespaced,
    )


def _gateway_name(service: InferenceService) -> str:
    return suffixed(service.name, "gateway")


def _server_component(
    service: InferenceService, pod: ComponentPod, looked_up: Mapping[str, str], observed: Observed
) -> ServerComponent:
    component = pod.component
    labels = metadata.labels_of(service, pod)
    annotations = metadata.annotations_of(service, pod)
    if AUTOSCALER_CLASS in component.annotations:
        annotations[AUTOSCALER_CLASS] = component.autoscaler_class
    pod_metadata = {
        "labels": metadata.for_pods(labels),
        "annotations": metadata.pod_annotations_of(service, pod),
    }
    return ServerComponent(
        component=component,
        service_name=component.name,
        selector=metadata.selector_of(component),
        labels=labels,
        annotations=annotations,
        template={"metadata": pod_metadata, "spec": pod.spec},
        inputs=inputs_of(service, pod, looked_up),
        upstream=replace(
            upstream_of(component),
            logger=log_rule(service, component, observed),
            batcher=batch_rule(component),
        ),
        routes=(_TO_EXPLAINER,) if service.explainer and component is service.entry else (),
        listen_on=_listen_on(pod),
        workers=_workers_of(pod, pod_metadata),
    )


def _workers_of(leader: ComponentPod, pod_metadata: Mapping[str, dict[str, str]]) -> GroupWorkers | None:
    workers = leader.workers
    if workers is None:
        return None
    # A worker has no server to be scraped.
    inherited = {
        key: value for key, value in pod_metadata["annotations"].items() if not key.startswith("prometheus.")
    }
    own_metadata = {
        "labels": workers.labels | pod_metadata["labels"],
        "annotations": inherited | workers.annotations,
    }
    return GroupWorkers(
        leader.group_size, {"metadata": own_metadata, "spec": workers.spec}, workers.component.path
    )


def upstream_of(component: Component) -> Upstream:
    usual = Upstream(component.role)
    return Upstream(
        component.role,
        balance="prefix" if component.annotations.get(BALANCE.key) == "prefix" else "fewest",
        timeout_seconds=component.options.timeout or usual.timeout_seconds,
        hold_seconds=seconds_in(component.annotations.get(HOLD_TIMEOUT.key, "")) or usual.hold_seconds,
    )


def _needs_gateway(
    service: InferenceService, component: Component, pods: ServicePods, observed: Observed
) -> bool:
    checks_tokens = (
        pods.is_protected and component is service.entry and not observed.backend.has_control_plane
    )
    return bool(
        checks_tokens
        or (not observed.backend.has_control_plane and _holds_its_local_address(service, component))
        or (scaling_rule(component) and component.options.worker_spec is None)
        or component.options.container_concurrency
        or BALANCE.key in component.annotations
        or log_rule(service, component, observed)
        or batch_rule(component)
        or (component is service.entry and service.explainer)
        or (component is service.predictor and pods.canaries)
    )


def _holds_its_local_address(service: InferenceService, component: Component) -> bool:
    """With no Service to move, a gateway must be there before a canary is, and must stay after it."""
    fronted = service.workload.status.get("slipway", {}).get("gateway", {}).get("fronted", ())
    # Promoting a named canary renames the predictor.
    was_fronted = any(name.endswith(f"-{component.role}") for name in fronted)
    return was_fronted or component.options.canary_traffic_percent is not None


def _listen_on(pod: ComponentPod) -> tuple[str, ...]:
    """The service's own annotation is for the predictor, since a transformer is another program."""
    component = pod.component
    if pod.workers:
        # Its workers must reach it.
        return ()
    written = dict(pod.runtime.source.metadata.annotations) if pod.runtime else {}
    written |= component.annotations if component.role == "predictor" else component.options.annotations
    return switches_in(written.get(LISTEN_ON.key), pod.spec["containers"][0])


def _canary_pod(canary: CanaryService, observed: Observed) -> ComponentPod:
    predictor = canary.service.predictor
    try:
        return build_pod(canary.service, predictor, observed)
    except BlockedError as error:
        problem = error.problem
        if problem.path[:2] == ("spec", "predictor"):
            error.problem = dataclasses.replace(problem, path=(*predictor.path, *problem.path[2:]))
        raise


def _point_at_predictor(
    pod: ComponentPod, service: InferenceService, pods: ServicePods, observed: Observed
) -> None:
    predictor = service.predictor
    host = f"{predictor.name}.{service.namespace}"
    certificate = certificate_for(service.workload, predictor.name, observed) if pods.is_protected else None
    if certificate:
        host = f"{host}.svc:{GUARD_PORT}"
        certificate.trust_in(pod.spec)
    elif observed.backend.has_control_plane:
        pass
    elif _needs_gateway(service, predictor, pods, observed):
        # The first to publish a port decides its number.
        wanted_port = service.local_port if predictor is service.entry else None
        port = listener_port(predictor.role, 0)
        host = str(observed.peers.publish(_gateway_name(service), port, wanted_port))
    elif observed.backend.has_pod_network:
        # The name leads straight to the pod, with no Service between them to answer on port 80.
        host = f"{host}:{first_port(front_container(pods.components[0].spec))}"
    else:
        host = str(pods.addresses[predictor.name])
    point_at_predictor(pod, service, host, uses_tls=certificate is not None)


def _has_storage(service: InferenceService, pod: ComponentPod) -> bool:
    return any(sources_of(service, pod.component, container) for container in pod.spec["containers"])


def wants_auth(workload: Workload, lookup: Lookup) -> bool:
    """Ask the service, the runtime that status records, and any that the spec names, valid or not."""
    predictor = workload.spec.get("predictor", {})
    namespace = workload.metadata.namespace
    models = [predictor[key] for key in implementations(predictor)]
    names = [model.get("runtime") for model in models if isinstance(model, dict)]
    names += [workload.status.get("servingRuntimeName"), workload.status.get("clusterServingRuntimeName")]
    runtimes = (
        lookup.find(RUNTIME, namespace, name) or lookup.find(CLUSTER_RUNTIME, "", name)
        for name in names
        if name and isinstance(name, str)
    )
    return asks_for_auth(workload) or any(found and asks_for_auth(found) for found in runtimes)


def _runtime_warnings(runtime: ServingRuntime) -> Iterator[Problem]:
    """A runtime has no status of its own, so its warnings go into the service's."""
    for problem in unused_on_runtime(runtime.source.metadata.annotations, runtime.source.spec):
        yield dataclasses.replace(
            problem, path=("spec", "predictor"), cause=f"in the runtime {runtime.name}, {problem.described}"
        )
