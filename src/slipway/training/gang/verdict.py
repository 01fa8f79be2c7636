"""Whether a gang has come to its end, and in what words."""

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
    replica_states: ReplicaStates,
    job_state: JobState,
    deadline: datetime | None,
    role_deadlines: Mapping[str, datetime],
    now: datetime,
    cause: Failure | None,
) -> Transition | None:
    """In a gang that restarts together only `cause` is judged: the others failed because of it."""
    fatal = diagnosis.earliest(
        diagnosis.failure_of(pod)
        for each, pod in replica_states.failed
        if response_to(each, pod) is OnFailure.FAIL and (cause is None or cause.replica == each.name)
    )
    # An operator that was away must reach the verdict that it would have reached watching.
    for_all = soonest(deadline, fatal.time + CLOCK_SKEW if fatal and fatal.time else None)
    too_late = frozenset(
        replica.name
        for replica, pod in replica_states.newly_succeeded
        if (cutoff := soonest(for_all, role_deadlines.get(replica.role.name)))
        and (diagnosis.end_time(pod) or cutoff) > cutoff
    )
    if any(all(replica_states.meets(goal, too_late) for goal in goals) for goals in gang.success):
        return Transition(Phase.SUCCEEDED, replace(job_state, message=SUCCEEDED))
    if fatal and not (deadline and fatal.time and fatal.time > deadline):
        if job_state.first_failure == fatal:
            return Transition(Phase.FAILED, replace(job_state, message=str(fatal)), Reason.REPLICA)
        message = f"{fatal}; before that, {job_state.first_failure}"
        return Transition(
            Phase.FAILED, replace(job_state, message=message, fatal_failure=fatal), Reason.REPLICA
        )
    if cause is None and _out_of_retries(gang, replica_states, job_state):
        message = f"reached the backoff limit of {gang.retry_limit}{blame(job_state)}"
        return Transition(Phase.FAILED, replace(job_state, message=message), Reason.RETRIES)
    if deadline and now >= deadline:
        return Transition(
            Phase.FAILED,
            replace(job_state, message=overran(gang.deadline_seconds, replica_states, job_state)),
            Reason.DEADLINE,
        )
    return None


def overran(seconds: int | None, replica_states: ReplicaStates, job_state: JobState) -> str:
    trouble = replica_states.trouble()
    waiting = f"; {trouble.message}" if trouble else blame(job_state)
    return f"was active for longer than its deadline of {seconds} s{waiting}"


def blame(job_state: JobState) -> str:
    return f"; first, {job_state.first_failure}" if job_state.first_failure else ""


def _out_of_retries(gang: Gang, replica_states: ReplicaStates, job_state: JobState) -> bool:
    if gang.retry_limit is None:
        return False
    in_place = sum(
        container.restart_count
        for replica, pod in replica_states.alive
        if pod.status.phase == "Running"
        and replica.role.on_failure not in (OnFailure.FAIL, OnFailure.CARRY_ON)
        and not replica.role.role_limits
        for container in pod.containers
    )
    if gang.retry_limit == 0:
        return bool(in_place) or any(
            not replica.role.role_limits for replica, _ in replica_states.failed_after_starting()
        )
    used = (
        in_place + job_state.recovery.restarts + sum(retry.failures for retry in job_state.retries.values())
    )
    wanted = sum(
        not (each.role.role_limits or diagnosis.disrupted(pod)) for each, pod in replica_states.to_replace()
    )
    # The kubelet restarts without asking, so Kubernetes stops a job as soon as that reaches the limit.
    return bool(in_place and used >= gang.retry_limit) or bool(wanted and used + wanted > gang.retry_limit)
