"""The gang planner: from a gang, its stored progress, its pods and the time, to what happens next.

It knows no kind of job, and both backends run under it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery, Retry
from slipway.kube.logs import LogSource
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.planning.plan import Event
from slipway.training.gang import limits, recovery
from slipway.training.gang.clean_up import clean_up
from slipway.training.gang.model import Gang, Phase, Reason, Replica, Role, StoredProgress, Transition
from slipway.training.gang.replicas import (
    ReplicaPod,
    ReplicaStates,
    RoleCounts,
    carried_over,
    classify_replicas,
)
from slipway.training.gang.timing import STUCK_AFTER, batch_pause_after, later, pause_after, soonest
from slipway.training.gang.verdict import reach_verdict


@dataclass(frozen=True)
class Decision:
    phase: Phase
    job_state: JobState
    # Empty when the pods were not judged: the job is held back, or had already finished.
    counts_by_role: Mapping[str, RoleCounts] = field(default_factory=dict)
    keep: Sequence[str] = ()
    # Those of `keep` whose containers are to be stopped.
    stop: Sequence[str] = ()
    start: Sequence[Replica] = ()
    # Pods whose end this decision is the first to record.
    ended: Sequence[ReplicaPod] = ()
    trouble: Event | None = None
    wake_at: datetime | None = None
    holds_resources: bool = False
    expired: bool = False
    hopeless: bool = False
    logs_to_check: Sequence[LogSource] = ()
    # Set by the one decision that ends the job, or an attempt.
    transition: Transition | None = None
    # Replicas that had no pod when the attempt was ended or suspended.
    absent: Sequence[str] = ()


def decide(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None = None,
) -> Decision:
    job_state = progress.job_state
    pods = carried_over(gang, job_state, pods)
    if progress.phase.finished:
        return _after_the_end(gang, progress, pods, now, log_activity)
    if gang.suspended:
        under_way = progress.phase not in (Phase.NEW, Phase.SUSPENDED)
        return dataclasses.replace(
            _suspend(gang, progress, pods), absent=_absent(gang, pods) if under_way else ()
        )
    # A first wait for the scheduler does not count against the deadline, unless it has a timeout to run down.
    awaited = gang.awaited or ("" if gang.start_timeout else gang.admission_wait)
    if awaited and not job_state.started_at and not job_state.attempt:
        return Decision(Phase.NEW, replace(job_state, message=awaited))
    started_at = job_state.started_at or now
    deadline = later(started_at, gang.deadline_seconds)
    replica_states = classify_replicas(
        gang, job_state, recovery.judged_by_main_container(gang, pods) if gang.judges_main_container else pods
    )
    cause = recovery.failure_to_restart_for(gang, replica_states, job_state)
    job_state = replace(
        job_state,
        started_at=started_at,
        succeeded=replica_states.successes(),
        dismissed=tuple(sorted(pod.metadata.uid for pod in replica_states.dismissed)),
        first_failure=job_state.first_failure or cause or _first_failure(replica_states),
        recovery=limits.open_roles(
            gang, replica_states, recovery.track(gang, replica_states, job_state.recovery, now), now
        ),
    )
    start_due = recovery.start_due(gang, job_state.recovery)
    stall_due = recovery.stall_due(gang, replica_states, job_state.recovery, log_activity)
    roles_due = limits.deadlines(gang, replica_states, job_state.recovery)
    transition = reach_verdict(gang, replica_states, job_state, deadline, roles_due, now, cause)
    if transition is None and cause:
        transition = limits.after_failure(gang, job_state, cause, now)
    transition = transition or limits.judge(gang, replica_states, job_state, roles_due, now)
    if transition is None and stall_due and log_activity and log_activity.read_at >= stall_due:
        silence = recovery.AttemptFailure(
            f"no replica has logged for {gang.stall_timeout} s", reason=Reason.STALL
        )
        transition = recovery.after_attempt_failure(gang, job_state, silence, now)
    elif transition is None and start_due and now >= start_due:
        trouble = replica_states.trouble()
        awaited = trouble.message if trouble else job_state.message
        message = f"was not all running within {gang.start_timeout} s; {awaited}"
        holding = {*job_state.dismissed, *(pod.metadata.uid for _, pod in replica_states.alive)}
        transition = Transition(
            Phase.FAILED, replace(job_state, message=message, dismissed=tuple(sorted(holding))), Reason.START
        )
    if transition:
        # Pods go in the next pass, when this is safely stored.
        job_state = transition.job_state
        if transition.phase is Phase.SUCCEEDED:
            # Whoever sees the success must also see that some replicas are still at work.
            job_state = clean_up(
                gang, StoredProgress(transition.phase, job_state), pods, now, log_activity
            ).job_state
        return Decision(
            transition.phase,
            job_state,
            replica_states.counts_by_role,
            keep=list(pods),
            ended=replica_states.newly_succeeded + replica_states.failed,
            wake_at=now,
            transition=transition,
            absent=_absent(gang, pods),
        )
    decision = _carry_on(gang, replica_states, job_state, pods, deadline, now)
    if stall_due and now >= stall_due:
        running = (replica for replica, pod in replica_states.alive if pod.status.phase == "Running")
        decision = dataclasses.replace(
            decision, logs_to_check=[LogSource(each.name, each.role.main_container) for each in running]
        )
        stall_due = None
    return dataclasses.replace(
        decision,
        wake_at=soonest(
            decision.wake_at, start_due, stall_due, *(each for each in roles_due.values() if each > now)
        ),
    )


def _absent(gang: Gang, pods: Mapping[str, Pod]) -> list[str]:
    return [name for role in gang.roles for name in role.pods if name not in pods]


def _suspend(gang: Gang, progress: StoredProgress, pods: Mapping[str, Pod]) -> Decision:
    old = progress.job_state
    job_state = JobState(
        message="suspended",
        # A new attempt, so that the pods we now delete are not taken for failures after a quick resume.
        attempt=old.attempt + (progress.phase not in (Phase.NEW, Phase.SUSPENDED)),
        inherited=old.inherited,
        retries={name: Retry(retry.failures) for name, retry in old.retries.items()},
        recovery=Recovery(old.recovery.restarts, old.recovery.forgiven),
        warnings=old.warnings,
    )
    if not gang.resumes:
        return Decision(Phase.SUSPENDED, job_state)
    replica_states = classify_replicas(gang, old, pods)
    done = (
        each.role.pods[number] for each in replica_states.counts_by_role.values() for number in each.succeeded
    )
    return Decision(
        Phase.SUSPENDED,
        replace(job_state, succeeded=old.succeeded | replica_states.successes()),
        keep=[name for name in done if name in pods and pods[name].ended],
    )


def _first_failure(replica_states: ReplicaStates) -> Failure | None:
    failures = [diagnosis.failure_of(pod) for _, pod in replica_states.failed_after_starting()]
    return diagnosis.earliest(
        [*failures, *(crash for _, pod in replica_states.alive for crash in diagnosis.crashes(pod))]
    )


def _carry_on(
    gang: Gang,
    replica_states: ReplicaStates,
    job_state: JobState,
    pods: Mapping[str, Pod],
    deadline: datetime | None,
    now: datetime,
) -> Decision:
    replaced = replica_states.to_replace()
    retries = dict(job_state.retries)
    for replica, pod in replaced:
        if retry := _retry_after(pod, replica.role, retries.get(replica.name), now):
            retries[replica.name] = retry
    for replica, pod in replica_states.alive:
        retry = retries.get(replica.name)
        if retry and retry.rejections and diagnosis.has_started(pod):
            retries[replica.name] = replace(retry, rejections=0)
    dismissed = {*job_state.dismissed, *(pod.metadata.uid for _, pod in replaced)}
    pauses = {
        replica.name: until
        for replica in replica_states.missing
        if (until := retries.get(replica.name, Retry()).not_before or job_state.recovery.not_before)
        and until > now
    }
    start = [
        each
        for each in replica_states.missing
        if each.name not in pauses and each.role.name not in replica_states.waiting_roles
    ]

    regrouping = job_state.recovery.cause if replica_states.stragglers or pauses else ""
    restarting = bool(replaced or pauses or regrouping) or any(
        pod.status.phase != "Pending" and pod.metadata.uid in dismissed for _, pod in replica_states.vacating
    )
    trouble = None if restarting else replica_states.trouble()
    leaving = [*replica_states.stragglers, *(pod for _, pod in replica_states.vacating)]
    due = {
        pod.metadata.name: pod.metadata.deletion_timestamp + STUCK_AFTER
        for pod in leaving
        if pod.metadata.deletion_timestamp
    }
    hopeless = bool(gang.success) and not replica_states.can_meet_one(gang.success)
    awaits_admission = bool(gang.admission_wait and start)
    if replica_states.stragglers or awaits_admission:
        # Two attempts alive at once would write to the same checkpoints.
        start = []
    if stuck := min((name for name, moment in due.items() if moment <= now), default=None):
        message = f"{stuck} should have gone by now; its node may be unreachable, or a finalizer may hold it"
    elif regrouping:
        message = regrouping
    elif replica_states.stragglers:
        straggler = min(pod.metadata.name for pod in replica_states.stragglers)
        message = f"waiting for {straggler} of the last attempt to go"
    elif hopeless:
        message = f"no replica is left that could make it succeed; first, {job_state.first_failure}"
    elif replaced:
        message = f"{diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in replaced)}; replacing it"
    elif awaits_admission:
        message = gang.admission_wait
    elif restarting:
        message = job_state.message
    else:
        message = trouble.message if trouble else _routine(replica_states)
    return Decision(
        Phase.RESTARTING if restarting else Phase.ACTIVE,
        replace(job_state, message=message, retries=retries, dismissed=tuple(sorted(dismissed))),
        replica_states.counts_by_role,
        keep=[
            name
            for name, pod in pods.items()
            if pod.attempt >= job_state.attempt and pod.metadata.uid not in dismissed
        ],
        start=start,
        ended=replica_states.newly_succeeded + replaced,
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
    pause = batch_pause_after if role.role_limits else pause_after
    return Retry(failures + 1, later(now, pause(failures + 1)))


def _routine(replica_states: ReplicaStates) -> str:
    # No counts and no names that move: every change of this sentence is a write.
    pending = [pod for _, pod in replica_states.alive if pod.status.phase == "Pending"]
    if blocked := next(
        (
            replica.role
            for replica in replica_states.missing
            if replica.role.name in replica_states.waiting_roles
        ),
        None,
    ):
        awaited = [goal.role for goal in blocked.waits_for]
        return f"{blocked.name} waits for {', '.join(awaited[:3])}{' and others' * (len(awaited) > 3)}"
    if initializing := {
        each.name for pod in pending for each in pod.status.init_container_statuses if each.state.running
    }:
        return f"waiting for init container {min(initializing)}"
    if pending or replica_states.missing or replica_states.vacating:
        return "waiting for its pods to start"
    if replica_states.alive and (
        lost := diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in replica_states.failed)
    ):
        return f"running, though {lost}"
    return "running" if replica_states.alive else "no replica is left to run"


def _after_the_end(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
) -> Decision:
    left = clean_up(gang, progress, pods, now, log_activity)
    return Decision(
        progress.phase,
        left.job_state,
        keep=left.keep,
        stop=left.stop,
        logs_to_check=left.logs_to_check,
        wake_at=left.wake_at,
        holds_resources=left.holds_resources,
        expired=left.expired,
    )
