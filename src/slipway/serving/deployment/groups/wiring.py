"""Tells the pods of a group who they are, and where their leader is."""

import copy
import re

from slipway.kube.objects import Json
from slipway.planning.observed import Observed
from slipway.serving.deployment.groups.names import GroupNames

_LOOPBACK = "127.0.0.1"
_POD_INDEX = {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
# How KServe's runtimes spell the leader's full name in their scripts.
_HEAD_WITH_DOMAIN = re.compile(r"\$[{(]?HEAD_SVC[})]?\.[\w${}()-]+\.svc(\.cluster\.local)?")


def wired(
    pod: Json, names: GroupNames, size: int, namespace: str, observed: Observed, *, leads: bool
) -> Json:
    """A copy of a pod spec in which each container has the variables of a LeaderWorkerSet and of KServe."""
    values = {
        "LWS_LEADER_ADDRESS": f"{names.leader_service}.{namespace}",
        "LWS_GROUP_SIZE": str(size),
        "HEAD_SVC": names.leader_service,
        "WORKER_SVC": names.workers_service,
    }
    if not observed.backend.has_pod_network:
        values |= dict.fromkeys(("LWS_LEADER_ADDRESS", "HEAD_SVC", "WORKER_SVC"), _LOOPBACK)
    index = {"value": "0"} if leads else {"valueFrom": _POD_INDEX}
    ours: list[Json] = [{"name": name, "value": value} for name, value in values.items()]
    ours.append({"name": "LWS_WORKER_INDEX", **index})
    taken = {variable["name"] for variable in ours}

    pod = copy.deepcopy(pod)
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        # They come first, since $(NAME) is expanded only from earlier variables.
        container["env"] = ours + [each for each in container.get("env", ()) if each["name"] not in taken]
        if not observed.backend.has_pod_network:
            for key in container.keys() & {"command", "args"}:
                container[key] = [_HEAD_WITH_DOMAIN.sub(_LOOPBACK, word) for word in container[key]]
    return pod
