"""Finds a workload's pods on a cluster."""

from collections.abc import Collection, Iterable

from slipway.backends.names import replica_order
from slipway.client.client import Client, path_of
from slipway.kube.objects import POD, Json, Workload
from slipway.kube.pods import Pod
from slipway.registry.kinds import KINDS

# Marks the pod with which `slipway cp` reads a claim.
CLAIM_READER = {"app.kubernetes.io/managed-by": "slipway", "app.kubernetes.io/component": "claim-reader"}


def pod_selector(workload: Workload) -> dict[str, str]:
    return {"labelSelector": f"{KINDS[workload.kind].child_label}={workload.metadata.name}"}


async def list_pods(client: Client, workload: Workload) -> list[Pod]:
    pods, _ = await client.list_all(path_of(POD, workload.metadata.namespace), Pod, pod_selector(workload))
    return own_pods_in_order(pods, workload)


async def pods_that_use(client: Client, namespace: str, claims: Collection[str]) -> list[Json]:
    """Return the pods, of any workload or none, that mount one of these claims and have not ended."""

    def if_it_uses_one(pod: Json) -> Json | None:
        sources = (volume.get("persistentVolumeClaim", {}) for volume in pod["spec"].get("volumes", ()))
        uses_one = any(source.get("claimName") in claims for source in sources)
        return without_bulk(pod) if uses_one else None

    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    pods, _ = await client.list_all(path_of(POD, namespace), Json, unfinished, if_it_uses_one)
    return pods


def without_bulk(pod: Json) -> Json:
    """Remove the parts of a pod that can be large, and that say nothing of how to reach it or its files."""
    for name in ("annotations", "managedFields"):
        pod["metadata"].pop(name, None)
    for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
        container.pop("command", None)
        container.pop("args", None)
        # A mount's path may be made from variables.
        if not any("subPathExpr" in mount for mount in container.get("volumeMounts", ())):
            container.pop("env", None)
    return pod


def own_pods_in_order(labelled_pods: Iterable[Pod], workload: Workload) -> list[Pod]:
    """Leave out the pods that an earlier workload of the same name left behind, and sort the rest."""
    own_pods = [pod for pod in labelled_pods if _is_own(pod, workload)]
    return sorted(own_pods, key=lambda pod: replica_order(pod.metadata.name))


def _is_own(pod: Pod, workload: Workload) -> bool:
    if KINDS[workload.kind].long_running:
        # A service's pods belong to its ReplicaSets, so the label is all that there is to go by.
        return True
    owner = pod.metadata.controller
    return owner is not None and owner.uid == workload.metadata.uid
