"""Builds the ScaledObject of a component whose autoscaler class is `keda`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from slipway.errors import Problem
from slipway.kube.objects import Json, Named, Record
from slipway.serving.inference_service import Component
from slipway.serving.request_scaling import RESOURCE_METRICS, max_replicas, min_replicas

_BACKENDS = ("prometheus", "graphite")
_DEFAULT_UTILIZATION = 80


class _MetricTarget(Record, frozen=True):
    type: str = "Utilization"
    value: str | int | float = ""
    average_value: str | int | float = ""
    average_utilization: int = _DEFAULT_UTILIZATION


class _ResourceMetric(Record, frozen=True):
    name: str = ""
    target: _MetricTarget = _MetricTarget()


class _MetricQuery(Record, frozen=True):
    backend: str = ""
    server_address: str = ""
    query: str = ""
    namespace: str = ""


class _Authentication(Record, frozen=True):
    auth_modes: str = ""
    authentication_ref: Named = Named()


class _ExternalMetric(Record, frozen=True):
    metric: _MetricQuery = _MetricQuery()
    target: _MetricTarget = _MetricTarget()
    authentication: _Authentication = msgspec.field(default=_Authentication(), name="authenticationRef")


class _MetricEntry(Record, frozen=True):
    type: str = ""
    resource: _ResourceMetric = _ResourceMetric()
    external: _ExternalMetric = _ExternalMetric()


def check_keda(component: Component) -> Iterator[Problem]:
    if component.options.scale_metric:
        path = (*component.path, "scaleMetric")
        yield Problem(path, "cannot be used with autoscaler class keda", "use autoScaling.metrics")
    path = (*component.path, "autoScaling", "metrics")
    if not component.options.auto_scaling.metrics:
        cause = "is empty, so no ScaledObject is made"
        yield Problem(
            path, cause, "add a metric, or make one yourself and write class external", warning=True
        )
    for index, written in enumerate(component.options.auto_scaling.metrics):
        try:
            entry = msgspec.convert(written or {}, _MetricEntry)
        except msgspec.ValidationError as error:
            yield Problem((*path, index), f"cannot be read: {error}", "correct it")
            continue
        query = entry.external.metric
        if entry.type == "Resource" and entry.resource.name not in RESOURCE_METRICS:
            yield Problem((*path, index, "resource", "name"), "is no resource", "write cpu or memory")
        elif entry.type == "External" and query.backend not in _BACKENDS:
            where = (*path, index, "external", "metric", "backend")
            yield Problem(where, "is no backend of KEDA's", f"write {' or '.join(_BACKENDS)}")
        elif entry.type == "External" and not (query.query and entry.external.target.value != ""):
            yield Problem((*path, index, "external"), "needs metric.query and target.value", "add them")
        elif entry.type not in ("Resource", "External"):
            cause = "has no effect: only Resource and External metrics are given to KEDA"
            yield Problem((*path, index), cause, "query Prometheus with an External one", warning=True)


def scaled_object(component: Component, deployment: str) -> Json | None:
    """The spec for a component that has passed `check_keda`. None if nothing would trigger it."""
    scaling = component.options.auto_scaling
    entries = [msgspec.convert(written or {}, _MetricEntry) for written in scaling.metrics]
    triggers = [trigger for entry in entries if (trigger := _trigger(entry))]
    if component.autoscaler_class != "keda" or not triggers:
        return None
    minimum = min_replicas(component)
    spec: Json = {
        "scaleTargetRef": {"name": deployment},
        "minReplicaCount": minimum,
        "maxReplicaCount": max(max_replicas(component), minimum, 1),
        "triggers": triggers,
    }
    if scaling.behavior:
        spec["advanced"] = {"horizontalPodAutoscalerConfig": {"behavior": scaling.behavior}}
    return spec


def _trigger(entry: _MetricEntry) -> Json | None:
    if entry.type == "Resource":
        target = entry.resource.target
        values: dict[str, Any] = {"AverageValue": target.average_value, "Value": target.value}
        value = values.get(target.type, target.average_utilization)
        return {"type": entry.resource.name, "metricType": target.type, "metadata": {"value": str(value)}}
    if entry.type != "External":
        return None
    query = entry.external.metric
    authentication = entry.external.authentication
    metadata = {
        "serverAddress": query.server_address,
        "query": query.query,
        "threshold": str(entry.external.target.value),
        "namespace": query.namespace if query.backend == "prometheus" else "",
        "authModes": authentication.auth_modes,
    }
    trigger: Json = {
        "type": query.backend,
        "metadata": {key: value for key, value in metadata.items() if value},
    }
    if name := authentication.authentication_ref.name:
        trigger["authenticationRef"] = {"name": name}
    return trigger
