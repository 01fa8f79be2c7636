"""oci://: the image runs as a sidecar, and the server reads its files through /proc. Nothing is copied."""

import copy
from pathlib import PurePosixPath

from slipway.errors import BlockedError, FieldPath
from slipway.kube.merging import merge
from slipway.kube.objects import Json
from slipway.kube.pod_security import restricted, under_the_users_choices
from slipway.planning.observed import Observed
from slipway.serving.model_sources.model_pod import MODEL_VOLUME, ModelPod
from slipway.serving.openshift import assigns_users

MODELCAR = "modelcar"
MODELCAR_INIT = "modelcar-init"

# KServe's choice. The group is the one that a container has when its image does not know its user.
_DEFAULT_USER = 1010
_DEFAULT_GROUP = 0
_SIZE = {"cpu": "10m", "memory": "15Mi"}
_CHECK = '[ -n "`ls -A /models`" ] || { echo "the image has nothing in /models"; exit 1; }'
# Kubernetes turns $$$$ into $$, which is the shell's own process ID.
_LINK = 'ln -sfn "/proc/$$$$/root/models" "$0" && exec sleep 2147483647'


def add_modelcar(
    pod: ModelPod, image: str, target: PurePosixPath, path: FieldPath, observed: Observed
) -> None:
    if (
        any(container.get("name") == MODELCAR for container in pod.spec["containers"])
        or len(target.parts) < 3
    ):
        raise BlockedError(
            path, "oci:// takes one image, mounted at least two levels below /", "use oci+native://"
        )
    volume = pod.add_volume(MODEL_VOLUME, {"emptyDir": {}})
    pod.mount(volume, str(target.parent), readOnly=False)
    identity = _shared_identity(pod, observed)
    for container in pod.readers:
        additions = {"env": [{"name": "MODEL_INIT_MODE", "value": "async"}], "securityContext": identity}
        container |= merge(container, additions)
    shared = {
        "image": image,
        "resources": {"requests": _SIZE, "limits": _SIZE},
        "securityContext": under_the_users_choices(restricted(), identity, pod.spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod.spec["shareProcessNamespace"] = True
    pod.add_init_container({"name": MODELCAR_INIT, "command": ["sh", "-c", _CHECK], **copy.deepcopy(shared)})
    pod.spec["containers"].append(
        {
            "name": MODELCAR,
            "command": ["sh", "-c", _LINK, str(target)],
            "volumeMounts": [{"name": volume, "mountPath": str(target.parent)}],
            **copy.deepcopy(shared),
        }
    )


def _shared_identity(pod: ModelPod, observed: Observed) -> Json:
    """The user and group that both the server and the sidecar run as.

    The kernel shows a process's root folder only to processes of the same user and the same group.
    """
    chosen = pod.spec.get("securityContext", {}) | pod.server.get("securityContext", {})
    identity = {"runAsGroup": chosen.get("runAsGroup", _DEFAULT_GROUP)}
    if "runAsUser" in chosen:
        identity["runAsUser"] = chosen["runAsUser"]
    elif not assigns_users(observed.lookup):
        identity["runAsUser"] = _DEFAULT_USER
    return identity
