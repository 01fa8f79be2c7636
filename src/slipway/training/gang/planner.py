"""The gang planner: from a gang, its stored progress, its pods and the time, to what happens next.

It knows no kind of job, and both backends run under it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as amend
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.job_state import Failure, Ledger, Recovery, Retry
from slipway.kube.logs import Source
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import Heard
from slipway.planning.plan import Event
from slipway.training.gang import limits, recovery
from slipway.training.gang.clean_up import clean_up
from slipway.training.gang.model import Gang, Phase, Progress, Reason, Replica, Role, Turn
from slipway.training.gang.replicas import Census, Member, Tally, carried_over, take_census
from slipway.training.gang.timing import batch_pause_after, later, pause_after, soonest
from slipway.training.gang.verdict import reach_verdict

_STUCK_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class Decision:
    phase: Phase
    ledger: Ledger
    # Empty when the pods were not judged: the job is held back, or had already finished.
    tallies: Mapping[str, Tally] = field(default_factory=dict)
    keep: Sequence[str] = ()
    # Those of `keep` whose containers are to be stopped.
    stop: Sequence[str] = ()
    start: Sequence[Replica] = ()
    # Pods whose end this decision is the first to record.
    ended: Sequence[Member] = ()
    trouble: Event | None = None
    wake_at: datetime | None = None
    holds_resources: bool = False
    expired: bool = False
    hopeless: bool = False
    listen_to: Sequence[Source] = ()
    # Set by the one decision that ends the job, or an attempt.
    turn: Turn | None = None
    # Replicas that had no pod when the attempt was ended or suspended.
    absent: Sequence[str] = ()


def decide(
    gang: Gang, progress: Progress, pods: Mapping[str, Pod], now: datetime, heard: Heard | None = None
) -> Decision:
    ledger = progress.ledger
    pods = carried_over(gang, ledger, pods)
    if progress.phase.finished:
        return _after_the_end(gang, progress, pods, now, heard)
    if gang.suspended:
        under_way = progress.phase not in (Phase.NEW, Phase.SUSPENDED)
        return amend(_suspend(gang, progress, pods), absent=_absent(gang, pods) if under_way else ())
    # A first wait for the scheduler does not count against the deadline, unless it has a timeout to run down.
    awaited = gang.awaited or ("" if gang.start_timeout else gang.gate)
    if awaited and not ledger.started_at and not ledger.attempt:
        return Decision(Phase.NEW, replace(ledger, message=awaited))
    started_at = ledger.started_at or now
    deadline = later(started_at, gang.deadline_seconds)
    census = take_census(
        gang, ledger, recovery.judged_by_main_container(gang, pods) if gang.judges_main_container else pods
    )
    cause = recovery.failure_to_restart_for(gang, census, ledger)
    ledger = replace(
        ledger,
        started_at=started_at,
        succeeded=census.successes(),
        dismissed=tuple(sorted(pod.metadata.uid for pod in census.dismissed)),
        first_failure=ledger.first_failure or cause or _first_failure(census),
        recovery=limits.open_roles(gang, census, recovery.track(gang, census, ledger.recovery, now), now),
    )
    start_due = recovery.start_due(gang, ledger.recovery)
    stall_due = recovery.stall_due(gang, census, ledger.recovery, heard)
    roles_due = limits.deadlines(gang, census, ledger.recovery)
    turn = reach_verdict(gang, census, ledger, deadline, roles_due, now, cause)
    if turn is None and cause:
        turn = limits.after_failure(gang, ledger, cause, now)
    turn = turn or limits.judge(gang, census, ledger, roles_due, now)
    if turn is None and stall_due and heard and heard.read_at >= stall_due:
        silence = recovery.Setback(f"no replica has logged for {gang.stall_timeout} s", reason=Reason.STALL)
        turn = recovery.after_setback(gang, ledger, silence, now)
    elif turn is None and start_due and now >= start_due:
        trouble = census.trouble()
        awaited = trouble.message if trouble else ledger.message
        message = f"was not all running within {gang.start_timeout} s; {awaited}"
        holding = {*ledger.dismissed, *(pod.metadata.uid for _, pod in census.alive)}
        turn = Turn(
            Phase.FAILED, replace(ledger, message=message, dismissed=tuple(sorted(holding))), Reason.START
        )
    if turn:
        # Pods go in the next pass, when this is safely stored.
        ledger = turn.ledger
        if turn.phase is Phase.SUCCEEDED:
            # Whoever sees the success must also see that some replicas are still at work.
            ledger = clean_up(gang, Progress(turn.phase, ledger), pods, now, heard).ledger
        return Decision(
            turn.phase,
            ledger,
            census.tallies,
            keep=list(pods),
            ended=census.newly_succeeded + census.failed,
            wake_at=now,
            turn=turn,
            absent=_absent(gang, pods),
        )
    decision = _carry_on(gang, census, ledger, pods, deadline, now)
    if stall_due and now >= stall_due:
        running = (replica for replica, pod in census.alive if pod.status.phase == "Running")
        decision, stall_due = (
            amend(decision, listen_to=[Source(each.name, each.role.main_container) for each in running]),
            None,
        )
    return amend(
        decision,
        wake_at=soonest(
            decision.wake_at, start_due, stall_due, *(each for each in roles_due.values() if each > now)
        ),
    )


def _absent(gang: Gang, pods: Mapping[str, Pod]) -> list[str]:
    return [name for role in gang.roles for name in role.pods if name not in pods]


def _suspend(gang: Gang, progress: Progress, pods: Mapping[str, Pod]) -> Decision:
    old = progress.ledger
    ledger = Ledger(
        message="suspended",
        # A new attempt, so that the pods we now delete are not taken for failures after a quick resume.
        attempt=old.attempt + (progress.phase not in (Phase.NEW, Phase.SUSPENDED)),
        inherited=old.inherited,
        retries={name: Retry(retry.failures) for name, retry in old.retries.items()},
        recovery=Recovery(old.recovery.restarts, old.recovery.forgiven),
        warnings=old.warnings,
    )
    if not gang.resumes:
        return Decision(Phase.SUSPENDED, ledger)
    census = take_census(gang, old, pods)
    done = (each.role.pods[number] for each in census.tallies.values() for number in each.succeeded)
    return Decision(
        Phase.SUSPENDED,
        replace(ledger, succeeded=old.succeeded | census.successes()),
        keep=[name for name in done if name in pods and pods[name].ended],
    )


def _first_failure(census: Census) -> Failure | None:
    failures = [diagnosis.failure_of(pod) for _, pod in census.failed_after_starting()]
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
    replaced = census.to_replace()
    retries = dict(ledger.retries)
    for replica, pod in replaced:
        if retry := _retry_after(pod, replica.role, retries.get(replica.name), now):
            retries[replica.name] = retry
    for replica, pod in census.alive:
        retry = retries.get(replica.name)
        if retry and retry.rejections and diagnosis.has_started(pod):
            retries[replica.name] = replace(retry, rejections=0)
    dismissed = {*ledger.dismissed, *(pod.metadata.uid for _, pod in replaced)}
    pauses = {
        replica.name: until
        for replica in census.missing
        if (until := retries.get(replica.name, Retry()).not_before or ledger.recovery.not_before)
        and until > now
    }
    start = [each for each in census.missing if each.name not in pauses and each.role.name not in census.held]

    regrouping = ledger.recovery.cause if census.stragglers or pauses else ""
    restarting = bool(replaced or pauses or regrouping) or any(
        pod.status.phase != "Pending" and pod.metadata.uid in dismissed for _, pod in census.vacating
    )
    trouble = None if restarting else census.trouble()
    leaving = [*census.stragglers, *(pod for _, pod in census.vacating)]
    due = {
        pod.metadata.name: pod.metadata.deletion_timestamp + _STUCK_AFTER
        for pod in leaving
        if pod.metadata.deletion_timestamp
    }
    hopeless = bool(gang.success) and not census.can_meet_one(gang.success)
    gated = bool(gang.gate and start)
    if census.stragglers or gated:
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
    elif gated:
        message = gang.gate
    elif restarting:
        message = ledger.message
    else:
        message = trouble.message if trouble else _routine(census)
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


def _retry_after(pod: Pod, role: Role, last: Retry | None, now: datetime) -> Retry | None:
    failures, rejections = (last.failures, last.rejections) if last else (0, 0)
    if diagnosis.turned_away(pod):
        return Retry(failures, later(now, pause_after(rejections + 1)), rejections + 1)
    if diagnosis.disrupted(pod):
        return last and replace(last, rejections=0)
    pause = batch_pause_after if role.allowance else pause_after
    return Retry(failures + 1, later(now, pause(failures + 1)))


def _routine(census: Census) -> str:
    # No counts and no names that move: every change of this sentence is a write.
    pending = [pod for _, pod in census.alive if pod.status.phase == "Pending"]
    if blocked := next(
        (replica.role for replica in census.missing if replica.role.name in census.held), None
    ):
        awaited = [goal.role for goal in blocked.waits_for]
        return f"{blocked.name} waits for {', '.join(awaited[:3])}{' and others' * (len(awaited) > 3)}"
    if initializing := {
        each.name for pod in pending for each in pod.status.init_container_statuses if each.state.running
    }:
        return f"waiting for init container {min(initializing)}"
    if pending or census.missing or census.vacating:
        return "waiting for its pods to start"
    if census.alive and (lost := diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in census.failed)):
        return f"running, though {lost}"
    return "running" if census.alive else "no replica is left to run"


def _after_the_end(
    gang: Gang, progress: Progress, pods: Mapping[str, Pod], now: datetime, heard: Heard | None
) -> Decision:
    left = clean_up(gang, progress, pods, now, heard)
    return Decision(
        progress.phase,
        left.ledger,
        keep=left.keep,
        stop=left.stop,
        listen_to=left.listen_to,
        wake_at=left.wake_at,
        holds_resources=left.holds_resources,
        expired=left.expired,
    )
