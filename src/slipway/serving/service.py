"""An InferenceService as its planner reads it, with the defaults that KServe's webhook would store."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from slipway.api.objects import Json, Workload
from slipway.api.problems import FieldPath
from slipway.api.services import KSERVE, SHORTHANDS, Model, ModelFormat, Options

AUTH = "security.opendatahub.io/enable-auth"
_SPEAK_V2 = {
    "model": ("triton", "vLLM"),
    "triton": ("triton",),
    "onnx": ("onnx",),
    "huggingface": ("huggingface",),
}


@dataclass(frozen=True)
class Component:
    role: str
    # Of its Deployment, Service and autoscaler.
    name: str
    pod: Json
    options: Options

    @property
    def path(self) -> FieldPath:
        return ("spec", self.role)


@dataclass(frozen=True)
class Served:
    """`predictor.model`, or a shorthand for it."""

    path: FieldPath
    container: Json
    model: Model


@dataclass(frozen=True)
class Service:
    workload: Workload
    predictor: Component
    transformer: Component | None
    served: Served | None

    @classmethod
    def read(cls, workload: Workload) -> "Service":
        predictor, transformer = workload.spec.get("predictor", {}), workload.spec.get("transformer")
        return cls(
            workload,
            _component(workload, "predictor", predictor),
            None if transformer is None else _component(workload, "transformer", transformer),
            next((_served(key, predictor[key]) for key in implementations(predictor)), None),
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
        return [self.predictor, *filter(None, [self.transformer])]

    @property
    def entry(self) -> Component:
        return self.transformer or self.predictor

    @property
    def autoscaler_class(self) -> str:
        return self.annotations.get(f"{KSERVE}autoscalerClass", "hpa")

    @property
    def visibility(self) -> str:
        return self.workload.metadata.labels.get("networking.kserve.io/visibility", "")


def implementations(predictor: Json) -> Iterator[str]:
    return (key for key in ("model", *SHORTHANDS) if key in predictor)


def swap_runtime(manifest: Json, runtime: str) -> None:
    """Edit an unchecked manifest to use another runtime, dropping what was meant for its own."""
    spec = manifest.get("spec")
    predictor = spec.get("predictor") if isinstance(spec, dict) else None
    for model in (
        (predictor[key] for key in implementations(predictor)) if isinstance(predictor, dict) else ()
    ):
        if isinstance(model, dict):
            model["runtime"] = runtime
            for key in ("runtimeVersion", "image", "command"):
                model.pop(key, None)


def is_true(workload: Workload, annotation: str) -> bool:
    return workload.metadata.annotations.get(annotation, "").lower() == "true"


def wants_auth(workload: Workload) -> bool:
    """Anything but a plain no counts, wherever it was put: a slip must not leave a model open."""
    predictor = workload.spec.get("predictor", {})
    places = (workload.metadata.annotations, workload.metadata.labels, predictor.get("annotations", {}))
    return any(
        place.get(key, "false").lower() != "false" for place in places for key in (AUTH, "enable-auth")
    )


def _component(workload: Workload, role: str, spec: Json) -> Component:
    options = msgspec.convert(spec, Options)
    ours = {*Options.__struct_encode_fields__, "model", *SHORTHANDS}
    name = "-".join(filter(None, [workload.metadata.name, options.name if role == "predictor" else "", role]))
    return Component(role, name, {key: value for key, value in spec.items() if key not in ours}, options)


def _served(key: str, spec: Json) -> Served:
    model = msgspec.convert(spec, Model)
    if key != "model":
        model = msgspec.structs.replace(model, model_format=ModelFormat(key))
    if not model.protocol_version and model.model_format.name in _SPEAK_V2.get(key, ()):
        model = msgspec.structs.replace(model, protocol_version="v2")
    container = {
        name: value for name, value in spec.items() if name not in ("name", *Model.__struct_encode_fields__)
    }
    return Served(("spec", "predictor", key), container, model)
