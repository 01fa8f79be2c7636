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
    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    pods, _ = await client.list_all(path_of(POD, namespace), Json, unfinished)

    def uses_one(pod: Json) -> bool:
        sources = (volume.get("persistentVolumeClaim", {}) for volume in pod["spec"].get("volumes", ()))
        return any(source.get("claimName") in claims for source in sources)

    return list(filter(uses_one, pods))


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
