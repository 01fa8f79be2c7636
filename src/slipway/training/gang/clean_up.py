"""What becomes of a job's pods once the job has ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState
from slipway.kube.durations import duration
from slipway.kube.logs import LogSource
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.model import Gang, Phase, Role, StoredProgress
from slipway.training.gang.replicas import main_status
from slipway.training.gang.timing import later, soonest
from slipway.training.gang.verdict import SUCCEEDED

# A pod's status is written a moment after its containers start, so one that a node has may be at work.
_STATUS_DELAY = timedelta(seconds=5)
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
    finished_at = progress.finished_at or now
    succeeded = progress.phase is Phase.SUCCEEDED
    roles = {name: role for role in gang.roles for name in role.pods}
    dismissed = set(progress.job_state.dismissed)
    result = CleanUp(progress.job_state)
    # The pods that a successful job waits for, and those of the same roles that have ended.
    awaited: list[tuple[Role, Pod]] = []
    workers: list[tuple[Role, Pod]] = []
    timers = [later(finished_at, role.ttl_seconds) for role in gang.roles]

    for name, pod in pods.items():
        role = roles.get(name)
        policy = _policy(gang, role, finished_at, now)
        if pod.metadata.uid in dismissed or pod.attempt < progress.job_state.attempt or policy == "All":
            continue
        if policy == "Running" and not pod.ended:
            continue
        may_linger = succeeded and not policy and not pod.told_to_stop
        if may_linger and role and role.ends_by_itself:
            workers.append((role, pod))
        if pod.ended or pod.told_to_stop or pod.metadata.deletion_timestamp:
            result.keep.append(name)
        elif policy == "None":
            warn_at = finished_at + _LEFTOVER_PATIENCE if succeeded else finished_at
            result.keep.append(name)
            result.holds_resources = now >= warn_at
            timers.append(warn_at)
        elif may_linger and role and _may_be_at_work(gang, role, pod, finished_at, now):
            result.keep.append(name)
            awaited.append((role, pod))
        elif _has_a_log_to_keep(pod, succeeded):
            result.keep.append(name)
            result.stop.append(name)

    just_ended = progress.finished_at is None
    if succeeded and (just_ended or awaited or progress.job_state.lingering):
        due = _wait_for_workers(gang, result, awaited, workers, finished_at, now, log_activity)
        timers += [due, finished_at + _STATUS_DELAY if awaited else None]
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


def _may_be_at_work(gang: Gang, role: Role, pod: Pod, finished_at: datetime, now: datetime) -> bool:
    if not role.ends_by_itself:
        return False
    if pod.status.phase == "Pending":
        return pod.scheduled and now < finished_at + _STATUS_DELAY
    main = main_status(role, pod)
    if end := main.state.terminated:
        # Its other containers may still be sending its results away.
        return not (end.failed or gang.judges_main_container or role.pod_restart_policy == "Always")
    # One that starts over finds no peers, and would fail, and so write to its log, for ever.
    last_end = main.last_state.terminated
    if last_end and main.state.waiting:
        return False
    return not (last_end and last_end.finished_at and last_end.finished_at >= finished_at)


def _has_a_log_to_keep(pod: Pod, succeeded: bool) -> bool:
    if pod.status.phase != "Pending":
        return True
    # An init container may be why the job failed.
    return not succeeded and diagnosis.has_started(pod)


def _wait_for_workers(
    gang: Gang,
    result: CleanUp,
    awaited: Sequence[tuple[Role, Pod]],
    workers: Sequence[tuple[Role, Pod]],
    finished_at: datetime,
    now: datetime,
    log_activity: LogActivity | None,
) -> datetime | None:
    """Stop the awaited pods if their time is up, say so in the ledger, and return when to look again."""
    job_state = result.job_state
    failure = job_state.late_failure or diagnosis.earliest(
        failure for role, pod in workers if (failure := _failure_since(role, pod, finished_at))
    )
    silent_at = later(_last_sign_of_life(workers, finished_at, log_activity), gang.linger_seconds) or now
    deadline = later(job_state.started_at, gang.deadline_seconds) if job_state.started_at else None
    sources = [
        LogSource(pod.metadata.name, role.main_container)
        for role, pod in awaited
        if pod.status.phase == "Running" and not main_status(role, pod).state.terminated
    ]
    logs_were_read = not sources or bool(log_activity and log_activity.read_at >= silent_at)

    why_stopped = ""
    if deadline and now >= deadline:
        why_stopped = "at the job's deadline"
    elif not gang.linger_seconds:
        why_stopped = "at once"
    elif now >= silent_at and logs_were_read:
        why_stopped = f"after {duration(gang.linger_seconds)} of silence"
    elif now >= silent_at:
        result.logs_to_check = sources

    message = f"{SUCCEEDED}, though {failure}" if failure else SUCCEEDED
    if awaited and why_stopped:
        names = sorted(pod.metadata.name for _, pod in awaited)
        others = f" and {len(names) - 1} more" if names[1:] else ""
        message += f"; stopped {names[0]}{others} {why_stopped}"
        result.stop += names
    elif awaited:
        message += f"; its other replicas may run until they are silent for {duration(gang.linger_seconds)}"
    result.job_state = replace(
        job_state,
        message=message,
        lingering=bool(awaited) and not why_stopped,
        late_failure=failure,
        first_failure=job_state.first_failure or failure,
    )
    return soonest(silent_at, deadline) if result.job_state.lingering else None


def _last_sign_of_life(
    workers: Sequence[tuple[Role, Pod]], finished_at: datetime, log_activity: LogActivity | None
) -> datetime:
    """Of the main containers alone: a sidecar's output is no progress."""
    ends = (main_status(role, pod).state.terminated for role, pod in workers)
    signs = [log_activity.last_line_at if log_activity else None, *(end.finished_at for end in ends if end)]
    return max([finished_at, *filter(None, signs)])


def _failure_since(role: Role, pod: Pod, finished_at: datetime) -> Failure | None:
    failures = [diagnosis.failure_of(pod)] if pod.status.phase == "Failed" else diagnosis.crashes(pod)
    recent = (each for each in failures if each.time is None or each.time >= finished_at - _STATUS_DELAY)
    return next((each for each in recent if each.container in ("", role.main_container)), None)
