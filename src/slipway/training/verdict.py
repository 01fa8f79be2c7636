"""Whether a gang has come to its end, and in what words."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api import diagnosis
from slipway.api.objects import Pod
from slipway.api.progress import Failure, Ledger
from slipway.training.census import Census, Member
from slipway.training.gang import Gang, OnFailure, Phase, Replica
from slipway.training.timing import soonest

# Two ends closer than this, timed by different nodes, cannot be put in order.
CLOCK_SKEW = timedelta(seconds=5)


def reach_verdict(
    gang: Gang,
    census: Census,
    ledger: Ledger,
    deadline: datetime | None,
    now: datetime,
    cause: Failure | None,
) -> tuple[Phase, Ledger] | None:
    """In a gang that restarts together only `cause` is judged: the others failed because of it."""
    fatal = diagnosis.earliest(
        diagnosis.failure_of(pod)
        for each, pod in census.failed
        if _is_fatal(each, pod) and (cause is None or cause.replica == each.name)
    )
    # An operator that was away must reach the verdict that it would have reached watching.
    cutoff = soonest(deadline, fatal.time + CLOCK_SKEW if fatal and fatal.time else None)
    too_late = frozenset(
        replica.name
        for replica, pod in census.newly_succeeded
        if cutoff and (diagnosis.end_time(pod) or cutoff) > cutoff
    )
    if any(all(census.meets(goal, too_late) for goal in goals) for goals in gang.success):
        return Phase.SUCCEEDED, replace(ledger, message="succeeded")
    if fatal and not (deadline and fatal.time and fatal.time > deadline):
        if ledger.first_failure == fatal:
            return Phase.FAILED, replace(ledger, message=str(fatal))
        return Phase.FAILED, replace(
            ledger, message=f"{fatal}; before that, {ledger.first_failure}", fatal_failure=fatal
        )
    if cause is None and _out_of_retries(gang, census, ledger):
        return Phase.FAILED, replace(
            ledger, message=f"reached the backoff limit of {gang.retry_limit}{_blame(ledger)}"
        )
    if deadline and now >= deadline:
        trouble = census.trouble()
        waiting = f"; {trouble.message}" if trouble else _blame(ledger)
        message = f"was active for longer than its deadline of {gang.deadline_seconds} s{waiting}"
        return Phase.FAILED, replace(ledger, message=message)
    return None


def _blame(ledger: Ledger) -> str:
    return f"; first, {ledger.first_failure}" if ledger.first_failure else ""


def _is_fatal(replica: Replica, pod: Pod) -> bool:
    role = replica.role
    if role.on_failure is OnFailure.REPLACE_IF_KILLED and not diagnosis.disrupted(pod):
        ends = (
            each.state.terminated
            for each in pod.status.container_statuses
            if each.name == role.main_container
        )
        return any(end and end.exit_code < 128 for end in ends)
    return role.on_failure is OnFailure.FAIL


def to_replace(census: Census) -> list[Member]:
    return [(each, pod) for each, pod in census.failed if each.role.on_failure is not OnFailure.CARRY_ON]


def _out_of_retries(gang: Gang, census: Census, ledger: Ledger) -> bool:
    if gang.retry_limit is None:
        return False
    in_place = sum(
        container.restart_count
        for replica, pod in census.alive
        if pod.status.phase == "Running"
        and replica.role.on_failure not in (OnFailure.FAIL, OnFailure.CARRY_ON)
        for container in pod.containers
    )
    if gang.retry_limit == 0:
        return bool(in_place or census.failed)
    used = in_place + ledger.recovery.restarts + sum(retry.failures for retry in ledger.retries.values())
    wanted = sum(not diagnosis.disrupted(pod) for _, pod in to_replace(census))
    # The kubelet restarts without asking, so Kubernetes stops a job as soon as that reaches the limit.
    return bool(in_place and used >= gang.retry_limit) or bool(wanted and used + wanted > gang.retry_limit)
