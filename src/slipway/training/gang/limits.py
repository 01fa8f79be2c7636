"""Roles with limits of their own, and what becomes of the gang when one is spent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, Ledger, Recovery
from slipway.planning import diagnosis
from slipway.training.gang.model import Gang, Need, Reason, Remedy, Role, Turn
from slipway.training.gang.recovery import Setback, after_setback, give_up, restart
from slipway.training.gang.replicas import Census
from slipway.training.gang.timing import later
from slipway.training.gang.verdict import blame, overran


def open_roles(gang: Gang, census: Census, recovery: Recovery, now: datetime) -> Recovery:
    """Start the clock of each role that has a deadline and waits for nothing more."""
    timed = {
        each.name for each in gang.roles if each.allowance and each.allowance.deadline_seconds is not None
    }
    if not timed or census.stragglers or (recovery.not_before and now < recovery.not_before):
        return recovery
    return replace(recovery, opened=dict.fromkeys(sorted(timed - census.held), now) | recovery.opened)


def deadlines(gang: Gang, census: Census, recovery: Recovery) -> dict[str, datetime]:
    """Of the roles whose success is not yet on record."""
    fresh = frozenset(replica.name for replica, _ in census.newly_succeeded)
    return {
        role.name: due
        for role in gang.roles
        if role.allowance and role.name in recovery.opened
        if not census.tallies[role.name].meets(Need.ALL_SUCCEEDED, fresh)
        if (due := later(recovery.opened[role.name], role.allowance.deadline_seconds))
    }


def judge(
    gang: Gang, census: Census, ledger: Ledger, due: Mapping[str, datetime], now: datetime
) -> Turn | None:
    # The first to be spent decides, as it would have for an operator that was watching.
    spent = min(
        (*_out_of_retries(gang, census, ledger, now), *_out_of_time(census, ledger, due, now)),
        key=lambda each: (each.time, _remedy(each.role, each.setback) is not Remedy.FAIL),
        default=None,
    )
    return _when_spent(gang, ledger, spent.role, spent.setback, now) if spent else None


def after_failure(gang: Gang, ledger: Ledger, cause: Failure, now: datetime) -> Turn:
    """For a gang that restarts together. When its retries run out, the failed role's allowance has a say."""
    setback = Setback(str(cause), cause, Reason.RETRIES)
    turn = after_setback(gang, ledger, setback._replace(reason=Reason.REPLICA), now)
    role = next(each for each in gang.roles if cause.replica in each.pods)
    if turn.reason is not Reason.RETRIES:
        return turn
    if _remedy(role, setback) is Remedy.FAIL:
        return turn._replace(role=role.name)
    return _when_spent(gang, ledger, role, setback, now)


class _Spent(NamedTuple):
    time: datetime
    role: Role
    setback: Setback


def _remedy(role: Role, setback: Setback) -> Remedy:
    return role.allowance.remedies.get(setback.reason, Remedy.FAIL) if role.allowance else Remedy.FAIL


def _when_spent(gang: Gang, ledger: Ledger, role: Role, setback: Setback, now: datetime) -> Turn:
    remedy = _remedy(role, setback)
    if remedy is Remedy.FAIL:
        return give_up(ledger, setback, setback.reason)._replace(role=role.name)
    if remedy is Remedy.RESTART and ledger.recovery.restarts - ledger.recovery.forgiven >= gang.max_restarts:
        cause = f"reached its limit of {gang.max_restarts} restarts; last, {setback.cause}"
        return give_up(ledger, setback._replace(cause=cause), Reason.RESTARTS)._replace(role=role.name)
    return restart(gang, replace(ledger, succeeded={}), setback, now, counts=remedy is Remedy.RESTART)


def _out_of_retries(gang: Gang, census: Census, ledger: Ledger, now: datetime) -> Iterator[_Spent]:
    limits = {
        role.name: role.allowance.retry_limit
        for role in gang.roles
        if role.allowance and role.allowance.retry_limit is not None
    }
    if not limits:
        return
    failed = [(each.role.name, pod) for each, pod in census.to_replace() if not diagnosis.disrupted(pod)]
    in_place = Counter[str]()
    for replica, pod in census.alive:
        if replica.role.pod_restart_policy == "OnFailure":
            in_place[replica.role.name] += sum(each.restart_count for each in pod.containers)
    for name, limit in limits.items():
        role = census.tallies[name].role
        failures = [diagnosis.failure_of(pod) for each, pod in failed if each == name]
        before = (
            sum(ledger.retries[pod].failures for pod in role.pods if pod in ledger.retries) if failures else 0
        )
        if (failures and before + len(failures) > limit) or in_place[name] >= max(limit, 1):
            cause = f"{name} reached the backoff limit of {limit}{blame(ledger)}"
            failure = diagnosis.earliest(failures)
            yield _Spent((failure and failure.time) or now, role, Setback(cause, failure, Reason.RETRIES))


def _out_of_time(
    census: Census, ledger: Ledger, due: Mapping[str, datetime], now: datetime
) -> Iterator[_Spent]:
    for name, moment in due.items():
        tally = census.tallies[name]
        ends = (diagnosis.end_time(pod) for each, pod in census.newly_succeeded if each.role is tally.role)
        late = not tally.meets(Need.ALL_SUCCEEDED) or any(end and end > moment for end in ends)
        if now >= moment and late and tally.role.allowance:
            cause = f"{name} {overran(tally.role.allowance.deadline_seconds, census, ledger)}"
            yield _Spent(moment, tally.role, Setback(cause, reason=Reason.DEADLINE))
