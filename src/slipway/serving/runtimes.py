"""Chooses the runtime for a model."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from slipway.api.kserve import (
    CLUSTER_RUNTIME,
    KSERVE,
    LOCAL_COMMAND,
    MAIN_CONTAINER,
    PROTOCOLS,
    RUNTIME,
    ModelSpec,
    RuntimeOptions,
    SupportedFormat,
)
from slipway.errors import BlockedError, closest, quoted
from slipway.kube.objects import Json, RelatedObject
from slipway.kube.rules import containers_of
from slipway.planning.observed import Observed
from slipway.serving.checks.service import check_environment
from slipway.serving.inference_service import ServedModel


@dataclass(frozen=True)
class ServingRuntime:
    source: RelatedObject

    @property
    def name(self) -> str:
        return self.source.metadata.name

    @property
    def namespaced(self) -> bool:
        return bool(self.source.metadata.namespace)

    @cached_property
    def options(self) -> RuntimeOptions:
        return msgspec.convert(self.source.spec, RuntimeOptions)

    @property
    def containers(self) -> dict[str, Json]:
        return {each.get("name", ""): each for each in self.source.spec.get("containers", ())}

    @property
    def server_type(self) -> str:
        stock_name = self.name.removeprefix("kserve-") if self.name.startswith("kserve-") else ""
        return self.source.metadata.annotations.get(f"{KSERVE}server-type", stock_name)

    @property
    def runs_locally(self) -> bool:
        return LOCAL_COMMAND in self.source.metadata.annotations or "command" in self.containers.get(
            MAIN_CONTAINER, ()
        )

    def formats_for(self, model: ModelSpec) -> list[SupportedFormat]:
        wanted = model.model_format
        formats = self.options.supported_model_formats
        return [each for each in formats if each.name == wanted.name and wanted.version in ("", each.version)]

    def speaks(self, protocol: str) -> bool:
        return not self.options.protocol_versions or protocol in self.options.protocol_versions


def choose_runtime(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    runtime = (
        _named(served, namespace, observed)
        if served.model.runtime
        else _selected(served, namespace, observed)
    )
    if MAIN_CONTAINER not in runtime.containers:
        cause = f"the runtime {runtime.name} has no container named {MAIN_CONTAINER}"
        raise BlockedError((*served.path, "runtime"), cause, "mend it, or name another")
    for path, container in containers_of(runtime.source.spec):
        for problem in check_environment(container, path):
            raise BlockedError(
                (*served.path, "runtime"), f"in the runtime {runtime.name}, {problem.cause}", problem.remedy
            )
    return runtime


def _all(namespace: str, observed: Observed) -> list[ServingRuntime]:
    lookup = observed.lookup
    return [
        ServingRuntime(each)
        for each in (*lookup.find_all(RUNTIME, namespace), *lookup.find_all(CLUSTER_RUNTIME, ""))
    ]


def _named(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    model = served.model
    path = (*served.path, "runtime")
    lookup = observed.lookup
    found = lookup.find(RUNTIME, namespace, model.runtime) or lookup.find(CLUSTER_RUNTIME, "", model.runtime)
    if found is None:
        near = closest(model.runtime, [each.name for each in _all(namespace, observed)], cutoff=0.85)
        remedy = f"did you mean {near!r}?" if near else "create it, or leave `runtime` out to have one chosen"
        raise BlockedError(
            path, f"there is no runtime named {quoted(model.runtime)}", remedy, "RuntimeNotRecognized"
        )
    runtime = ServingRuntime(found)
    if runtime.options.disabled:
        raise BlockedError(path, f"the runtime {runtime.name} is disabled", "name another", "RuntimeDisabled")
    if runtime.options.multi_model:
        raise BlockedError(
            path, f"the runtime {runtime.name} is for ModelMesh", "name another", "NoSupportingRuntime"
        )
    if not runtime.formats_for(model):
        formats = dict.fromkeys(
            f"{each.name} {each.version}".strip() for each in runtime.options.supported_model_formats
        )
        cause = f"the runtime {runtime.name} does not serve {_format(model)}"
        raise BlockedError(
            path, cause, f"its formats are: {', '.join(formats) or 'none'}", "NoSupportingRuntime"
        )
    if model.protocol_version and not runtime.speaks(model.protocol_version):
        cause = f"the runtime {runtime.name} does not speak {model.protocol_version}"
        raise BlockedError(
            path, cause, f"it speaks {', '.join(runtime.options.protocol_versions)}", "NoSupportingRuntime"
        )
    return runtime


def _selected(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    model = served.model
    protocol = served.model.protocol_version or "v1"
    usable = [
        each
        for each in _all(namespace, observed)
        if not (each.options.disabled or each.options.multi_model or each.options.worker_spec is not None)
    ]
    able = [each for each in usable if each.formats_for(model)]
    candidates = [
        each
        for each in able
        if each.speaks(protocol) and any(entry.auto_select for entry in each.formats_for(model))
    ]
    if candidates:
        return min(candidates, key=lambda each: _rank(each, model, observed.backend.runs_images))
    known = {entry.name for each in usable for entry in each.options.supported_model_formats}
    if able:
        remedy = f"set `runtime` to one of: {', '.join(sorted({each.name for each in able}))}"
    elif (near := closest(model.model_format.name, known)) and near != model.model_format.name:
        remedy = f"did you mean {near!r}?"
    else:
        remedy = "create a ServingRuntime for it"
    cause = f"no runtime offers itself for {_format(model)} with protocol {protocol}"
    raise BlockedError((*served.path, "modelFormat"), cause, remedy, "NoSupportingRuntime")


def _rank(
    runtime: ServingRuntime, model: ModelSpec, runs_images: bool
) -> tuple[bool, bool, int, int, float, str]:
    options = runtime.options
    created = runtime.source.metadata.creation_timestamp
    priority = next(
        each.priority for each in options.supported_model_formats if each.name == model.model_format.name
    )
    protocol = min(
        (PROTOCOLS.index(each) for each in options.protocol_versions if each in PROTOCOLS),
        default=len(PROTOCOLS),
    )
    return (
        not runtime.namespaced,
        not runs_images and not runtime.runs_locally,
        -priority,
        protocol,
        -(created.timestamp() if created else 0),
        runtime.name,
    )


def _format(model: ModelSpec) -> str:
    return f"format {quoted(model.model_format.name)} {model.model_format.version}".strip()
