"""Writes a gang's progress as the conditions of a `kubeflow.org/v1` status, and reads it back.

The order of conditions matters: `kubectl get` shows the last one as the job's state.
"""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from slipway.api.kubeflow import JobCondition, JobStatus
from slipway.kube.objects import whole_seconds
from slipway.planning.plan import Event
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Phase, StoredProgress

_PHASES = {
    "Succeeded": Phase.SUCCEEDED,
    "Failed": Phase.FAILED,
    "Suspended": Phase.SUSPENDED,
    "Restarting": Phase.RESTARTING,
}
# Setting either of these removes the other.
_REPLACES = {"Running": "Restarting", "Restarting": "Running"}
_MAX_EXIT_EVENTS = 3


def read_progress(status: JobStatus) -> StoredProgress:
    """What a stored status says, whether Slipway or another operator wrote it."""
    phase, condition = _stored_phase(status)
    job_state = status.slipway
    if phase is not Phase.SUSPENDED and not job_state.started_at:
        # Another operator started this job.
        job_state = replace(job_state, started_at=status.start_time)
    finished_at = status.completion_time
    if not finished_at and phase.finished and condition:
        finished_at = condition.last_transition_time
    return StoredProgress(phase, job_state, finished_at)


def _stored_phase(status: JobStatus) -> tuple[Phase, JobCondition | None]:
    """The phase, and the condition that shows it."""
    for name, phase in _PHASES.items():
        for condition in status.conditions:
            if condition.type == name and condition.status == "True":
                return phase, condition
    return Phase.ACTIVE if status.start_time else Phase.NEW, None


class Conditions:
    """A job's list of conditions, to be edited by Kubeflow's rules. It always includes Created."""

    def __init__(self, kind: str, name: str, status: JobStatus, now: datetime) -> None:
        self._kind = kind
        self._subject = f"{kind} {name}"
        self._now = whole_seconds(now)
        self.entries = list(status.conditions)
        if not self._find("Created"):
            self.entries.insert(0, self._make("Created", "True", f"{kind}Created", "is created"))

    def is_true(self, name: str) -> bool:
        return any(entry.type == name and entry.status == "True" for entry in self.entries)

    def set(self, name: str, message_ending: str, *, status: str = "True", reason: str = "") -> None:
        """Put a condition last, unless it is already there with this status and reason.

        Its message is the job's kind and name, followed by `message_ending`. Its reason is by default the
        kind and the condition's name, as in PyTorchJobRunning. As in Kubeflow's operator, a new message alone
        changes nothing, and the end of the job turns Running to False.
        """
        new = self._make(name, status, reason or f"{self._kind}{name}", message_ending)
        old = self._find(name)
        if old and old.status == new.status:
            if old.reason == new.reason:
                return
            new = replace(new, last_transition_time=old.last_transition_time)
        self.entries = [entry for entry in self.entries if entry.type not in (name, _REPLACES.get(name))]
        if name in ("Succeeded", "Failed"):
            self.entries = [
                replace(entry, status="False") if entry.type == "Running" else entry for entry in self.entries
            ]
        self.entries.append(new)

    def _find(self, name: str) -> JobCondition | None:
        return next((entry for entry in self.entries if entry.type == name), None)

    def _make(self, name: str, status: str, reason: str, message_ending: str) -> JobCondition:
        return JobCondition(name, status, reason, f"{self._subject} {message_ending}.", self._now, self._now)


def events(old: JobStatus, new: JobStatus, decision: Decision) -> Iterator[Event]:
    """The events for pods that have just ended, and for conditions that are new."""
    for replica, pod in decision.ended[:_MAX_EXIT_EVENTS]:
        for container in pod.status.container_statuses:
            if container.name == replica.role.main_container and (end := container.state.terminated):
                yield Event("ExitedWithCode", f"Pod {replica.name} exited with code {end.exit_code}")
    known = {(condition.type, condition.reason) for condition in old.conditions}
    for condition in new.conditions:
        if condition.type not in ("Created", "Running") and (condition.type, condition.reason) not in known:
            yield Event(
                condition.reason, condition.message, warning=condition.type in ("Restarting", "Failed")
            )
