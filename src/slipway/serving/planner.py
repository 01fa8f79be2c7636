"""The serving planner: from an InferenceService and what is around it, to its children and status."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

from msgspec.structs import replace

from slipway.api.annotations import predecessor
from slipway.api.kserve import CLUSTER_RUNTIME, KSERVE, RUNTIME, STOP, service_spec_schema
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import DEPLOYMENT, Workload
from slipway.kube.validate import validate
from slipway.planning.observed import Address, Lookup, Observed
from slipway.planning.plan import Plan
from slipway.serving.checks.annotations import unused_on_runtime
from slipway.serving.checks.auth import auth_asked_by, auth_asked_by_runtime
from slipway.serving.checks.service import check_service
from slipway.serving.deployment.children import ComponentChildren, render
from slipway.serving.deployment.revisions import RecordingLookup, TemplateChange
from slipway.serving.inference_service import InferenceService, implementations, is_true
from slipway.serving.plan_builder import PlanBuilder
from slipway.serving.pod import build, loopback
from slipway.serving.runtimes import ServingRuntime
from slipway.serving.status.health import ConditionValue

MODELMESH = Problem(
    ("metadata", "annotations", f"{KSERVE}deploymentMode"),
    "leaves the service to ModelMesh",
    "write Standard",
)


def for_modelmesh(workload: Workload) -> bool:
    """The mode is fixed once it is in status, so that no edit can strand what we have started."""
    return (
        workload.status.get("deploymentMode") or workload.metadata.annotations.get(f"{KSERVE}deploymentMode")
    ) == "ModelMesh"


def build_pods(
    service: InferenceService, observed: Observed
) -> tuple[list[build.ComponentPod], dict[str, Address]]:
    """The predictor's, then any transformer's; and, locally, where each answers."""
    built: list[build.ComponentPod] = []
    addresses: dict[str, Address] = {}
    for component in service.components:
        built.append(pod := build.build(service, component, observed))
        if component.role == "transformer":
            host = addresses.get("predictor") or f"{service.predictor.name}.{service.namespace}"
            build.point_at_predictor(pod, service, str(host))
        if not observed.backend.has_pod_network:
            addresses[component.role] = loopback.localize(pod, observed.peers)
    return built, addresses


def plan(workload: Workload, observed: Observed) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    # Where the CRD does not know the fields, it keeps their nulls too.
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
        return _carry_out(workload, observed, builder)
    except BlockedError as error:
        # What goes on serving must not be open against its runtime's wish either.
        if problem := auth_asked_by_its_runtimes(workload, observed.lookup):
            return builder.shut_down(problem)
        return builder.not_applied(error.problem)


def _carry_out(workload: Workload, observed: Observed, builder: PlanBuilder) -> Plan:
    """Raises BlockedError if the spec cannot be carried out."""
    # The CRD leaves some fields unchecked, to stay small.
    for problem in validate(workload.spec, service_spec_schema()).problems:
        raise BlockedError(("spec", *problem.path), problem.cause, problem.remedy)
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
            # Stored before anything else is looked up, since a job's time to live may be zero.
            starting = builder.idle(ConditionValue("Unknown", "Deploying", "its job has succeeded"), None)
            return dataclasses.replace(starting, wake_at=observed.now)

    recorder = RecordingLookup(observed.lookup)
    built, addresses = build_pods(service, dataclasses.replace(observed, lookup=cast(Lookup, recorder)))
    if runtime := built[0].runtime:
        if refusal := auth_asked_by_runtime(runtime.source):
            return builder.shut_down(refusal)
        builder.warnings += _runtime_warnings(runtime)
    builder.warnings += (warning for each in built for warning in each.warnings)
    components = [render(service, each, observed, builder.old, recorder.digests()) for each in built]
    _refuse_canaries(components, observed)
    builder.warnings += (warning for each in components for warning in each.warnings)
    return builder.running(service, components, addresses)


def _refuse_canaries(components: Sequence[ComponentChildren], observed: Observed) -> None:
    """Traffic cannot be split, and to roll a canary out would give it all."""
    deployments = observed.children.get(DEPLOYMENT, {})
    for each in components:
        component = each.pod.component
        is_renamed = component.name not in deployments and any(
            name.endswith(f"-{component.role}") for name in deployments
        )
        if component.wants_canary and (each.change is TemplateChange.EDIT or is_renamed):
            raise BlockedError(
                (*component.path, "canaryTrafficPercent"),
                "traffic cannot be split, so the running model keeps all requests",
                "remove this or write 100 to give the new one all, or try it as a service of its own",
                "CanaryNotSupported",
            )


def auth_asked_by_its_runtimes(workload: Workload, lookup: Lookup) -> Problem | None:
    """Asks the runtime in status, and any that is named in a spec that need not be valid."""
    predictor = workload.spec.get("predictor", {})
    namespace = workload.metadata.namespace
    models = [predictor[key] for key in implementations(predictor)]
    names = [each.get("runtime") for each in models if isinstance(each, dict)]
    names += [workload.status.get("servingRuntimeName"), workload.status.get("clusterServingRuntimeName")]
    for name in (each for each in names if each and isinstance(each, str)):
        found = lookup.find(RUNTIME, namespace, name) or lookup.find(CLUSTER_RUNTIME, "", name)
        if found and (problem := auth_asked_by_runtime(found)):
            return problem
    return None


def _runtime_warnings(runtime: ServingRuntime) -> Iterator[Problem]:
    """A runtime has no status of its own to say them in."""
    for each in unused_on_runtime(runtime.source.metadata.annotations, runtime.source.spec):
        yield dataclasses.replace(
            each, path=("spec", "predictor"), cause=f"in the runtime {runtime.name}, {each.described}"
        )


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    return PlanBuilder(workload, observed).unwatched(why)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
