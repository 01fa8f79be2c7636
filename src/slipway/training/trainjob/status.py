"""Words a gang's progress as a TrainJob's status, and reads it back."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import parse_indexes
from slipway.api.trainer import JobCounts, TrainCondition, TrainJobStatus
from slipway.kube.objects import Pod, whole_seconds
from slipway.planning.plan import Event
from slipway.training.gang.model import Gang, Phase, Reason, Role, StoredProgress
from slipway.training.gang.planner import Decision
from slipway.training.gang.replicas import are_up
from slipway.training.trainjob.layout import Layout

_PHASES = {"Complete": Phase.SUCCEEDED, "Failed": Phase.FAILED, "Suspended": Phase.SUSPENDED}
_COUNTS = JobCounts.__struct_fields__[1:]


def read_progress(status: TrainJobStatus) -> StoredProgress:
    true = {each.type: each for each in status.conditions if each.status == "True"}
    for name, phase in _PHASES.items():
        if name in true:
            return StoredProgress(
                phase, status.slipway, status.completion_time or true[name].last_transition_time
            )
    return StoredProgress(Phase.ACTIVE if status.start_time else Phase.NEW, status.slipway)


def next_status(
    layout: Layout | None,
    gang: Gang,
    old: TrainJobStatus,
    decision: Decision,
    pods: Mapping[str, Pod],
    now: datetime,
) -> TrainJobStatus:
    job_state = decision.job_state
    now = whole_seconds(now)
    phase = _phase(decision)
    roles = {role.name: _Standing(role, decision, pods) for role in gang.roles}
    good = sum(each.succeeded + (0 if decision.phase.finished else each.running) for each in roles.values())
    # With no runtime there are no roles to count, and Kueue still waits for the pods to go.
    blind = old.jobs_status if any(not pod.ended for pod in pods.values()) else ()
    return TrainJobStatus(
        _conditions(layout, old, decision, phase, now),
        tuple(_jobs(layout, roles, decision)) if layout else blind,
        whole_seconds(job_state.started_at) if job_state.started_at else old.start_time,
        now if decision.phase.finished else None,
        phase,
        f"{good}/{layout.size}" if layout else "",
        job_state,
    )


def events(old: TrainJobStatus, new: TrainJobStatus) -> Iterator[Event]:
    for each in new.conditions:
        if each not in old.conditions:
            yield Event(each.reason, each.message, warning=each.type == "Failed")
    if new.phase == "Restarting" != old.phase:
        yield Event("TrainJobRestarting", new.slipway.message, warning=True)


def only_progress(old: TrainJobStatus, new: TrainJobStatus) -> bool:
    """`jobsStatus` is no such news, since Kueue acts on it."""
    return old == replace(new, pods=old.pods, slipway=replace(new.slipway, message=old.slipway.message))


class _Standing:
    def __init__(self, role: Role, decision: Decision, pods: Mapping[str, Pod]) -> None:
        done = parse_indexes(decision.job_state.succeeded.get(role.name, ""), len(role.pods))
        found = (pods.get(name) for index, name in enumerate(role.pods) if index not in done)
        unended = [pod for pod in found if pod and not pod.ended]
        staying = [
            pod
            for pod in unended
            if pod.attempt >= decision.job_state.attempt and not pod.metadata.deletion_timestamp
        ]
        self.size = len(role.pods)
        self.succeeded = len(done)
        self.active = bool(unended)
        self.running = sum(pod.status.phase == "Running" for pod in staying)
        self.ready = sum(pod.ready for pod in staying)


def _jobs(layout: Layout, roles: Mapping[str, _Standing], decision: Decision) -> Iterator[JobCounts]:
    counts = {name: Counter[str]() for name in layout.stages}
    for name, each in roles.items():
        count = counts[layout.copies[name].stage.name]
        if each.succeeded == each.size:
            count["succeeded"] += 1
        elif decision.phase.finished:
            count["failed"] += _is_to_blame(name, decision)
        else:
            count["active"] += each.active
            count["ready"] += each.ready + each.succeeded == each.size
            count["suspended"] += decision.phase is Phase.SUSPENDED
    return (JobCounts(name, *(count[key] for key in _COUNTS)) for name, count in counts.items())


def _is_to_blame(role: str, decision: Decision) -> bool:
    if decision.phase is not Phase.FAILED or not decision.transition:
        return False
    return (
        role == decision.transition.role
        if decision.transition.role
        else bool(decision.counts_by_role[role].failed)
    )


def _phase(decision: Decision) -> str:
    if decision.phase not in (Phase.NEW, Phase.ACTIVE):
        return decision.phase.name.title()
    return "Running" if decision.counts_by_role and are_up(decision.counts_by_role.values()) else "Pending"


def _conditions(
    layout: Layout | None, old: TrainJobStatus, decision: Decision, phase: str, now: datetime
) -> tuple[TrainCondition, ...]:
    suspension = next((each for each in old.conditions if each.type == "Suspended"), None)
    if decision.phase is Phase.SUSPENDED:
        if not (suspension and suspension.status == "True"):
            suspension = TrainCondition("Suspended", "True", "Suspended", "TrainJob is suspended", now)
    elif phase == "Running":
        # While there is any condition, the SDK does not call the job Running.
        suspension = None
    elif suspension and suspension.status == "True":
        suspension = replace(
            suspension,
            status="False",
            reason="Resumed",
            message="TrainJob is resumed",
            last_transition_time=now,
        )
    conditions = [suspension] if suspension else []
    if decision.phase is Phase.SUCCEEDED:
        conditions.append(
            TrainCondition("Complete", "True", "AllJobsCompleted", "TrainJob has succeeded", now)
        )
    elif decision.phase is Phase.FAILED:
        message = f"TrainJob has failed: {decision.job_state.message}"
        conditions.append(TrainCondition("Failed", "True", _failure_reason(layout, decision), message, now))
    return tuple(conditions)


def _failure_reason(layout: Layout | None, decision: Decision) -> str:
    transition = decision.transition
    if transition and (
        transition.reason is Reason.RESTARTS
        or (not transition.role and transition.reason in (Reason.DEADLINE, Reason.START))
    ):
        return str(transition.reason)
    by_rule = transition and transition.role and layout and layout.runtime.template.spec.failure_policy
    return "FailJobSetFailurePolicyAction" if by_rule else "FailedJobs"
