"""Restarting as a gang, and noticing a gang that never starts or has stalled."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Failure, Ledger, Recovery
from slipway.kube.objects import Pod, PodStatus
from slipway.planning import diagnosis
from slipway.planning.observed import Heard
from slipway.training.gang.model import Gang, OnFailure, Phase, Reason, Role, Turn
from slipway.training.gang.replicas import Census, are_up, main_status
from slipway.training.gang.timing import later, pause_after


class Setback(NamedTuple):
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


def track(gang: Gang, census: Census, old: Recovery, now: datetime) -> Recovery:
    """Note the milestones of this attempt. A job that asks for no recovery stores none."""
    paused = census.stragglers or (old.not_before and now < old.not_before)
    if paused or not (gang.restarts_together or gang.start_timeout or gang.stall_timeout):
        return old
    missing = {replica.role.name for replica in census.without_a_pod()}
    whole = {role.name: len(role.pods) for role in gang.roles if role.name not in missing}
    # After scaling down and up again, the replicas that come back are new ones, not lost ones.
    launched = {
        role.name: min(old.launched[role.name], len(role.pods))
        for role in gang.roles
        if role.name in old.launched
    }
    ends = [diagnosis.end_time(pod) for _, pod in census.newly_succeeded + census.failed]
    return replace(
        old,
        last_end=max(filter(None, [old.last_end, *ends]), default=None) if gang.stall_timeout else None,
        began_at=old.began_at or now,
        running_at=old.running_at or (now if are_up(census.tallies.values()) else None),
        launched=launched | whole,
    )


def failure_to_restart_for(gang: Gang, census: Census, ledger: Ledger) -> Failure | None:
    """The first failure or loss in a gang that restarts together."""
    if not gang.restarts_together:
        return None
    # What prepares for the others has no peers yet, and is retried by itself.
    alone = gang.preparations()
    # Nor has a pod that a node turned away ever met its peers.
    turned_away = {name for name, retry in ledger.retries.items() if retry.rejections}
    gone = [
        each
        for each in census.without_a_pod()
        if each.role.name not in alone and each.name not in turned_away
    ]
    launched = ledger.recovery.launched
    # A pod that is simply gone has no time of its own, and is why its peers failed.
    lost = next((each for each in gone if each.number < launched.get(each.role.name, 0)), None)
    if lost:
        return Failure(lost.name, "has gone")
    return diagnosis.earliest(
        diagnosis.failure_of(pod)
        for each, pod in census.failed_after_starting()
        if each.role.name not in alone
    )


def start_due(gang: Gang, recovery: Recovery) -> datetime | None:
    return (
        later(recovery.began_at, gang.start_timeout)
        if recovery.began_at and not recovery.running_at
        else None
    )


def stall_due(gang: Gang, census: Census, recovery: Recovery, heard: Heard | None) -> datetime | None:
    """When the gang will have been silent for too long, going by what is known of its output."""
    if not (
        gang.stall_timeout and recovery.began_at and any(each.running for each in census.tallies.values())
    ):
        return None
    if not (
        recovery.running_at
        or are_up(each for name, each in census.tallies.items() if name not in census.held)
    ):
        return None
    # A sidecar that keeps restarting is no sign of life.
    states = (main_status(replica.role, pod).state.running for replica, pod in census.alive)
    signs = [
        recovery.running_at or recovery.began_at,
        recovery.last_end,
        *(each.started_at for each in states if each),
        heard.last_line_at if heard else None,
    ]
    return later(max(filter(None, signs)), gang.stall_timeout)


def after_setback(gang: Gang, ledger: Ledger, setback: Setback, now: datetime) -> Turn:
    """Begin a new attempt, or fail the job."""
    ledger = replace(ledger, first_failure=ledger.first_failure or setback.failure)
    if any(role.on_failure is OnFailure.FAIL for role in gang.roles):
        return give_up(ledger, setback, setback.reason)
    used = ledger.recovery.restarts + sum(each.failures for each in ledger.retries.values())
    if gang.retry_limit is not None and used >= gang.retry_limit:
        cause = f"reached the backoff limit of {gang.retry_limit}; last, {setback.cause}"
        return give_up(ledger, setback._replace(cause=cause), Reason.RETRIES)
    prepared = {name: ledger.succeeded[name] for name in gang.preparations() & ledger.succeeded.keys()}
    return restart(gang, replace(ledger, succeeded=prepared), setback, now)


def give_up(ledger: Ledger, setback: Setback, reason: Reason) -> Turn:
    fatal = setback.failure if setback.failure != ledger.first_failure else None
    return Turn(Phase.FAILED, replace(ledger, message=setback.cause, fatal_failure=fatal), reason)


def restart(gang: Gang, ledger: Ledger, setback: Setback, now: datetime, *, counts: bool = True) -> Turn:
    """Every replica runs again, but for those whose success `ledger` still holds."""
    restarts = ledger.recovery.restarts + 1
    message = f"{setback.cause}; restarting every replica (restart {restarts})"
    recovery = Recovery(
        restarts, ledger.recovery.forgiven + (not counts), message, later(now, pause_after(restarts))
    )
    renewed = {name for role in gang.roles if role.allowance for name in role.pods}
    retries = {name: each for name, each in ledger.retries.items() if name not in renewed}
    return Turn(
        Phase.RESTARTING,
        replace(
            ledger,
            message=message,
            attempt=ledger.attempt + 1,
            dismissed=(),
            retries=retries,
            recovery=recovery,
        ),
    )
