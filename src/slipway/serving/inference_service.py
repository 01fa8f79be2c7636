"""An InferenceService as its planner reads it, with the defaults that KServe's webhook would store."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from slipway.api.annotations import LOCAL_PORT
from slipway.api.kserve import SHORTHANDS, ComponentOptions, ModelFormat, ModelSpec
from slipway.errors import FieldPath
from slipway.kube.objects import AUTOSCALER_CLASS, Json, Workload

ROLES = ("predictor", "transformer", "explainer")
CLUSTER_LOCAL = "cluster-local"
EXPOSED = "exposed"
_VISIBILITY = "networking.kserve.io/visibility"
# Manifests that were written for Knative use its keys.
_VISIBILITY_KEYS = (_VISIBILITY, "networking.knative.dev/visibility", "serving.knative.dev/visibility")
# By the predictor's key, the formats for which KServe makes v2 the default protocol.
_V2_BY_DEFAULT = {
    "model": ("triton", "vLLM"),
    "triton": ("triton",),
    "onnx": ("onnx",),
    "huggingface": ("huggingface",),
}


class WrittenWorkers(NamedTuple):
    """The workers that each pod of a component leads."""

    # With the leader.
    group_size: int
    pod: Json
    path: FieldPath


@dataclass(frozen=True)
class Component:
    """The predictor, transformer or explainer of a service. Each runs as a Deployment of its own."""

    # One of ROLES.
    role: str
    # The name of its Deployment, Service and autoscaler.
    name: str
    # Those of its fields that belong to a pod spec.
    pod: Json
    options: ComponentOptions
    # All its fields as the user wrote them, without defaults.
    written: Json
    # The service's annotations, overridden by the component's own.
    annotations: dict[str, str]
    # Where it is written, for messages.
    path: FieldPath
    # Another kind has made its pod whole, so its containers keep their names and get no default resources.
    is_assembled: bool = False
    # Such a kind's workers. An InferenceService's come from `workerSpec` and its runtime.
    workers: WrittenWorkers | None = None

    @property
    def autoscaler_class(self) -> str:
        return self.annotations.get(AUTOSCALER_CLASS, "hpa")

    @property
    def wants_canary(self) -> bool:
        percent = self.options.canary_traffic_percent
        return percent is not None and percent < 100


@dataclass(frozen=True)
class ServedModel:
    """The model that a predictor asks a runtime to serve: `predictor.model`, or a shorthand for it."""

    path: FieldPath
    # The fields that belong to a container. They override the runtime's.
    container: Json
    # The other fields, such as the format and the storage.
    model: ModelSpec
    # What the runtime is to call the model, if not by the service's name.
    served_name: str = ""
    # It needs a runtime that has a `workerSpec`.
    has_workers: bool = False


@dataclass(frozen=True)
class InferenceService:
    """A stored InferenceService, split into its components."""

    workload: Workload
    predictor: Component
    transformer: Component | None
    # None if the predictor brings containers of its own instead.
    served: ServedModel | None
    explainer: Component | None = None

    @classmethod
    def read(cls, workload: Workload) -> "InferenceService":
        predictor = workload.spec.get("predictor", {})
        transformer = workload.spec.get("transformer")
        explainer = workload.spec.get("explainer")
        return cls(
            workload,
            _component(workload, "predictor", predictor),
            None if transformer is None else _component(workload, "transformer", transformer),
            next((_served(key, predictor) for key in implementations(predictor)), None),
            None if explainer is None else _component(workload, "explainer", explainer),
        )

    @property
    def name(self) -> str:
        return self.workload.metadata.name

    @property
    def namespace(self) -> str:
        return self.workload.metadata.namespace

    @property
    def annotations(self) -> dict[str, str]:
        return self.workload.metadata.annotations

    @property
    def components(self) -> list[Component]:
        return list(filter(None, [self.predictor, self.transformer, self.explainer]))

    @property
    def entry(self) -> Component:
        """The component that requests reach first."""
        return self.transformer or self.predictor

    @property
    def local_port(self) -> int | None:
        """The port of loopback on which it is to answer in a local run. None if any free one will do."""
        written = self.annotations.get(LOCAL_PORT.key)
        return int(written) if written else None


def visibility_of(workload: Workload) -> str:
    """CLUSTER_LOCAL, EXPOSED, or empty if the service does not say.

    So that a slip exposes no model, any value but EXPOSED means CLUSTER_LOCAL, wherever it was put.
    """
    if any(value != EXPOSED for _, value in visibility_marks(workload)):
        return CLUSTER_LOCAL
    return workload.metadata.labels.get(_VISIBILITY, "")


def visibility_marks(workload: Workload) -> Iterator[tuple[FieldPath, object]]:
    """Each label or annotation about visibility that has a value. The spec need not be valid."""
    places: dict[FieldPath, object] = {
        ("metadata", "labels"): workload.metadata.labels,
        ("metadata", "annotations"): workload.metadata.annotations,
    }
    for role in ROLES:
        if isinstance(component := workload.spec.get(role), dict):
            places |= {("spec", role, group): component.get(group) for group in ("labels", "annotations")}
    for path, marks in places.items():
        if isinstance(marks, dict):
            yield from (((*path, key), marks[key]) for key in _VISIBILITY_KEYS if marks.get(key))


def component_names(service: str, spec: Json) -> list[str]:
    """The names of the service's Deployments. The spec need not be valid."""
    return [_component_name(service, role, spec[role]) for role in ROLES if isinstance(spec.get(role), dict)]


def entry_name(workload: Workload) -> str:
    """The Service that takes the requests now, whatever the newest spec asks for."""
    address: str = workload.status.get("address", {}).get("url", "")
    return address.rpartition("://")[2].partition(".")[0] or f"{workload.metadata.name}-predictor"


def implementations(predictor: Json) -> Iterator[str]:
    """The keys of `predictor` that name a model: `model`, or a shorthand such as `sklearn`."""
    return (key for key in ("model", *SHORTHANDS) if key in predictor)


def swap_runtime(manifest: Json, runtime: str) -> None:
    """Edit an unchecked manifest to use another runtime, dropping what was meant for its own."""
    spec = manifest.get("spec")
    predictor = spec.get("predictor") if isinstance(spec, dict) else None
    if not isinstance(predictor, dict):
        return
    for implementation in implementations(predictor):
        model = predictor[implementation]
        if isinstance(model, dict):
            model["runtime"] = runtime
            for key in ("runtimeVersion", "image", "command"):
                model.pop(key, None)


def is_true(workload: Workload, annotation: str) -> bool:
    return workload.metadata.annotations.get(annotation, "").lower() == "true"


def _component(workload: Workload, role: str, spec: Json) -> Component:
    options = msgspec.convert(spec, ComponentOptions)
    not_for_the_pod = {*ComponentOptions.__struct_encode_fields__, "art", "model", *SHORTHANDS}
    return Component(
        role=role,
        name=_component_name(workload.metadata.name, role, spec),
        pod={key: value for key, value in spec.items() if key not in not_for_the_pod},
        options=options,
        written=spec,
        annotations=workload.metadata.annotations | options.annotations,
        path=("spec", role),
    )


def _component_name(service: str, role: str, spec: Json) -> str:
    if role == "predictor" and spec.get("name"):
        return f"{service}-{spec['name']}-{role}"
    return f"{service}-{role}"


def _served(key: str, predictor: Json) -> ServedModel:
    spec = predictor[key]
    model = msgspec.convert(spec, ModelSpec)
    if key != "model":
        model = msgspec.structs.replace(model, model_format=ModelFormat(key))
    if not model.protocol_version and model.model_format.name in _V2_BY_DEFAULT.get(key, ()):
        model = msgspec.structs.replace(model, protocol_version="v2")
    container = {
        name: value
        for name, value in spec.items()
        if name not in ("name", *ModelSpec.__struct_encode_fields__)
    }
    return ServedModel(("spec", "predictor", key), container, model, has_workers="workerSpec" in predictor)
