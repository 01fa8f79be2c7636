"""Finds where a failure began, for the decision that records it.

The verdict on a job rests on its pods' exit codes alone. The logs only change which failure is named.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Candidate, Failure, JobState
from slipway.attribution.analysis import attribute, error_in
from slipway.attribution.model import Attribution, Suspect
from slipway.kube.logs import LAST_LINES
from slipway.kube.pods import Pod, Terminated
from slipway.planning import diagnosis
from slipway.planning.evidence import (
    SECONDS_TO_CAPTURE,
    SECONDS_TO_CAPTURE_THE_END,
    SECONDS_TO_REVISE,
    Evidence,
    EvidenceWanted,
)
from slipway.training.gang.decision import Decision
from slipway.training.gang.evidence import (
    LATEST_ECHO,
    ONE_FAILURE,
    Involved,
    involved_replicas,
    logs_to_read,
    replica_evidence,
)
from slipway.training.gang.model import Gang, Phase, Reason

# How much a status keeps, whatever the size of the job and however often it fails.
_LATER_FAILURES = 3
_CANDIDATES = 3
_LINES_PER_CANDIDATE = 8
_SILENT_PEERS = 8
# How late a failure may be noticed.
_NOTICING = timedelta(seconds=3)
_NOTHING = EvidenceWanted((), is_settled=True)


class Blame(NamedTuple):
    """What the evidence so far says of a failure, and which logs could say more."""

    cause: Failure | None
    wanted: EvidenceWanted
    # For a stall that no error explains: one replica's last lines, which a restart would take.
    silence: Failure | None = None
    # A failure in the status of which `cause` is a better account.
    revises: Failure | None = None


def needs_evidence(stored: JobState, decision: Decision) -> bool:
    """Whether the decision records a failure, after which the pods and their logs may go."""
    new = decision.job_state
    if transition := decision.transition:
        is_a_timeout = transition.reason in (Reason.DEADLINE, Reason.START)
        if transition.phase is not Phase.SUCCEEDED and not is_a_timeout:
            return True
    is_first = new.first_failure is not None and stored.first_failure is None
    is_late = new.late_failure is not None and stored.late_failure is None
    has_crashed = new.last_crash is not None and new.last_crash != stored.last_crash
    return is_first or is_late or has_crashed or _has_newly_failed(decision)


def _has_newly_failed(decision: Decision) -> bool:
    return any(
        diagnosis.has_started(pod) and (pod.status.phase == "Failed" or diagnosis.interrupted(pod))
        for _, pod in decision.ended
    )


def find_blame(
    gang: Gang,
    stored: JobState,
    decision: Decision,
    pods: Mapping[str, Pod],
    evidence: Evidence | None,
    now: datetime,
) -> Blame:
    """`decision` was made on `pods`, without the evidence."""
    if evidence:
        # A pod that had already ended is taken as the decision saw it, since it may have gone meanwhile.
        ended = {name: pod for name, pod in pods.items() if pod.ended or pod.metadata.deletion_timestamp}
        pods = {**pods, **evidence.pods, **ended}
    involved = involved_replicas(gang, stored, pods, decision.noticed)
    failures = [each.failure for each in involved if each.failure]
    has_stalled = decision.transition is not None and decision.transition.has_stalled
    if not involved or not (failures or has_stalled):
        return Blame(None, _NOTHING)
    known = None if has_stalled else _recorded_a_moment_ago(stored, involved)
    if known and not _may_be_improved(known):
        return Blame(known, _NOTHING)
    logs = logs_to_read(involved, evidence)
    if evidence is None:
        return Blame(known, EvidenceWanted(logs, seconds=_seconds_to_read(decision, known)))

    attribution = attribute([replica_evidence(each, evidence) for each in involved], now)
    cause = _as_failure(attribution, involved, evidence)
    settled = EvidenceWanted(logs, is_settled=True)
    if cause is None:
        return Blame(None, settled, silence=_silence(stored, involved[0], evidence))
    # A replica that has yet to end has no time of its own.
    cause = replace(cause, attempt=stored.attempt, time=cause.time or now.replace(microsecond=0))
    if known:
        # The restart has waited once already, so there is only this one look.
        return Blame(known, settled) if cause.candidates else Blame(cause, settled, revises=known)
    if earlier := _earlier_cause(stored, cause):
        return Blame(earlier, settled)
    # A traceback in a container that runs on may have been handled, so its end is waited for.
    culprit = attribution.culprit
    has_ended = culprit is not None and any(failure.replica == culprit.replica for failure in failures)
    is_unreadable = all(lines is None for lines in evidence.logs.values())
    is_settled = has_ended or bool(attribution.timed_out) or is_unreadable or not logs
    return Blame(cause, EvidenceWanted(logs, is_settled))


def _seconds_to_read(decision: Decision, known: Failure | None) -> float:
    if decision.transition and decision.phase.finished:
        return SECONDS_TO_CAPTURE_THE_END
    return SECONDS_TO_REVISE if known else SECONDS_TO_CAPTURE


def _recorded_a_moment_ago(stored: JobState, involved: Sequence[Involved]) -> Failure | None:
    """One failure shows in several passes: a container's exit, its pod's end, and its peers' ends."""
    known = stored.failures[-1] if stored.failures else None
    if known is None or known.time is None or known.attempt != stored.attempt:
        return None
    if any(_ran_after(each.end, known.time) for each in involved if each.failure):
        return None
    for failure in (each.failure for each in involved if each.failure):
        has_failed_again = failure.replica == known.replica and known.exit_code and failure.time != known.time
        if has_failed_again or failure.time is None or failure.time - known.time > ONE_FAILURE:
            return None
    return known


def _ran_after(end: Terminated | None, noticed: datetime) -> bool:
    """A container that is restarted at once may fail again within the span of one failure."""
    if not (end and end.started_at and end.finished_at):
        return False
    return noticed - _NOTICING < end.started_at and noticed + _NOTICING < end.finished_at


def _may_be_improved(known: Failure) -> bool:
    is_incomplete = bool(known.candidates) or known.exit_code is None
    return known.from_log and is_incomplete and not known.silent


def _silence(stored: JobState, involved: Involved, evidence: Evidence) -> Failure:
    replica = replica_evidence(involved, evidence)
    return Failure(
        replica.replica,
        "had fallen silent, as had every other replica",
        replica.container,
        last_lines=error_in([line.text for line in replica.lines[-LAST_LINES:]]).excerpt,
        from_log=not replica.unread,
        attempt=stored.attempt,
    )


def _as_failure(attribution: Attribution, involved: Sequence[Involved], evidence: Evidence) -> Failure | None:
    by_replica = {each.replica: each for each in involved}

    def failure_of(suspect: Suspect) -> Failure:
        return _with_output(by_replica[suspect.replica], suspect, evidence)

    candidates = tuple(
        Candidate(suspect.replica, suspect.error, suspect.excerpt[-_LINES_PER_CANDIDATE:])
        for suspect in attribution.candidates[:_CANDIDATES]
    )
    if attribution.timed_out and attribution.silent:
        return replace(
            failure_of(attribution.timed_out),
            cause="timed out waiting for a peer",
            silent=attribution.silent[:_SILENT_PEERS],
            silent_count=len(attribution.silent),
            candidates=candidates,
        )
    waiter = attribution.timed_out
    culprit = attribution.culprit
    if waiter and culprit and waiter.replica != culprit.replica:
        cause = f"was still at work when {waiter.replica} timed out waiting for it"
        return replace(failure_of(culprit), cause=cause, error=waiter.error)
    if attribution.culprit:
        return replace(failure_of(attribution.culprit), same_on=attribution.same_on)
    first = involved[0]
    if first.failure is None:
        # The gang has stalled, and no replica shows an error.
        return None
    failed = [suspect for suspect in attribution.candidates if by_replica[suspect.replica].failure]
    named = failure_of(failed[0]) if failed else first.failure
    return replace(named, candidates=candidates, advice="")


def _with_output(involved: Involved, suspect: Suspect, evidence: Evidence) -> Failure:
    # Its launcher may still be shutting down, or its process may hang as it exits.
    cause = "finished before its peers" if involved.end else "failed"
    failure = involved.failure or Failure(involved.replica, cause, suspect.container)
    from_log = involved.log is not None and evidence.logs.get(involved.log) is not None
    return replace(
        failure,
        error=suspect.error or failure.error,
        rank=suspect.rank,
        host=suspect.host,
        advice=suspect.advice or failure.advice,
        last_lines=suspect.excerpt,
        from_log=from_log,
    )


def _earlier_cause(stored: JobState, cause: Failure) -> Failure | None:
    """A failure that is recorded already, and of which `cause` is only a late echo or the end."""
    for known in reversed(stored.failures):
        is_old = known.time and cause.time and cause.time - known.time > LATEST_ECHO
        if is_old or known.attempt != cause.attempt:
            continue
        is_its_end = known.exit_code is None and (known.replica, known.error) == (cause.replica, cause.error)
        is_an_echo = bool(cause.candidates) and not cause.silent
        if is_its_end or is_an_echo:
            return known
    return None


def without(job_state: JobState, revised: Failure | None) -> JobState:
    """Take a failure out of the status, so that a better account of it can take its place."""
    if revised is None:
        return job_state
    first = None if job_state.first_failure == revised else job_state.first_failure
    later = tuple(failure for failure in job_state.later_failures if failure != revised)
    return replace(job_state, first_failure=first, later_failures=later)


def with_history(job_state: JobState, cause: Failure | None) -> JobState:
    """Keep the failure with its lines, unless another field of the status holds it already."""
    if cause is None or cause in job_state.failures:
        return job_state
    return replace(job_state, later_failures=(*job_state.later_failures, cause)[-_LATER_FAILURES:])
