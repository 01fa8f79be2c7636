"""From the evidence of a job's replicas to the one whose failure caused the others'."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from slipway.attribution.findings import ReplicaFinding
from slipway.attribution.lines import seconds_between
from slipway.attribution.model import Attribution, LogLine, ReplicaEvidence, Suspect
from slipway.attribution.wording import Meaning, seconds_waited, without_incidentals

MAX_CANDIDATES = 5
# For a timeout that does not say how long it was.
_ASSUMED_WAIT_SECONDS = 4
_STATUS_LAG_SECONDS = 3
_LARGE_SAMPLE = 8
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
_UNKNOWN_TIME = datetime.max.replace(tzinfo=UTC)


def attribute(evidence: Sequence[ReplicaEvidence], now: datetime) -> Attribution:
    """`now` is when the evidence was read. The result is empty if nothing shows a failure, as in a hang."""
    findings = sorted(_findings(evidence, now), key=_order_in_time)
    own = _meaning(findings, Meaning.OWN_ERROR)
    # A container that runs on after a traceback may have handled it, so any surer cause goes first.
    sure = [each for each in own if each.failed or (each.error and each.error.is_confirmed)]
    if causes := sure or own:
        return _among_causes(causes, findings)
    timeouts = _meaning(findings, Meaning.TIMEOUT)
    doubtful = _meaning(findings, Meaning.DOUBTFUL)
    if timeouts and not (doubtful and doubtful[0].precedes(timeouts[0])):
        return _after_timeout(timeouts[0], findings, now)
    return _without_a_cause(findings)


def error_in(lines: Sequence[str], exit_code: int = 1) -> Suspect:
    """Why one container failed, from its log or its termination message. The suspect has no names."""
    log = [LogLine(None, text) for text in lines]
    return ReplicaFinding(ReplicaEvidence("", "", log, exit_code=exit_code)).suspect()


def _findings(evidence: Sequence[ReplicaEvidence], now: datetime) -> list[ReplicaFinding]:
    findings = [ReplicaFinding(each, now) for each in evidence]
    survived = Counter[str]()
    for finding in findings:
        survived |= finding.tracebacks_survived()
    return [finding.discounting(survived) for finding in findings]


def _among_causes(causes: Sequence[ReplicaFinding], findings: Sequence[ReplicaFinding]) -> Attribution:
    timed = [each for each in causes if each.period]
    earliest = min(timed, key=_latest_time, default=causes[0])
    first = [each for each in causes if not earliest.precedes(each)]
    # No peer can make the kernel or Kubernetes end a container. A peer can make it exit without a word.
    killed = [each for each in first if each.was_killed]
    if killed and all(each.period for each in killed):
        first = killed
    elif any(each.error for each in first):
        first = _without_quiet_exits(first, findings)
    signatures = {_signature(each) for each in first}
    if len(first) > 1 and (len(signatures) > 1 or None in signatures):
        return _undecided(first)
    if rivals := [each for each in findings if _may_have_just_failed(each, first[0])]:
        return _undecided([*first, *rivals])
    overdue = [each for each in findings if each.evidence.is_overdue and each.evidence.running]
    if overdue and not first[0].was_killed and not _meaning(findings, Meaning.ECHO):
        # The error may be an echo in words that are new to us.
        return _undecided([first[0], *overdue])
    return _blame(first[0], findings)


def _may_have_just_failed(peer: ReplicaFinding, suspect: ReplicaFinding) -> bool:
    """A pod's status lags behind its log, so a peer whose last line is a complaint may be dead already."""
    error = suspect.error
    if not peer.evidence.running or peer is suspect or not suspect.period or not error or error.is_confirmed:
        return False
    complaint = peer.error or peer.output.final_error(1, None)
    if complaint is None or complaint.meaning is not Meaning.OWN_ERROR:
        return False
    is_same = _likeness(complaint.line) == _signature(suspect)
    lead = seconds_between(peer.output.lines[complaint.position].time, suspect.period[0])
    return not is_same and 0 < lead < _STATUS_LAG_SECONDS


def _without_quiet_exits(
    first: Sequence[ReplicaFinding], findings: Sequence[ReplicaFinding]
) -> list[ReplicaFinding]:
    with_errors = [each for each in first if each.error]
    others = [each for each in first if not each.error]
    # The errors may be echoes in words that are new to us, and their cause in a log that was not read.
    # That is unlikely if this job's echoes are seen to be in known words, or if the sample is large.
    trusts_errors = bool(_meaning(findings, Meaning.ECHO)) or len(with_errors) >= _LARGE_SAMPLE
    return with_errors + [
        each
        for each in others
        if each.was_killed or each.died_of_a_signal or (each.evidence.unread and not trusts_errors)
    ]


def _after_timeout(waiter: ReplicaFinding, findings: Sequence[ReplicaFinding], now: datetime) -> Attribution:
    assert waiter.error
    gave_up_at = waiter.period[0] if waiter.period else now
    waited = seconds_waited(waiter.error.text) or _ASSUMED_WAIT_SECONDS
    peers = _unharmed_peers(findings)
    running = [each for each in peers if each.evidence.running and not each.evidence.unread]
    silent = [each for each in running if _is_silent(each, gave_up_at, waited)]
    # A launcher's container may hold both the ranks that waited and the one that they waited for.
    waiters = _meaning(findings, Meaning.TIMEOUT)
    may_hide_it = [each for each in waiters if each.output.has_rank_without_error()]
    if len(findings) == 1:
        result = Attribution(waiter.suspect())
    elif len(peers) == 1 and running and not may_hide_it:
        # It is the only one that did not wait, whether it was stuck or busy with something else.
        result = Attribution(running[0].suspect())
    else:
        result = _undecided([*silent, *may_hide_it, *peers, *waiters])
    names = tuple(dict.fromkeys(each.evidence.replica for each in silent))
    return result._replace(timed_out=waiter.suspect(), silent=names)


def _is_silent(peer: ReplicaFinding, gave_up_at: datetime, waited: float) -> bool:
    # Half of the wait allows for the peer's lag, and for its clock.
    wrote_at = peer.last_wrote_at()
    return wrote_at is None or seconds_between(wrote_at, gave_up_at) > waited / 2


def _without_a_cause(findings: Sequence[ReplicaFinding]) -> Attribution:
    """Nothing was seen but lost connections and requests to stop."""
    doubtful = _meaning(findings, Meaning.DOUBTFUL)
    echoes = _meaning(findings, Meaning.ECHO)
    peers = _unharmed_peers(findings)
    if not any(each.failed for each in findings):
        return Attribution()
    if len(doubtful) + len(echoes) == 1 and not peers:
        return Attribution([*doubtful, *echoes][0].suspect())
    # A peer that seems to run may have died a moment ago, so nobody is blamed while there is one.
    if doubtful and not peers:
        if all(doubtful[0].precedes(each) for each in doubtful[1:]):
            return _blame(doubtful[0], doubtful)
        if not echoes and len({_signature(each) for each in doubtful}) == 1 and doubtful[0].error:
            return _blame(doubtful[0], doubtful)
    finished = [each for each in peers if each.evidence.exit_code == 0]
    if finished == peers and len(peers) == 1 and not doubtful:
        return Attribution(peers[0].suspect())
    return _undecided([*finished, *doubtful, *peers[: MAX_CANDIDATES - 1], *echoes])


def _unharmed_peers(findings: Sequence[ReplicaFinding]) -> list[ReplicaFinding]:
    """Leaves out the other containers of the replicas that are in trouble."""
    troubled = {each.evidence.replica for each in findings if each.meaning}
    peers = [each for each in findings if each.evidence.replica not in troubled]
    return sorted(peers, key=lambda each: each.evidence.unread)


def _blame(culprit: ReplicaFinding, others: Sequence[ReplicaFinding]) -> Attribution:
    signature = _signature(culprit)
    alike = {each.evidence.replica for each in others if signature and _signature(each) == signature}
    return Attribution(culprit.suspect(), same_on=len(alike) if len(alike) > 1 else 0)


def _undecided(findings: Sequence[ReplicaFinding]) -> Attribution:
    likeliest = list(dict.fromkeys(findings))[:MAX_CANDIDATES]
    return Attribution(candidates=tuple(each.suspect() for each in likeliest))


def _signature(finding: ReplicaFinding) -> str | None:
    """The same for errors that differ only in a rank, a size or an address."""
    if finding.evidence.out_of_memory:
        return "out of memory"
    return _likeness(finding.error.line) if finding.error else None


def _likeness(error: str) -> str:
    return _NUMBER.sub("0", without_incidentals(error))


def _meaning(findings: Sequence[ReplicaFinding], meaning: Meaning) -> list[ReplicaFinding]:
    return [each for each in findings if each.meaning is meaning]


def _order_in_time(finding: ReplicaFinding) -> datetime:
    return finding.period[0] if finding.period else _UNKNOWN_TIME


def _latest_time(finding: ReplicaFinding) -> datetime:
    return finding.period[1] if finding.period else _UNKNOWN_TIME
