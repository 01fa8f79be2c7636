"""Words a workload's failures, for `why`, the end of `run`, the dashboard and the Python API alike."""

from collections.abc import Sequence
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.attribution.wording import without_incidentals
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS


class Paragraph(NamedTuple):
    """Something to say of one replica, and the lines of its output that go with it."""

    text: str
    lines: Sequence[str] = ()


def explain(outcome: Outcome, summary: Summary) -> list[Paragraph]:
    """Tell each failure that is kept, oldest first, and end with the advice for the latest."""
    failures = summary.failures or tuple(filter(None, [summary.first_failure]))
    if not failures:
        return []
    if KINDS[outcome.workload.kind].long_running:
        paragraphs = [_with_lines(f"The replica at fault is {failures[0].replica}.", outcome.last_lines)]
    else:
        paragraphs = _of_a_job(failures, outcome, summary)
    if advice := failures[-1].advice:
        paragraphs.append(Paragraph(f"Advice: {advice}"))
    return paragraphs


def _of_a_job(failures: Sequence[Failure], outcome: Outcome, summary: Summary) -> list[Paragraph]:
    paragraphs = []
    errors_shown = set()
    has_restarted = any(failure.attempt for failure in failures)
    for failure in failures:
        lines: Sequence[str] = failure.last_lines
        when = f" in attempt {failure.attempt}" if failure.attempt is not None and has_restarted else ""
        if failure == summary.first_failure:
            lines = outcome.last_lines
            sentence = f"The first replica to fail{when} was {_subject(failure)}, which {failure.cause}."
        elif failure == summary.fatal_failure:
            lines = outcome.fatal_lines
            sentence = f"The job ended{when} when {_subject(failure)} {failure.cause}."
        elif has_restarted or failure == failures[0]:
            sentence = f"In attempt {failure.attempt}, {_subject(failure)} {failure.cause}."
        else:
            sentence = f"Later, {_subject(failure)} {failure.cause}."
        error = without_incidentals(failure.error)
        if error in errors_shown:
            repeat = Paragraph(f"{sentence} The error was the same.")
            if repeat in paragraphs:
                continue
            paragraphs.append(repeat)
        elif failure.silent or not failure.candidates:
            paragraphs.append(_with_lines(sentence, lines))
        if failure.same_on:
            paragraphs.append(Paragraph(f"The same error was seen on {failure.same_on} replicas."))
        if failure.candidates:
            paragraphs += _undecided(failure, when)
        if failure.silent:
            paragraphs.append(Paragraph(_silent_peers(failure)))
        if error:
            errors_shown.add(error)
    return paragraphs


def _subject(failure: Failure) -> str:
    if failure.rank is None:
        return failure.replica
    where = f" on {failure.host}" if failure.host else ""
    return f"{failure.replica} (rank {failure.rank}{where})"


def _undecided(failure: Failure, when: str) -> list[Paragraph]:
    introduction = Paragraph(f"The evidence does not show where the failure{when} began.")
    candidates = (
        _with_lines(f"It may have begun in {candidate.replica}.", candidate.last_lines)
        for candidate in failure.candidates
    )
    return [introduction, *candidates]


def _silent_peers(failure: Failure) -> str:
    others = failure.silent_count - len(failure.silent)
    names = ", ".join(failure.silent) + (f" and {others} more" if others else "")
    return (
        f"It was only waiting. Still running, and silent all that time: {names}. "
        "While a job hangs, `slipway stacks` shows where each rank is."
    )


def _with_lines(sentence: str, lines: Sequence[str]) -> Paragraph:
    return Paragraph(f"{sentence} {'Its last lines:' if lines else 'No output of it was seen.'}", lines)
