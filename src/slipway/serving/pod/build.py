"""Builds the pod of a predictor, a transformer or an explainer."""

import re
from dataclasses import dataclass, field

import msgspec

from slipway.api.kserve import KSERVE, MAIN_CONTAINER, MODEL_PATH, RUNTIME_POD_FIELDS, TRANSFORMER_CONTAINER
from slipway.errors import BlockedError, Problem
from slipway.kube.gpus import NVIDIA, gpus_of
from slipway.kube.merging import merge
from slipway.kube.objects import Json
from slipway.kube.rules import check_pod_spec
from slipway.planning.observed import Observed
from slipway.serving.catalog import default_images
from slipway.serving.containers import first_port, merge_container, probe_targets, with_default_resources
from slipway.serving.inference_service import Component, InferenceService, ServedModel
from slipway.serving.model_sources.attach import attach_storage, sources_of
from slipway.serving.pod.art import art_container
from slipway.serving.pod.built_in import adapt_built_in, written_containers
from slipway.serving.pod.images import check_accelerators, image_for, insist_on_gpus
from slipway.serving.pod.placeholders import Placeholders
from slipway.serving.pod.profiles import apply_profiles
from slipway.serving.pod.sizing import fit_to_namespace
from slipway.serving.ports import merge_with_ports
from slipway.serving.runtimes import ServingRuntime, choose_runtime
from slipway.serving.scaling import check_requests

_IMAGE_KEY = re.compile(r"\$\((.+)\)")
_MLSERVER_CLASSES = {
    "xgboost": "mlserver_xgboost.XGBoostModel",
    "lightgbm": "mlserver_lightgbm.LightGBMModel",
    "mlflow": "mlserver_mlflow.MLflowRuntime",
    "onnx": "mlserver_onnx.OnnxModel",
}


@dataclass
class ComponentPod:
    """The finished pod spec of a predictor or a transformer, and what it was made from."""

    component: Component
    spec: Json
    runtime: ServingRuntime | None = None
    # The labels that the server type or a profile adds to the service's own.
    labels: dict[str, str] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    # Those that a worker has beside its leader's.
    annotations: dict[str, str] = field(default_factory=dict)
    has_default_resources: bool = False
    # If it leads a group: the pod of each worker, and the number of pods with the leader.
    workers: "ComponentPod | None" = None
    group_size: int = 1


def build_pod(service: InferenceService, component: Component, observed: Observed) -> ComponentPod:
    """Raises BlockedError if a runtime, Secret or profile that it needs is missing or unfit."""
    served = service.served if component.role == "predictor" else None
    pod = _from_runtime(service, served, observed) if served else _custom(component, observed)
    return finish_pod(service, pod, observed)


def finish_pod(service: InferenceService, pod: ComponentPod, observed: Observed) -> ComponentPod:
    """Give the pod its hardware, its model and its defaults."""
    component = pod.component
    served = service.served if component.role == "predictor" else None
    # A deep copy: the spec is changed in place from here on, and must share nothing with a cached object.
    spec = msgspec.json.decode(msgspec.json.encode(pod.spec))
    pod.spec = spec
    if component.role == "predictor":
        pod.labels |= apply_profiles(service, spec, observed, pod.warnings)
    if served and pod.runtime:
        # After the profiles, which may have brought a GPU.
        server = spec["containers"][0]
        server["image"] = image_for(server, served, pod.runtime, observed.settings.has_gpus)
        pod.warnings += check_accelerators(server, served, pod.runtime)
        insist_on_gpus(server, pod.runtime, observed.backend)
    elif pod.has_default_resources:
        spec["containers"] = [with_default_resources(container) for container in spec["containers"]]
    adapt_built_in(service, pod.runtime, spec, observed)
    attach_storage(service, component, spec, observed, pod.warnings)
    pod.warnings += fit_to_namespace(service, component, pod.runtime, spec, observed)
    for container in spec["containers"]:
        _finish(container, service.name)
    _select_gke_accelerator(service, spec)
    if problem := next(check_pod_spec(spec, ("pod",)), None):
        raise BlockedError(
            component.path, f"would make an invalid pod: {problem.path[-1]} {problem.cause}", problem.remedy
        )
    pod.warnings += check_requests(component, spec)
    return pod


def _select_gke_accelerator(service: InferenceService, spec: Json) -> None:
    accelerator = service.annotations.get(f"{KSERVE}gke-accelerator")
    if accelerator and any(gpus_of(container, NVIDIA) for container in spec["containers"]):
        spec.setdefault("nodeSelector", {})["cloud.google.com/gke-accelerator"] = accelerator


def point_at_predictor(
    transformer: ComponentPod, service: InferenceService, predictor_host: str, *, uses_tls: bool = False
) -> None:
    """Add the flags that KServe gives a transformer or an explainer, except those that its user has set."""
    container = transformer.spec["containers"][0]
    concurrency = transformer.component.options.container_concurrency
    flags = {
        "--model_name": service.name,
        "--predictor_host": predictor_host,
        "--http_port": first_port(container),
    }
    if concurrency:
        flags["--workers"] = concurrency
    if uses_tls:
        flags["--predictor_use_ssl"] = "true"
    arguments = container.setdefault("args", [])
    given = {word.partition("=")[0] for word in arguments}
    for flag, value in flags.items():
        if flag not in given:
            arguments += [flag, str(value)]


def _custom(component: Component, observed: Observed) -> ComponentPod:
    """For a component that brings its own containers, and so has no runtime."""
    if art := component.written.get("art"):
        containers = [art_container(art, observed.settings)]
        return ComponentPod(component, component.pod | {"containers": containers}, has_default_resources=True)
    if component.is_assembled:
        return ComponentPod(component, component.pod)
    first, *others = component.pod["containers"]
    if component.role != "predictor" or not others or not first.get("name"):
        first = first | {"name": MAIN_CONTAINER}
    return ComponentPod(
        component, component.pod | {"containers": [first, *others]}, has_default_resources=True
    )


def _from_runtime(service: InferenceService, served: ServedModel, observed: Observed) -> ComponentPod:
    """The runtime's pod, with the predictor's own fields merged into it."""
    component = service.predictor
    runtime = choose_runtime(served, service.namespace, observed)
    defaults, labels = _for_server_type(service, served, runtime)
    runtime_containers = runtime.containers
    runtime_containers[MAIN_CONTAINER] = merge_container(runtime_containers[MAIN_CONTAINER], defaults)
    user_containers = written_containers(service)
    placeholders = Placeholders.of(
        served.served_name or service.name,
        service.namespace,
        labels=service.workload.metadata.labels | labels,
        annotations={"modelFormat": served.model.model_format.name} | service.annotations,
    )
    containers = []
    for name in dict.fromkeys([MAIN_CONTAINER, TRANSFORMER_CONTAINER, *runtime_containers, *user_containers]):
        if name in runtime_containers or name in user_containers:
            container = merge_with_ports(runtime_containers.get(name, {}), user_containers.get(name, {}))
            container = with_image_by_key(container, observed)
            if name in (MAIN_CONTAINER, TRANSFORMER_CONTAINER):
                container = placeholders.fill(container | {"name": name}, served.path)
            containers.append(container)
    pod_fields = merge(
        {key: value for key, value in runtime.source.spec.items() if key in RUNTIME_POD_FIELDS}, component.pod
    )
    return ComponentPod(component, pod_fields | {"containers": containers}, runtime, labels)


def with_image_by_key(container: Json, observed: Observed) -> Json:
    """Open Data Hub's runtimes name their image as $(KEY), for a key of params.env."""
    key = _IMAGE_KEY.fullmatch(container.get("image", ""))
    if key is None:
        return container
    images = {**default_images(), **observed.settings.runtime_images}
    return container | {"image": images.get(key[1], container["image"])}


def _for_server_type(
    service: InferenceService, served: ServedModel, runtime: ServingRuntime
) -> tuple[Json, dict[str, str]]:
    """Return container fields and labels that a well-known server expects its controller to supply."""
    has_model = bool(sources_of(service, service.predictor, {}))
    protocol = served.model.protocol_version
    env: dict[str, str] = {}
    labels: dict[str, str] = {}
    match runtime.server_type:
        case "mlserver":
            if has_model:
                env = {"MLSERVER_MODEL_NAME": service.name, "MLSERVER_MODEL_URI": MODEL_PATH}
            else:
                env = {"MLSERVER_LOAD_MODELS_AT_STARTUP": "false"}
            labels["modelClass"] = _MLSERVER_CLASSES.get(
                served.model.model_format.name, "mlserver_sklearn.SKLearnModel"
            )
        case "torchserve":
            env["PROTOCOL_VERSION"] = protocol or "v1"
            labels["serviceEnvelope"] = "kservev2" if protocol.endswith("v2") else "kserve"
        case "tritonserver" if not has_model:
            return {"args": ["--model-control-mode=explicit"]}, labels
    return {"env": [{"name": name, "value": value} for name, value in env.items()]}, labels


def _finish(container: Json, service_name: str) -> None:
    """Add what KServe adds to every container: a variable, a pull policy and a readiness probe."""
    container |= merge(container, {"env": [{"name": "INFERENCE_SERVICE_NAME", "value": service_name}]})
    container.setdefault("imagePullPolicy", "IfNotPresent")
    if container.get("name") in (MAIN_CONTAINER, TRANSFORMER_CONTAINER):
        timing = {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}
        container.setdefault("readinessProbe", {"tcpSocket": {}, **timing})
    for target in probe_targets(container):
        target["port"] = target.get("port") or first_port(container)
