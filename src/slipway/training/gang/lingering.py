"""How a job that has succeeded waits for the workers that outlive its lead, and what it says of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, format_indexes, parse_indexes
from slipway.kube import katib
from slipway.kube.durations import duration
from slipway.kube.logs import LogSource
from slipway.kube.pods import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang.model import Gang, Goal, Need, Role, StoredProgress
from slipway.training.gang.replicas import main_status, output_logs
from slipway.training.gang.timing import STUCK_AFTER, later, soonest
from slipway.training.gang.verdict import CLOCK_SKEW, SUCCEEDED

# A pod's status is written a moment after its containers start. Until then, a running pod shows as Pending.
_STATUS_DELAY = timedelta(seconds=5)


@dataclass(frozen=True)
class Worker:
    """A replica of a role that ends by itself, in a job that has succeeded."""

    role: Role
    number: int
    pod: Pod | None
    # Under `cleanPodPolicy: None` it is waited for, but never stopped.
    may_be_stopped: bool

    @property
    def name(self) -> str:
        return self.role.pods[self.number]


@dataclass(frozen=True)
class WorkerWait:
    """What one pass decides about the workers of a job that has succeeded."""

    job_state: JobState
    # The pods that may still be at work, and so must stay.
    at_work: Sequence[str] = ()
    # Those of `at_work` whose time is up.
    stop: Sequence[str] = ()
    logs_to_check: Sequence[LogSource] = field(default_factory=list)
    wake_at: datetime | None = None


def wait_for_workers(
    gang: Gang,
    progress: StoredProgress,
    workers: Sequence[Worker],
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
    cause: Failure | None,
) -> WorkerWait:
    """Wait while some worker may be at work, stop those whose time is up, and word the job's message."""
    job_state = progress.job_state
    finished_at = progress.finished_at or now
    lead_ended_at = _lead_ended_at(gang, pods) or finished_at
    at_work = [worker for worker in workers if _may_be_at_work(gang, worker, finished_at, lead_ended_at, now)]
    is_waiting = progress.finished_at is None or job_state.lingering
    if not is_waiting and not any(worker.may_be_stopped for worker in at_work):
        return WorkerWait(job_state)

    silent_at = later(_last_sign_of_life(workers, finished_at, log_activity), gang.linger_seconds) or now
    deadline = later(job_state.started_at, gang.deadline_seconds) if job_state.started_at else None
    sources = []
    for worker in at_work:
        if worker.pod and _is_running(worker):
            sources += output_logs(worker.role, worker.pod)
    logs_were_read = not sources or bool(log_activity and log_activity.read_at >= silent_at)
    why_time_is_up = _why_time_is_up(gang, deadline, now, is_silent=now >= silent_at and logs_were_read)

    stop = [worker.name for worker in at_work if why_time_is_up and worker.may_be_stopped]
    is_awaited = bool(at_work) and not why_time_is_up
    # A worker may answer SIGTERM by saving, so what follows the job waits for that too.
    shutting_down = [worker.pod for worker in workers if worker.pod and _is_shutting_down(worker.pod, now)]
    late_failure = job_state.late_failure
    if not late_failure and (noticed := _first_failure(workers, lead_ended_at)):
        late_failure = cause or noticed
    job_state = replace(
        job_state,
        lingering=is_awaited or bool(stop or shutting_down),
        succeeded=_with_successes(job_state.succeeded, workers),
        late_failure=late_failure,
        first_failure=job_state.first_failure or late_failure,
        left_undone=job_state.left_undone or _left_undone(workers, at_work, progress),
        stopped=job_state.stopped or (f"{_some_of(stop)} {why_time_is_up}" if stop else ""),
    )

    deletions = filter(None, (pod.metadata.deletion_timestamp for pod in shutting_down))
    timers = [deleted_at + STUCK_AFTER for deleted_at in deletions]
    if is_awaited:
        timers += filter(None, [silent_at, deadline, finished_at + _STATUS_DELAY])
    return WorkerWait(
        replace(job_state, message=_message(gang, job_state, is_awaited)),
        at_work=[worker.name for worker in at_work],
        stop=stop,
        logs_to_check=sources if is_awaited and now >= silent_at else [],
        wake_at=soonest(*(moment for moment in timers if moment > now)),
    )


def _lead_ended_at(gang: Gang, pods: Mapping[str, Pod]) -> datetime | None:
    """When the job's success came about. An operator that was away notices it only later."""
    roles = {role.name: role for role in gang.roles}
    moments = []
    for goals in gang.success:
        met_at = [_goal_met_at(goal, roles[goal.role], pods) for goal in goals]
        if met_at and all(met_at):
            moments.append(max(filter(None, met_at)))
    return min(moments, default=None)


def _goal_met_at(goal: Goal, role: Role, pods: Mapping[str, Pod]) -> datetime | None:
    names = role.pods[:1] if goal.need is Need.FIRST_SUCCEEDED else role.pods
    succeeded = [pods[name] for name in names if name in pods and pods[name].status.phase == "Succeeded"]
    ends = [end for pod in succeeded if (end := diagnosis.end_time(pod))]
    if goal.need is Need.ANY_SUCCEEDED:
        return min(ends, default=None)
    return max(ends, default=None) if len(ends) == len(names) else None


def _may_be_at_work(
    gang: Gang, worker: Worker, finished_at: datetime, lead_ended_at: datetime, now: datetime
) -> bool:
    pod = worker.pod
    if pod is None or pod.ended or pod.told_to_stop or pod.metadata.deletion_timestamp:
        return False
    if pod.status.phase == "Pending":
        return pod.scheduled and now < finished_at + _STATUS_DELAY
    main = main_status(worker.role, pod)
    if end := main.state.terminated:
        # Its other containers may still be uploading its results.
        only_main_counts = gang.judges_main_container and not katib.is_collecting(pod)
        return not (end.failed or only_main_counts or worker.role.pod_restart_policy == "Always")
    # A container that restarts now finds no peers. It would keep failing, and so never fall silent.
    last_end = main.last_state.terminated
    if last_end and main.state.waiting:
        return False
    return not (last_end and last_end.finished_at and last_end.finished_at >= lead_ended_at)


def _is_running(worker: Worker) -> bool:
    pod = worker.pod
    return bool(pod and pod.status.phase == "Running" and not main_status(worker.role, pod).state.terminated)


def _is_shutting_down(pod: Pod, now: datetime) -> bool:
    if pod.status.phase != "Running":
        return False
    if due := pod.metadata.deletion_timestamp:
        # On a node that is unreachable, a pod never reports its end.
        return now < due + STUCK_AFTER
    return pod.told_to_stop


def _last_sign_of_life(
    workers: Sequence[Worker], finished_at: datetime, log_activity: LogActivity | None
) -> datetime:
    """The latest line or exit of the main containers. A sidecar's output is no progress."""
    ends = (main_status(worker.role, worker.pod).state.terminated for worker in workers if worker.pod)
    signs = [end.finished_at for end in ends if end]
    if log_activity:
        signs.append(log_activity.last_line_at)
    return max([finished_at, *filter(None, signs)])


def _why_time_is_up(gang: Gang, deadline: datetime | None, now: datetime, *, is_silent: bool) -> str:
    """The end of a sentence that begins "stopped these pods". It is empty while they may run on."""
    if deadline and now >= deadline:
        return "at the job's deadline"
    if gang.suspended:
        return "since the job was suspended"
    if not gang.linger_seconds:
        return "at once"
    if is_silent:
        return f"after {duration(gang.linger_seconds)} of silence"
    return ""


def _first_failure(workers: Sequence[Worker], lead_ended_at: datetime) -> Failure | None:
    failures: list[Failure] = []
    for worker in workers:
        pod = worker.pod
        if pod is None or pod.told_to_stop or not diagnosis.has_started(pod):
            continue
        if pod.status.phase == "Failed" or (pod.status.phase != "Pending" and diagnosis.interrupted(pod)):
            failures.append(diagnosis.failure_of(pod))
        else:
            # A container that was restarted in good time has made up for its crash.
            crashes = diagnosis.crashes(pod)
            since = lead_ended_at - CLOCK_SKEW
            failures += (crash for crash in crashes if crash.time is None or crash.time >= since)
    return diagnosis.earliest(failures)


def _with_successes(succeeded: Mapping[str, str], workers: Sequence[Worker]) -> dict[str, str]:
    """Record the workers that have succeeded, so that their pods' removal is not taken for a loss."""
    roles = {worker.role.name: worker.role for worker in workers}
    numbers = {name: parse_indexes(succeeded.get(name, ""), len(role.pods)) for name, role in roles.items()}
    for worker in workers:
        if worker.pod and worker.pod.status.phase == "Succeeded":
            numbers[worker.role.name].add(worker.number)
    return {**succeeded, **{name: format_indexes(done) for name, done in numbers.items() if done}}


def _left_undone(workers: Sequence[Worker], at_work: Sequence[Worker], progress: StoredProgress) -> str:
    """Name the workers that had not started when the lead ended, or that have gone without an outcome."""
    job_state = progress.job_state
    roles = {worker.role.name: worker.role for worker in workers}
    accounted_for = {worker.name for worker in at_work}
    for name, role in roles.items():
        numbers = parse_indexes(job_state.succeeded.get(name, ""), len(role.pods))
        accounted_for.update(role.pods[number] for number in numbers)
    others = [worker for worker in workers if worker.name not in accounted_for]
    never_ran = [worker.name for worker in others if worker.pod and _never_ran(worker.pod)]
    missing = [worker.name for worker in others if worker.pod is None]
    if progress.finished_at is None:
        never_ran += missing
    elif missing and job_state.lingering and not (job_state.stopped or job_state.late_failure):
        return f"{_some_of(missing)} went away unfinished"
    return f"{_some_of(never_ran)} had not started" if never_ran else ""


def _never_ran(pod: Pod) -> bool:
    return pod.status.phase == "Pending" or diagnosis.turned_away(pod)


def _some_of(names: Sequence[str]) -> str:
    return f"{min(names)} and {len(names) - 1} more" if len(names) > 1 else names[0]


def _message(gang: Gang, job_state: JobState, is_awaited: bool) -> str:
    message = SUCCEEDED
    if shortfalls := [str(part) for part in (job_state.late_failure, job_state.left_undone) if part]:
        message += f", though {' and '.join(shortfalls)}"
    if job_state.stopped:
        message += f"; stopped {job_state.stopped}"
    elif is_awaited:
        message += f"; its other replicas may run until they are silent for {duration(gang.linger_seconds)}"
    return message
