"""Decides whether a gang has succeeded or failed, and words the message that says so."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState
from slipway.planning import diagnosis
from slipway.training.gang.model import Gang, OnFailure, Phase, Reason, Transition
from slipway.training.gang.replicas import ReplicaStates, response_to
from slipway.training.gang.timing import soonest

# Two ends closer than this, timed by different nodes, cannot be put in order.
CLOCK_SKEW = timedelta(seconds=5)
# The whole message of a job that has succeeded, if there is no more to say.
SUCCEEDED = "succeeded"


def reach_verdict(
    gang: Gang,
    replicas: ReplicaStates,
    job_state: JobState,
    deadline: datetime | None,
    role_deadlines: Mapping[str, datetime],
    now: datetime,
    restart_cause: Failure | None,
    cause: Failure | None,
) -> Transition | None:
    """End the job if it has met its goals, had a fatal failure, or used up its retries or its time.

    Events are ordered by their own times, so an operator that was away reaches the verdict that it would
    have reached by watching.
    """
    fatal = _fatal_failure(replicas, restart_cause)
    failed_at = fatal.time if fatal else None
    cutoff = soonest(deadline, failed_at + CLOCK_SKEW if failed_at else None)
    too_late = _late_successes(replicas, cutoff, role_deadlines)
    for goals in gang.success:
        if all(replicas.meets(goal, ignoring=too_late) for goal in goals):
            return Transition(Phase.SUCCEEDED, replace(job_state, message=SUCCEEDED))
    deadline_came_first = deadline and failed_at and failed_at > deadline
    if fatal and not deadline_came_first:
        # A cause that would itself have been retried does not say why the job ends.
        if cause and _response_of(gang, cause) is _response_of(gang, fatal):
            fatal = cause
        return Transition(Phase.FAILED, _with_fatal_failure(job_state, fatal), Reason.REPLICA)
    if restart_cause is None and _out_of_retries(gang, replicas, job_state):
        message = f"reached the backoff limit of {gang.retry_limit}{failure_clause(job_state, cause)}"
        last = cause if cause != job_state.first_failure else None
        return Transition(
            Phase.FAILED, replace(job_state, message=message, fatal_failure=last), Reason.RETRIES
        )
    if deadline and now >= deadline:
        message = deadline_message(gang.deadline_seconds, replicas, job_state)
        return Transition(Phase.FAILED, replace(job_state, message=message), Reason.DEADLINE)
    return None


def _fatal_failure(replicas: ReplicaStates, restart_cause: Failure | None) -> Failure | None:
    """The first failure that fails the job."""
    failed = replicas.failed
    if restart_cause:
        # In a gang that restarts together, the others failed only because this one did.
        failed = [(replica, pod) for replica, pod in failed if replica.name == restart_cause.replica]
    fatal = (pod for replica, pod in failed if response_to(replica, pod) is OnFailure.FAIL)
    return diagnosis.earliest(map(diagnosis.failure_of, fatal))


def _response_of(gang: Gang, failure: Failure) -> OnFailure | None:
    return next((role.on_failure for role in gang.roles if failure.replica in role.pods), None)


def _late_successes(
    replicas: ReplicaStates, cutoff: datetime | None, role_deadlines: Mapping[str, datetime]
) -> frozenset[str]:
    """The replicas that succeeded only after `cutoff`, or after their role's deadline."""
    late = set()
    for replica, pod in replicas.newly_succeeded:
        due = soonest(cutoff, role_deadlines.get(replica.role.name))
        if due and (ended_at := diagnosis.end_time(pod)) and ended_at > due:
            late.add(replica.name)
    return frozenset(late)


def _with_fatal_failure(job_state: JobState, fatal: Failure) -> JobState:
    first = job_state.first_failure
    # The kubelet may report a container's end a moment before its pod's. The stored failure has the log.
    if first and (first == fatal or _is_one_exit(first, fatal)):
        return replace(job_state, message=str(first))
    return replace(job_state, message=f"{fatal}; before that, {job_state.first_failure}", fatal_failure=fatal)


def _is_one_exit(one: Failure, other: Failure) -> bool:
    return bool(one.time) and all(
        getattr(one, field) == getattr(other, field)
        for field in ("replica", "container", "exit_code", "time")
    )


def deadline_message(seconds: int | None, replicas: ReplicaStates, job_state: JobState) -> str:
    trouble = replicas.trouble()
    waiting = f"; {trouble.message}" if trouble else failure_clause(job_state)
    return f"was active for longer than its deadline of {seconds} s{waiting}"


def failure_clause(job_state: JobState, last: Failure | None = None) -> str:
    """The end of a message, which names the job's last failure, or else its first. Empty if it had none."""
    if last and last != job_state.first_failure:
        return f"; last, {last}"
    return f"; first, {job_state.first_failure}" if job_state.first_failure else ""


def _out_of_retries(gang: Gang, replicas: ReplicaStates, job_state: JobState) -> bool:
    """Whether the gang's backoff limit is reached. Roles that have limits of their own are left out."""
    limit = gang.retry_limit
    if limit is None:
        return False
    container_restarts = _container_restarts(replicas)
    if limit == 0:
        failed = replicas.failed_after_starting()
        return container_restarts > 0 or any(not replica.role.role_limits for replica, _ in failed)
    replaced_pods = sum(retry.failures for retry in job_state.retries.values())
    used = container_restarts + job_state.recovery.restarts + replaced_pods
    # The kubelet restarts without asking, so Kubernetes stops a job as soon as that reaches the limit.
    if container_restarts > 0 and used >= limit:
        return True
    wanted = sum(
        1
        for replica, pod in replicas.to_replace()
        if not replica.role.role_limits and not diagnosis.disrupted(pod)
    )
    return wanted > 0 and used + wanted > limit


def _container_restarts(replicas: ReplicaStates) -> int:
    restarts = 0
    for replica, pod in replicas.alive:
        is_retried = replica.role.on_failure not in (OnFailure.FAIL, OnFailure.CARRY_ON)
        if pod.status.phase == "Running" and is_retried and not replica.role.role_limits:
            restarts += sum(container.restart_count for container in pod.containers)
    return restarts
