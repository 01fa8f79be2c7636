"""Reads from a component's groups whether it serves, and if it does not, why."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.api.kserve import FREEZE
from slipway.kube.objects import DEPLOYMENT, STATEFUL_SET
from slipway.kube.pods import Pod
from slipway.planning.observed import Observed
from slipway.serving.deployment.groups.lifecycle import GroupGoal, ObservedGroup
from slipway.serving.model_server import GroupWorkers, ServerComponent
from slipway.serving.status import health
from slipway.serving.status.conditions import TRUE, ConditionValue
from slipway.serving.status.health import ComponentHealth, DeploymentGoal

_NO_GROUPS = ConditionValue("False", "NotReady", "it is scaled to zero; raise its replicas")
_REPLACED = "GroupReplaced"


class _GroupHealth(NamedTuple):
    cause: ConditionValue
    failures: Sequence[Failure] = ()
    look_again_at: datetime | None = None


def assess_groups(
    goal: GroupGoal,
    groups: Sequence[ObservedGroup],
    served: ServerComponent,
    workers: GroupWorkers,
    observed: Observed,
) -> ComponentHealth:
    """A group counts as one replica, which is ready when all its pods are."""
    unready = [group for group in groups if not group.is_ready]
    found = [_examine(group, served, workers, observed) for group in unready]
    failures = [failure for each in found for failure in each.failures]
    causes = sorted(
        (each.cause for each in found), key=lambda cause: cause.reason in ("NotReady", "Deploying")
    )
    ready = len(groups) - len(unready)

    latest = causes[0] if causes else TRUE
    if not groups:
        latest = _NO_GROUPS
    elif not causes and any(group.state.is_outdated for group in groups):
        latest = ConditionValue("Unknown", "AutoUpdateDisabled", f"changes wait until {FREEZE} is removed")
    serving = TRUE if ready else latest
    if ready and latest.reason == "NotReady":
        message = f"{ready} of {goal.count} groups answer; {latest.message}"
        latest = ConditionValue("Unknown", "Deploying", message)
    moments = [*(each.look_again_at for each in found), *(group.wake_at for group in unready)]
    return ComponentHealth(
        serving=serving,
        latest=latest,
        ready_pods=ready,
        failed_pods=sum(bool(each.failures) for each in found),
        loading=any(health.is_fetching(pod) for group in unready for pod in group.pods),
        failure=failures[0] if failures else None,
        expires_at=min(filter(None, moments), default=None),
        is_switched_off=not groups,
    )


def _examine(
    group: ObservedGroup, served: ServerComponent, workers: GroupWorkers, observed: Observed
) -> _GroupHealth:
    state = group.state
    if state.replace_at is None:
        starting = _examine_pods(group, served, workers, observed)
        if not state.cause or starting.cause.reason not in ("NotReady", "Deploying"):
            return starting
        message = f"{starting.cause.message}; the group was replaced because {state.cause}"
        return starting._replace(cause=starting.cause._replace(message=message))
    if group.is_being_deleted:
        message = f"all pods of group {group.index} are being replaced, because {state.cause}"
        reason = "NotReady" if state.is_outdated else _REPLACED
        return _GroupHealth(ConditionValue("False", reason, message))
    # It was lost before it was ready, and its pods are kept for a while.
    failures = _examine_pods(group, served, workers, observed).failures
    message = f"{state.cause}; all pods of group {group.index} will be replaced"
    return _GroupHealth(
        ConditionValue("False", "ModelLoadFailed" if failures else _REPLACED, message), failures
    )


def _examine_pods(
    group: ObservedGroup, served: ServerComponent, workers: GroupWorkers, observed: Observed
) -> _GroupHealth:
    names = group.names
    leaders = [pod for pod in group.pods if not _is_a_worker(pod)]
    parts = [
        (DeploymentGoal(names.leader, served.component.path, "", "", served.template["spec"], 1), leaders),
        (
            DeploymentGoal(names.workers, workers.path, "", "", workers.template["spec"], None),
            [pod for pod in group.pods if _is_a_worker(pod)],
        ),
    ]
    reports = [health.report_on(goal, pods, observed) for goal, pods in parts]
    failures = [failure for report in reports for failure in report.failures]
    # A peer's exit follows from the first.
    failures.sort(key=lambda failure: failure.time or observed.now)
    look_again_at = min(filter(None, (report.look_again_at for report in reports)), default=None)

    if failures:
        return _GroupHealth(
            ConditionValue("False", "ModelLoadFailed", str(failures[0])), failures, look_again_at
        )
    # A leader is unready until its workers have come, so what holds them up says more.
    causes = [report.cause for report, (_, pods) in zip(reports, parts, strict=True) if _has_unready(pods)]
    causes.reverse()
    if not leaders:
        exists = names.leader in observed.children.get(DEPLOYMENT, ())
        causes.append(reports[0].cause if exists else _creating(names.leader))
    if len(group.pods) - len(leaders) < group.state.size - 1:
        causes.insert(0, _missing_workers(group, observed))
    causes.append(ConditionValue("False", "NotReady", f"the pods of group {group.index} are starting"))
    cause = min(causes, key=lambda each: each.reason in ("NotReady", "Deploying"))
    return _GroupHealth(cause, (), look_again_at)


def _is_a_worker(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and owner.kind == STATEFUL_SET.kind


def _has_unready(pods: Sequence[Pod]) -> bool:
    return not all(pod.ready for pod in pods)


def _creating(name: str) -> ConditionValue:
    return ConditionValue("Unknown", "Deploying", f"creating {name}")


def _missing_workers(group: ObservedGroup, observed: Observed) -> ConditionValue:
    """A StatefulSet has no condition for a pod that was refused, as by a quota. Only its events say so."""
    name = group.names.workers
    stateful_set = observed.children.get(STATEFUL_SET, {}).get(name)
    if stateful_set is None:
        return _creating(name)
    events = observed.lookup.events_about(STATEFUL_SET, stateful_set.metadata.namespace, name)
    own = [event for event in events if event.involved_object.uid == stateful_set.metadata.uid]
    newest = max(own, key=lambda event: event.order, default=None)
    if newest and newest.reason == "FailedCreate":
        return ConditionValue("False", newest.reason, newest.message)
    return ConditionValue("False", "NotReady", f"the StatefulSet {name} has too few pods")
