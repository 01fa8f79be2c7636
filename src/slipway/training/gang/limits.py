"""Roles with limits of their own, and what becomes of the gang when one is spent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery
from slipway.planning import diagnosis
from slipway.training.gang.model import Gang, LimitAction, Need, Reason, Role, Transition
from slipway.training.gang.recovery import AttemptFailure, after_attempt_failure, give_up, restart
from slipway.training.gang.replicas import ReplicaStates
from slipway.training.gang.timing import later
from slipway.training.gang.verdict import blame, overran


def open_roles(gang: Gang, replica_states: ReplicaStates, recovery: Recovery, now: datetime) -> Recovery:
    """Start the clock of each role that has a deadline and waits for nothing more."""
    timed = {
        each.name for each in gang.roles if each.role_limits and each.role_limits.deadline_seconds is not None
    }
    if not timed or replica_states.stragglers or (recovery.not_before and now < recovery.not_before):
        return recovery
    return replace(
        recovery, opened=dict.fromkeys(sorted(timed - replica_states.waiting_roles), now) | recovery.opened
    )


def deadlines(gang: Gang, replica_states: ReplicaStates, recovery: Recovery) -> dict[str, datetime]:
    """Of the roles whose success is not yet on record."""
    fresh = frozenset(replica.name for replica, _ in replica_states.newly_succeeded)
    return {
        role.name: due
        for role in gang.roles
        if role.role_limits and role.name in recovery.opened
        if not replica_states.counts_by_role[role.name].meets(Need.ALL_SUCCEEDED, fresh)
        if (due := later(recovery.opened[role.name], role.role_limits.deadline_seconds))
    }


def judge(
    gang: Gang, replica_states: ReplicaStates, job_state: JobState, due: Mapping[str, datetime], now: datetime
) -> Transition | None:
    # The first to be spent decides, as it would have for an operator that was watching.
    spent = min(
        (
            *_out_of_retries(gang, replica_states, job_state, now),
            *_out_of_time(replica_states, job_state, due, now),
        ),
        key=lambda each: (each.time, _limit_action(each.role, each.attempt_failure) is not LimitAction.FAIL),
        default=None,
    )
    return _when_spent(gang, job_state, spent.role, spent.attempt_failure, now) if spent else None


def after_failure(gang: Gang, job_state: JobState, cause: Failure, now: datetime) -> Transition:
    """For a gang that restarts together. When its retries run out, the failed role's allowance has a say."""
    attempt_failure = AttemptFailure(str(cause), cause, Reason.RETRIES)
    transition = after_attempt_failure(gang, job_state, attempt_failure._replace(reason=Reason.REPLICA), now)
    role = next(each for each in gang.roles if cause.replica in each.pods)
    if transition.reason is not Reason.RETRIES:
        return transition
    if _limit_action(role, attempt_failure) is LimitAction.FAIL:
        return transition._replace(role=role.name)
    return _when_spent(gang, job_state, role, attempt_failure, now)


class _Spent(NamedTuple):
    time: datetime
    role: Role
    attempt_failure: AttemptFailure


def _limit_action(role: Role, attempt_failure: AttemptFailure) -> LimitAction:
    return (
        role.role_limits.actions.get(attempt_failure.reason, LimitAction.FAIL)
        if role.role_limits
        else LimitAction.FAIL
    )


def _when_spent(
    gang: Gang, job_state: JobState, role: Role, attempt_failure: AttemptFailure, now: datetime
) -> Transition:
    action = _limit_action(role, attempt_failure)
    if action is LimitAction.FAIL:
        return give_up(job_state, attempt_failure, attempt_failure.reason)._replace(role=role.name)
    if (
        action is LimitAction.RESTART
        and job_state.recovery.restarts - job_state.recovery.forgiven >= gang.max_restarts
    ):
        cause = f"reached its limit of {gang.max_restarts} restarts; last, {attempt_failure.cause}"
        return give_up(job_state, attempt_failure._replace(cause=cause), Reason.RESTARTS)._replace(
            role=role.name
        )
    return restart(
        gang, replace(job_state, succeeded={}), attempt_failure, now, counts=action is LimitAction.RESTART
    )


def _out_of_retries(
    gang: Gang, replica_states: ReplicaStates, job_state: JobState, now: datetime
) -> Iterator[_Spent]:
    limits = {
        role.name: role.role_limits.retry_limit
        for role in gang.roles
        if role.role_limits and role.role_limits.retry_limit is not None
    }
    if not limits:
        return
    failed = [
        (each.role.name, pod) for each, pod in replica_states.to_replace() if not diagnosis.disrupted(pod)
    ]
    in_place = Counter[str]()
    for replica, pod in replica_states.alive:
        if replica.role.pod_restart_policy == "OnFailure":
            in_place[replica.role.name] += sum(each.restart_count for each in pod.containers)
    for name, limit in limits.items():
        role = replica_states.counts_by_role[name].role
        failures = [diagnosis.failure_of(pod) for each, pod in failed if each == name]
        before = (
            sum(job_state.retries[pod].failures for pod in role.pods if pod in job_state.retries)
            if failures
            else 0
        )
        if (failures and before + len(failures) > limit) or in_place[name] >= max(limit, 1):
            cause = f"{name} reached the backoff limit of {limit}{blame(job_state)}"
            failure = diagnosis.earliest(failures)
            yield _Spent(
                (failure and failure.time) or now, role, AttemptFailure(cause, failure, Reason.RETRIES)
            )


def _out_of_time(
    replica_states: ReplicaStates, job_state: JobState, due: Mapping[str, datetime], now: datetime
) -> Iterator[_Spent]:
    for name, moment in due.items():
        role_counts = replica_states.counts_by_role[name]
        ends = (
            diagnosis.end_time(pod)
            for each, pod in replica_states.newly_succeeded
            if each.role is role_counts.role
        )
        late = not role_counts.meets(Need.ALL_SUCCEEDED) or any(end and end > moment for end in ends)
        if now >= moment and late and role_counts.role.role_limits:
            cause = (
                f"{name} {overran(role_counts.role.role_limits.deadline_seconds, replica_states, job_state)}"
            )
            yield _Spent(moment, role_counts.role, AttemptFailure(cause, reason=Reason.DEADLINE))
