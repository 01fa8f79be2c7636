"""The gang planner: from a gang, its stored progress, its pods and the time, to what happens next.

It knows no kind of job, and both backends run under it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as amend
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api import diagnosis
from slipway.api.objects import Pod
from slipway.api.output import Source
from slipway.api.plan import Event, Heard
from slipway.api.progress import Failure, Ledger, Recovery, Retry, format_indexes
from slipway.training import recovery
from slipway.training.census import Census, Member, Tally, take_census
from slipway.training.gang import Gang, Phase, Progress, Replica
from slipway.training.timing import later, pause_after, soonest
from slipway.training.verdict import reach_verdict, to_replace

# Workers normally outlive a successful lead by a moment, which is worth no warning.
LEFTOVER_PATIENCE = timedelta(seconds=10)
_STUCK_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class Decision:
    phase: Phase
    ledger: Ledger
    # Empty when the pods were not judged: the job is held back, or had already finished.
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    keep: Sequence[str] = ()
    start: Sequence[Replica] = ()
    # Pods whose end this decision is the first to record.
    ended: Sequence[Member] = ()
    trouble: Event | None = None
    wake_at: datetime | None = None
    holds_resources: bool = False
    expired: bool = False
    hopeless: bool = False
    listen_to: Sequence[Source] = ()


def decide(
    gang: Gang, progress: Progress, pods: Mapping[str, Pod], now: datetime, heard: Heard | None = None
) -> Decision:
    ledger = progress.ledger
    if progress.phase.finished:
        return _after_the_end(gang, progress, pods, now)
    if gang.suspended:
        return Decision(Phase.SUSPENDED, _suspend(progress))
    if gang.awaited and not ledger.started_at and not ledger.attempt:
        return Decision(Phase.NEW, replace(ledger, message=gang.awaited))
    started_at = ledger.started_at or now
    deadline = later(started_at, gang.deadline_seconds)
    census = take_census(
        gang, ledger, recovery.judged_by_main_container(gang, pods) if gang.judges_main_container else pods
    )
    cause = recovery.failure_to_restart_for(gang, census, ledger.recovery)
    ledger = replace(
        ledger,
        started_at=started_at,
        succeeded={
            name: format_indexes(each.succeeded) for name, each in census.tallies.items() if each.succeeded
        },
        dismissed=tuple(sorted(pod.metadata.uid for pod in census.dismissed)),
        first_failure=ledger.first_failure or cause or _first_failure(census),
        recovery=recovery.track(gang, census, ledger.recovery, now),
    )
    start_due, stall_due = (
        recovery.start_due(gang, ledger.recovery),
        recovery.stall_due(gang, census, ledger.recovery, heard),
    )
    turn = reach_verdict(gang, census, ledger, deadline, now, cause)
    if turn is None and cause:
        turn = recovery.after_setback(gang, ledger, recovery.Setback(str(cause), cause), now)
    elif turn is None and stall_due and heard and heard.read_at >= stall_due:
        turn = recovery.after_setback(
            gang, ledger, recovery.Setback(f"no replica has logged for {gang.stall_timeout} s"), now
        )
    elif turn is None and start_due and now >= start_due:
        trouble = census.trouble()
        awaited = trouble.message if trouble else ledger.message
        message = f"was not all running within {gang.start_timeout} s; {awaited}"
        holding = {*ledger.dismissed, *(pod.metadata.uid for _, pod in census.alive)}
        turn = Phase.FAILED, replace(ledger, message=message, dismissed=tuple(sorted(holding)))
    if turn:
        # Pods go in the next pass, when this is safely stored.
        return Decision(
            *turn, census.tallies, list(pods), (), census.newly_succeeded + census.failed, wake_at=now
        )
    decision = _carry_on(gang, census, ledger, pods, deadline, now)
    if stall_due and now >= stall_due:
        running = (replica for replica, pod in census.alive if pod.status.phase == "Running")
        decision, stall_due = (
            amend(decision, listen_to=[Source(each.name, each.role.main_container) for each in running]),
            None,
        )
    return amend(decision, wake_at=soonest(decision.wake_at, start_due, stall_due))


def _suspend(progress: Progress) -> Ledger:
    old = progress.ledger
    # A new attempt, so that the pods we now delete are not taken for failures after a quick resume.
    attempt = old.attempt + (progress.phase not in (Phase.NEW, Phase.SUSPENDED))
    retries = {name: Retry(retry.failures) for name, retry in old.retries.items()}
    kept = Recovery(old.recovery.restarts)
    return Ledger(message="suspended", attempt=attempt, retries=retries, recovery=kept, warnings=old.warnings)


def _first_failure(census: Census) -> Failure | None:
    failures = [diagnosis.failure_of(pod) for _, pod in census.failed]
    return diagnosis.earliest(
        [*failures, *(crash for _, pod in census.alive for crash in diagnosis.crashes(pod))]
    )


def _carry_on(
    gang: Gang,
    census: Census,
    ledger: Ledger,
    pods: Mapping[str, Pod],
    deadline: datetime | None,
    now: datetime,
) -> Decision:
    replaced = to_replace(census)
    retries = dict(ledger.retries)
    for replica, pod in replaced:
        if not diagnosis.disrupted(pod):
            failures = retries.get(replica.name, Retry()).failures + 1
            retries[replica.name] = Retry(failures, later(now, pause_after(failures)))
    dismissed = {*ledger.dismissed, *(pod.metadata.uid for _, pod in replaced)}
    pauses = {
        replica.name: until
        for replica in census.missing
        if (until := retries.get(replica.name, Retry()).not_before or ledger.recovery.not_before)
        and until > now
    }
    held = {
        name for name, tally in census.tallies.items() if not all(map(census.meets, tally.role.waits_for))
    }
    start = [each for each in census.missing if each.name not in pauses and each.role.name not in held]

    regrouping = ledger.recovery.cause if census.stragglers or pauses else ""
    restarting = bool(replaced or pauses or regrouping) or any(
        pod.status.phase != "Pending" for _, pod in census.vacating
    )
    trouble = None if restarting else census.trouble()
    leaving = [*census.stragglers, *(pod for _, pod in census.vacating)]
    due = {
        pod.metadata.name: pod.metadata.deletion_timestamp + _STUCK_AFTER
        for pod in leaving
        if pod.metadata.deletion_timestamp
    }
    hopeless = bool(gang.success) and not any(
        all(census.tallies[role].can_meet(need) for role, need in goals) for goals in gang.success
    )
    if census.stragglers:
        # Two attempts alive at once would write to the same checkpoints.
        start = []
    if stuck := min((name for name, moment in due.items() if moment <= now), default=None):
        message = f"{stuck} should have gone by now; its node may be unreachable, or a finalizer may hold it"
    elif regrouping:
        message = regrouping
    elif census.stragglers:
        message = (
            f"waiting for {min(pod.metadata.name for pod in census.stragglers)} of the last attempt to go"
        )
    elif hopeless:
        message = f"no replica is left that could make it succeed; first, {ledger.first_failure}"
    elif replaced:
        message = f"{diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in replaced)}; replacing it"
    elif restarting:
        message = ledger.message
    else:
        message = trouble.message if trouble else _routine(census, held)
    return Decision(
        Phase.RESTARTING if restarting else Phase.ACTIVE,
        replace(ledger, message=message, retries=retries, dismissed=tuple(sorted(dismissed))),
        census.tallies,
        keep=[
            name
            for name, pod in pods.items()
            if pod.attempt >= ledger.attempt and pod.metadata.uid not in dismissed
        ],
        start=start,
        ended=census.newly_succeeded + replaced,
        trouble=trouble,
        wake_at=soonest(deadline, *pauses.values(), *(moment for moment in due.values() if moment > now)),
        hopeless=hopeless,
    )


def _routine(census: Census, held: set[str]) -> str:
    # No counts and no names that move: every change of this sentence is a write.
    pending = [pod for _, pod in census.alive if pod.status.phase == "Pending"]
    if blocked := next((replica.role for replica in census.missing if replica.role.name in held), None):
        return f"{blocked.name} waits for {', '.join(goal.role for goal in blocked.waits_for)}"
    if initializing := {
        each.name for pod in pending for each in pod.status.init_container_statuses if each.state.running
    }:
        return f"waiting for init container {min(initializing)}"
    if pending or census.missing or census.vacating:
        return "waiting for its pods to start"
    return "running" if census.alive else "no replica is left to run"


def _after_the_end(gang: Gang, progress: Progress, pods: Mapping[str, Pod], now: datetime) -> Decision:
    ledger, finished_at = progress.ledger, progress.finished_at or now
    dismissed = set(ledger.dismissed)
    kept = {
        name: pod
        for name, pod in pods.items()
        if gang.clean_up == "None" or (gang.clean_up == "Running" and pod.ended)
        if pod.metadata.uid not in dismissed and pod.attempt >= ledger.attempt
    }
    leftovers = any(not pod.ended and not pod.metadata.deletion_timestamp for pod in kept.values())
    warn_at = finished_at + LEFTOVER_PATIENCE if progress.phase is Phase.SUCCEEDED else finished_at
    expires_at = None if gang.suspended else later(finished_at, gang.ttl_seconds)
    return Decision(
        progress.phase,
        ledger,
        keep=list(kept),
        wake_at=soonest(expires_at, warn_at if leftovers and now < warn_at else None),
        holds_resources=leftovers and now >= warn_at,
        expired=expires_at is not None and now >= expires_at,
    )
