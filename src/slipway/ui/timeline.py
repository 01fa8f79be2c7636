"""A job's attempts in the order of time, as far as its status and its events remember them."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from slipway.api.job_state import JobState
from slipway.kube.objects import Condition, Record, Workload, whole_seconds
from slipway.ui.backend import Detail, TimelineEvent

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
    # Kubernetes keeps whole seconds. Within one, the order in which they are told here is the likeliest.
    timed = [(whole_seconds(each.time), each) for each in _moments(workload, status, detail) if each.time]
    return [each for _, each in sorted(timed, key=lambda pair: pair[0])]


def _moments(workload: Workload, status: _Status, detail: Detail) -> Iterator[TimelineEvent]:
    job_state = status.slipway
    recovery = status.slipway.recovery
    subject = f"{workload.kind} {workload.metadata.name} "
    yield TimelineEvent(workload.metadata.creation_timestamp, "Created")
    yield from (
        TimelineEvent(each.last_transition_time, "Resumed")
        for each in status.conditions
        if (each.type, each.status) == ("Suspended", "False")
    )
    yield TimelineEvent(job_state.started_at, "Started")
    # Status holds only the latest restart. The earlier ones last as long as their events do.
    restarts = [each for each in detail.events or () if each.title.endswith(_RESTARTING)]
    # An evicted or lost pod leaves no time of its own, so it takes that of what it led to.
    latest = status.conditions[-1].last_transition_time if status.conditions else None
    if first := job_state.first_failure:
        sequel = restarts[0].time if restarts else recovery.began_at if recovery.restarts else latest
        yield TimelineEvent(first.time or sequel, "First failure", str(first), warning=True)
    for each in restarts:
        cause = each.detail.removeprefix(f"{subject}is restarting: ").removesuffix(".")
        yield TimelineEvent(each.time, _RESTARTING, cause, warning=True)
    if recovery.restarts:
        cause = "" if restarts else recovery.cause
        yield TimelineEvent(recovery.began_at, f"Attempt {recovery.restarts + 1} began", cause)
    yield TimelineEvent(recovery.running_at, "All replicas were running")
    if fatal := job_state.fatal_failure:
        yield TimelineEvent(fatal.time or latest, "Last failure", str(fatal), warning=True)
    for change in status.conditions:
        told = change.type in ("Created", "Running") or (change.type == _RESTARTING and restarts)
        if change.status == "True" and not told:
            warning = change.type in ("Failed", _RESTARTING)
            yield TimelineEvent(change.last_transition_time, change.type, warning=warning)
