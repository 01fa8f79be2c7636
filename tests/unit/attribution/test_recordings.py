"""Replays what the failing programs wrote when they were last recorded."""

import re
from datetime import timedelta

import pytest

from slipway.attribution.analysis import attribute
from tests.failing_programs import recording
from tests.failing_programs.collection import PROGRAMS, Verdict

RECORDED = [PROGRAMS[path.stem] for path in sorted(recording.FOLDER.glob("*.txt"))]
each_program = pytest.mark.parametrize("program", RECORDED, ids=lambda program: program.name)


def answer(evidence, program):
    result = attribute(evidence, recording.FIRST_FAILURE + timedelta(seconds=3))
    if result.culprit is None:
        return result, Verdict.UNDECIDED
    error = (result.timed_out or result.culprit).error
    return result, program.judge(result.culprit.replica, error)


def evidence_of(program, seconds):
    return list(recording.replay(recording.read(program.name), seconds))


def test_at_least_25_are_from_public_reports():
    assert sum(bool(program.report) for program in RECORDED) >= 25


@each_program
def test_the_replica_and_its_line_are_named(program):
    result, verdict = answer(evidence_of(program, 0.5), program)
    assert verdict is Verdict.RIGHT, result
    assert program.advice in result.culprit.advice
    assert bool(program.advice) == bool(result.culprit.advice) or not program.error
    assert program.rank in (None, result.culprit.rank)
    assert bool(result.silent) == program.silent
    assert not any(re.search(r"error_file|\[rank\d", line) for line in result.culprit.excerpt)


@each_program
@pytest.mark.parametrize("seconds", [0, 0.1, 1, 3])
def test_no_moment_of_reading_gives_a_wrong_answer(program, seconds):
    result, verdict = answer(evidence_of(program, seconds), program)
    assert verdict is not Verdict.WRONG, result


@each_program
def test_an_unread_log_or_a_late_status_gives_no_wrong_answer(program):
    evidence = evidence_of(program, 1)
    # With no log to say that it only waited, a replica that failed alone is simply the one that failed.
    culprit_fails = not program.silent and not program.advice.startswith("It finished")
    for changed in [each for each in evidence if culprit_fails or not each.exit_code]:
        for change in ({"lines": (), "unread": True}, {"exit_code": None, "ended_at": None}):
            partial = [each._replace(**change) if each is changed else each for each in evidence]
            result, verdict = answer(partial, program)
            assert verdict is not Verdict.WRONG, (changed.replica, change, result)


@each_program
@pytest.mark.parametrize("error", [-0.2, 0.2])
def test_a_clock_that_is_off_gives_no_wrong_answer(program, error):
    first, *others = evidence_of(program, 0.5)
    lines = [line._replace(time=line.time + timedelta(seconds=error)) for line in first.lines]
    result, verdict = answer([first._replace(lines=lines, node="far"), *others], program)
    assert verdict is not Verdict.WRONG, result
