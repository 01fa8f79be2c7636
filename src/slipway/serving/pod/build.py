"""Builds the pod of a predictor or a transformer."""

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
from slipway.serving.pod.built_in import adapt_built_in
from slipway.serving.pod.images import check_accelerators, image_for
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
    component: Component
    spec: Json
    runtime: ServingRuntime | None = None
    # Those that the server type or a profile adds to the service's own.
    labels: dict[str, str] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)


def build(service: InferenceService, component: Component, observed: Observed) -> ComponentPod:
    """Raises BlockedError if a runtime, Secret or profile that it needs is missing or unfit."""
    served = service.served if component.role == "predictor" else None
    pod = _from_runtime(service, served, observed) if served else _custom(component)
    # From here on it is changed in place, and must share nothing with a cache.
    spec = pod.spec = msgspec.json.decode(msgspec.json.encode(pod.spec))
    if component.role == "predictor":
        pod.labels |= apply_profiles(service, spec, observed, pod.warnings)
    if served and pod.runtime:
        # After the profiles, which may have brought a GPU.
        spec["containers"][0]["image"] = image_for(spec["containers"][0], served, pod.runtime)
        pod.warnings += check_accelerators(spec["containers"][0], served, pod.runtime)
    else:
        spec["containers"] = [with_default_resources(each) for each in spec["containers"]]
    adapt_built_in(service, pod.runtime, spec, observed)
    attach_storage(service, component, spec, observed, pod.warnings)
    pod.warnings += fit_to_namespace(service, component, pod.runtime, spec, observed)
    for container in spec["containers"]:
        _finish(container, service.name)
    if (accelerator := service.annotations.get(f"{KSERVE}gke-accelerator")) and any(
        gpus_of(each, NVIDIA) for each in spec["containers"]
    ):
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | {
            "cloud.google.com/gke-accelerator": accelerator
        }
    for problem in check_pod_spec(spec, ("pod",)):
        raise BlockedError(
            component.path, f"would make an invalid pod: {problem.path[-1]} {problem.cause}", problem.remedy
        )
    pod.warnings += check_requests(component, spec)
    return pod


def point_at_predictor(transformer: ComponentPod, service: InferenceService, predictor_host: str) -> None:
    container = transformer.spec["containers"][0]
    concurrency = transformer.component.options.container_concurrency
    flags = {
        "--model_name": service.name,
        "--predictor_host": predictor_host,
        "--http_port": first_port(container),
    }
    flags |= {"--workers": concurrency} if concurrency else {}
    arguments = container.setdefault("args", [])
    given = {word.partition("=")[0] for word in arguments}
    arguments += [str(word) for flag, value in flags.items() if flag not in given for word in (flag, value)]


def _custom(component: Component) -> ComponentPod:
    first, *others = component.pod["containers"]
    if component.role == "transformer" or not others or not first.get("name"):
        first = first | {"name": MAIN_CONTAINER}
    return ComponentPod(component, component.pod | {"containers": [first, *others]})


def _from_runtime(service: InferenceService, served: ServedModel, observed: Observed) -> ComponentPod:
    component = service.predictor
    runtime = choose_runtime(served, service.namespace, observed)
    defaults, labels = _for_server_type(service, served, runtime)
    theirs = runtime.containers
    theirs[MAIN_CONTAINER] = merge_container(theirs[MAIN_CONTAINER], defaults)
    users = {each.get("name", ""): each for each in component.pod.get("containers", ())} | {
        MAIN_CONTAINER: served.container
    }
    placeholders = Placeholders.of(
        service.name,
        service.namespace,
        labels=service.workload.metadata.labels | labels,
        annotations={"modelFormat": served.model.model_format.name} | service.annotations,
    )
    containers = []
    for name in dict.fromkeys([MAIN_CONTAINER, TRANSFORMER_CONTAINER, *theirs, *users]):
        if name in theirs or name in users:
            container = merge_with_ports(theirs.get(name, {}), users.get(name, {}))
            if key := _IMAGE_KEY.fullmatch(container.get("image", "")):
                container["image"] = {**default_images(), **observed.settings.runtime_images}.get(
                    key[1], key[0]
                )
            if name in (MAIN_CONTAINER, TRANSFORMER_CONTAINER):
                container = placeholders.fill(container | {"name": name}, served.path)
            containers.append(container)
    pod_fields = merge(
        {key: value for key, value in runtime.source.spec.items() if key in RUNTIME_POD_FIELDS}, component.pod
    )
    return ComponentPod(component, pod_fields | {"containers": containers}, runtime, labels)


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
            env = {"MLSERVER_MODEL_NAME": service.name, "MLSERVER_MODEL_URI": MODEL_PATH}
            env = env if has_model else {"MLSERVER_LOAD_MODELS_AT_STARTUP": "false"}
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
    container |= merge(container, {"env": [{"name": "INFERENCE_SERVICE_NAME", "value": service_name}]})
    container.setdefault("imagePullPolicy", "IfNotPresent")
    if container.get("name") in (MAIN_CONTAINER, TRANSFORMER_CONTAINER):
        timing = {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}
        container.setdefault("readinessProbe", {"tcpSocket": {}, **timing})
    for target in probe_targets(container):
        target["port"] = target.get("port") or first_port(container)
