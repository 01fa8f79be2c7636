"""Reads `spec.canary`: predictors that are described by how they differ from the stable one."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from slipway.errors import FieldPath, Problem
from slipway.kube.merging import merge
from slipway.kube.objects import AUTOSCALER_CLASS, Json
from slipway.kube.rules import check_label_name
from slipway.serving.inference_service import InferenceService, implementations
from slipway.serving.request_scaling import min_replicas

# Each is a pod to build on every pass.
_MAX_CANARIES = 10
_FOR_AN_AUTOSCALER = ("maxReplicas", "scaleTarget", "scaleMetric", "autoScaling")


class CanaryService(NamedTuple):
    """One entry, as the service that it would be if it were promoted."""

    name: str
    percent: int
    service: InferenceService


def check_canaries(service: InferenceService) -> Iterator[Problem]:
    """The checks of the list itself. Each entry's predictor is checked as a service of its own."""
    entries = service.workload.spec.get("canary", ())
    path: FieldPath = ("spec", "canary")
    if len(entries) > _MAX_CANARIES:
        yield Problem(path, f"has more than {_MAX_CANARIES} entries", "try fewer at once")
        return
    if entries and service.predictor.options.canary_traffic_percent is not None:
        yield Problem(path, "is set together with the predictor's canaryTrafficPercent", "keep one")
    if sum(entry.get("trafficPercent", 0) for entry in entries) > 100:
        yield Problem(path, "has shares that add up to more than 100", "lower a trafficPercent")
    names = [service.predictor.options.name]
    for index, entry in enumerate(entries):
        predictor = entry.get("predictor", {})
        where = (*path, index, "predictor")
        name = predictor.get("name", "")
        if not name:
            yield Problem((*where, "name"), "is required", "name the canary, such as v2")
        elif name in names:
            yield Problem((*where, "name"), "is the name of another predictor", "give each its own")
        else:
            yield from check_label_name(name, (*where, "name"))
        names.append(name)
        for key in (*_FOR_AN_AUTOSCALER, "workerSpec", "canaryTrafficPercent"):
            if predictor.get(key):
                yield Problem((*where, key), "cannot be set on a canary", "remove it")
        if predictor.get("minReplicas", 0) > max(min_replicas(service.predictor), 1):
            yield Problem((*where, "minReplicas"), "is above the stable predictor's", "lower it")


def canary_services(service: InferenceService) -> Iterator[CanaryService]:
    """For a service that has passed `check_canaries`."""
    workload = service.workload
    for index, entry in enumerate(workload.spec.get("canary", ())):
        percent = entry.get("trafficPercent", 0)
        written = entry["predictor"]
        share = math.ceil(min_replicas(service.predictor) * percent / 100)
        fields = _laid_over(workload.spec["predictor"], written)
        fields["minReplicas"] = max(written.get("minReplicas", share), 1)
        promoted = InferenceService.read(replace(workload, spec={"predictor": fields}))
        predictor = dataclasses.replace(
            promoted.predictor,
            path=("spec", "canary", index, "predictor"),
            annotations=promoted.predictor.annotations | {AUTOSCALER_CLASS: "none"},
        )
        yield CanaryService(written["name"], percent, dataclasses.replace(promoted, predictor=predictor))


def promoted_predictor(stable: Json, canary: Json) -> Json:
    """The stable predictor with a canary's name and model, which takes over its pods, but not its size."""
    sizes = {key: stable[key] for key in ("minReplicas", *_FOR_AN_AUTOSCALER) if key in stable}
    return _laid_over(stable, {key: value for key, value in canary.items() if key != "minReplicas"}) | sizes


def _laid_over(stable: Json, canary: Json) -> Json:
    dropped = set(_FOR_AN_AUTOSCALER)
    # A canary that spells its model another way replaces the stable one's.
    if spellings := set(implementations(canary)):
        dropped |= set(implementations(stable)) - spellings
    return merge({key: value for key, value in stable.items() if key not in dropped}, canary)
