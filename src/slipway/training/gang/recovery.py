"""Restarting as a gang, and noticing a gang that never starts or has stalled."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery
from slipway.kube import katib
from slipway.kube.pods import Pod, PodStatus
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.model import Gang, OnFailure, Phase, Reason, Role, Transition
from slipway.training.gang.replicas import ReplicaStates, are_up, main_status
from slipway.training.gang.timing import later, pause_after


class AttemptFailure(NamedTuple):
    """Why an attempt cannot go on: a sentence, and the replica's failure if there is one."""

    cause: str
    failure: Failure | None = None
    reason: Reason = Reason.REPLICA


def judged_by_main_container(gang: Gang, pods: Mapping[str, Pod]) -> Mapping[str, Pod]:
    """Show a pod as ended once its main container has, though a sidecar may keep it running."""
    judged = dict(pods)
    for replica in gang.replicas():
        if replica.name in pods and replica.role.pod_restart_policy != "Always":
            judged[replica.name] = _as_its_main_container(pods[replica.name], replica.role)
    return judged


def _as_its_main_container(pod: Pod, role: Role) -> Pod:
    main = main_status(role, pod)
    end = main.state.terminated
    if not end or (end.failed and role.pod_restart_policy != "Never"):
        # It is running, or the kubelet will restart it.
        return pod
    if not end.failed and katib.is_collecting(pod):
        return pod
    ends = [container.state.terminated for container in pod.containers]
    if pod.status.phase == "Running" and len(ends) > 1 and all(each and not each.failed for each in ends):
        # The kubelet is about to call it Succeeded. If we stopped it first, it would show as Failed.
        return pod
    stopped = pod.status.reason or diagnosis.disrupted(pod)
    if stopped and not diagnosis.deleted_after(pod, end):
        # It may only have answered a signal.
        return pod
    status = PodStatus("Failed" if end.failed else "Succeeded", container_statuses=(main,))
    return Pod(replace(pod.metadata, deletion_grace_period_seconds=0), status)


def is_between_attempts(replicas: ReplicaStates, recovery: Recovery, now: datetime) -> bool:
    """Whether the last attempt's pods are still leaving, or the pause before a restart is not over."""
    return bool(replicas.stragglers) or (recovery.not_before is not None and now < recovery.not_before)


def record_milestones(gang: Gang, replicas: ReplicaStates, old: Recovery, now: datetime) -> Recovery:
    """Note when this attempt began, and how far it has come. Only a job that needs this stores it."""
    is_needed = gang.restarts_together or gang.start_timeout or gang.stall_timeout
    if not is_needed or is_between_attempts(replicas, old, now):
        return old
    last_end = None
    if gang.stall_timeout:
        ends = [diagnosis.end_time(pod) for _, pod in replicas.newly_succeeded + replicas.failed]
        last_end = max(filter(None, [old.last_end, *ends]), default=None)
    running_at = old.running_at
    if not running_at and are_up(replicas.counts_by_role.values()):
        running_at = now
    launched = _launched(gang, replicas, old)
    return replace(
        old, last_end=last_end, began_at=old.began_at or now, running_at=running_at, launched=launched
    )


def _launched(gang: Gang, replicas: ReplicaStates, old: Recovery) -> dict[str, int]:
    """For each role, how many of its replicas have been seen to exist together."""
    incomplete = {replica.role.name for replica in replicas.without_a_pod()}
    complete = {role.name: len(role.pods) for role in gang.roles if role.name not in incomplete}
    # After scaling down and up again, the replicas that come back are new ones, not lost ones.
    seen_before = {
        role.name: min(old.launched[role.name], len(role.pods))
        for role in gang.roles
        if role.name in old.launched
    }
    return seen_before | complete


def failure_to_restart_for(gang: Gang, replicas: ReplicaStates, job_state: JobState) -> Failure | None:
    """The first failure or loss in a gang that restarts together."""
    if not gang.restarts_together:
        return None
    # A role that prepares for the others has no peers yet, so it is retried alone.
    retried_alone = gang.preparations()
    # So is a pod that a node turned away, since it never met its peers.
    turned_away = {name for name, retry in job_state.retries.items() if retry.rejections}
    # A pod that has simply gone has no time of failure, but it is why its peers failed.
    for replica in replicas.without_a_pod():
        had_a_pod = replica.number < job_state.recovery.launched.get(replica.role.name, 0)
        if had_a_pod and replica.role.name not in retried_alone and replica.name not in turned_away:
            return Failure(replica.name, "has gone")
    failed = (
        pod for replica, pod in replicas.failed_after_starting() if replica.role.name not in retried_alone
    )
    return diagnosis.earliest(map(diagnosis.failure_of, failed))


def start_due(gang: Gang, recovery: Recovery) -> datetime | None:
    """When the start timeout runs out. None once every replica has run."""
    if not recovery.began_at or recovery.running_at:
        return None
    return later(recovery.began_at, gang.start_timeout)


def stall_due(
    gang: Gang, replicas: ReplicaStates, recovery: Recovery, log_activity: LogActivity | None
) -> datetime | None:
    """When the gang will have been silent for too long, going by what is known of its output."""
    if not gang.stall_timeout or not recovery.began_at or not _should_be_logging(replicas, recovery):
        return None
    # Only main containers count: a sidecar that keeps restarting is no sign of life.
    runs = (main_status(replica.role, pod).state.running for replica, pod in replicas.alive)
    signs_of_life = [
        recovery.running_at or recovery.began_at,
        recovery.last_end,
        *(run.started_at for run in runs if run),
        log_activity.last_line_at if log_activity else None,
    ]
    return later(max(filter(None, signs_of_life)), gang.stall_timeout)


def _should_be_logging(replicas: ReplicaStates, recovery: Recovery) -> bool:
    """Replicas are rightly silent while they wait for their peers to start."""
    counts_by_role = replicas.counts_by_role
    if not any(counts.running for counts in counts_by_role.values()):
        return False
    if recovery.running_at:
        return True
    return are_up(counts for name, counts in counts_by_role.items() if name not in replicas.waiting_roles)


def after_attempt_failure(
    gang: Gang, job_state: JobState, attempt_failure: AttemptFailure, now: datetime
) -> Transition:
    """Begin a new attempt, or fail the job."""
    job_state = replace(job_state, first_failure=job_state.first_failure or attempt_failure.failure)
    if any(role.on_failure is OnFailure.FAIL for role in gang.roles):
        return give_up(job_state, attempt_failure, attempt_failure.reason)
    used = job_state.recovery.restarts + sum(retry.failures for retry in job_state.retries.values())
    if gang.retry_limit is not None and used >= gang.retry_limit:
        cause = attempt_failure.cause
        if gang.retry_limit:
            cause = f"reached the backoff limit of {gang.retry_limit}; last, {cause}"
        return give_up(job_state, attempt_failure._replace(cause=cause), Reason.RETRIES)
    prepared = {name: job_state.succeeded[name] for name in gang.preparations() & job_state.succeeded.keys()}
    return restart(gang, replace(job_state, succeeded=prepared), attempt_failure, now)


def give_up(job_state: JobState, attempt_failure: AttemptFailure, reason: Reason) -> Transition:
    """Fail the job."""
    fatal = attempt_failure.failure if attempt_failure.failure != job_state.first_failure else None
    job_state = replace(job_state, message=attempt_failure.cause, fatal_failure=fatal)
    return Transition(Phase.FAILED, job_state, reason)


def restart(
    gang: Gang,
    job_state: JobState,
    attempt_failure: AttemptFailure,
    now: datetime,
    *,
    is_counted: bool = True,
) -> Transition:
    """Begin a new attempt. Every replica runs again, except those that `job_state` lists as succeeded."""
    restarts = job_state.recovery.restarts + 1
    forgiven = job_state.recovery.forgiven
    if not is_counted:
        forgiven += 1
    message = f"{attempt_failure.cause}; restarting every replica (restart {restarts})"
    # A role's own retry limit applies to each attempt afresh.
    start_afresh = {name for role in gang.roles if role.role_limits for name in role.pods}
    job_state = replace(
        job_state,
        message=message,
        attempt=job_state.attempt + 1,
        dismissed=(),
        retries={name: retry for name, retry in job_state.retries.items() if name not in start_afresh},
        recovery=Recovery(restarts, forgiven, cause=message, not_before=later(now, pause_after(restarts))),
    )
    return Transition(Phase.RESTARTING, job_state)
