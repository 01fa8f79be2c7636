"""Reads a component's Deployment and pods for whether it serves, and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, cast

import msgspec

from slipway.api.job_state import Failure
from slipway.errors import format_path
from slipway.kube.objects import DEPLOYMENT, ChildWithStatus, Condition, Json, Pod, Record
from slipway.planning import diagnosis
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component
from slipway.serving.model_sources.fetcher import INITIALIZER
from slipway.serving.ports import front_container


class ConditionValue(NamedTuple):
    status: str
    reason: str = ""
    message: str = ""


TRUE = ConditionValue("True")

_NO_REPLICAS = ConditionValue("False", "NotReady", "it is scaled to zero; raise minReplicas")
# As the kubelet does. After that, an old crash would hide the present cause.
_FORGIVEN_AFTER = timedelta(minutes=10)
_FAILS_TO_START = (
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
)


class DeploymentGoal(NamedTuple):
    """What a component's Deployment is meant to be."""

    component: Component
    digest: str
    # On the pods of its template, and of no earlier one.
    revision: str
    pod: Json
    # None leaves the count to an autoscaler.
    replicas: int | None


class _DeploymentStatus(Record, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class ComponentHealth:
    # Whether requests are answered, by pods of any revision.
    serving: ConditionValue
    # Whether they are answered by the newest spec alone.
    latest: ConditionValue
    ready_pods: int
    failed_pods: int
    loading: bool
    # Of a pod of the newest revision.
    failure: Failure | None
    # When time alone could change this.
    expires_at: datetime | None


def pods_of(deployment: str, observed: Observed) -> list[Pod]:
    """Those that have neither ended nor been told to, newest first. An evicted pod is replaced at once."""
    pods = [
        pod
        for pod in observed.pods.values()
        if _belongs(pod, deployment) and not pod.metadata.deletion_timestamp and not pod.ended
    ]
    return sorted(
        pods, key=lambda pod: (str(pod.metadata.creation_timestamp), pod.metadata.name), reverse=True
    )


def available_replicas(deployment: str, observed: Observed) -> int:
    return _status(deployment, observed).available_replicas


def cannot_start(deployment: str, observed: Observed) -> bool:
    """Whether every pod is refused or keeps failing. One that is only loading its model is neither."""
    pods = pods_of(deployment, observed)
    if not pods:
        conditions = _status(deployment, observed).conditions
        return any(each.type == "ReplicaFailure" and each.status == "True" for each in conditions)
    return all(_fails_to_start(pod) for pod in pods)


def _fails_to_start(pod: Pod) -> bool:
    waits = (each.state.waiting for each in pod.containers)
    return not pod.ready and any(each and each.reason in _FAILS_TO_START for each in waits)


def _status(deployment: str, observed: Observed) -> _DeploymentStatus:
    child = cast(ChildWithStatus | None, observed.children.get(DEPLOYMENT, {}).get(deployment))
    return msgspec.convert(child.status if child else {}, _DeploymentStatus)


def assess(goal: DeploymentGoal, observed: Observed) -> ComponentHealth:
    name = goal.component.name
    child = observed.children.get(DEPLOYMENT, {}).get(name)
    status = _status(name, observed)
    mine = pods_of(name, observed)
    newest = [pod for pod in mine if pod.revision == goal.revision]
    failures = [failure for pod in newest if not pod.ready for failure in _failure(pod, observed.now)]

    current = bool(
        child
        and child.metadata.annotations.digest == goal.digest
        and status.observed_generation >= child.metadata.generation
    )
    if child is None:
        cause = ConditionValue("Unknown", "Deploying", f"creating the Deployment {name}")
    elif goal.replicas == 0:
        cause = _NO_REPLICAS
    else:
        in_the_way = next((pod for pod in mine if pod.ready and pod.revision != goal.revision), None)
        cause = _lack_of_room(goal, status, newest, in_the_way) or _cause(
            goal, status, newest or mine, failures
        )
    # Not the Available condition, which turns False whenever one replica is scaled to two.
    serving = TRUE if status.available_replicas else cause
    rolled_out = current and status.replicas == status.updated_replicas and any(pod.ready for pod in newest)
    if (
        serving is TRUE
        and not rolled_out
        and cause.status == "False"
        and not failures
        and cause.reason == "NotReady"
    ):
        cause = ConditionValue("Unknown", "Deploying", "an earlier revision serves while the newest starts")
    loading = any(
        each.name == INITIALIZER and each.state.running for pod in newest[:1] for each in pod.containers
    )
    return ComponentHealth(
        serving,
        serving if rolled_out else cause,
        sum(pod.ready for pod in mine),
        len(failures),
        loading,
        next(iter(failures), None),
        observed.now + _FORGIVEN_AFTER if failures else None,
    )


def _belongs(pod: Pod, deployment: str) -> bool:
    """A pod's owner is a ReplicaSet, whose name is its Deployment's and a hash."""
    owner = pod.metadata.controller
    return owner is not None and owner.name.rpartition("-")[0] == deployment


def _failure(pod: Pod, now: datetime) -> list[Failure]:
    initializers = {each.name for each in pod.status.init_container_statuses}
    for container in pod.containers:
        state = container.state
        if container.name in initializers and state.terminated and not state.terminated.exit_code:
            continue
        if state.running and now - (state.running.started_at or now) > _FORGIVEN_AFTER:
            continue
        if end := state.terminated or container.last_state.terminated:
            return [diagnosis.exit_of(pod, container, end, quote=True)]
    return []


def _refusal(status: _DeploymentStatus) -> Condition | None:
    return next(
        (each for each in status.conditions if each.type == "ReplicaFailure" and each.status == "True"), None
    )


def _lack_of_room(
    goal: DeploymentGoal, status: _DeploymentStatus, newest: Sequence[Pod], in_the_way: Pod | None
) -> ConditionValue | None:
    """A rolling update stops no pod until another is ready, so it never ends where there is room for one."""
    if in_the_way is None:
        return None
    advice = (
        f"the service's own earlier pod {in_the_way.metadata.name} holds its resources, such as GPUs, until"
        " the new ones are ready; if those are what is lacking, set"
        f" `{format_path((*goal.component.path, 'deploymentStrategy'))}: {{type: Recreate}}`,"
        " which stops the service while the new model loads"
    )
    for trouble in filter(None, map(diagnosis.trouble, newest)):
        if trouble.reason == "Unschedulable":
            return ConditionValue("False", trouble.reason, f"{trouble.message}; {advice}")
    if refused := _refusal(status):
        return ConditionValue("False", refused.reason, f"{refused.message}; {advice}")
    return None


def _cause(
    goal: DeploymentGoal, status: _DeploymentStatus, pods: Sequence[Pod], failures: list[Failure]
) -> ConditionValue:
    if refused := _refusal(status):
        return ConditionValue("False", refused.reason, refused.message)
    if failures:
        return ConditionValue("False", "ModelLoadFailed", str(failures[0]))
    if trouble := next(filter(None, map(diagnosis.trouble, pods)), None):
        return ConditionValue("False", trouble.reason, trouble.message)
    # Before the Deployment's own verdict, which gives up after ten minutes on a model that may need an hour.
    if pod := next((pod for pod in pods if not pod.ready), None):
        return ConditionValue("False", "NotReady", f"{pod.metadata.name} {_waiting_for(goal, pod)}")
    for each in status.conditions:
        if each.type == "Progressing" and each.status == "False":
            return ConditionValue("False", each.reason, each.message)
    return ConditionValue(
        "False", "NotReady", f"the Deployment {goal.component.name} has too few available pods"
    )


def _waiting_for(goal: DeploymentGoal, pod: Pod) -> str:
    if any(each.name == INITIALIZER and each.state.running for each in pod.containers):
        return "is fetching the model"
    if pod.status.phase != "Running":
        return "is starting"
    probe = front_container(goal.pod).get("readinessProbe", {})
    ports = [probe[action].get("port") for action in ("httpGet", "tcpSocket", "grpc") if action in probe]
    # With several containers, it may be another's probe.
    if ports and pod.revision == goal.revision and len(goal.pod["containers"]) == 1:
        return f"is running, but its readiness probe on port {ports[0]} does not pass"
    return "is running, but its readiness probe does not pass"
