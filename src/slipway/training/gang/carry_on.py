"""An attempt that goes on: replaces failed pods, starts missing ones, and says what the job waits for."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import Retry
from slipway.kube import katib
from slipway.kube.logs import LogSource
from slipway.kube.pods import Pod
from slipway.planning import diagnosis
from slipway.planning.plan import Event
from slipway.training.gang.attempt import Attempt
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Phase, Replica, Role
from slipway.training.gang.replicas import ReplicaPod, ReplicaStates, main_status, output_logs
from slipway.training.gang.timing import STUCK_AFTER, batch_pause_after, later, pause_after, soonest

_MAX_ROLES_NAMED = 3


def carry_on(attempt: Attempt) -> Decision:
    """Decide for an attempt that nothing has ended."""
    gang = attempt.gang
    replicas = attempt.replicas
    job_state = attempt.job_state

    # A failed pod is deleted now. Once it has gone its replica is missing, and starts after its pause.
    replaced = replicas.to_replace()
    dismissed = {*job_state.dismissed, *(pod.metadata.uid for _, pod in replaced)}
    retries = _count_retries(attempt, replaced)
    pauses = _pauses(attempt, retries)
    startable = _startable(replicas, pauses)
    admission_wait = gang.admission_wait if startable else ""
    # Stragglers go first, because two attempts alive at once would write to the same checkpoints.
    start = [] if replicas.stragglers or admission_wait else startable

    # Why the whole gang is restarting, for as long as it is.
    gang_restart = job_state.recovery.cause if replicas.stragglers or pauses else ""
    restarting = bool(replaced or pauses or gang_restart) or _failed_pod_is_leaving(replicas, dismissed)
    hopeless = bool(gang.success) and not replicas.can_meet_one(gang.success)
    trouble = None if restarting else _trouble(attempt)
    stuck_times = _stuck_times(replicas)

    # The most pressing thing to say comes first.
    message = (
        _stuck_message(stuck_times, attempt.now)
        or gang_restart
        or _straggler_message(replicas)
        or _failure_message(attempt, replaced, hopeless)
        or admission_wait
    )
    if not message and restarting:
        # What was said when the restart began still holds.
        message = job_state.message
    elif not message:
        message = trouble.message if trouble else _progress_message(attempt)

    return Decision(
        Phase.RESTARTING if restarting else Phase.ACTIVE,
        replace(job_state, message=message or "running", retries=retries, dismissed=tuple(sorted(dismissed))),
        replicas.counts_by_role,
        keep=_pods_to_keep(attempt, dismissed),
        start=start,
        ended=replicas.newly_succeeded + replaced,
        trouble=trouble,
        runs_smoothly=not message,
        wake_at=_next_timer(attempt, [*pauses.values(), *stuck_times.values()]),
        hopeless=hopeless,
        logs_to_check=_logs_to_check(attempt),
    )


def _trouble(attempt: Attempt) -> Event | None:
    trouble = attempt.replicas.trouble()
    if trouble and attempt.replicas.between_restarts():
        return trouble._replace(message=_cause_of_crashes(attempt) or trouble.message)
    return trouble


def _cause_of_crashes(attempt: Attempt) -> str:
    """In a crash loop every replica fails, so the one that the logs showed to be at fault is named."""
    failures = attempt.job_state.failures
    cause = attempt.cause or (failures[-1] if failures else None)
    if cause is None or not cause.from_log:
        return ""
    containers = attempt.pods[cause.replica].containers if cause.replica in attempt.pods else ()
    return f"{cause}; restarts so far: {sum(each.restart_count for each in katib.without_echo(containers))}"


def _count_retries(attempt: Attempt, replaced: Sequence[ReplicaPod]) -> dict[str, Retry]:
    """Each replica's record of retries, with the pods that are now being replaced."""
    retries = dict(attempt.job_state.retries)
    for replica, pod in replaced:
        if retry := _retry_after(pod, replica.role, retries.get(replica.name), attempt.now):
            retries[replica.name] = retry
    # A pod that starts ends its replica's run of rejections by nodes.
    for replica, pod in attempt.replicas.alive:
        retry = retries.get(replica.name)
        if retry and retry.rejections and diagnosis.has_started(pod):
            retries[replica.name] = replace(retry, rejections=0)
    return retries


def _retry_after(pod: Pod, role: Role, last: Retry | None, now: datetime) -> Retry | None:
    """Only a failure of the pod's own making is counted. A node's rejection earns a pause, and no more."""
    before = last or Retry()
    if diagnosis.turned_away(pod):
        rejections = before.rejections + 1
        return Retry(before.failures, later(now, pause_after(rejections)), rejections)
    if diagnosis.disrupted(pod):
        return replace(last, rejections=0) if last else None
    failures = before.failures + 1
    pause = batch_pause_after(failures) if role.role_limits else pause_after(failures)
    return Retry(failures, later(now, pause))


def _pauses(attempt: Attempt, retries: Mapping[str, Retry]) -> dict[str, datetime]:
    """The missing replicas that must wait before they are retried, and until when."""
    pauses = {}
    for replica in attempt.replicas.missing:
        own_pause = retries[replica.name].not_before if replica.name in retries else None
        until = own_pause or attempt.job_state.recovery.not_before
        if until and until > attempt.now:
            pauses[replica.name] = until
    return pauses


def _startable(replicas: ReplicaStates, paused: Collection[str]) -> list[Replica]:
    return [
        replica
        for replica in replicas.missing
        if replica.name not in paused and replica.role.name not in replicas.waiting_roles
    ]


def _pods_to_keep(attempt: Attempt, dismissed: Collection[str]) -> list[str]:
    current = attempt.job_state.attempt
    return [
        name
        for name, pod in attempt.pods.items()
        if pod.attempt >= current and pod.metadata.uid not in dismissed
    ]


def _failed_pod_is_leaving(replicas: ReplicaStates, dismissed: Collection[str]) -> bool:
    return any(
        pod.status.phase != "Pending" and pod.metadata.uid in dismissed for _, pod in replicas.vacating
    )


def _stuck_times(replicas: ReplicaStates) -> dict[str, datetime]:
    """For each deleted pod that is in the way, when it will count as stuck."""
    leaving = [*replicas.stragglers, *(pod for _, pod in replicas.vacating)]
    return {
        pod.metadata.name: pod.metadata.deletion_timestamp + STUCK_AFTER
        for pod in leaving
        if pod.metadata.deletion_timestamp
    }


def _logs_to_check(attempt: Attempt) -> Sequence[LogSource]:
    """Logs are read only once the gang may have stalled."""
    if not attempt.stall_due or attempt.now < attempt.stall_due:
        return ()
    running = [(replica, pod) for replica, pod in attempt.replicas.alive if pod.status.phase == "Running"]
    # A server's output is no progress: sshd logs every probe.
    working = [(replica, pod) for replica, pod in running if replica.role.ends_by_itself]
    return [source for replica, pod in working or running for source in output_logs(replica.role, pod)]


def _next_timer(attempt: Attempt, pod_timers: Sequence[datetime]) -> datetime | None:
    timers = [attempt.deadline, attempt.start_due, attempt.stall_due, *attempt.role_deadlines.values()]
    return soonest(*(moment for moment in (*timers, *pod_timers) if moment and moment > attempt.now))


def _stuck_message(stuck_times: Mapping[str, datetime], now: datetime) -> str:
    stuck = [name for name, moment in stuck_times.items() if moment <= now]
    if not stuck:
        return ""
    return f"{min(stuck)} should have gone by now; its node may be unreachable, or a finalizer may hold it"


def _straggler_message(replicas: ReplicaStates) -> str:
    names = [pod.metadata.name for pod in replicas.stragglers]
    return f"waiting for {min(names)} of the last attempt to go" if names else ""


def _failure_message(attempt: Attempt, replaced: Sequence[ReplicaPod], hopeless: bool) -> str:
    if hopeless:
        return f"no replica is left that could make it succeed; first, {attempt.job_state.first_failure}"
    failure = diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in replaced)
    if failure is None:
        return ""
    cause = attempt.cause or failure
    return f"{cause}; replacing {'it' if cause.replica == failure.replica else failure.replica}"


def _progress_message(attempt: Attempt) -> str:
    """How far a healthy attempt has come. Empty if it is simply running.

    It has no counts and no names that keep changing, because each change of the message costs a write.
    """
    replicas = attempt.replicas
    for replica in replicas.missing:
        if replica.role.name in replicas.waiting_roles:
            return _dependency_message(replica.role)
    pending = [pod for _, pod in replicas.alive if pod.status.phase == "Pending"]
    init_containers = (container for pod in pending for container in pod.status.init_container_statuses)
    if initializing := {container.name for container in init_containers if container.state.running}:
        return f"waiting for init container {min(initializing)}"
    if pending or replicas.missing or replicas.vacating:
        return "waiting for its pods to start"
    if not replicas.alive:
        return "no replica is left to run"
    if lost := diagnosis.earliest(diagnosis.failure_of(pod) for _, pod in replicas.failed):
        known = (attempt.cause, *attempt.job_state.failures)
        explained = (failure for failure in known if failure and failure.replica == lost.replica)
        return f"running, though {next(explained, lost)}"
    if crash := _repeated_crash(replicas):
        return f"running, though {_cause_of_crashes(attempt) or crash}"
    return ""


def _repeated_crash(replicas: ReplicaStates) -> str:
    """A crash loop must show even at a moment at which its program is running."""
    for replica, pod in replicas.alive:
        main = main_status(replica.role, pod)
        end = main.last_state.terminated
        if main.restart_count > 1 and end and end.failed:
            return diagnosis.with_restarts(pod, main, end)
    return ""


def _dependency_message(role: Role) -> str:
    awaited = [goal.role for goal in role.waits_for]
    others = " and others" if len(awaited) > _MAX_ROLES_NAMED else ""
    return f"{role.name} waits for {', '.join(awaited[:_MAX_ROLES_NAMED])}{others}"
