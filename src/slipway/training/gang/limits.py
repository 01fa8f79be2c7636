"""Roles with limits of their own, and what becomes of the gang when a role reaches one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery
from slipway.planning import diagnosis
from slipway.training.gang.model import Gang, LimitAction, Need, Reason, Role, Transition
from slipway.training.gang.recovery import (
    AttemptFailure,
    after_attempt_failure,
    give_up,
    is_between_attempts,
    restart,
)
from slipway.training.gang.replicas import ReplicaStates
from slipway.training.gang.timing import later
from slipway.training.gang.verdict import deadline_message, failure_clause


class _ReachedLimit(NamedTuple):
    time: datetime
    role: Role
    attempt_failure: AttemptFailure

    @property
    def action(self) -> LimitAction:
        actions = self.role.role_limits.actions if self.role.role_limits else {}
        return actions.get(self.attempt_failure.reason, LimitAction.FAIL)


def start_role_clocks(gang: Gang, replicas: ReplicaStates, recovery: Recovery, now: datetime) -> Recovery:
    """Start the clock of each role that has a deadline and no longer waits for another role."""
    timed = {
        role.name for role in gang.roles if role.role_limits and role.role_limits.deadline_seconds is not None
    }
    if not timed or is_between_attempts(replicas, recovery, now):
        return recovery
    may_start = sorted(timed - replicas.waiting_roles)
    return replace(recovery, opened=dict.fromkeys(may_start, now) | recovery.opened)


def role_deadlines(gang: Gang, replicas: ReplicaStates, recovery: Recovery) -> dict[str, datetime]:
    """The deadline of each role whose clock runs, and whose success is not yet stored."""
    newly_succeeded = frozenset(replica.name for replica, _ in replicas.newly_succeeded)
    deadlines = {}
    for role in gang.roles:
        if not role.role_limits or role.name not in recovery.opened:
            continue
        deadline = later(recovery.opened[role.name], role.role_limits.deadline_seconds)
        counts = replicas.counts_by_role[role.name]
        if deadline and not counts.meets(Need.ALL_SUCCEEDED, ignoring=newly_succeeded):
            deadlines[role.name] = deadline
    return deadlines


def check_roles(
    gang: Gang,
    replicas: ReplicaStates,
    job_state: JobState,
    deadlines: Mapping[str, datetime],
    cause: Failure | None,
    now: datetime,
) -> Transition | None:
    """Fail or restart the gang if a role has run out of retries or of time."""
    reached = [
        *_out_of_retries(gang, replicas, job_state, cause, now),
        *_out_of_time(replicas, job_state, deadlines, now),
    ]
    if not reached:
        return None
    # The earliest decides, as it would have for an operator that was watching. In a tie, failing wins.
    first = min(reached, key=lambda limit: (limit.time, limit.action is not LimitAction.FAIL))
    return _act_on(gang, job_state, first, now)


def restart_or_fail(
    gang: Gang, job_state: JobState, noticed: Failure, cause: Failure | None, now: datetime
) -> Transition:
    """Answer a failure in a gang that restarts together.

    Once the gang's own retries have run out, the failed role's limit action may still restart it.
    """
    cause = cause or noticed
    transition = after_attempt_failure(gang, job_state, AttemptFailure(str(cause), cause), now)
    if transition.reason is not Reason.RETRIES:
        return transition
    role = next(role for role in gang.roles if noticed.replica in role.pods)
    limit = _ReachedLimit(now, role, AttemptFailure(str(cause), cause, Reason.RETRIES))
    if limit.action is LimitAction.FAIL:
        return transition._replace(role=role.name)
    return _act_on(gang, job_state, limit, now)


def _act_on(gang: Gang, job_state: JobState, limit: _ReachedLimit, now: datetime) -> Transition:
    failure = limit.attempt_failure
    if limit.action is LimitAction.FAIL:
        return give_up(job_state, failure, failure.reason)._replace(role=limit.role.name)
    is_counted = limit.action is LimitAction.RESTART
    counted_restarts = job_state.recovery.restarts - job_state.recovery.forgiven
    if is_counted and counted_restarts >= gang.max_restarts:
        cause = f"reached its limit of {gang.max_restarts} restarts; last, {failure.cause}"
        return give_up(job_state, failure._replace(cause=cause), Reason.RESTARTS)._replace(
            role=limit.role.name
        )
    return restart(gang, replace(job_state, succeeded={}), failure, now, is_counted=is_counted)


def _out_of_retries(
    gang: Gang, replicas: ReplicaStates, job_state: JobState, cause: Failure | None, now: datetime
) -> Iterator[_ReachedLimit]:
    retry_limits = {
        role.name: role.role_limits.retry_limit
        for role in gang.roles
        if role.role_limits and role.role_limits.retry_limit is not None
    }
    if not retry_limits:
        return
    failed = [(replica, pod) for replica, pod in replicas.to_replace() if not diagnosis.disrupted(pod)]
    container_restarts = _container_restarts_by_role(replicas)
    for name, limit in retry_limits.items():
        role = replicas.counts_by_role[name].role
        failures = [diagnosis.failure_of(pod) for replica, pod in failed if replica.role.name == name]
        too_many_pods = bool(failures) and _earlier_failures(role, job_state) + len(failures) > limit
        if too_many_pods or container_restarts[name] >= max(limit, 1):
            message = f"{name} reached the backoff limit of {limit}{failure_clause(job_state, cause)}"
            failure = diagnosis.earliest(failures)
            time = failure.time if failure and failure.time else now
            yield _ReachedLimit(time, role, AttemptFailure(message, cause or failure, Reason.RETRIES))


def _container_restarts_by_role(replicas: ReplicaStates) -> Counter[str]:
    restarts = Counter[str]()
    for replica, pod in replicas.alive:
        if replica.role.pod_restart_policy == "OnFailure":
            restarts[replica.role.name] += sum(container.restart_count for container in pod.containers)
    return restarts


def _earlier_failures(role: Role, job_state: JobState) -> int:
    return sum(job_state.retries[name].failures for name in role.pods if name in job_state.retries)


def _out_of_time(
    replicas: ReplicaStates, job_state: JobState, deadlines: Mapping[str, datetime], now: datetime
) -> Iterator[_ReachedLimit]:
    for name, deadline in deadlines.items():
        counts = replicas.counts_by_role[name]
        role = counts.role
        if now < deadline or not role.role_limits:
            continue
        ends = (diagnosis.end_time(pod) for replica, pod in replicas.newly_succeeded if replica.role is role)
        if not counts.meets(Need.ALL_SUCCEEDED) or any(end and end > deadline for end in ends):
            cause = f"{name} {deadline_message(role.role_limits.deadline_seconds, replicas, job_state)}"
            yield _ReachedLimit(deadline, role, AttemptFailure(cause, reason=Reason.DEADLINE))
