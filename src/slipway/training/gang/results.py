"""Turns a decision into a plan, and a stored status into a summary, in the same way for every kind of job."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Protocol

from msgspec.structs import replace

from slipway.api.job_state import JobState
from slipway.curves.final_values import kept_values
from slipway.kube.objects import POD, Json
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild, Event, Plan
from slipway.planning.summary import State, Summary
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Phase


class GangStatus(Protocol):
    """The fields that the status of every kind of job has."""

    @property
    def slipway(self) -> JobState: ...

    @property
    def start_time(self) -> datetime | None: ...

    @property
    def completion_time(self) -> datetime | None: ...


def plan_from(
    decision: Decision,
    status: Json,
    children: Sequence[DesiredChild],
    events: Sequence[Event],
    *,
    routine: bool = False,
) -> Plan:
    """Join what the kind has worded and built with what the planner decided."""
    return Plan(
        status,
        children,
        events,
        wake_at=decision.wake_at,
        expired=decision.expired,
        hopeless=decision.hopeless,
        logs_to_check=decision.logs_to_check,
        evidence_wanted=decision.evidence_wanted,
        absent=decision.absent,
        routine=routine,
    )


def is_routine(
    decision: Decision,
    observed: Observed,
    events: Sequence[Event],
    old: GangStatus,
    new: Any,
    counts_field: str,
) -> bool:
    """Whether the new status only reports progress, so that it may be stored late.

    That is so if no more has changed than the message, and the field in which the kind counts its pods.
    """
    if decision.phase is not Phase.ACTIVE or events or observed.refusal:
        return False
    job_state = replace(new.slipway, message=old.slipway.message)
    without_progress = replace(new, slipway=job_state, **{counts_field: getattr(old, counts_field)})
    return bool(without_progress == old)


def trouble_events(decision: Decision, old: GangStatus) -> list[Event]:
    """What keeps a pod from running is reported once, when the job's message changes."""
    if decision.trouble and decision.job_state.message != old.slipway.message:
        return [decision.trouble]
    return []


def kept_pods(decision: Decision) -> Iterator[DesiredChild]:
    stop = set(decision.stop)
    return (DesiredChild(POD, name, stopped=name in stop) for name in decision.keep)


def summary_from(
    status: GangStatus, phase: Phase, state: State, replicas: str, last_condition: str | None
) -> Summary:
    """`last_condition` is a message to fall back on, for a status that another operator wrote."""
    job_state = status.slipway
    fallback = "no operator has looked at it yet" if last_condition is None else last_condition
    has_more_to_say = (
        job_state.lingering or job_state.late_failure or job_state.left_undone or job_state.stopped
    )
    seconds = None
    if status.start_time and status.completion_time:
        seconds = (status.completion_time - status.start_time).total_seconds()
    if phase is Phase.ACTIVE and job_state.between_restarts:
        # Kubernetes calls a pod in a crash loop Running, and so do the conditions and counts of a status.
        state = State.RESTARTING
        replicas = _less(replicas, job_state.between_restarts)
    return Summary(
        state=state,
        message=job_state.message or fallback,
        replicas=replicas,
        finished=phase.finished,
        failed=phase is Phase.FAILED,
        first_failure=job_state.first_failure,
        fatal_failure=job_state.fatal_failure,
        failures=job_state.failures,
        seconds=seconds,
        lingering=job_state.lingering,
        plain_success=phase is Phase.SUCCEEDED and not has_more_to_say,
        final_metrics=kept_values(job_state.final_metrics),
    )


def _less(replicas: str, count: int) -> str:
    """Take `count` from the first number of a text such as 3/4."""
    healthy, slash, size = replicas.partition("/")
    return f"{max(int(healthy or 0) - count, 0)}{slash}{size}"
