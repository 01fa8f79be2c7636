"""The schemas of KServe's kinds, made from their records and from Kubernetes's own."""

from functools import cache

from slipway.api.kserve import (
    RUNTIME_POD_FIELDS,
    SHORTHANDS,
    ComponentOptions,
    ModelSpec,
    RuntimeOptions,
    ServiceStatus,
    StorageContainerSpec,
    WorkerOptions,
)
from slipway.api.request_steps import ArtSpec
from slipway.kube.merging import PROBES
from slipway.kube.schema import Schema, combine, extensible, kubernetes_schema, object_schema, record_schema


@cache
def _container() -> Schema:
    """A container whose name, and whose probes' ports, we fill in."""
    probe = kubernetes_schema("Probe")
    lenient = {action: combine(probe["properties"][action]) for action in ("httpGet", "tcpSocket")}
    return combine(
        kubernetes_schema("Container"),
        {"properties": dict.fromkeys(PROBES, combine(probe, {"properties": lenient}))},
    )


@cache
def pod_schema() -> Schema:
    """A pod spec that may be laid over another, so that nothing in it is required."""
    containers = {"containers": {"type": "array", "items": _container()}}
    return combine(kubernetes_schema("PodSpec"), {"properties": containers})


@cache
def worker_spec_schema() -> Schema:
    return combine(pod_schema(), record_schema(WorkerOptions)) | {"open": True}


@cache
def service_spec_schema() -> Schema:
    model = combine(_container(), record_schema(ModelSpec))
    art = combine(_container(), record_schema(ArtSpec))
    component = combine(pod_schema(), record_schema(ComponentOptions))
    models = {"model": model} | dict.fromkeys(SHORTHANDS, model | {"open": True})
    predictor = combine(component, {"properties": models | {"workerSpec": worker_spec_schema()}})
    percent = {"type": "integer", "format": "int32", "minimum": 0, "maximum": 100}
    canary = {"predictor": predictor | {"open": True}, "trafficPercent": percent}
    properties = {
        "predictor": predictor,
        "transformer": component | {"open": True},
        "explainer": combine(component, {"properties": {"art": art}}) | {"open": True},
        "canary": {"type": "array", "items": {"type": "object", "properties": canary, "open": True}},
    }
    return {"type": "object", "properties": properties, "required": ["predictor"]}


def service_schema() -> Schema:
    return object_schema(service_spec_schema(), extensible(record_schema(ServiceStatus)))


def runtime_schema() -> Schema:
    pod = {name: pod_schema()["properties"][name] for name in ("containers", "hostIPC", *RUNTIME_POD_FIELDS)}
    workers = {"workerSpec": worker_spec_schema()}
    spec = combine({"properties": pod}, record_schema(RuntimeOptions), {"properties": workers})
    return object_schema(spec | {"required": ["containers"]}, {"type": "object"})


def storage_container_schema() -> Schema:
    schema = object_schema(record_schema(StorageContainerSpec), {"type": "object"})
    return schema | combine(schema, {"properties": {"disabled": {"type": "boolean"}}})
