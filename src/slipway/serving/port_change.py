"""Moves a Service to another target port without losing a request.

A Service sends to one port number on all its pods, so old and new pods cannot share it. It is therefore
pinned to the old pods while a full set of new ones starts beside them. One write then moves its selector and
its port together, and only after that may the old pods go.
"""

from collections import Counter
from collections.abc import Sequence

from slipway.api.objects import Deployment, Json, Pod
from slipway.api.services import PortChange
from slipway.serving.ports import service_ports

_NEVER = 2**31 - 1
# For every node's kube-proxy, and any ingress controller, to hear that the Service has moved.
_SECONDS_TO_SPREAD = 10


def next_step(
    before: PortChange | None, live: Deployment, pods: Sequence[Pod], target: PortChange
) -> PortChange | None:
    """Where the Service is to lead, if not simply to all `pods`. `target` is where it must end up."""
    if before is None:
        ports = service_ports(live.template["spec"], live.metadata.name)
        if ports[0].target_port == target.ports[0].target_port:
            return None
        before = PortChange(ports, tuple(sorted({pod.revision for pod in pods if pod.ready})))
    if all(pod.revision in target.revisions for pod in pods):
        return None
    old, new = _ready_among(pods, before), _ready_among(pods, target)
    if new and len(new) >= min(len(old), live.spec.replicas):
        return target
    return before if old else None


def selector_during(change: PortChange, pods: Sequence[Pod]) -> dict[str, str]:
    """The Deployment's controller gives this label to each pod, and ends its ReplicaSet's name with it."""
    owners = (pod.metadata.controller for pod in _ready_among(pods, change))
    hashes = Counter(sorted(owner.name.rpartition("-")[2] for owner in owners if owner))
    return {"pod-template-hash": hashes.most_common(1)[0][0]}


def deployment_fields_during(change: PortChange, revision: str) -> Json:
    # An old pod is removed once a new one has been ready for this long.
    has_moved = revision in change.revisions
    return {
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "minReadySeconds": _SECONDS_TO_SPREAD if has_moved else _NEVER - 1,
        "progressDeadlineSeconds": _NEVER,
    }


def _ready_among(pods: Sequence[Pod], change: PortChange) -> list[Pod]:
    return [pod for pod in pods if pod.ready and pod.revision in change.revisions]
