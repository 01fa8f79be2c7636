"""What becomes of a job's pods once the job has ended.

Without a cleanPodPolicy, pods that have nothing left to do are stopped, and stay for their logs. After a
success, pods that may still be writing their results are waited for: see `lingering.py`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from slipway.api.job_state import Failure, JobState
from slipway.kube.pods import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.decision import Decision
from slipway.training.gang.lingering import Worker, WorkerWait, wait_for_workers
from slipway.training.gang.model import Gang, Phase, Role, StoredProgress
from slipway.training.gang.timing import later, soonest

# Workers normally outlive a successful lead by a moment, which is worth no warning.
_LEFTOVER_PATIENCE = timedelta(seconds=10)


@dataclass
class _RemainingPods:
    # The names of all that stay. The others are deleted.
    keep: list[str] = field(default_factory=list)
    # Those of `keep` that have nothing left to do.
    stop: list[str] = field(default_factory=list)
    # Those of `keep` that run on because the cleanPodPolicy is None.
    left_running: list[str] = field(default_factory=list)


def clean_up(
    gang: Gang,
    progress: StoredProgress,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
    cause: Failure | None,
) -> Decision:
    """Decide for a job that has succeeded or failed: apply its cleanPodPolicy and its time to live."""
    finished_at = progress.finished_at or now
    succeeded = progress.phase is Phase.SUCCEEDED
    pods = _current_pods(progress.job_state, pods)
    policies = {role.name: _policy_of(gang, role, finished_at, now) for role in gang.roles}

    wait = WorkerWait(progress.job_state)
    if succeeded:
        workers = _workers(gang, policies, pods)
        wait = wait_for_workers(gang, progress, workers, pods, now, log_activity, cause)
    remaining = _apply_policies(gang, policies, pods, set(wait.at_work), succeeded)

    warn_at = None
    if remaining.left_running:
        warn_at = finished_at + _LEFTOVER_PATIENCE if succeeded else finished_at

    # To delete the job would kill the workers that it waits for.
    may_expire = not gang.suspended and not wait.job_state.lingering
    expires_at = later(finished_at, gang.ttl_seconds) if may_expire else None

    role_expiries = [later(finished_at, role.ttl_seconds) for role in gang.roles]
    timers = [wait.wake_at, warn_at, expires_at, *role_expiries]
    return Decision(
        progress.phase,
        wait.job_state,
        keep=remaining.keep,
        stop=[*wait.stop, *remaining.stop],
        logs_to_check=wait.logs_to_check,
        wake_at=soonest(*(moment for moment in timers if moment and moment > now)),
        holds_resources=warn_at is not None and now >= warn_at,
        expired=expires_at is not None and now >= expires_at,
    )


def _current_pods(job_state: JobState, pods: Mapping[str, Pod]) -> dict[str, Pod]:
    """Leave out the pods that were already being deleted, and those of earlier attempts."""
    dismissed = set(job_state.dismissed)
    return {
        name: pod
        for name, pod in pods.items()
        if pod.metadata.uid not in dismissed and pod.attempt >= job_state.attempt
    }


def _policy_of(gang: Gang, role: Role, finished_at: datetime, now: datetime) -> str:
    """The cleanPodPolicy that now applies to a role's pods."""
    expires_at = later(finished_at, role.ttl_seconds)
    if expires_at and now >= expires_at:
        return "All"
    return role.clean_up or gang.clean_up


def _workers(gang: Gang, policies: Mapping[str, str], pods: Mapping[str, Pod]) -> list[Worker]:
    """The replicas that a successful job waits for. It leaves out servers, and what a policy deletes."""
    workers = []
    for role in gang.roles:
        policy = policies[role.name]
        if role.ends_by_itself and policy in ("", "None"):
            for number, name in enumerate(role.pods):
                workers.append(Worker(role, number, pods.get(name), may_be_stopped=not policy))
    return workers


def _apply_policies(
    gang: Gang,
    policies: Mapping[str, str],
    pods: Mapping[str, Pod],
    at_work: Collection[str],
    succeeded: bool,
) -> _RemainingPods:
    policy_by_pod = {name: policies[role.name] for role in gang.roles for name in role.pods}
    remaining = _RemainingPods()
    for name, pod in pods.items():
        # A pod that was scaled away belongs to no role.
        policy = policy_by_pod.get(name, gang.clean_up)
        if policy == "All" or (policy == "Running" and not pod.ended):
            continue
        if pod.ended or pod.told_to_stop or pod.metadata.deletion_timestamp:
            remaining.keep.append(name)
        elif policy == "None":
            remaining.keep.append(name)
            remaining.left_running.append(name)
        elif name in at_work:
            remaining.keep.append(name)
        elif _has_a_log_to_keep(pod, succeeded):
            remaining.keep.append(name)
            remaining.stop.append(name)
    return remaining


def _has_a_log_to_keep(pod: Pod, succeeded: bool) -> bool:
    if pod.status.phase != "Pending":
        return True
    # An init container may be why the job failed.
    return not succeeded and diagnosis.has_started(pod)
