"""Restarting as a gang, and noticing a gang that never starts or has stalled."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery
from slipway.kube.objects import Pod, PodStatus
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.model import Gang, OnFailure, Phase, Reason, Role, Transition
from slipway.training.gang.replicas import ReplicaStates, are_up, main_status
from slipway.training.gang.timing import later, pause_after


class AttemptFailure(NamedTuple):
    """Something that ends an attempt."""

    cause: str
    failure: Failure | None = None
    reason: Reason = Reason.REPLICA


def judged_by_main_container(gang: Gang, pods: Mapping[str, Pod]) -> Mapping[str, Pod]:
    """Show a pod as ended once its main container has, though a sidecar may keep it running."""
    return dict(pods) | {
        replica.name: _as_its_main_container(pod, replica.role)
        for replica in gang.replicas()
        if (pod := pods.get(replica.name)) and replica.role.pod_restart_policy != "Always"
    }


def _as_its_main_container(pod: Pod, role: Role) -> Pod:
    main = tuple(each for each in pod.status.container_statuses if each.name == role.main_container)
    end = main[0].state.terminated if main else None
    if not end or (end.failed and role.pod_restart_policy != "Never"):
        return pod
    stopped = pod.status.reason or diagnosis.disrupted(pod)
    if stopped and not diagnosis.deleted_after(pod, end):
        # It may only have answered a signal.
        return pod
    status = PodStatus("Failed" if end.failed else "Succeeded", container_statuses=main)
    return Pod(replace(pod.metadata, deletion_grace_period_seconds=0), status)


def track(gang: Gang, replica_states: ReplicaStates, old: Recovery, now: datetime) -> Recovery:
    """Note the milestones of this attempt. A job that asks for no recovery stores none."""
    paused = replica_states.stragglers or (old.not_before and now < old.not_before)
    if paused or not (gang.restarts_together or gang.start_timeout or gang.stall_timeout):
        return old
    missing = {replica.role.name for replica in replica_states.without_a_pod()}
    whole = {role.name: len(role.pods) for role in gang.roles if role.name not in missing}
    # After scaling down and up again, the replicas that come back are new ones, not lost ones.
    launched = {
        role.name: min(old.launched[role.name], len(role.pods))
        for role in gang.roles
        if role.name in old.launched
    }
    ends = [diagnosis.end_time(pod) for _, pod in replica_states.newly_succeeded + replica_states.failed]
    return replace(
        old,
        last_end=max(filter(None, [old.last_end, *ends]), default=None) if gang.stall_timeout else None,
        began_at=old.began_at or now,
        running_at=old.running_at or (now if are_up(replica_states.counts_by_role.values()) else None),
        launched=launched | whole,
    )


def failure_to_restart_for(gang: Gang, replica_states: ReplicaStates, job_state: JobState) -> Failure | None:
    """The first failure or loss in a gang that restarts together."""
    if not gang.restarts_together:
        return None
    # What prepares for the others has no peers yet, and is retried by itself.
    alone = gang.preparations()
    # Nor has a pod that a node turned away ever met its peers.
    turned_away = {name for name, retry in job_state.retries.items() if retry.rejections}
    gone = [
        each
        for each in replica_states.without_a_pod()
        if each.role.name not in alone and each.name not in turned_away
    ]
    launched = job_state.recovery.launched
    # A pod that is simply gone has no time of its own, and is why its peers failed.
    lost = next((each for each in gone if each.number < launched.get(each.role.name, 0)), None)
    if lost:
        return Failure(lost.name, "has gone")
    return diagnosis.earliest(
        diagnosis.failure_of(pod)
        for each, pod in replica_states.failed_after_starting()
        if each.role.name not in alone
    )


def start_due(gang: Gang, recovery: Recovery) -> datetime | None:
    return (
        later(recovery.began_at, gang.start_timeout)
        if recovery.began_at and not recovery.running_at
        else None
    )


def stall_due(
    gang: Gang, replica_states: ReplicaStates, recovery: Recovery, log_activity: LogActivity | None
) -> datetime | None:
    """When the gang will have been silent for too long, going by what is known of its output."""
    if not (
        gang.stall_timeout
        and recovery.began_at
        and any(each.running for each in replica_states.counts_by_role.values())
    ):
        return None
    if not (
        recovery.running_at
        or are_up(
            each
            for name, each in replica_states.counts_by_role.items()
            if name not in replica_states.waiting_roles
        )
    ):
        return None
    # A sidecar that keeps restarting is no sign of life.
    states = (main_status(replica.role, pod).state.running for replica, pod in replica_states.alive)
    signs = [
        recovery.running_at or recovery.began_at,
        recovery.last_end,
        *(each.started_at for each in states if each),
        log_activity.last_line_at if log_activity else None,
    ]
    return later(max(filter(None, signs)), gang.stall_timeout)


def after_attempt_failure(
    gang: Gang, job_state: JobState, attempt_failure: AttemptFailure, now: datetime
) -> Transition:
    """Begin a new attempt, or fail the job."""
    job_state = replace(job_state, first_failure=job_state.first_failure or attempt_failure.failure)
    if any(role.on_failure is OnFailure.FAIL for role in gang.roles):
        return give_up(job_state, attempt_failure, attempt_failure.reason)
    used = job_state.recovery.restarts + sum(each.failures for each in job_state.retries.values())
    if gang.retry_limit is not None and used >= gang.retry_limit:
        cause = f"reached the backoff limit of {gang.retry_limit}; last, {attempt_failure.cause}"
        return give_up(job_state, attempt_failure._replace(cause=cause), Reason.RETRIES)
    prepared = {name: job_state.succeeded[name] for name in gang.preparations() & job_state.succeeded.keys()}
    return restart(gang, replace(job_state, succeeded=prepared), attempt_failure, now)


def give_up(job_state: JobState, attempt_failure: AttemptFailure, reason: Reason) -> Transition:
    fatal = attempt_failure.failure if attempt_failure.failure != job_state.first_failure else None
    return Transition(
        Phase.FAILED, replace(job_state, message=attempt_failure.cause, fatal_failure=fatal), reason
    )


def restart(
    gang: Gang, job_state: JobState, attempt_failure: AttemptFailure, now: datetime, *, counts: bool = True
) -> Transition:
    """Every replica runs again, but for those whose success `ledger` still holds."""
    restarts = job_state.recovery.restarts + 1
    message = f"{attempt_failure.cause}; restarting every replica (restart {restarts})"
    recovery = Recovery(
        restarts, job_state.recovery.forgiven + (not counts), message, later(now, pause_after(restarts))
    )
    renewed = {name for role in gang.roles if role.role_limits for name in role.pods}
    retries = {name: each for name, each in job_state.retries.items() if name not in renewed}
    return Transition(
        Phase.RESTARTING,
        replace(
            job_state,
            message=message,
            attempt=job_state.attempt + 1,
            dismissed=(),
            retries=retries,
            recovery=recovery,
        ),
    )
