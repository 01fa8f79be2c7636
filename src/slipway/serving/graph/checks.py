"""What is wrong with an InferenceGraph on its own, and which of its fields have no effect here."""

import re
from collections.abc import Iterator

import msgspec

from slipway.api.annotations import LOCAL_PORT, TLS_SECRET, check_annotations
from slipway.api.inference_graph import PROPAGATE_HEADERS, GraphSpec
from slipway.errors import FieldPath, Problem, quoted, suggest
from slipway.kube.objects import AUTOSCALER_CLASS, Workload
from slipway.kube.rules import check_workload_name
from slipway.serving.checks.annotations import unused_on_graph
from slipway.serving.graph.node_checks import check_nodes
from slipway.serving.graph.steps import propagated_headers
from slipway.serving.request_scaling import REQUEST_METRICS
from slipway.traffic.graph import TOKEN_HEADERS

_ANNOTATIONS: FieldPath = ("metadata", "annotations")
_AUTOSCALERS = ("hpa", "external", "none")
_HEADER_NAME = re.compile(r"[a-z0-9_-]+")
# These describe the caller's own request, and would be untrue of a step's.
_OF_ONE_REQUEST = re.compile(r"host|expect|accept-encoding|content-.*|x-slipway-graph-depth")


def _ignored(path: FieldPath, cause: str, remedy: str = "remove it") -> Problem:
    return Problem(path, cause, remedy, warning=True)


def check_graph(workload: Workload) -> Iterator[Problem]:
    spec = msgspec.convert(workload.spec, GraphSpec)
    yield from check_workload_name(workload.metadata.name, workload.metadata.name)
    yield from check_nodes(spec.nodes)
    yield from _check_annotations(workload)
    yield from _check_scaling(spec)
    if spec.service_account_name:
        cause = "has no effect: the router has an account of its own, which may read its table"
        yield _ignored(("spec", "serviceAccountName"), cause)
    for key in ("serverRead", "serverIdle"):
        if workload.spec.get("routerTimeouts", {}).get(key):
            yield _ignored(("spec", "routerTimeouts", key), "has no effect: the gateway's own limit applies")


def _check_annotations(workload: Workload) -> Iterator[Problem]:
    annotations = workload.metadata.annotations
    yield from unused_on_graph(annotations)
    for ours in (LOCAL_PORT, TLS_SECRET):
        if ours.key in annotations:
            yield from check_annotations({ours.key: annotations[ours.key]}, [ours])
    if (autoscaler := annotations.get(AUTOSCALER_CLASS, "hpa")) not in _AUTOSCALERS:
        cause = f"{quoted(autoscaler)} is not allowed on a graph"
        yield Problem((*_ANNOTATIONS, AUTOSCALER_CLASS), cause, suggest(autoscaler, _AUTOSCALERS))
    if knative := next((key for key in annotations if ".knative.dev/" in key), None):
        yield _ignored(
            (*_ANNOTATIONS, knative), "has no effect on a graph", "use minReplicas and maxReplicas"
        )
    path = (*_ANNOTATIONS, PROPAGATE_HEADERS)
    for name in propagated_headers(workload):
        if not _HEADER_NAME.fullmatch(name):
            yield Problem(path, f"{quoted(name)} is not a header's name", "list names, with commas between")
        elif _OF_ONE_REQUEST.fullmatch(name):
            yield Problem(path, f"{quoted(name)} cannot be passed on", "remove it from the list")
        elif name in TOKEN_HEADERS:
            cause = f"{quoted(name)} goes to every serviceName, and never to a serviceUrl"
            yield _ignored(path, cause, "remove it from the list")


def _check_scaling(spec: GraphSpec) -> Iterator[Problem]:
    if 0 < spec.max_replicas < spec.min_replicas:
        yield Problem(("spec", "minReplicas"), "is above maxReplicas", f"use at most {spec.max_replicas}")
    if spec.min_replicas == 0:
        yield _ignored(("spec", "minReplicas"), "one router always runs", "let the steps' services sleep")
    if spec.scale_metric in REQUEST_METRICS:
        cause = "a router is not scaled on requests, so CPU utilization is used"
        yield _ignored(("spec", "scaleMetric"), cause, "write cpu or memory")
    elif spec.scale_target is not None and not spec.scale_metric:
        yield _ignored(("spec", "scaleTarget"), "has no effect without scaleMetric", "add `scaleMetric: cpu`")
    elif spec.scale_target is not None and not 1 <= spec.scale_target <= 100:
        yield Problem(("spec", "scaleTarget"), "is a percentage of the pod's request", "use 1 to 100")
