"""The gang planner: from a gang, its stored progress, its pods and the time, to what happens next.

It knows no kind of job, and both backends run under it. Start reading at `decide`.
"""

import dataclasses
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Recovery, Retry
from slipway.kube.pods import Pod
from slipway.planning.evidence import Evidence
from slipway.planning.observed import LogActivity
from slipway.training.gang import limits, recovery, repeats
from slipway.training.gang.attempt import Attempt, observe_attempt
from slipway.training.gang.blame import find_blame, needs_evidence, with_history, without
from slipway.training.gang.carry_on import carry_on
from slipway.training.gang.clean_up import clean_up
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Phase, Reason, StoredProgress, Transition
from slipway.training.gang.replicas import classify_replicas, keep_earlier_successes
from slipway.training.gang.verdict import reach_verdict


def decide(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None = None,
    evidence: Evidence | None = None,
) -> Decision:
    """Decide the job's phase, and which of its pods to keep, stop and start."""
    stored = progress.job_state
    pods = keep_earlier_successes(gang, stored, pods)
    decision = _decide(gang, progress, pods, now, log_activity, cause=None)
    if not needs_evidence(stored, decision):
        return decision
    blame = find_blame(gang, stored, decision, pods, evidence, now)
    if blame.cause:
        progress = dataclasses.replace(progress, job_state=without(stored, blame.revises))
        decision = _decide(gang, progress, pods, now, log_activity, blame.cause)
    job_state = with_history(decision.job_state, blame.cause or blame.silence)
    return dataclasses.replace(decision, job_state=job_state, evidence_wanted=blame.wanted)


def _decide(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
    cause: Failure | None,
) -> Decision:
    """`cause` is named in place of the failure that the pods' statuses show. It changes nothing else."""
    job_state = progress.job_state
    if progress.phase.finished:
        return clean_up(gang, progress, pods, now, log_activity, cause)
    if gang.suspended:
        return _suspend(gang, progress, pods)
    if why := _why_not_started(gang, job_state):
        return Decision(Phase.NEW, replace(job_state, message=why))
    attempt = observe_attempt(gang, job_state, pods, now, log_activity, cause)
    if transition := _how_it_ends(attempt):
        return _end_attempt(attempt, transition)
    return carry_on(attempt)


def _suspend(gang: Gang, progress: StoredProgress, pods: Mapping[str, Pod]) -> Decision:
    """Delete the pods, and forget all but the counts of failures. A gang that resumes keeps its successes."""
    old = progress.job_state
    ends_an_attempt = progress.phase not in (Phase.NEW, Phase.SUSPENDED)
    job_state = JobState(
        message="suspended",
        # A new attempt, so that the pods we now delete are not taken for failures after a quick resume.
        attempt=old.attempt + 1 if ends_an_attempt else old.attempt,
        inherited=old.inherited,
        retries={name: Retry(retry.failures) for name, retry in old.retries.items()},
        recovery=Recovery(old.recovery.restarts, old.recovery.forgiven),
        warnings=old.warnings,
    )
    keep: list[str] = []
    if gang.resumes:
        replicas = classify_replicas(gang, old, pods)
        job_state = replace(job_state, succeeded=old.succeeded | replicas.successes())
        for counts in replicas.counts_by_role.values():
            succeeded = (counts.role.pods[number] for number in counts.succeeded)
            keep += [name for name in succeeded if name in pods and pods[name].ended]
    absent = _absent_pods(gang, pods) if ends_an_attempt else []
    return Decision(Phase.SUSPENDED, job_state, keep=keep, absent=absent)


def _why_not_started(gang: Gang, job_state: JobState) -> str:
    """What holds back a job that has never started. Empty if nothing does."""
    if job_state.started_at or job_state.attempt:
        return ""
    if gang.start_timeout:
        # The start timeout covers the wait for the scheduler, so the job's clock has to start.
        return gang.awaited
    return gang.awaited or gang.admission_wait


def _how_it_ends(attempt: Attempt) -> Transition | None:
    """The first rule that ends the attempt, or the whole job. None if the attempt goes on."""
    gang = attempt.gang
    job_state = attempt.job_state
    cause = attempt.cause
    now = attempt.now
    if verdict := reach_verdict(
        gang,
        attempt.replicas,
        job_state,
        attempt.deadline,
        attempt.role_deadlines,
        now,
        attempt.restart_cause,
        cause,
    ):
        return verdict
    if futile := repeats.give_up(job_state, cause):
        return futile
    if attempt.restart_cause:
        return limits.restart_or_fail(gang, job_state, attempt.restart_cause, cause, now)
    if at_limit := limits.check_roles(gang, attempt.replicas, job_state, attempt.role_deadlines, cause, now):
        return at_limit
    return _check_stall(attempt) or _check_start_timeout(attempt)


def _check_stall(attempt: Attempt) -> Transition | None:
    """Only logs that were read after the timeout ran out can prove a silence."""
    logs = attempt.log_activity
    if not attempt.stall_due or not logs or logs.read_at < attempt.stall_due:
        return None
    message = f"no replica has logged for {attempt.gang.stall_timeout} s"
    if attempt.cause:
        message += f"; before that, {attempt.cause}"
    silence = recovery.AttemptFailure(message, attempt.cause, Reason.STALL)
    transition = recovery.after_attempt_failure(attempt.gang, attempt.job_state, silence, attempt.now)
    return transition._replace(has_stalled=True)


def _check_start_timeout(attempt: Attempt) -> Transition | None:
    if not attempt.start_due or attempt.now < attempt.start_due:
        return None
    job_state = attempt.job_state
    trouble = attempt.replicas.trouble()
    obstacle = trouble.message if trouble else job_state.message
    message = f"was not all running within {attempt.gang.start_timeout} s; {obstacle}"
    # The pods that did start are deleted, so that they free their resources.
    dismissed = {*job_state.dismissed, *(pod.metadata.uid for _, pod in attempt.replicas.alive)}
    job_state = replace(job_state, message=message, dismissed=tuple(sorted(dismissed)))
    return Transition(Phase.FAILED, job_state, Reason.START)


def _end_attempt(attempt: Attempt, transition: Transition) -> Decision:
    """Record the end, and touch no pod. The pods are the evidence, so they go only in the next pass."""
    job_state = transition.job_state
    if transition.phase is Phase.SUCCEEDED:
        # Whoever sees the success must also see whether some replicas are still at work.
        ended = StoredProgress(transition.phase, job_state)
        cleaned = clean_up(
            attempt.gang, ended, attempt.pods, attempt.now, attempt.log_activity, attempt.cause
        )
        job_state = cleaned.job_state
    return Decision(
        transition.phase,
        job_state,
        attempt.replicas.counts_by_role,
        keep=list(attempt.pods),
        ended=attempt.replicas.newly_succeeded + attempt.replicas.failed,
        wake_at=attempt.now,
        noticed=attempt.restart_cause,
        transition=transition,
        absent=_absent_pods(attempt.gang, attempt.pods),
    )


def _absent_pods(gang: Gang, pods: Mapping[str, Pod]) -> list[str]:
    return [name for role in gang.roles for name in role.pods if name not in pods]
