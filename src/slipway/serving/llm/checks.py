"""What is wrong with the spec of an LLMInferenceService or a config, and which fields have no effect here."""

from collections.abc import Iterator

import msgspec

from slipway.api.llm import LLM_CONTAINER, LlmSpec
from slipway.errors import BlockedError, FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import check_metadata, containers_of
from slipway.serving.checks.service import check_component_annotations, check_environment
from slipway.serving.llm.merging import POD_FIELDS
from slipway.serving.llm.templating import TemplateExpander
from slipway.serving.llm.vllm import adapter_path

_ONE_GATEWAY = "Slipway's gateway chooses the pod, by the prompt's prefix and the load"
# Each of these is left out, with this cause and this remedy.
_IGNORED: dict[tuple[str, ...], tuple[str, str]] = {
    ("prefill",): ("prefill is not split off, so the other pods do it too", "remove it"),
    ("tracing",): ("tracing is not set up", "give the server --otlp-traces-endpoint yourself"),
    ("kvCacheOffloading",): ("the cache is not offloaded", "give the server --kv-transfer-config yourself"),
    ("model", "criticality"): ("has no effect: all requests are served alike", "remove it"),
    ("model", "confidential"): ("is not supported, so the files are served as they are fetched", "remove it"),
    ("scaling", "wva"): ("has no effect: the replicas follow the requests in flight", "remove it"),
    ("router", "route", "group"): ("traffic is not shared with other services", "remove it, and `weight`"),
    ("router", "scheduler", "template"): (f"has no effect: {_ONE_GATEWAY}", "remove it"),
    ("router", "scheduler", "config"): (f"has no effect: {_ONE_GATEWAY}", "remove it"),
    ("router", "scheduler", "pool"): ("has no effect: no InferencePool is made or used", "remove it"),
    ("router", "scheduler", "labels"): ("has no effect: there is no scheduler's pod", "remove it"),
    ("router", "scheduler", "annotations"): ("has no effect: there is no scheduler's pod", "remove it"),
}


def check_layer(fields: Json) -> Iterator[Problem]:
    """What holds for a spec or a config whatever it is combined with."""
    spec = msgspec.convert(fields, LlmSpec)
    for path, (cause, remedy) in _IGNORED.items():
        if _is_set(fields, path):
            yield Problem(("spec", *path), cause, remedy, warning=True)
    if spec.replicas is not None and spec.scaling:
        yield Problem(("spec", "scaling"), "is set together with replicas", "keep one")
    if spec.parallelism.pipeline and (spec.parallelism.data or spec.parallelism.data_local):
        yield Problem(("spec", "parallelism", "pipeline"), "is set together with data", "keep one")
    yield from check_component_annotations(spec.annotations, ("spec",))
    yield from _check_adapters(spec)
    yield from _check_router(spec)
    for key in POD_FIELDS:
        for where, container in containers_of(fields.get(key, {}), ("spec", key)):
            yield from check_environment(container, where)
            if not container.get("name"):
                yield Problem((*where, "name"), "is required", f"the server's is {LLM_CONTAINER}")


def check_actions(fields: Json) -> Iterator[Problem]:
    """Find the template actions that could never be expanded."""
    for key in ("model", *POD_FIELDS, "labels", "annotations"):
        try:
            TemplateExpander(None).expand(fields.get(key), ("spec", key))
        except BlockedError as error:
            yield error.problem


def check_combined(fields: Json) -> Iterator[Problem]:
    """What holds only for a whole spec, since a config may supply what another layer lacks."""
    spec = msgspec.convert(fields, LlmSpec)
    if spec.storage_initializer.enabled and not spec.model.uri:
        yield Problem(("spec", "model", "uri"), "is required", "add one, such as hf://OWNER/MODEL")
    if spec.model.lora.adapters and not spec.storage_initializer.enabled:
        yield Problem(("spec", "model", "lora"), "needs the storageInitializer", "enable it")
    yield from _check_parallelism(spec)
    yield from _check_scaling(spec)
    route = spec.router.route
    if route and bool(route.group) != (route.weight is not None):
        yield Problem(("spec", "router", "route"), "has only one of group and weight", "remove it")
    if spec.router.gateway and spec.router.gateway.refs and route is None:
        yield Problem(("spec", "router", "gateway"), "has no effect without route", "add that", warning=True)
    for key in POD_FIELDS:
        for where, container in containers_of(fields.get(key, {}), ("spec", key)):
            is_server = "containers" in where and container.get("name", LLM_CONTAINER) == LLM_CONTAINER
            if not is_server and not container.get("image"):
                yield Problem(
                    (*where, "image"), "is required", f"name one, or call the server {LLM_CONTAINER}"
                )
    labels = {key: value for key, value in spec.labels.items() if "{{" not in value}
    yield from check_metadata({"labels": labels, "annotations": spec.annotations}, ("spec",))


def _is_set(fields: Json, path: tuple[str, ...]) -> bool:
    for step in path[:-1]:
        fields = fields.get(step, {})
    return path[-1] in fields


def _check_adapters(spec: LlmSpec) -> Iterator[Problem]:
    folders = set()
    for index, adapter in enumerate(spec.model.lora.adapters):
        path: FieldPath = ("spec", "model", "lora", "adapters", index)
        if not adapter.name or not adapter.uri:
            yield Problem(path, "needs both a name and a URI", "fill them in")
        elif adapter.name == spec.model.name:
            yield Problem((*path, "name"), "is the model's own", "choose another")
        elif adapter_path(adapter) in folders:
            cause = f"{quoted(adapter.name)} would share {adapter_path(adapter)} with an earlier adapter"
            yield Problem((*path, "name"), cause, "choose another")
        folders.add(adapter_path(adapter))
        for key, value in {"criticality": adapter.criticality, "confidential": adapter.confidential}.items():
            if value:
                yield Problem((*path, key), *_IGNORED["model", key], warning=True)


def _check_router(spec: LlmSpec) -> Iterator[Problem]:
    router = spec.router
    if router.ingress and (router.route or router.gateway):
        yield Problem(("spec", "router", "ingress"), "is set together with route or gateway", "keep one")
    if router.route is None:
        return
    http = router.route.http
    path = ("spec", "router", "route", "http")
    if http.refs and http.spec:
        yield Problem((*path, "spec"), "is set together with refs", "keep one")
    # Rules could take another namespace's paths on a shared Gateway, which no pod's creator can do. And to
    # use the usual ones in their place could expose what they were written to hide.
    for key, value in (http.spec or {}).items():
        if key not in ("parentRefs", "hostnames"):
            remedy = "make an HTTPRoute of your own that leads to the Service, and name it under refs"
            yield Problem((*path, "spec", key), "cannot be set: only parentRefs and hostnames can", remedy)
        elif not _is_a_list_of(value, dict if key == "parentRefs" else str):
            yield Problem((*path, "spec", key), "is not a list as an HTTPRoute has it", "write one")


def _is_a_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _check_parallelism(spec: LlmSpec) -> Iterator[Problem]:
    parallelism = spec.parallelism
    path = ("spec", "parallelism")
    data = parallelism.data
    local = parallelism.data_local
    if bool(data) != bool(local):
        missing = "dataLocal" if data else "data"
        yield Problem((*path, missing), "is required", "give data in all, and dataLocal for each pod")
    elif data and local and data % local:
        yield Problem((*path, "dataLocal"), f"does not divide data, which is {data}", "use a divisor")
    elif data and data != local and spec.worker is None:
        yield Problem(
            ("spec", "worker"), "is required, since data is above dataLocal", "add one like template"
        )
    if spec.worker is not None and not (data or local or parallelism.pipeline):
        remedy = "set parallelism.pipeline, or data and dataLocal"
        yield Problem(("spec", "worker"), "needs data or pipeline parallelism", remedy)
    if parallelism.data_rpc_port and not (data and spec.worker is not None):
        cause = "has no effect without data parallelism over workers"
        yield Problem((*path, "dataRPCPort"), cause, "remove it", warning=True)


def _check_scaling(spec: LlmSpec) -> Iterator[Problem]:
    scaling = spec.scaling
    if scaling is None:
        return
    path = ("spec", "scaling")
    if not scaling.max_replicas:
        yield Problem((*path, "maxReplicas"), "is required", "add it")
    elif scaling.min_replicas > scaling.max_replicas:
        yield Problem((*path, "minReplicas"), "is above maxReplicas", f"use at most {scaling.max_replicas}")
    elif spec.worker is not None and scaling.min_replicas == 0:
        yield Problem((*path, "minReplicas"), "groups of pods cannot scale to zero", "use 1 or more")
    elif spec.worker is not None and scaling.min_replicas < scaling.max_replicas:
        cause = f"groups of pods are not scaled, so {scaling.min_replicas} run"
        yield Problem((*path, "maxReplicas"), cause, "write `replicas` instead", warning=True)
