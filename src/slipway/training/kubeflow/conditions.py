"""Words a gang's progress as a `kubeflow.org/v1` status, and reads it back.

The order of conditions matters: `kubectl get` shows the last one as the job's state.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from slipway.api.kubeflow import JobCondition, JobStatus
from slipway.kube.objects import whole_seconds
from slipway.planning.plan import Event
from slipway.training.gang.model import Phase, StoredProgress
from slipway.training.gang.planner import Decision

_PHASES = {
    "Succeeded": Phase.SUCCEEDED,
    "Failed": Phase.FAILED,
    "Suspended": Phase.SUSPENDED,
    "Restarting": Phase.RESTARTING,
}
_REPLACES = {"Running": "Restarting", "Restarting": "Running"}
_MOST_EXIT_EVENTS = 3


def holds(status: JobStatus, kind: str) -> JobCondition | None:
    return next((each for each in status.conditions if each.type == kind and each.status == "True"), None)


def read_progress(status: JobStatus) -> StoredProgress:
    started = Phase.ACTIVE if status.start_time else Phase.NEW
    name, phase = next(
        ((name, phase) for name, phase in _PHASES.items() if holds(status, name)), ("", started)
    )
    job_state = status.slipway
    if phase is not Phase.SUSPENDED and not job_state.started_at:
        # Another operator started this job.
        job_state = replace(job_state, started_at=status.start_time)
    final = holds(status, name) if phase.finished else None
    return StoredProgress(
        phase, job_state, status.completion_time or (final.last_transition_time if final else None)
    )


class Conditions:
    def __init__(self, kind: str, name: str, status: JobStatus, now: datetime) -> None:
        self._kind = kind
        self._subject = f"{kind} {name}"
        self._now = whole_seconds(now)
        self.entries = list(status.conditions)
        if not self._find("Created"):
            self.entries.insert(0, self._make("Created", "True", "{}Created", "is created"))

    def is_true(self, kind: str) -> bool:
        return any(each.type == kind and each.status == "True" for each in self.entries)

    def set(self, kind: str, predicate: str, *, status: str = "True", reason: str = "") -> None:
        """In `reason`, {} stands for the kind of job."""
        new = self._make(kind, status, reason or f"{{}}{kind}", predicate)
        old = self._find(kind)
        if old and (old.status, old.reason) == (new.status, new.reason):
            return
        if old and old.status == status:
            new = replace(new, last_transition_time=old.last_transition_time)
        self.entries = [each for each in self.entries if each.type not in (kind, _REPLACES.get(kind))]
        if kind in ("Succeeded", "Failed"):
            self.entries = [
                replace(each, status="False") if each.type == "Running" else each for each in self.entries
            ]
        self.entries.append(new)

    def _find(self, kind: str) -> JobCondition | None:
        return next((each for each in self.entries if each.type == kind), None)

    def _make(self, kind: str, status: str, reason: str, predicate: str) -> JobCondition:
        return JobCondition(
            kind, status, reason.format(self._kind), f"{self._subject} {predicate}.", self._now, self._now
        )


def events(old: JobStatus, new: JobStatus, decision: Decision) -> Iterator[Event]:
    for replica, pod in decision.ended[:_MOST_EXIT_EVENTS]:
        for container in pod.status.container_statuses:
            if container.name == replica.role.main_container and (end := container.state.terminated):
                yield Event("ExitedWithCode", f"Pod {replica.name} exited with code {end.exit_code}")
    known = {(each.type, each.reason) for each in old.conditions}
    for condition in new.conditions:
        if condition.type not in ("Created", "Running") and (condition.type, condition.reason) not in known:
            yield Event(
                condition.reason, condition.message, warning=condition.type in ("Restarting", "Failed")
            )
    if decision.trouble and new.slipway.message != old.slipway.message:
        yield decision.trouble
