"""Finds the container that runs the user's program in each of a workload's pods on a cluster."""

from typing import NamedTuple

import msgspec

from slipway.backends.pods import own_pods_in_order, pod_selector
from slipway.client.client import Client, path_of
from slipway.kube.objects import POD, Json, Pod, Workload

# The names that the kinds give to a main container. Where a pod has none of them, its first is the one.
_MAIN_NAMES = ("node", "pytorch", "tensorflow", "jax", "xgboost", "paddle", "mpi", "kserve-container")


class RunningMain(NamedTuple):
    """A main container that is running."""

    pod: str
    pod_spec: Json
    spec: Json
    status: Json


async def running_mains(client: Client, workload: Workload) -> list[RunningMain]:
    path = path_of(POD, workload.metadata.namespace)
    manifests, _ = await client.list_all(path, Json, pod_selector(workload))
    by_name = {manifest["metadata"]["name"]: manifest for manifest in manifests}
    mains = []
    for pod in own_pods_in_order(msgspec.convert(manifests, list[Pod]), workload):
        manifest = by_name[pod.metadata.name]
        containers = manifest["spec"]["containers"]
        spec = next((each for each in containers if each["name"] in _MAIN_NAMES), containers[0])
        for status in manifest.get("status", {}).get("containerStatuses", ()):
            if status["name"] == spec["name"] and "running" in status.get("state", {}):
                mains.append(RunningMain(pod.metadata.name, manifest["spec"], spec, status))
    return mains
