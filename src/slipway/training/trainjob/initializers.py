"""Fits the built-in runtimes' initializers to a namespace's LimitRanges."""

import copy

from slipway.api.trainer import DATASET, MODEL
from slipway.kube.limit_ranges import RESOURCES, bounds_of, fit
from slipway.kube.objects import LIMIT_RANGE, Json, RelatedObject
from slipway.planning.observed import Observed


def sized_for(namespace: str, runtime: RelatedObject, observed: Observed) -> Json:
    """The runtime's spec, fitted to the namespace. Only amounts that Slipway chose are changed."""
    labels = runtime.metadata.labels
    is_built_in = not runtime.metadata.namespace and labels.get("app.kubernetes.io/managed-by") == "slipway"
    if not is_built_in or not observed.backend.has_control_plane:
        return runtime.spec
    spec = copy.deepcopy(runtime.spec)
    for container in _initializers(spec):
        limit_ranges = observed.lookup.find_all(LIMIT_RANGE, namespace)
        for resource in RESOURCES:
            bounds = bounds_of(limit_ranges, resource, is_main=True)
            container["resources"] = fit(container["resources"], resource, bounds, {})
    return spec


def _initializers(spec: Json) -> list[Json]:
    jobs = spec.get("template", {}).get("spec", {}).get("replicatedJobs", ())
    pods = (job.get("template", {}).get("spec", {}).get("template", {}).get("spec", {}) for job in jobs)
    containers = (container for pod in pods for container in pod.get("containers", ()))
    return [
        container
        for container in containers
        if container.get("name") in (DATASET, MODEL) and "resources" in container
    ]
