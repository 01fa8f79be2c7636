"""Fits the pods of a job that asks for it to the restricted Pod Security level, whatever their images."""

from slipway.api.run_annotations import POD_SECURITY
from slipway.kube.objects import Json, Workload
from slipway.kube.pod_security import restricted, under_the_users_choices
from slipway.kube.rules import containers_of
from slipway.training.gang.containers import add_env

# Most images that have a user other than root give it this number.
USER = 1000
_HOME_VOLUME = "slipway-home"
_HOME_PATH = "/slipway/home"


def restrict(pod: Json, workload: Workload) -> None:
    """Edit a pod's spec, once it has all its containers. What the manifest says itself is kept."""
    if POD_SECURITY.key not in workload.metadata.annotations:
        return
    of_pod = pod.get("securityContext", {})
    homeless = []
    for _, container in containers_of(pod):
        written = container.get("securityContext", {})
        has_user = bool({"runAsUser", "runAsNonRoot"} & (of_pod | written).keys())
        defaults = restricted(None if has_user else USER)
        container["securityContext"] = under_the_users_choices(defaults, written, pod)
        if not has_user:
            homeless.append(container)
    if not homeless:
        return
    # A new claim belongs to root.
    pod["securityContext"] = {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"} | of_pod
    pod["volumes"] = [*pod.get("volumes", ()), {"name": _HOME_VOLUME, "emptyDir": {}}]
    for container in homeless:
        mount = {"name": _HOME_VOLUME, "mountPath": _HOME_PATH}
        container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]
        # Libraries keep their caches in the home, and PyTorch fails for a user who has no name.
        add_env(container, {"HOME": _HOME_PATH, "USER": "slipway"}, defaults=["HOME", "USER"])
