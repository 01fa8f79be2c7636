"""Moves a Service to another target port without losing a request.

A Service sends to one port number on all its pods, so old and new pods cannot share it. It is therefore
pinned to the old pods while a full set of new ones starts beside them. One write then moves its selector and
its port together, and only after that may the old pods go.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.kserve import PortChange, ServicePort
from slipway.kube.objects import Deployment, Json, whole_seconds
from slipway.kube.pods import Pod

_NEVER = 2**31 - 1
# How long every node's kube-proxy, and any ingress controller, may need to learn that the Service has moved.
_TIME_TO_SPREAD = timedelta(seconds=10)


def next_step(
    before: PortChange | None,
    live: Deployment,
    ports: tuple[ServicePort, ...],
    pods: Sequence[Pod],
    target: PortChange,
    now: datetime,
) -> PortChange | None:
    """The ports and pod revisions that the Service should lead to, or None if no change is under way.

    `before` is the last pass's answer, `ports` are those of the live template, and `target`
    is where the Service must end up.
    """
    if before is None:
        if _for_requests(ports) <= _for_requests(target.ports):
            return None
        revisions = {pod.revision for pod in pods if pod.ready} or {live.revision}
        before = PortChange(ports, tuple(sorted(revisions)))
    old_pods = _ready_among(pods, before)
    new_pods = _ready_among(pods, target)
    if new_pods and all(pod.revision in target.revisions for pod in pods):
        # The last old pod has gone, so the change is over.
        return None
    if new_pods and set(target.revisions) <= set(before.revisions):
        # The Service leads to the new pods already.
        return replace(target, moved_at=before.moved_at)
    if new_pods and len(new_pods) >= min(len(old_pods), live.spec.replicas):
        # Enough new pods are ready to take all the requests.
        return replace(target, moved_at=whole_seconds(now))
    # Even if no old pod is ready now: one that was evicted or has crashed may be back before any new one.
    return before


def has_ready_pods(change: PortChange, pods: Sequence[Pod]) -> bool:
    """Whether there is anything to pin the Service to."""
    return bool(_ready_among(pods, change))


def selector_during(change: PortChange, pods: Sequence[Pod]) -> dict[str, str]:
    """The extra selector that pins the Service to one ReplicaSet.

    The Deployment's controller gives this label to each pod, and ends the ReplicaSet's name with its value.
    """
    owners = (pod.metadata.controller for pod in _ready_among(pods, change))
    hashes = Counter(sorted(owner.name.rpartition("-")[2] for owner in owners if owner))
    return {"pod-template-hash": hashes.most_common(1)[0][0]}


def deployment_fields_during(change: PortChange, revision: str, now: datetime) -> Json:
    """The fields that make a Deployment start a full set of new pods, and keep the old ones meanwhile."""
    fields: Json = {
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}
    }
    is_spreading = change.moved_at is not None and now < change.moved_at + _TIME_TO_SPREAD
    if revision not in change.revisions or is_spreading:
        # No old pod is removed until a new one has been ready for this long. The deadline must be longer.
        fields |= {"minReadySeconds": _NEVER - 1, "progressDeadlineSeconds": _NEVER}
    return fields


def must_finish_first(change: PortChange | None, pods: Sequence[Pod], now: datetime) -> bool:
    """Whether a further edit has to wait a moment.

    The pods that the Service has just moved to do not count as available yet, so another rollout would
    remove them first.
    """
    if change is None:
        return False
    has_old_pods = any(pod.revision not in change.revisions for pod in pods)
    return has_old_pods and next_moment(change, now) is not None


def next_moment(change: PortChange, now: datetime) -> datetime | None:
    """When the old pods may go, and then when a further edit no longer waits for that."""
    if change.moved_at is None:
        return None
    moments = (change.moved_at + _TIME_TO_SPREAD, change.moved_at + 2 * _TIME_TO_SPREAD)
    return next((moment for moment in moments if moment > now), None)


def _for_requests(ports: Sequence[ServicePort]) -> set[tuple[int, int]]:
    """The first port and any for gRPC, each with its target."""
    return {(port.port, port.target_port) for port in ports if port is ports[0] or port.is_grpc}


def _ready_among(pods: Sequence[Pod], change: PortChange) -> list[Pod]:
    return [pod for pod in pods if pod.ready and pod.revision in change.revisions]
