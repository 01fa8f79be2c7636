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

DEFAULT_PROTOCOL = "v1"


@dataclass(frozen=True)
class ServingRuntime:
    """A ServingRuntime or a ClusterServingRuntime: a model server's pod, and the formats that it serves."""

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
        return {container.get("name", ""): container for container in self.source.spec.get("containers", ())}

    @property
    def server_type(self) -> str:
        """Which well-known server this is, such as `mlserver`. Empty if that is not known."""
        stock_name = self.name.removeprefix("kserve-") if self.name.startswith("kserve-") else ""
        return self.source.metadata.annotations.get(f"{KSERVE}server-type", stock_name)

    @property
    def runs_locally(self) -> bool:
        server = self.containers.get(MAIN_CONTAINER, {})
        return LOCAL_COMMAND in self.source.metadata.annotations or "command" in server

    def formats_for(self, model: ModelSpec) -> list[SupportedFormat]:
        wanted = model.model_format
        formats = self.options.supported_model_formats
        return [
            entry for entry in formats if entry.name == wanted.name and wanted.version in ("", entry.version)
        ]

    def speaks(self, protocol: str) -> bool:
        return not self.options.protocol_versions or protocol in self.options.protocol_versions

    def offers_itself(self, model: ModelSpec) -> bool:
        """Whether it may be chosen for a model that names no runtime."""
        selects_format = any(entry.auto_select for entry in self.formats_for(model))
        return selects_format and self.speaks(model.protocol_version or DEFAULT_PROTOCOL)


def choose_runtime(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    """The runtime that the model names, or else the best for its format. Raises BlockedError if none fits."""
    if served.model.runtime:
        runtime = _named_runtime(served, namespace, observed)
    else:
        runtime = _best_runtime(served, namespace, observed)
    if MAIN_CONTAINER not in runtime.containers:
        cause = f"the runtime {runtime.name} has no container named {MAIN_CONTAINER}"
        raise BlockedError((*served.path, "runtime"), cause, "mend it, or name another")
    for path, container in containers_of(runtime.source.spec):
        if problem := next(check_environment(container, path), None):
            raise BlockedError(
                (*served.path, "runtime"), f"in the runtime {runtime.name}, {problem.cause}", problem.remedy
            )
    return runtime


def capable_runtimes(model: ModelSpec, namespace: str, observed: Observed) -> list[ServingRuntime]:
    """Every runtime that could serve the model if it were named, best first."""
    capable = [
        runtime
        for runtime in _usable_runtimes(namespace, observed)
        if runtime.formats_for(model)
        and (not model.protocol_version or runtime.speaks(model.protocol_version))
    ]
    runs_images = observed.backend.runs_images
    return sorted(capable, key=lambda each: (not each.offers_itself(model), _rank(each, model, runs_images)))


def _usable_runtimes(
    namespace: str, observed: Observed, *, has_workers: bool = False
) -> list[ServingRuntime]:
    return [
        runtime
        for runtime in _all_runtimes(namespace, observed)
        if not (runtime.options.disabled or runtime.options.multi_model)
        and (runtime.options.worker_spec is not None) == has_workers
    ]


def _all_runtimes(namespace: str, observed: Observed) -> list[ServingRuntime]:
    lookup = observed.lookup
    return [
        ServingRuntime(source)
        for source in (*lookup.find_all(RUNTIME, namespace), *lookup.find_all(CLUSTER_RUNTIME, ""))
    ]


def find_runtime(name: str, namespace: str, observed: Observed) -> ServingRuntime | None:
    lookup = observed.lookup
    found = lookup.find(RUNTIME, namespace, name) or lookup.find(CLUSTER_RUNTIME, "", name)
    return ServingRuntime(found) if found else None


def _named_runtime(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    model = served.model
    path = (*served.path, "runtime")
    runtime = find_runtime(model.runtime, namespace, observed)
    if runtime is None:
        near = closest(
            model.runtime, [other.name for other in _all_runtimes(namespace, observed)], cutoff=0.85
        )
        remedy = f"did you mean {near!r}?" if near else "create it, or leave `runtime` out to have one chosen"
        raise BlockedError(
            path, f"there is no runtime named {quoted(model.runtime)}", remedy, "RuntimeNotRecognized"
        )
    if runtime.options.disabled:
        raise BlockedError(path, f"the runtime {runtime.name} is disabled", "name another", "RuntimeDisabled")
    if runtime.options.multi_model:
        raise BlockedError(
            path, f"the runtime {runtime.name} is for ModelMesh", "name another", "NoSupportingRuntime"
        )
    if not runtime.formats_for(model):
        formats = dict.fromkeys(
            f"{entry.name} {entry.version}".strip() for entry in runtime.options.supported_model_formats
        )
        cause = f"the runtime {runtime.name} does not serve {_describe_format(model)}"
        raise BlockedError(
            path, cause, f"its formats are: {', '.join(formats) or 'none'}", "NoSupportingRuntime"
        )
    if model.protocol_version and not runtime.speaks(model.protocol_version):
        cause = f"the runtime {runtime.name} does not speak {model.protocol_version}"
        raise BlockedError(
            path, cause, f"it speaks {', '.join(runtime.options.protocol_versions)}", "NoSupportingRuntime"
        )
    return runtime


def _best_runtime(served: ServedModel, namespace: str, observed: Observed) -> ServingRuntime:
    model = served.model
    protocol = model.protocol_version or DEFAULT_PROTOCOL
    usable = _usable_runtimes(namespace, observed, has_workers=served.has_workers)
    with_format = [runtime for runtime in usable if runtime.formats_for(model)]
    candidates = [runtime for runtime in with_format if runtime.offers_itself(model)]
    if candidates:
        return min(candidates, key=lambda runtime: _rank(runtime, model, observed.backend.runs_images))
    known = {entry.name for runtime in usable for entry in runtime.options.supported_model_formats}
    if with_format:
        remedy = f"set `runtime` to one of: {', '.join(sorted({runtime.name for runtime in with_format}))}"
    elif (near := closest(model.model_format.name, known)) and near != model.model_format.name:
        remedy = f"did you mean {near!r}?"
    else:
        remedy = "create a ServingRuntime for it"
    cause = f"no runtime offers itself for {_describe_format(model)} with protocol {protocol}"
    if served.has_workers:
        cause += " on several nodes"
    raise BlockedError((*served.path, "modelFormat"), cause, remedy, "NoSupportingRuntime")


def _rank(
    runtime: ServingRuntime, model: ModelSpec, runs_images: bool
) -> tuple[bool, bool, int, int, float, str]:
    """The lowest is chosen. Each item breaks the ties of those before it."""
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
        # The newest.
        -(created.timestamp() if created else 0),
        runtime.name,
    )


def _describe_format(model: ModelSpec) -> str:
    return f"format {quoted(model.model_format.name)} {model.model_format.version}".strip()
