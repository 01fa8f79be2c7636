"""The kinds that an Application may group, and when an object of each is ready."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from slipway.kube.objects import (
    AUTOSCALER,
    BATCH_JOB,
    CLAIM,
    CONFIG_MAP,
    DEPLOYMENT,
    INGRESS,
    POD,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Resource,
    SelectedObject,
)

READY = "Ready"
IN_PROGRESS = "InProgress"
FAILED = "Failed"


class MemberKind(NamedTuple):
    """A kind that an Application may group, and how to tell whether an object of it is ready."""

    resource: Resource
    # Returns READY, IN_PROGRESS or FAILED.
    judge: Callable[[SelectedObject], str] = lambda member: READY
    # False where adoption would let anyone who may create an Application have such objects deleted with it.
    adoptable: bool = True


def _ready_if(ready: object) -> str:
    return READY if ready else IN_PROGRESS


def _condition(member: SelectedObject, kind: str) -> Json:
    return next((each for each in member.status.get("conditions") or () if each.get("type") == kind), {})


def _is_true(member: SelectedObject, kind: str) -> bool:
    return _condition(member, kind).get("status") == "True"


def _counts_are(member: SelectedObject, wanted: int, *counts: str) -> bool:
    """Whether the status is up to date with the spec, and each of its fields `counts` equals `wanted`."""
    current = member.status.get("observedGeneration") == member.metadata.generation
    return current and all(member.status.get(count, 0) == wanted for count in counts)


def _replicated(member: SelectedObject) -> str:
    complete = _counts_are(member, member.spec.replicas, "replicas", "readyReplicas", "availableReplicas")
    return _ready_if(complete and not _is_true(member, "ReplicaFailure"))


def _deployment(member: SelectedObject) -> str:
    if _condition(member, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return FAILED
    return _ready_if(
        _replicated(member) == READY and member.status.get("updatedReplicas", 0) == member.spec.replicas
    )


def _stateful_set(member: SelectedObject) -> str:
    return _ready_if(
        _counts_are(member, member.spec.replicas, "replicas", "readyReplicas", "currentReplicas")
    )


def _daemon_set(member: SelectedObject) -> str:
    return _ready_if(
        _counts_are(member, member.status.get("desiredNumberScheduled", 0), "numberReady", "numberAvailable")
    )


def _pod(member: SelectedObject) -> str:
    phase = member.status.get("phase")
    if phase == "Failed":
        return FAILED
    return _ready_if(phase == "Succeeded" or _is_true(member, "Ready"))


def _service(member: SelectedObject) -> str:
    entries = member.status.get("loadBalancer", {}).get("ingress", ())
    return _ready_if(
        member.spec.type != "LoadBalancer"
        or (entries and all(entry.get("ip") or entry.get("hostname") for entry in entries))
    )


def _disruption_budget(member: SelectedObject) -> str:
    return _ready_if(
        _counts_are(member, 0)
        and member.status.get("currentHealthy", 0) >= member.status.get("desiredHealthy", 0)
    )


def _job(member: SelectedObject) -> str:
    if _is_true(member, "Failed") or _is_true(member, "FailureTarget"):
        return FAILED
    return _ready_if(_is_true(member, "Complete") or member.status.get("ready"))


def _claim(member: SelectedObject) -> str:
    return _ready_if(member.status.get("phase") == "Bound")


_ALL = [
    MemberKind(DEPLOYMENT, _deployment),
    MemberKind(Resource("apps/v1", "StatefulSet", "statefulsets"), _stateful_set),
    MemberKind(Resource("apps/v1", "ReplicaSet", "replicasets"), _replicated),
    MemberKind(Resource("apps/v1", "DaemonSet", "daemonsets"), _daemon_set),
    MemberKind(Resource("v1", "ReplicationController", "replicationcontrollers"), _replicated),
    MemberKind(POD, _pod),
    MemberKind(SERVICE, _service),
    MemberKind(CLAIM, _claim),
    MemberKind(CONFIG_MAP),
    MemberKind(SERVICE_ACCOUNT),
    MemberKind(Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"), _disruption_budget),
    MemberKind(BATCH_JOB, _job),
    MemberKind(Resource("batch/v1", "CronJob", "cronjobs")),
    MemberKind(INGRESS),
    MemberKind(AUTOSCALER),
    MemberKind(ROLE, adoptable=False),
    MemberKind(ROLE_BINDING, adoptable=False),
]
BUILT_IN: Mapping[tuple[str, str], MemberKind] = {
    (kind.resource.group, kind.resource.kind): kind for kind in _ALL
}
