"""Writes a gang's progress as a TrainJob's status, and reads it back."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import parse_indexes
from slipway.api.trainer import JobCounts, TrainCondition, TrainJobStatus
from slipway.kube.objects import whole_seconds
from slipway.kube.pods import Pod
from slipway.planning.plan import Event
from slipway.planning.summary import State
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Phase, Reason, Role, StoredProgress
from slipway.training.gang.replicas import are_up
from slipway.training.trainjob.layout import Layout

_PHASES = {"Complete": Phase.SUCCEEDED, "Failed": Phase.FAILED, "Suspended": Phase.SUSPENDED}
# Every field but the job's name.
_COUNTS = JobCounts.__struct_fields__[1:]


def read_progress(status: TrainJobStatus) -> StoredProgress:
    """What a stored status says, whether Slipway or Kubeflow Trainer wrote it."""
    true_conditions = {
        condition.type: condition for condition in status.conditions if condition.status == "True"
    }
    for name, phase in _PHASES.items():
        if name in true_conditions:
            return StoredProgress(
                phase, status.slipway, status.completion_time or true_conditions[name].last_transition_time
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
    """The status to store. `layout` is None if the job's runtime cannot be used."""
    job_state = decision.job_state
    now = whole_seconds(now)
    phase = _phase(decision)
    roles = {role.name: _RoleState(role, decision, pods) for role in gang.roles}
    healthy = sum(role.succeeded for role in roles.values())
    if not decision.phase.finished:
        healthy += sum(role.running for role in roles.values())
    if layout:
        jobs_status = tuple(_jobs(layout, roles, decision))
    elif any(not pod.ended for pod in pods.values()):
        # With no runtime there are no roles to count, and Kueue must still wait for the pods to go.
        jobs_status = old.jobs_status
    else:
        jobs_status = ()
    return TrainJobStatus(
        conditions=_conditions(layout, old, decision, phase, now),
        jobs_status=jobs_status,
        start_time=whole_seconds(job_state.started_at) if job_state.started_at else old.start_time,
        completion_time=now if decision.phase.finished else None,
        phase=phase,
        pods=f"{healthy}/{layout.size}" if layout else "",
        slipway=job_state,
    )


def events(old: TrainJobStatus, new: TrainJobStatus) -> Iterator[Event]:
    for condition in new.conditions:
        if condition not in old.conditions:
            yield Event(condition.reason, condition.message, warning=condition.type == "Failed")
    if new.phase == State.RESTARTING and old.phase != State.RESTARTING:
        yield Event("TrainJobRestarting", new.slipway.message, warning=True)


class _RoleState:
    """What the status of a batch Job would say of one role's pods."""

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


def _jobs(layout: Layout, roles: Mapping[str, _RoleState], decision: Decision) -> Iterator[JobCounts]:
    """For each replicated job, how many of its copies are in each state."""
    counts = {name: Counter[str]() for name in layout.stages}
    for name, role in roles.items():
        counts[layout.copies[name].stage.name].update(_counted_as(name, role, decision))
    return (JobCounts(name, *(count[key] for key in _COUNTS)) for name, count in counts.items())


def _counted_as(name: str, role: _RoleState, decision: Decision) -> Iterator[str]:
    """The fields of `jobsStatus` in which one copy is counted."""
    if role.succeeded == role.size:
        yield "succeeded"
    elif decision.phase.finished:
        if _is_to_blame(name, decision):
            yield "failed"
    else:
        if role.active:
            yield "active"
        if role.ready + role.succeeded == role.size:
            yield "ready"
        if decision.phase is Phase.SUSPENDED:
            yield "suspended"


def _is_to_blame(role: str, decision: Decision) -> bool:
    if decision.phase is not Phase.FAILED or not decision.transition:
        return False
    if decision.transition.role:
        return role == decision.transition.role
    return decision.counts_by_role[role].failed > 0


def _phase(decision: Decision) -> str:
    if decision.phase not in (Phase.NEW, Phase.ACTIVE):
        return decision.phase.name.title()
    return "Running" if decision.counts_by_role and are_up(decision.counts_by_role.values()) else "Pending"


def _conditions(
    layout: Layout | None, old: TrainJobStatus, decision: Decision, phase: str, now: datetime
) -> tuple[TrainCondition, ...]:
    suspension = next((condition for condition in old.conditions if condition.type == "Suspended"), None)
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
    if transition is None:
        return "FailedJobs"
    whole_job_timed_out = not transition.role and transition.reason in (Reason.DEADLINE, Reason.START)
    if transition.reason is Reason.RESTARTS or whole_job_timed_out:
        return str(transition.reason)
    if transition.role and layout and layout.runtime.template.spec.failure_policy:
        return "FailJobSetFailurePolicyAction"
    return "FailedJobs"
