"""What becomes of a job's pods once the job has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from slipway.api.job_state import JobState
from slipway.kube.logs import LogSource
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.lingering import Worker, WorkerWait, wait_for_workers
from slipway.training.gang.model import Gang, Phase, Role, StoredProgress
from slipway.training.gang.timing import later, soonest

# Workers normally outlive a successful lead by a moment, which is worth no warning.
_LEFTOVER_PATIENCE = timedelta(seconds=10)


@dataclass
class CleanUp:
    """The pods of a finished job that stay. The others are deleted."""

    job_state: JobState
    keep: list[str] = field(default_factory=list)
    # Those of `keep` whose containers are to be stopped.
    stop: list[str] = field(default_factory=list)
    logs_to_check: list[LogSource] = field(default_factory=list)
    wake_at: datetime | None = None
    # Some pod runs on that nothing will stop.
    holds_resources: bool = False
    # The job's time to live is over.
    expired: bool = False


def clean_up(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
) -> CleanUp:
    """Apply the job's cleanPodPolicy and its time to live."""
    finished_at = progress.finished_at or now
    succeeded = progress.phase is Phase.SUCCEEDED
    dismissed = set(progress.job_state.dismissed)
    pods = {
        name: pod
        for name, pod in pods.items()
        if pod.metadata.uid not in dismissed and pod.attempt >= progress.job_state.attempt
    }
    wait = WorkerWait(progress.job_state)
    if succeeded:
        workers = _workers(gang, pods, finished_at, now)
        wait = wait_for_workers(gang, progress, workers, pods, now, log_activity)
    result = CleanUp(wait.job_state, stop=list(wait.stop), logs_to_check=list(wait.logs_to_check))
    timers = [wait.wake_at, *(later(finished_at, role.ttl_seconds) for role in gang.roles)]

    roles = {name: role for role in gang.roles for name in role.pods}
    at_work = set(wait.at_work)
    for name, pod in pods.items():
        policy = _policy(gang, roles.get(name), finished_at, now)
        if policy == "All" or (policy == "Running" and not pod.ended):
            continue
        if pod.ended or pod.told_to_stop or pod.metadata.deletion_timestamp:
            result.keep.append(name)
        elif policy == "None":
            warn_at = finished_at + _LEFTOVER_PATIENCE if succeeded else finished_at
            result.keep.append(name)
            result.holds_resources = now >= warn_at
            timers.append(warn_at)
        elif name in at_work:
            result.keep.append(name)
        elif _has_a_log_to_keep(pod, succeeded):
            result.keep.append(name)
            result.stop.append(name)

    # To delete the job would kill the workers that it waits for.
    if not gang.suspended and not result.job_state.lingering:
        expires_at = later(finished_at, gang.ttl_seconds)
        result.expired = expires_at is not None and now >= expires_at
        timers.append(expires_at)
    result.wake_at = soonest(*(moment for moment in timers if moment and moment > now))
    return result


def _policy(gang: Gang, role: Role | None, finished_at: datetime, now: datetime) -> str:
    if role is None:
        return gang.clean_up
    expires_at = later(finished_at, role.ttl_seconds)
    if expires_at and now >= expires_at:
        return "All"
    return role.clean_up or gang.clean_up


def _workers(gang: Gang, pods: Mapping[str, Pod], finished_at: datetime, now: datetime) -> list[Worker]:
    """The replicas that a successful job waits for: all but servers, and those that its policy deletes."""
    workers: list[Worker] = []
    for role in gang.roles:
        policy = _policy(gang, role, finished_at, now)
        if role.ends_by_itself and policy in ("", "None"):
            workers += (
                Worker(role, number, pods.get(name), may_be_stopped=not policy)
                for number, name in enumerate(role.pods)
            )
    return workers


def _has_a_log_to_keep(pod: Pod, succeeded: bool) -> bool:
    if pod.status.phase != "Pending":
        return True
    # An init container may be why the job failed.
    return not succeeded and diagnosis.has_started(pod)
