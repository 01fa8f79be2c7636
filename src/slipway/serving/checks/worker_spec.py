"""What an InferenceService cannot have together with a `workerSpec`."""

from collections.abc import Iterator

from slipway.errors import Problem
from slipway.serving.inference_service import InferenceService
from slipway.serving.request_scaling import max_replicas, min_replicas

_SCALING_FIELDS = ("scaleMetric", "scaleTarget", "autoScaling")


def check_worker_spec(service: InferenceService) -> Iterator[Problem]:
    for component in service.components:
        if component.role != "predictor" and component.options.worker_spec is not None:
            cause = "has no effect: only a predictor has workers"
            yield Problem((*component.path, "workerSpec"), cause, "remove it", warning=True)
    predictor = service.predictor
    if predictor.options.worker_spec is None:
        return
    path = predictor.path
    count = min_replicas(predictor)
    no_canary = ("groups of pods cannot have a canary", "remove it, or try the model as a service of its own")
    if predictor.wants_canary:
        yield Problem((*path, "canaryTrafficPercent"), *no_canary)
    if service.workload.spec.get("canary"):
        yield Problem(("spec", "canary"), *no_canary)
    if count == 0 and predictor.autoscaler_class != "none":
        yield Problem((*path, "minReplicas"), "groups of pods cannot scale to zero", "use 1 or more")
    fixed = f"groups of pods are not scaled, so {count} run"
    if max_replicas(predictor) > count:
        yield Problem((*path, "maxReplicas"), fixed, "remove it", warning=True)
    for key in predictor.written.keys() & set(_SCALING_FIELDS):
        yield Problem((*path, key), fixed, "remove it", warning=True)
    if predictor.autoscaler_class in ("external", "keda"):
        yield Problem((*path, "workerSpec"), fixed, "use the autoscaler class none", warning=True)
    if predictor.options.deployment_strategy:
        cause = "has no effect: groups are replaced one at a time"
        yield Problem((*path, "deploymentStrategy"), cause, "remove it", warning=True)
