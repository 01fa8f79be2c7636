"""Finds where a failure began, for the decision that records it.

The verdict on a job rests on its pods' exit codes alone. The logs only change which failure is named.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.job_state import Candidate, Failure, JobState
from slipway.attribution.analysis import attribute, error_in
from slipway.attribution.model import Attribution, Suspect
from slipway.kube.logs import LAST_LINES
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.planning.evidence import Evidence, EvidenceWanted
from slipway.training.gang.decision import Decision
from slipway.training.gang.evidence import (
    SAME_FAILURE,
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


class Blame(NamedTuple):
    """What the evidence so far says of a failure, and which logs could say more."""

    cause: Failure | None
    wanted: EvidenceWanted
    # For a stall that no error explains: one replica's last lines, which a restart would take.
    silence: Failure | None = None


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
    noticed = decision.noticed
    if evidence:
        # A pod that had already ended is taken as the decision saw it, since it may have gone meanwhile.
        ended = {name: pod for name, pod in pods.items() if pod.ended or pod.metadata.deletion_timestamp}
        pods = {**pods, **evidence.pods, **ended}
    involved = involved_replicas(gang, stored, pods, noticed)
    has_stalled = decision.transition is not None and decision.transition.has_stalled
    if not involved or not (involved[0].failure or has_stalled):
        return Blame(None, EvidenceWanted((), is_settled=True))
    logs = logs_to_read(involved, evidence)
    if evidence is None:
        return Blame(None, EvidenceWanted(logs))
    attribution = attribute([replica_evidence(each, evidence) for each in involved], now)
    cause = _as_failure(attribution, involved, evidence)
    if cause is None:
        return Blame(None, EvidenceWanted(logs, is_settled=True), _silence(stored, involved[0], evidence))
    # A replica that has yet to end has no time of its own.
    cause = replace(cause, attempt=stored.attempt, time=cause.time or now.replace(microsecond=0))
    if known := _already_recorded(stored, cause):
        return Blame(known, EvidenceWanted(logs, is_settled=True))
    # A traceback in a container that runs on may have been handled, so its end is waited for.
    has_ended = {each.replica for each in involved if each.failure}
    culprit = attribution.culprit
    is_decided = bool(attribution.timed_out) or (culprit is not None and culprit.replica in has_ended)
    is_unreadable = all(lines is None for lines in evidence.logs.values())
    return Blame(cause, EvidenceWanted(logs, is_settled=is_decided or is_unreadable or not logs))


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


def _already_recorded(stored: JobState, cause: Failure) -> Failure | None:
    """A replica's end may be noticed a pass after the failure that it is part of was recorded."""
    for known in reversed(stored.failures):
        is_old = known.time and cause.time and cause.time - known.time > SAME_FAILURE
        if is_old or known.attempt != cause.attempt:
            continue
        is_its_end = known.exit_code is None and (known.replica, known.error) == (cause.replica, cause.error)
        is_an_echo = bool(cause.candidates) and not cause.silent
        if is_its_end or is_an_echo:
            return known
    return None


def with_history(job_state: JobState, cause: Failure | None) -> JobState:
    """Keep the failure with its lines, unless another field of the status holds it already."""
    if cause is None or cause in job_state.failures:
        return job_state
    return replace(job_state, later_failures=(*job_state.later_failures, cause)[-_LATER_FAILURES:])
