"""What is wrong with an InferenceService on its own, and which of its fields have no effect here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from slipway.api.annotations import (
    AFTER,
    BALANCE,
    GATEWAY_REPLICAS,
    HOLD_TIMEOUT,
    LISTEN_ON,
    LOCAL_PORT,
    TLS_SECRET,
    Annotation,
    check_annotations,
)
from slipway.api.kserve import KSERVE, MAIN_CONTAINER, SCALE_METRIC, SCALE_TARGET, TRANSFORMER_CONTAINER
from slipway.errors import FieldPath, Problem, quoted, suggest
from slipway.kube.objects import AUTOSCALER_CLASS, Json
from slipway.kube.rules import check_label_name, check_metadata, check_workload_name, containers_of
from slipway.serving.checks.annotations import unused_on_component, unused_on_service
from slipway.serving.checks.request_steps import check_explainer, check_request_steps
from slipway.serving.checks.worker_spec import check_worker_spec
from slipway.serving.inference_service import (
    CLUSTER_LOCAL,
    EXPOSED,
    Component,
    InferenceService,
    ServedModel,
    implementations,
    visibility_marks,
)
from slipway.serving.keda import check_keda
from slipway.serving.named_canaries import canary_services, check_canaries
from slipway.serving.request_scaling import (
    REQUEST_METRICS,
    RESOURCE_METRICS,
    check_knative_annotations,
    max_replicas,
    metric_of,
    min_replicas,
)
from slipway.serving.scaling import annotated_target

_MODES = ("Standard", "RawDeployment", "Knative", "Serverless", "ModelMesh")
_AUTOSCALERS = ("hpa", "external", "none", "keda")
# Each source has a volume, and a mount in up to three containers.
_MAX_SOURCES = 100
_FOR_A_COMPONENT = (BALANCE, HOLD_TIMEOUT, LISTEN_ON)
_UNSUPPORTED = {
    "scaleMetricType": "has no effect: the target is always a utilization",
    "confidential": "confidential models are not supported, so the files are served as they are fetched",
}


def _ignored(path: FieldPath, cause: str, remedy: str = "remove it") -> Problem:
    return Problem(path, cause, remedy, warning=True)


def _unsupported(spec: Json, path: FieldPath) -> Iterator[Problem]:
    return (_ignored((*path, key), cause) for key, cause in _UNSUPPORTED.items() if key in spec)


def check_service(service: InferenceService) -> Iterator[Problem]:
    problems = [*_check_stable(service), *check_canaries(service)]
    if all(problem.warning for problem in problems):
        for canary in canary_services(service):
            problems += _check_canary_service(canary.service)
    # An annotation of the service is checked for each component, and is to be reported once.
    yield from dict.fromkeys(problems)


def _check_canary_service(canary: InferenceService) -> Iterator[Problem]:
    """Its warnings are left out, since most would repeat the stable predictor's."""
    for problem in _check_stable(canary):
        if not problem.warning:
            is_own = problem.path[:2] == ("spec", "predictor")
            yield replace(problem, path=(*canary.predictor.path, *problem.path[2:])) if is_own else problem


def _check_stable(service: InferenceService) -> Iterator[Problem]:
    yield from _check_name(service)
    yield from check_service_metadata(service.annotations)
    yield from check_worker_spec(service)
    yield from _check_visibility(service)
    yield from _check_implementation(service)
    if service.explainer:
        yield from check_explainer(service.explainer)
    if service.served:
        yield from _check_model(service, service.served)
    for component in service.components:
        yield from _unsupported(service.workload.spec.get(component.role, {}), component.path)
        yield from check_metadata(service.workload.spec.get(component.role, {}), component.path)
        yield from check_component_annotations(component.options.annotations, component.path)
        yield from _check_scaling(component)
        yield from _check_scaling_annotations(component)
        yield from check_knative_annotations(component)
        yield from _check_canary(component)
        yield from _check_sources(component)
        yield from check_request_steps(service, component)
        for path, container in containers_of(component.pod, component.path):
            yield from check_environment(container, path)


def _check_name(service: InferenceService) -> Iterator[Problem]:
    yield from check_workload_name(
        service.name, max((component.name for component in service.components), key=len)
    )
    if name := service.predictor.options.name:
        yield from check_label_name(name, ("spec", "predictor", "name"))


def check_component_annotations(annotations: Mapping[str, str], holder: FieldPath) -> Iterator[Problem]:
    yield from unused_on_component(annotations, holder)
    yield from _check_autoscaler_class(annotations, (*holder, "annotations"))
    yield from _check_ours(annotations, holder, _FOR_A_COMPONENT)


def check_service_metadata(annotations: Mapping[str, str]) -> Iterator[Problem]:
    path = ("metadata", "annotations")
    yield from unused_on_service(annotations)
    ours = (AFTER, GATEWAY_REPLICAS, LOCAL_PORT, TLS_SECRET, *_FOR_A_COMPONENT)
    yield from _check_ours(annotations, ("metadata",), ours)
    mode_key = f"{KSERVE}deploymentMode"
    mode = annotations.get(mode_key, "Standard")
    if mode not in _MODES:
        yield Problem((*path, mode_key), f"{quoted(mode)} is not allowed", suggest(mode, _MODES))
    elif mode in ("Knative", "Serverless"):
        yield _ignored(
            (*path, mode_key), "there is no Knative, so this runs in Standard mode", "write Standard"
        )
    yield from _check_autoscaler_class(annotations, path)
    for key in annotations:
        if key.startswith("serving.knative.dev/"):
            yield _ignored((*path, key), "has no effect without Knative")


def _check_ours(
    annotations: Mapping[str, str], holder: FieldPath, ours: Sequence[Annotation]
) -> Iterator[Problem]:
    written = {each.key: annotations[each.key] for each in ours if each.key in annotations}
    for problem in check_annotations(written, ours):
        yield replace(problem, path=(*holder, *problem.path[1:]))


def _check_visibility(service: InferenceService) -> Iterator[Problem]:
    for path, value in visibility_marks(service.workload):
        if value not in (CLUSTER_LOCAL, EXPOSED):
            cause = f"{quoted(value)} is unknown, so the service gets no route"
            yield _ignored(path, cause, f"write {CLUSTER_LOCAL} or {EXPOSED}, or remove it")


def _check_autoscaler_class(annotations: Mapping[str, str], path: FieldPath) -> Iterator[Problem]:
    value = annotations.get(AUTOSCALER_CLASS, "hpa")
    where = (*path, AUTOSCALER_CLASS)
    if value not in _AUTOSCALERS:
        yield Problem(where, f"{quoted(value)} is not allowed", suggest(value, _AUTOSCALERS))


def _check_canary(component: Component) -> Iterator[Problem]:
    if (component.options.canary_traffic_percent or 0) > 100:
        cause = "is above 100, so the newest revision gets all requests"
        yield _ignored((*component.path, "canaryTrafficPercent"), cause, "use 0 to 100")


def _check_scaling_annotations(component: Component) -> Iterator[Problem]:
    options = component.options
    for key in (SCALE_METRIC, SCALE_TARGET):
        if key not in component.annotations:
            continue
        holder = component.path if key in options.annotations else ("metadata",)
        where = (*holder, "annotations", key)
        if component.autoscaler_class != "hpa":
            yield _ignored(where, f"has no effect under autoscaler class {component.autoscaler_class}")
        elif options.auto_scaling.metrics:
            yield _ignored(where, f"gives way to the {component.role}'s autoScaling")
        elif key == SCALE_METRIC and options.scale_metric:
            yield _ignored(where, f"gives way to the {component.role}'s scaleMetric")
        elif key == SCALE_METRIC and component.annotations[key] not in (*RESOURCE_METRICS, *REQUEST_METRICS):
            yield _ignored(where, "is no metric, and has no effect", "write cpu, memory, concurrency or rps")
        elif key == SCALE_TARGET and options.scale_metric in RESOURCE_METRICS and options.scale_target:
            yield _ignored(where, f"gives way to the {component.role}'s scaleTarget")
        elif key == SCALE_TARGET and annotated_target(component) is None:
            yield _ignored(where, "is not a percentage, so 80 is used", "write 1 to 100")


def _check_implementation(service: InferenceService) -> Iterator[Problem]:
    """A predictor needs one model or its own containers, and a transformer needs containers."""
    predictor = service.predictor
    written = list(implementations(service.workload.spec.get("predictor", {})))
    names = [container.get("name") for container in predictor.pod.get("containers", ())]
    if len(written) > 1:
        yield Problem((*predictor.path, written[1]), f"is set together with {written[0]}", "keep one")
    if not written and not names:
        yield Problem(
            (*predictor.path, "model"), "is required", "add it, or `containers` for a server of your own"
        )
    if written and MAIN_CONTAINER in names:
        where = (*predictor.path, "containers", names.index(MAIN_CONTAINER), "name")
        yield Problem(
            where,
            f"is the name of the runtime's container; beside {written[0]}, these are sidecars",
            "rename it",
        )
    if service.transformer and not service.transformer.pod.get("containers"):
        yield Problem(
            (*service.transformer.path, "containers"), "is required", "add the transformer's container"
        )
    for component in service.components:
        for path, container in containers_of(component.pod, component.path):
            # Beside a model, a container may be a few changes to one that the runtime has.
            may_be_an_override = written and component is predictor and "containers" in path
            if not container.get("image") and not may_be_an_override:
                yield Problem((*path, "image"), "is required", "name the image that a cluster should run")


def _check_model(service: InferenceService, served: ServedModel) -> Iterator[Problem]:
    model = served.model
    path = served.path
    written = service.workload.spec["predictor"][served.path[-1]]
    yield from _unsupported(written, path)
    yield from check_environment(served.container, path)
    if not model.model_format.name:
        yield Problem(
            (*path, "modelFormat", "name"), "is required", "name the model's format, such as sklearn or vLLM"
        )
    if written.get("name") not in (None, "", MAIN_CONTAINER):
        yield Problem(
            (*path, "name"), f"cannot be set: the container is always {MAIN_CONTAINER}", "remove it"
        )
    if model.storage_uri and service.predictor.options.storage_uris:
        yield Problem((*path, "storageUri"), "is set together with storageUris", "keep one")
    if model.storage and model.storage.path and model.storage_uri:
        yield Problem((*path, "storage", "path"), "is set together with storageUri", "keep one")
    if model.storage and model.storage.schema_path:
        yield _ignored((*path, "storage", "schemaPath"), "is for ModelMesh, and has no effect")


def check_environment(container: Json, path: FieldPath) -> Iterator[Problem]:
    for index, variable in enumerate(container.get("env", ())):
        where = (*path, "env", index, "name")
        if variable.get("name") == "PYTHONPATH":
            yield Problem(
                where, "PYTHONPATH would let a model's files replace the server's code", "set it in the image"
            )
        if variable.get("name") == "STORAGE_URI" and container.get("name") == TRANSFORMER_CONTAINER:
            yield Problem(
                where,
                "belongs to the predictor, whose model this container also sees",
                f"move it to {MAIN_CONTAINER}",
            )


def _check_scaling(component: Component) -> Iterator[Problem]:
    options = component.options
    path = component.path
    minimum = min_replicas(component)
    maximum = max_replicas(component)
    if 0 < maximum < minimum:
        cause = "is above maxReplicas" if options.max_replicas else "is above the annotation max-scale"
        if "minReplicas" not in component.written:
            cause = f"is {minimum} by the annotation min-scale, which {cause}"
        yield Problem((*path, "minReplicas"), cause, f"use at most {maximum}")
    if component.role != "predictor" and options.name:
        yield _ignored((*path, "name"), f"has no effect on the {component.role}")
    without_effect = f"has no effect under autoscaler class {component.autoscaler_class}"
    if component.autoscaler_class == "keda":
        yield from check_keda(component)
        if options.scale_target is not None:
            yield _ignored((*path, "scaleTarget"), without_effect)
    elif component.autoscaler_class != "hpa":
        for key in ("maxReplicas", "scaleMetric", "scaleTarget", "autoScaling"):
            if component.written.get(key) not in (None, 0, options.min_replicas):
                yield _ignored((*path, key), without_effect)
        if minimum == 0 and component.autoscaler_class == "external":
            yield _ignored((*path, "minReplicas"), without_effect)
    else:
        yield from _check_metrics(component)


def _check_metrics(component: Component) -> Iterator[Problem]:
    """For autoscaler class hpa."""
    options = component.options
    path = component.path
    if metric_of(component) in REQUEST_METRICS:
        if options.scale_target == 0:
            yield _ignored((*path, "scaleTarget"), "is 0, so the default is used", "write 1 or more")
        asks_to_grow = options.scale_metric or options.scale_target
        if asks_to_grow and not max_replicas(component):
            cause = f"is not set, so load never takes it beyond {max(min_replicas(component), 1)}"
            yield _ignored((*path, "maxReplicas"), cause, "set it to the most replicas that you can afford")
    elif options.scale_metric in REQUEST_METRICS:
        yield _ignored((*path, "scaleMetric"), "gives way to autoScaling")
    elif options.scale_target is not None and not options.scale_metric:
        yield _ignored((*path, "scaleTarget"), "has no effect without scaleMetric", "add `scaleMetric: cpu`")
    elif options.scale_target is not None and not 1 <= options.scale_target <= 100:
        yield Problem((*path, "scaleTarget"), "is a percentage of the pod's request", "use 1 to 100")
    for index, metric in enumerate(options.auto_scaling.metrics):
        if (metric or {}).get("type") != "Resource":
            where = (*path, "autoScaling", "metrics", index)
            yield _ignored(
                where, "is not a Resource metric, and has no effect", f"set {AUTOSCALER_CLASS} to keda"
            )


def _check_sources(component: Component) -> Iterator[Problem]:
    if len(component.options.storage_uris) > _MAX_SOURCES:
        cause = f"has more than {_MAX_SOURCES} sources"
        yield Problem((*component.path, "storageUris"), cause, "put several models below one")
    seen = set()
    for index, source in enumerate(component.options.storage_uris):
        where = (*component.path, "storageUris", index, "mountPath")
        mount = PurePosixPath(source.mount_path)
        if not mount.is_absolute() or ".." in mount.parts or len(mount.parts) < 2:
            yield Problem(
                where,
                f"{quoted(source.mount_path)} cannot hold a model",
                "use an absolute path below /, without `..`",
            )
        if mount in seen:
            yield Problem(where, "is used by an earlier source", "give each its own")
        seen.add(mount)
