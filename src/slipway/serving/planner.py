"""The serving planner: from an InferenceService and what is observed, to its children and status."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

from msgspec.structs import replace

from slipway.api.annotations import predecessor
from slipway.api.kserve import CLUSTER_RUNTIME, KSERVE, RUNTIME, STOP, ServiceStatus, service_spec_schema
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import DEPLOYMENT, Workload
from slipway.kube.validate import validate
from slipway.planning.observed import Address, Lookup, Observed
from slipway.planning.plan import Plan
from slipway.serving.checks.annotations import unused_on_runtime, unused_without_storage
from slipway.serving.checks.auth import auth_asked_by, auth_asked_by_runtime
from slipway.serving.checks.service import check_service
from slipway.serving.containers import first_port
from slipway.serving.deployment.children import ComponentChildren, build_children
from slipway.serving.deployment.revisions import RecordingLookup, TemplateChange
from slipway.serving.inference_service import InferenceService, implementations, is_true
from slipway.serving.model_sources.attach import sources_of
from slipway.serving.plan_builder import PlanBuilder
from slipway.serving.pod import loopback
from slipway.serving.pod.build import ComponentPod, build_pod, point_at_predictor
from slipway.serving.ports import front_container
from slipway.serving.runtimes import ServingRuntime
from slipway.serving.status.conditions import ConditionValue

MODELMESH = Problem(
    ("metadata", "annotations", f"{KSERVE}deploymentMode"),
    "leaves the service to ModelMesh",
    "write Standard",
)


def for_modelmesh(workload: Workload) -> bool:
    """Whether the service is ModelMesh's, and so not ours.

    The mode in status outranks the annotation, so that no edit can orphan what we have started.
    """
    annotated = workload.metadata.annotations.get(f"{KSERVE}deploymentMode")
    mode = workload.status.get("deploymentMode") or annotated
    return mode == "ModelMesh"


def build_pods(
    service: InferenceService, observed: Observed
) -> tuple[list[ComponentPod], dict[str, Address]]:
    """Return the predictor's pod, followed by the transformer's if there is one.

    Without a cluster, also return the address of each, by role.
    """
    pods: list[ComponentPod] = []
    addresses: dict[str, Address] = {}
    for component in service.components:
        pod = build_pod(service, component, observed)
        pods.append(pod)
        if component.role == "transformer":
            point_at_predictor(pod, service, _predictor_host(service, pods[0], addresses, observed))
        wanted_port = service.local_port if component is service.entry else None
        if not observed.backend.has_pod_network:
            addresses[component.role] = loopback.localize(pod, observed.peers, wanted_port)
        elif not observed.backend.has_control_plane:
            port = first_port(front_container(pod.spec))
            addresses[component.role] = observed.peers.publish(component.name, port, wanted_port)
    if not any(_has_storage(service, pod) for pod in pods):
        pods[0].warnings.extend(unused_without_storage(service.annotations))
    return pods, addresses


def _predictor_host(
    service: InferenceService, predictor: ComponentPod, addresses: dict[str, Address], observed: Observed
) -> str:
    """Where the transformer reaches the predictor."""
    if not observed.backend.has_pod_network:
        return str(addresses["predictor"])
    host = f"{service.predictor.name}.{service.namespace}"
    if observed.backend.has_control_plane:
        return host
    # The name leads straight to the pod, with no Service between them to answer on port 80.
    return f"{host}:{first_port(front_container(predictor.spec))}"


def _has_storage(service: InferenceService, pod: ComponentPod) -> bool:
    return any(sources_of(service, pod.component, container) for container in pod.spec["containers"])


def plan(workload: Workload, observed: Observed) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    # The API server drops nulls only from the fields that the CRD describes.
    workload = replace(workload, spec=_without_nulls(workload.spec))
    builder = PlanBuilder(workload, observed)
    # These two come before anything that could fail, since they must take effect on a broken spec too.
    if is_true(workload, STOP):
        return builder.idle(
            ConditionValue("False", "Stopped", f"stopped by the annotation {STOP}"), [], stopped=True
        )
    if problem := auth_asked_by(workload):
        return builder.shut_down(problem)
    try:
        return _plan_running(workload, observed, builder)
    except BlockedError as error:
        # Old pods go on serving under a broken spec, but not if their runtime now asks for authentication.
        if problem := auth_asked_by_its_runtimes(workload, observed.lookup):
            return builder.shut_down(problem)
        return builder.not_applied(error.problem)


def _plan_running(workload: Workload, observed: Observed, builder: PlanBuilder) -> Plan:
    """Plan a service that is meant to run. Raises BlockedError if its spec cannot be applied."""
    # The CRD leaves some fields unchecked, to stay small.
    if problems := validate(workload.spec, service_spec_schema()).problems:
        first = problems[0]
        raise BlockedError(("spec", *first.path), first.cause, first.remedy)
    service = InferenceService.read(workload)
    for problem in check_service(service):
        if not problem.warning:
            raise BlockedError(problem.path, problem.cause, problem.remedy)
        builder.warnings.append(problem)
    if not builder.released:
        if awaited := observed.awaited(workload):
            return builder.idle(ConditionValue("Unknown", "WaitingForJob", awaited), None)
        builder.released = True
        if predecessor(workload.metadata.annotations) and not observed.is_preview:
            # Write `released` to status before anything else, since the job may be deleted at once.
            starting = builder.idle(ConditionValue("Unknown", "Deploying", "its job has succeeded"), None)
            return dataclasses.replace(starting, wake_at=observed.now)

    recorder = RecordingLookup(observed.lookup)
    pods, addresses = build_pods(service, dataclasses.replace(observed, lookup=cast(Lookup, recorder)))
    if runtime := pods[0].runtime:
        if refusal := auth_asked_by_runtime(runtime.source):
            return builder.shut_down(refusal)
        builder.warnings += _runtime_warnings(runtime)
    builder.warnings += (warning for pod in pods for warning in pod.warnings)
    components = [build_children(service, pod, observed, builder.old, recorder.digests()) for pod in pods]
    _refuse_canaries(components, observed, builder.old)
    builder.warnings += (warning for children in components for warning in children.warnings)
    return builder.running(service, components, addresses)


def _refuse_canaries(components: Sequence[ComponentChildren], observed: Observed, old: ServiceStatus) -> None:
    """Refuse an edit that asks for a canary. Traffic cannot be split, so it would get every request."""
    deployments = observed.children.get(DEPLOYMENT, {})
    for children in components:
        component = children.component
        # A component that is added or renamed would take over the requests of one that runs.
        is_known = component.name in deployments or component.name in old.slipway.components
        is_added = bool(deployments) and not is_known
        if component.wants_canary and (children.change is TemplateChange.EDIT or is_added):
            raise BlockedError(
                (*component.path, "canaryTrafficPercent"),
                "traffic cannot be split, so the running model keeps all requests",
                "remove this or write 100 to give the new one all, or try it as a service of its own",
                "CanaryNotSupported",
            )


def auth_asked_by_its_runtimes(workload: Workload, lookup: Lookup) -> Problem | None:
    """Check the runtime that status records, and any that the spec names. The spec need not be valid."""
    predictor = workload.spec.get("predictor", {})
    namespace = workload.metadata.namespace
    models = [predictor[key] for key in implementations(predictor)]
    names = [model.get("runtime") for model in models if isinstance(model, dict)]
    names += [workload.status.get("servingRuntimeName"), workload.status.get("clusterServingRuntimeName")]
    for name in names:
        if not name or not isinstance(name, str):
            continue
        found = lookup.find(RUNTIME, namespace, name) or lookup.find(CLUSTER_RUNTIME, "", name)
        if found and (problem := auth_asked_by_runtime(found)):
            return problem
    return None


def _runtime_warnings(runtime: ServingRuntime) -> Iterator[Problem]:
    """A runtime has no status of its own, so its warnings go into the service's."""
    for problem in unused_on_runtime(runtime.source.metadata.annotations, runtime.source.spec):
        yield dataclasses.replace(
            problem, path=("spec", "predictor"), cause=f"in the runtime {runtime.name}, {problem.described}"
        )


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    return PlanBuilder(workload, observed).stand_by(why)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
