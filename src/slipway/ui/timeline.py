"""A job's attempts in the order of time, as far as its status and its events remember them."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from slipway.api.job_state import JobState
from slipway.kube.objects import Record, Workload, whole_seconds
from slipway.kube.pods import Condition
from slipway.ui.view import Detail, TimelineEvent

_RESTARTING = "Restarting"


class _Change(Condition, frozen=True):
    last_transition_time: datetime | None = None


class _Status(Record, frozen=True):
    """What every kind of job has."""

    conditions: tuple[_Change, ...] = ()
    slipway: JobState = msgspec.field(default_factory=JobState)


def timeline(workload: Workload, detail: Detail) -> list[TimelineEvent]:
    try:
        status = msgspec.convert(workload.status, _Status)
    except msgspec.ValidationError:
        status = _Status()
    events = [event for event in _events(workload, status, detail) if event.time]
    # Kubernetes keeps whole seconds. Within a second the sort keeps the order below, which is the likeliest.
    return sorted(events, key=_second_of)


def _second_of(event: TimelineEvent) -> datetime:
    assert event.time
    return whole_seconds(event.time)


def _starts_and_suspensions(job_state: JobState) -> Iterator[TimelineEvent]:
    title = "Started"
    for suspension in job_state.suspensions:
        yield TimelineEvent(suspension.started_at, title)
        yield TimelineEvent(suspension.time, "Suspended")
        if suspension.started_at:
            title = "Resumed"
    yield TimelineEvent(job_state.started_at, title)


def _events(workload: Workload, status: _Status, detail: Detail) -> Iterator[TimelineEvent]:
    """Yield everything that may have happened. What has not happened has no time."""
    job_state = status.slipway
    recovery = job_state.recovery
    yield TimelineEvent(workload.metadata.creation_timestamp, "Created")
    yield from _starts_and_suspensions(job_state)
    # Status holds only the latest restart. The earlier ones are known for as long as their Events last.
    restarts = [event for event in detail.events or () if event.title == f"{workload.kind}{_RESTARTING}"]
    last_change = status.conditions[-1].last_transition_time if status.conditions else None
    if first := job_state.first_failure:
        # An evicted or lost pod leaves no time of its own, so it takes the time of what it led to.
        if restarts:
            next_time = restarts[0].time
        elif recovery.restarts:
            next_time = recovery.began_at
        else:
            next_time = last_change
        yield TimelineEvent(first.time or next_time, "First failure", str(first), warning=True)
    for restart in restarts:
        yield TimelineEvent(restart.time, _RESTARTING, restart.detail, warning=True)
    if recovery.restarts:
        cause = "" if restarts else recovery.cause
        yield TimelineEvent(recovery.began_at, f"Attempt {job_state.attempt} began", cause)
    yield TimelineEvent(recovery.running_at, "All replicas were running")
    if fatal := job_state.fatal_failure:
        yield TimelineEvent(fatal.time or last_change, "Last failure", str(fatal), warning=True)
    already_shown = {"Created", "Running"}
    if job_state.suspensions:
        already_shown.add("Suspended")
    if restarts:
        already_shown.add(_RESTARTING)
    for condition in status.conditions:
        if condition.status == "True" and condition.type not in already_shown:
            warning = condition.type in ("Failed", _RESTARTING)
            yield TimelineEvent(condition.last_transition_time, condition.type, warning=warning)
