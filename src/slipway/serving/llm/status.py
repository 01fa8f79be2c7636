"""Puts the serving planner's status into an LLMInferenceService's terms, and back again for the next pass."""

from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import ServiceCondition
from slipway.api.llm import LlmStatus, LocalReference, NamedAddress, WorkloadReference
from slipway.kube.objects import DEPLOYMENT, SERVICE, Json, Workload, to_json, whole_seconds
from slipway.serving.llm import names
from slipway.serving.llm.configs import CONFIG_NOT_FOUND, CombinedSpec
from slipway.serving.llm.templating import NOT_COMBINED
from slipway.serving.llm.vllm import published_name
from slipway.serving.status import conditions

# The planner's words for conditions and their reasons, and ours.
_OURS = {
    "PredictorReady": "WorkloadsReady",
    "IngressReady": "RouterReady",
    "Predictor ingress not created": "WorkloadNotReady",
}
_THE_PLANNERS = {ours: theirs for theirs, ours in _OURS.items()}


def for_the_planner(workload: Workload) -> Workload:
    """The mode is given, since no annotation can hand this kind to ModelMesh."""
    return replace(
        workload, status=_reworded(workload.status, _THE_PLANNERS) | {"deploymentMode": "Standard"}
    )


def _reworded(status: Json, words: Mapping[str, str]) -> Json:
    reworded = [
        condition | {key: words[condition[key]] for key in ("type", "reason") if condition.get(key) in words}
        for condition in status.get("conditions", ())
    ]
    return status | {"conditions": reworded}


def llm_status(planned: Json, workload: Workload, combined: CombinedSpec | None, now: datetime) -> Json:
    """`combined` is None if this pass did not get as far as combining the configs."""
    old = msgspec.convert(workload.status, LlmStatus)
    new = msgspec.convert(_reworded(planned, _OURS), LlmStatus)
    added = []
    for condition in _further_conditions(new, combined):
        before = conditions.find(old, condition.type)
        since = before.last_transition_time if before.status == condition.status else None
        added.append(replace(condition, severity="Info", last_transition_time=since or whole_seconds(now)))
    every_condition = sorted((*new.conditions, *added), key=lambda condition: condition.type)
    # These describe an InferenceService.
    new = replace(new, conditions=tuple(every_condition), components={}, deployment_mode="")
    if new.address is None:
        return to_json(new)
    if combined is None:
        kept = tuple(each for each in old.addresses if each.url in (new.url, new.address.url))
        return to_json(replace(new, addresses=kept, workloads=old.workloads))
    return to_json(
        replace(
            new,
            addresses=tuple(_addresses(new, workload, combined)),
            applied_configs=combined.applied,
            workloads=_workloads(new, workload),
        )
    )


def _further_conditions(status: LlmStatus, combined: CombinedSpec | None) -> Iterator[ServiceCondition]:
    latest = conditions.find(status, "LatestDeploymentReady")
    if latest.reason in (CONFIG_NOT_FOUND, NOT_COMBINED):
        yield replace(latest, type="PresetsCombined")
    if combined is None:
        return
    yield ServiceCondition("PresetsCombined", "True")
    spec = combined.spec
    workloads = conditions.find(status, "WorkloadsReady")
    yield replace(workloads, type="MainWorkloadReady" if spec.worker is None else "WorkerWorkloadReady")
    if spec.router.scheduler:
        yield replace(conditions.find(status, "GatewayReady"), type="SchedulerWorkloadReady")
    if spec.router.route:
        yield replace(conditions.find(status, "RouterReady"), type="HTTPRoutesReady")


def _addresses(status: LlmStatus, workload: Workload, combined: CombinedSpec) -> Iterator[NamedAddress]:
    model = combined.spec.model
    served = [model.name, *(adapter.name for adapter in model.lora.adapters)]
    published = [published_name(workload.metadata.namespace, name) for name in served]
    models = tuple(map(LocalReference, (*served, *published)))
    inside = status.address.url if status.address else ""
    if status.url != inside:
        yield NamedAddress("gateway-external", status.url, models)
    yield NamedAddress("internal", inside, models)


def _workloads(status: LlmStatus, workload: Workload) -> dict[str, WorkloadReference]:
    name = workload.metadata.name
    copies = status.model_status.copies if status.model_status else None
    ready = copies.total_copies if copies else 0
    workloads = {
        "primary": WorkloadReference(DEPLOYMENT.kind, names.deployment_name(name), DEPLOYMENT.group, ready),
        "service": WorkloadReference(SERVICE.kind, names.workload_service_name(name)),
    }
    if gateway := status.slipway.gateway:
        workloads["scheduler"] = WorkloadReference(DEPLOYMENT.kind, gateway.name, DEPLOYMENT.group)
    return workloads
