"""Names the fields of a pod that have no effect on this machine, so that none is dropped in silence."""

from slipway.kube.gpus import gpus_of
from slipway.kube.merging import PROBES
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local.volumes import HONOURED_SOURCES

ALL_BUT_GPUS = "resources other than GPUs"

_HONOURED_IN_POD = {
    "containers",
    "initContainers",
    "volumes",
    "restartPolicy",
    "terminationGracePeriodSeconds",
    "activeDeadlineSeconds",
}
_HONOURED_IN_CONTAINER = {
    "name",
    "command",
    "args",
    "env",
    "envFrom",
    "workingDir",
    "volumeMounts",
    "ports",
    "resources",
    "restartPolicy",
    "terminationMessagePolicy",
    *PROBES,
}


def stood_in_for(source: str) -> str:
    return f"{source} volumes (an empty folder stands in)"


def ignored_fields(pod_spec: Json) -> set[str]:
    ignored = pod_spec.keys() - _HONOURED_IN_POD
    for volume in pod_spec.get("volumes", ()):
        for source in volume.keys() - HONOURED_SOURCES:
            ignored.add(stood_in_for(source))
    for _, container in containers_of(pod_spec):
        ignored |= container.keys() - _HONOURED_IN_CONTAINER
        if gpus_of(container):
            ignored.add(ALL_BUT_GPUS)
        elif "resources" in container:
            ignored.add("resources")
        if any("grpc" in container.get(probe, ()) for probe in PROBES):
            ignored.add("grpc probes")
        if any(mount.get("readOnly") for mount in container.get("volumeMounts", ())):
            ignored.add("readOnly")
    return ignored
