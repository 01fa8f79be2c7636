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
    resource: Resource
    judge: Callable[[SelectedObject], str] = lambda member: READY
    # Whoever may create an Application could otherwise have these deleted with it.
    adoptable: bool = True


def _verdict(ready: object) -> str:
    return READY if ready else IN_PROGRESS


def _condition(member: SelectedObject, kind: str) -> Json:
    return next((each for each in member.status.get("conditions") or () if each.get("type") == kind), {})


def _holds(member: SelectedObject, kind: str) -> bool:
    return _condition(member, kind).get("status") == "True"


def _all_equal(member: SelectedObject, wanted: int, *counts: str) -> bool:
    current = member.status.get("observedGeneration") == member.metadata.generation
    return current and all(member.status.get(count, 0) == wanted for count in counts)


def _replicated(member: SelectedObject) -> str:
    complete = _all_equal(member, member.spec.replicas, "replicas", "readyReplicas", "availableReplicas")
    return _verdict(complete and not _holds(member, "ReplicaFailure"))


def _deployment(member: SelectedObject) -> str:
    if _condition(member, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return FAILED
    return _verdict(
        _replicated(member) == READY and member.status.get("updatedReplicas", 0) == member.spec.replicas
    )


def _stateful_set(member: SelectedObject) -> str:
    return _verdict(_all_equal(member, member.spec.replicas, "replicas", "readyReplicas", "currentReplicas"))


def _daemon_set(member: SelectedObject) -> str:
    return _verdict(
        _all_equal(member, member.status.get("desiredNumberScheduled", 0), "numberReady", "numberAvailable")
    )


def _pod(member: SelectedObject) -> str:
    phase = member.status.get("phase")
    return FAILED if phase == "Failed" else _verdict(phase == "Succeeded" or _holds(member, "Ready"))


def _service(member: SelectedObject) -> str:
    entries = member.status.get("loadBalancer", {}).get("ingress", ())
    return _verdict(
        member.spec.type != "LoadBalancer"
        or (entries and all(each.get("ip") or each.get("hostname") for each in entries))
    )


def _budget(member: SelectedObject) -> str:
    return _verdict(
        _all_equal(member, 0)
        and member.status.get("currentHealthy", 0) >= member.status.get("desiredHealthy", 0)
    )


def _job(member: SelectedObject) -> str:
    if _holds(member, "Failed") or _holds(member, "FailureTarget"):
        return FAILED
    return _verdict(_holds(member, "Complete") or member.status.get("ready"))


def _claim(member: SelectedObject) -> str:
    return _verdict(member.status.get("phase") == "Bound")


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
    MemberKind(Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"), _budget),
    MemberKind(BATCH_JOB, _job),
    MemberKind(Resource("batch/v1", "CronJob", "cronjobs")),
    MemberKind(INGRESS),
    MemberKind(AUTOSCALER),
    MemberKind(ROLE, adoptable=False),
    MemberKind(ROLE_BINDING, adoptable=False),
]
BUILT_IN: Mapping[tuple[str, str], MemberKind] = {
    (each.resource.group, each.resource.kind): each for each in _ALL
}
