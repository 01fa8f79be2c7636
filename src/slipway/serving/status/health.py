"""Reads from a component's Deployment and pods whether it serves, and if it does not, why."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, cast

import msgspec

from slipway.api.job_state import Failure
from slipway.errors import FieldPath, format_path
from slipway.kube.objects import DEPLOYMENT, STATEFUL_SET, ChildWithStatus, Deployment, Json, Record
from slipway.kube.pods import Condition, Pod
from slipway.planning import diagnosis, obstacles, probe_events
from slipway.planning.observed import Observed
from slipway.serving.model_sources.fetcher import INITIALIZER
from slipway.serving.names import OTHER_SLOT
from slipway.serving.ports import front_container
from slipway.serving.status.conditions import TRUE, ConditionValue

_NO_REPLICAS = ConditionValue("False", "NotReady", "it is scaled to zero; raise minReplicas")
# The kubelet forgets a crash after this long too. An older one would hide the present cause.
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

    name: str
    # Where its component is written, for messages.
    path: FieldPath
    # Of the whole Deployment. The live one carries it once it has been applied.
    digest: str
    # Marks the pods of this template, and tells them from those of earlier templates.
    revision: str
    pod: Json
    # None leaves the count to an autoscaler.
    replicas: int | None
    # A gateway holds its requests and wakes it, so it counts as serving even with no pod.
    can_sleep: bool = False


class _DeploymentStatus(Record, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class ComponentHealth:
    """How the pods of one predictor or transformer are doing."""

    # Whether requests are answered, by pods of any revision.
    serving: ConditionValue
    # Whether they are answered by the newest spec alone.
    latest: ConditionValue
    ready_pods: int
    failed_pods: int
    # Whether the newest pod is still fetching the model.
    loading: bool
    # Why a pod of the newest revision crashed, if one did.
    failure: Failure | None
    # When to look again, since a failure is forgotten after a time, and a slow start is examined.
    expires_at: datetime | None
    # Its owner has asked for no replicas.
    is_switched_off: bool = False
    is_asleep: bool = False
    # What a model that was asleep is now waiting for. Empty if it is not waking.
    waking: str = ""


def pods_of(deployment: str, observed: Observed) -> list[Pod]:
    """The Deployment's pods, newest first.

    Those that have ended or are being deleted are left out, since they are replaced at once.
    """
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
        return _replica_failure(_status(deployment, observed)) is not None
    return all(_fails_to_start(pod) for pod in pods)


def _fails_to_start(pod: Pod) -> bool:
    reasons = [container.state.waiting.reason for container in pod.containers if container.state.waiting]
    return not pod.ready and any(reason in _FAILS_TO_START for reason in reasons)


def _status(deployment: str, observed: Observed) -> _DeploymentStatus:
    child = cast(ChildWithStatus | None, observed.children.get(DEPLOYMENT, {}).get(deployment))
    return msgspec.convert(child.status if child else {}, _DeploymentStatus)


def assess(goal: DeploymentGoal, observed: Observed) -> ComponentHealth:
    """Compare a component's Deployment and pods with what they are meant to be."""
    name = goal.name
    child = observed.children.get(DEPLOYMENT, {}).get(name)
    status = _status(name, observed)
    pods, look_again_at = _with_events(goal, pods_of(name, observed), observed)
    newest = [pod for pod in pods if pod.revision == goal.revision]
    failures = [failure for pod in newest if not pod.ready and (failure := _failure(pod, observed.now))]

    is_at_zero = isinstance(child, Deployment) and child.spec.replicas == 0

    # The reason to give if the component turns out not to be ready.
    if child is None:
        cause = ConditionValue("Unknown", "Deploying", f"creating the Deployment {name}")
    elif goal.replicas == 0:
        cause = _NO_REPLICAS
    elif is_at_zero:
        cause = ConditionValue("False", "NotReady", f"the Deployment {name} is scaled to zero")
    elif lack_of_room := _lack_of_room(goal, status, newest, pods):
        cause = lack_of_room
    else:
        cause = _why_not_ready(goal, status, newest or pods, failures, observed)
    # The Available condition is of no use here: it turns False whenever one replica is scaled to two.
    serving = TRUE if status.available_replicas else cause

    is_applied = (
        child is not None
        and child.metadata.annotations.digest == goal.digest
        and status.observed_generation >= child.metadata.generation
    )
    is_only_starting = cause.status == "False" and cause.reason == "NotReady" and not failures
    rests = goal.can_sleep and (is_at_zero or (is_only_starting and serving is not TRUE))
    if rests:
        serving = TRUE
        latest = TRUE
    elif is_applied and status.replicas == status.updated_replicas and any(pod.ready for pod in newest):
        latest = serving
    elif serving is TRUE and is_only_starting:
        latest = ConditionValue("Unknown", "Deploying", "an earlier revision serves while the newest starts")
    else:
        latest = cause
    forgiven_at = observed.now + _FORGIVEN_AFTER if failures else None
    return ComponentHealth(
        serving=serving,
        latest=latest,
        ready_pods=sum(pod.ready for pod in pods),
        failed_pods=len(failures),
        loading=bool(newest) and is_fetching(newest[0]),
        failure=failures[0] if failures else None,
        expires_at=min(filter(None, [forgiven_at, look_again_at]), default=None),
        is_switched_off=goal.replicas == 0,
        is_asleep=rests and is_at_zero,
        waking=cause.message if rests and not is_at_zero else "",
    )


class PodsReport(NamedTuple):
    """How some pods of one template are doing."""

    # The reason to give if they turn out not to be ready.
    cause: ConditionValue
    failures: list[Failure]
    look_again_at: datetime | None


def report_on(goal: DeploymentGoal, pods: Sequence[Pod], observed: Observed) -> PodsReport:
    explained, look_again_at = _with_events(goal, pods, observed)
    failures = [failure for pod in explained if not pod.ready and (failure := _failure(pod, observed.now))]
    moments = [look_again_at, observed.now + _FORGIVEN_AFTER if failures else None]
    cause = _why_not_ready(goal, _status(goal.name, observed), explained, failures, observed)
    return PodsReport(cause, failures, min(filter(None, moments), default=None))


def _with_events(
    goal: DeploymentGoal, pods: Sequence[Pod], observed: Observed
) -> tuple[list[Pod], datetime | None]:
    """The same pods with what only their events say of them, and when to look again."""
    if not pods:
        return [], None
    namespace = pods[0].metadata.namespace
    examined = obstacles.examine({pod.metadata.name: pod for pod in pods}, observed, namespace)
    probed = probe_events.probed_containers(goal.pod)
    explained = []
    for pod in examined.pods.values():
        if not pod.ready and probe_events.has_an_unexplained_end(pod, probed):
            all_kills = observed.lookup.kill_events(namespace)
            kills = [event for event in all_kills if event.involved_object.uid == pod.metadata.uid]
            pod = probe_events.with_kills(pod, probed, kills)
        explained.append(pod)
    return explained, examined.look_again_at


def is_fetching(pod: Pod) -> bool:
    return any(container.name == INITIALIZER and container.state.running for container in pod.containers)


def _belongs(pod: Pod, deployment: str) -> bool:
    """A pod's owner is a ReplicaSet, whose name is its Deployment's and a hash."""
    owner = pod.metadata.controller
    return (
        owner is not None and owner.kind != STATEFUL_SET.kind and owner.name.rpartition("-")[0] == deployment
    )


def _failure(pod: Pod, now: datetime) -> Failure | None:
    """The recent exit of one of the pod's containers, if there was one."""
    initializers = {container.name for container in pod.status.init_container_statuses}
    for container in pod.containers:
        state = container.state
        if container.name in initializers and state.terminated and not state.terminated.exit_code:
            continue
        if state.running and now - (state.running.started_at or now) > _FORGIVEN_AFTER:
            continue
        if end := state.terminated or container.last_state.terminated:
            return diagnosis.exit_of(pod, container, end, quote=True)
    return None


def _replica_failure(status: _DeploymentStatus) -> Condition | None:
    """The condition that says why pods cannot be created, such as a quota that is used up."""
    for condition in status.conditions:
        if condition.type == "ReplicaFailure" and condition.status == "True":
            return condition
    return None


def _lack_of_room(
    goal: DeploymentGoal, status: _DeploymentStatus, newest: Sequence[Pod], pods: Sequence[Pod]
) -> ConditionValue | None:
    """Explain a rollout that may be stuck behind the service's own old pod.

    A rolling update stops no pod until a new one is ready, so it never ends where only one pod fits.
    """
    old_pod = next((pod for pod in pods if pod.ready and pod.revision != goal.revision), None)
    if old_pod is None:
        return None
    advice = (
        f"the service's own earlier pod {old_pod.metadata.name} holds its resources, such as GPUs, until"
        " the new ones are ready; if those are what is lacking, set"
        f" `{format_path((*goal.path, 'deploymentStrategy'))}: {{type: Recreate}}`,"
        " which stops the service while the new model loads"
    )
    for trouble in filter(None, map(diagnosis.trouble, newest)):
        if trouble.reason == "Unschedulable":
            return ConditionValue("False", trouble.reason, f"{trouble.message}; {advice}")
    if refused := _replica_failure(status):
        return ConditionValue("False", refused.reason, f"{refused.message}; {advice}")
    return None


def _why_not_ready(
    goal: DeploymentGoal,
    status: _DeploymentStatus,
    pods: Sequence[Pod],
    failures: list[Failure],
    observed: Observed,
) -> ConditionValue:
    if refused := _replica_failure(status):
        return ConditionValue("False", refused.reason, refused.message)
    if failures:
        return ConditionValue("False", "ModelLoadFailed", str(failures[0]))
    troubles = list(filter(None, map(diagnosis.trouble, pods)))
    if trouble := next((trouble for trouble in troubles if trouble.warning), None):
        return ConditionValue("False", trouble.reason, trouble.message)
    if troubles:
        return ConditionValue("False", "NotReady", troubles[0].message)
    # This comes before the Progressing condition, which gives up after ten minutes. A model may need an hour.
    if pod := next((pod for pod in pods if not pod.ready), None):
        return ConditionValue("False", "NotReady", f"{pod.metadata.name} {_waiting_for(goal, pod, observed)}")
    for condition in status.conditions:
        # If there are pods, all are ready, and the Deployment's status has yet to catch up with that.
        if condition.type == "Progressing" and condition.status == "False" and not pods:
            return ConditionValue("False", condition.reason, condition.message)
    return ConditionValue("False", "NotReady", f"the Deployment {goal.name} has too few available pods")


def _waiting_for(goal: DeploymentGoal, pod: Pod, observed: Observed) -> str:
    if is_fetching(pod):
        return "is fetching the model"
    if pod.status.phase != "Running":
        return "is starting"
    probe = front_container(goal.pod).get("readinessProbe", {})
    ports = [probe[action].get("port") for action in ("httpGet", "tcpSocket", "grpc") if action in probe]
    # Where pods share one machine's ports, each but a component's first has been moved to others.
    is_first = pod.metadata.name == goal.name and not goal.name.endswith(OTHER_SLOT)
    has_planned_ports = observed.backend.has_pod_network or is_first
    # With several containers, it may be another's probe.
    if ports and has_planned_ports and pod.revision == goal.revision and len(goal.pod["containers"]) == 1:
        return f"is running, but its readiness probe on port {ports[0]} does not pass"
    return "is running, but its readiness probe does not pass"
