"""Locally a Deployment is one pod, which is never replaced."""

import msgspec

from slipway.kube.objects import ChildMetadata, ChildWithStatus, Json, Pod


def pod_of(deployment: Json) -> Json:
    """The manifest of the one pod that stands in for a Deployment."""
    template = deployment["spec"]["template"]
    name = deployment["metadata"]["name"]
    # Planners know a Deployment's pods by their ReplicaSet's name.
    owner = {"kind": "ReplicaSet", "name": f"{name}-local", "uid": "", "controller": True}
    metadata = {"name": name, "namespace": deployment["metadata"]["namespace"], "ownerReferences": [owner]}
    return {"metadata": template["metadata"] | metadata, "spec": template["spec"]}


def observe(deployment: Json, pod: Pod) -> ChildWithStatus:
    """The Deployment as a planner would see it, with a status that follows its pod."""
    status = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": int(pod.ready)}
    return ChildWithStatus(msgspec.convert(deployment["metadata"], ChildMetadata), status)
