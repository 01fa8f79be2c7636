"""Translates an LLMInferenceService into a `ModelServer`, by way of the predictor that it amounts to."""

import dataclasses
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import BALANCE, LISTEN_ON
from slipway.api.kserve import ComponentOptions, StorageSource
from slipway.api.llm import LLM_CONTAINER, LLM_PORT, LLM_RUNTIME, LlmSpec
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import AUTOSCALER_CLASS, LLM_SERVICE_LABEL, SERVICE_LABEL, Json, Workload
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component, InferenceService, WrittenWorkers
from slipway.serving.llm import names
from slipway.serving.llm.access import access_rule, wants_auth
from slipway.serving.llm.configs import CombinedSpec
from slipway.serving.llm.other_runtime import on_runtime
from slipway.serving.llm.pods import LlmPods, assemble_pods
from slipway.serving.llm.routes import path_prefixes
from slipway.serving.llm.vllm import adapter_path
from slipway.serving.model_server import ModelServer, ServerComponent
from slipway.serving.request_scaling import check_knative_annotations
from slipway.serving.translation import translate
from slipway.traffic.table import PathRoute

# An edit of any other field is no reason to load the model again.
_FIELDS_IN_PODS = (
    "model",
    "storageInitializer",
    "parallelism",
    "template",
    "worker",
    "labels",
    "annotations",
)
# The labels by which an InferenceService knows its children.
_NOT_OURS = (SERVICE_LABEL, "app")


def translate_llm(
    workload: Workload, combined: CombinedSpec, observed: Observed, warnings: list[Problem]
) -> ModelServer:
    """For a combined spec that has passed its checks. Raises BlockedError if something is missing."""
    spec = combined.spec
    if runtime := workload.metadata.annotations.get(LLM_RUNTIME.key):
        pods = on_runtime(runtime, combined, workload.metadata.namespace, observed)
    else:
        pods = assemble_pods(combined, workload.metadata.namespace, observed.settings)
    warnings += pods.warnings
    is_protected = wants_auth(workload, observed.lookup)
    own_warnings: list[Problem] = []
    try:
        service = _as_inference_service(workload, combined, pods)
        server = translate(service, observed, own_warnings, is_protected=is_protected)
    except BlockedError as error:
        error.problem = _in_our_terms(error.problem)
        raise
    warnings += map(_in_our_terms, own_warnings)
    warnings += _overridden_labels(workload, spec)
    warnings += check_knative_annotations(dataclasses.replace(service.predictor, path=("spec",)))
    scheduler = spec.router.scheduler
    return dataclasses.replace(
        server,
        workload=workload,
        label=LLM_SERVICE_LABEL,
        components=[_renamed(server.entry, workload, spec)],
        gateway_name=names.gateway_name(workload.metadata.name),
        gateway_replicas=scheduler.replicas if scheduler else None,
        access=access_rule(workload) if server.access else None,
    )


def _as_inference_service(workload: Workload, combined: CombinedSpec, pods: LlmPods) -> InferenceService:
    spec = combined.spec
    written = _replica_fields(spec, has_workers=pods.worker is not None)
    options = replace(
        msgspec.convert(written, ComponentOptions),
        labels=spec.labels,
        annotations=spec.annotations,
        storage_uris=tuple(_sources(spec, has_adapters=pods.served is None)),
    )
    defaults = {LISTEN_ON.key: "--host"} if pods.runs_our_command else {}
    if spec.router.scheduler:
        defaults[BALANCE.key] = "prefix"
    annotations = defaults | workload.metadata.annotations | spec.annotations
    if "maxReplicas" not in written:
        annotations.setdefault(AUTOSCALER_CLASS, "none")
    component = Component(
        role="predictor",
        name=names.deployment_name(workload.metadata.name),
        pod=pods.leader,
        options=options,
        written=written,
        annotations=annotations,
        path=("spec", "template"),
        is_assembled=True,
        workers=WrittenWorkers(spec.parallelism.pods, pods.worker, ("spec", "worker"))
        if pods.worker
        else None,
    )
    # The predictor's digest tells an edit from an upgrade of Slipway, so it must leave the preset out.
    inputs = {key: combined.fields.get(key) for key in _FIELDS_IN_PODS}
    return InferenceService(replace(workload, spec={"predictor": inputs}), component, None, pods.served)


def _replica_fields(spec: LlmSpec, *, has_workers: bool) -> Json:
    scaling = spec.scaling
    if scaling is None:
        return {"minReplicas": 1 if spec.replicas is None else spec.replicas}
    if has_workers or scaling.min_replicas == scaling.max_replicas:
        return {"minReplicas": scaling.min_replicas}
    bounds = {"minReplicas": scaling.min_replicas, "maxReplicas": scaling.max_replicas}
    return bounds | {"scaleMetric": "concurrency"}


def _sources(spec: LlmSpec, *, has_adapters: bool) -> Iterator[StorageSource]:
    if not spec.storage_initializer.enabled:
        return
    yield StorageSource(spec.model.uri)
    if has_adapters:
        yield from (StorageSource(each.uri, adapter_path(each)) for each in spec.model.lora.adapters)


def _in_our_terms(problem: Problem) -> Problem:
    """Point at the field of the LLMInferenceService that a predictor's field was made from."""
    if "storageUris" in problem.path:
        return dataclasses.replace(problem, path=("spec", "model", "uri"))
    if problem.path[:2] == ("spec", "predictor") or problem.path[-1:] == ("runtime",):
        return dataclasses.replace(problem, path=("metadata", "annotations", LLM_RUNTIME.key))
    return problem


def _overridden_labels(workload: Workload, spec: LlmSpec) -> Iterator[Problem]:
    for key, value in names.selector_of(workload.metadata.name).items():
        if spec.labels.get(key, value) != value:
            cause = "has no effect: it picks this service's pods, which cannot join another's"
            yield Problem(("spec", "labels", key), cause, "remove it", warning=True)


def _renamed(served: ServerComponent, workload: Workload, spec: LlmSpec) -> ServerComponent:
    """The component with the names, labels and port of an LLMInferenceService."""
    name = workload.metadata.name
    selector = names.selector_of(name)
    written = workload.metadata.labels | spec.labels

    def labels(given: Mapping[str, str]) -> dict[str, str]:
        kept = {key: value for key, value in given.items() if key not in _NOT_OURS}
        users_app = {"app": written["app"]} if "app" in written else {}
        return kept | users_app | selector | {LLM_SERVICE_LABEL: name}

    def relabelled(template: Json) -> Json:
        return template | {
            "metadata": template["metadata"] | {"labels": labels(template["metadata"]["labels"])}
        }

    served.template["spec"]["containers"][0]["name"] = LLM_CONTAINER
    workers = served.workers
    prefixes = path_prefixes(workload, spec)
    return dataclasses.replace(
        served,
        service_name=names.workload_service_name(name),
        selector=selector,
        labels=labels(served.labels),
        template=relabelled(served.template),
        port=LLM_PORT,
        routes=tuple(PathRoute(prefix, remove_prefix=True) for prefix in prefixes),
        workers=workers._replace(template=relabelled(workers.template)) if workers else None,
    )
