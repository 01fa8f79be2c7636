"""Chooses whose logs can explain a gang's failure, and puts them in the form that the analysis takes."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from slipway.api.job_state import Failure, JobState
from slipway.attribution.model import LogLine, ReplicaEvidence
from slipway.kube import katib
from slipway.kube.logs import message_lines
from slipway.kube.pods import KILLED_BY_PROBE, ContainerStatus, Pod, Terminated
from slipway.planning import diagnosis
from slipway.planning.evidence import Evidence, LogRequest
from slipway.training.gang.model import Gang, Replica
from slipway.training.gang.replicas import main_status

# How many logs are read at one look, however large the job is.
_LOGS_PER_LOOK = 24
# A third of them is kept for replicas that still run: the one at fault may be among those.
_RUNNING_LOGS_PER_LOOK = 8
# Ends that are closer together than this are parts of one failure.
ONE_FAILURE = timedelta(seconds=10)
# A peer may take this long to notice a failure. An older end explains nothing new.
LATEST_ECHO = timedelta(seconds=60)
_UNKNOWN_TIME = datetime.max.replace(tzinfo=UTC)


class Involved(NamedTuple):
    """A replica that has failed, or that was running when another did."""

    replica: str
    # None if the pod has gone.
    pod: Pod | None
    # As far as the pod's status tells. None while the replica runs.
    failure: Failure | None = None
    # None if no container of the pod has a log.
    log: LogRequest | None = None
    end: Terminated | None = None


def involved_replicas(
    gang: Gang, job_state: JobState, pods: Mapping[str, Pod], noticed: Failure | None
) -> list[Involved]:
    """Those that have failed come first, in the order of their ends. `noticed` is what the planner saw."""
    dismissed = set(job_state.dismissed)
    recorded = {(failure.replica, failure.time) for failure in job_state.failures if failure.time}
    current = {
        name: pod
        for name, pod in pods.items()
        if pod.metadata.uid not in dismissed and pod.attempt >= job_state.attempt and not pod.told_to_stop
    }
    failed = {name: each for name, pod in current.items() if (each := _failed(pod))}
    times = [each.failure.time for each in failed.values() if each.failure and each.failure.time]
    newest = max(times, default=None)

    def is_current(failure: Failure | None) -> bool:
        if not (failure and failure.time and newest and job_state.first_failure):
            return True
        is_recorded = (failure.replica, failure.time) in recorded
        return newest - failure.time <= (ONE_FAILURE if is_recorded else LATEST_ECHO)

    involved = []
    for replica in gang.replicas():
        name = replica.name
        if name in failed and is_current(failed[name].failure):
            involved.append(failed[name])
        elif noticed and noticed.replica == name and name not in failed:
            involved.append(Involved(name, None, noticed))
        elif name in current and (peer := _running(replica, current[name])):
            involved.append(peer)
        elif any(failure.replica == name for failure in job_state.failures):
            # Its peers may be failing only because they have lost it.
            involved.append(Involved(name, None))
    return sorted(involved, key=_order)


def _failed(pod: Pod) -> Involved | None:
    if not diagnosis.has_started(pod):
        return None
    if pod.status.phase == "Failed" or diagnosis.interrupted(pod):
        failure: Failure | None = diagnosis.failure_of(pod)
    else:
        failure = diagnosis.earliest(diagnosis.crashes(pod))
    if failure is None:
        return None
    # An eviction or a deletion names no container.
    containers = [status for status in pod.containers if status.name == failure.container]
    programs = [status for status in pod.status.container_statuses if status.name not in katib.COLLECTORS]
    container = next(iter([*containers, *programs]), None)
    if container is None:
        return Involved(pod.metadata.name, pod, failure)
    log, end = _failed_run(pod, container, failure)
    return Involved(pod.metadata.name, pod, failure, log._replace(copier=katib.copier_of(pod)), end)


def _failed_run(
    pod: Pod, container: ContainerStatus, failure: Failure
) -> tuple[LogRequest, Terminated | None]:
    """Find the run of the container that the failure describes."""
    name = pod.metadata.name
    latest = LogRequest(name, container.name, container.restart_count, ended=not container.state.running)
    end = container.state.terminated
    earlier_end = container.last_state.terminated
    if not earlier_end or not failure.container or (end and end.finished_at == failure.time):
        return latest, end
    if container.state.waiting:
        # Between two runs, the kubelet serves the log of the one that has ended.
        return latest, earlier_end
    earlier = LogRequest(name, container.name, container.restart_count - 1, previous=True, ended=True)
    return earlier, earlier_end


def _running(replica: Replica, pod: Pod) -> Involved | None:
    main = main_status(replica.role, pod)
    # A server, such as a worker that only runs sshd, is silent at the best of times.
    has_succeeded = main.state.terminated and not main.state.terminated.failed
    # A busy kubelet reports a start late, even after the container has run and ended.
    may_have_started = pod.spec.node_name and not (main.state.terminated or main.last_state.terminated)
    if not replica.role.ends_by_itself or not (main.state.running or has_succeeded or may_have_started):
        return None
    log = LogRequest(
        replica.name, main.name, main.restart_count, ended=bool(has_succeeded), copier=katib.copier_of(pod)
    )
    return Involved(replica.name, pod, log=log, end=main.state.terminated)


def _order(involved: Involved) -> tuple[bool, datetime]:
    failure = involved.failure
    return failure is None, (failure and failure.time) or _UNKNOWN_TIME


def logs_to_read(involved: Sequence[Involved], evidence: Evidence | None) -> list[LogRequest]:
    """The logs for the next look. One that has ended is read only once, which makes room for others."""
    known = evidence.logs if evidence else {}
    unread = [
        (each.log, each.failure)
        for each in involved
        if each.log and not (each.log.ended and each.log in known)
    ]
    failed = [log for log, failure in unread if failure]
    running = [log for log, failure in unread if not failure]
    # Of the replicas that still run, those whose logs have not been read go first.
    running.sort(key=lambda log: log in known)
    room = _LOGS_PER_LOOK - min(len(running), _RUNNING_LOGS_PER_LOOK)
    return [*failed[:room], *running][:_LOGS_PER_LOOK]


def replica_evidence(involved: Involved, evidence: Evidence) -> ReplicaEvidence:
    """Join a replica's log with what Kubernetes says of its end."""
    pod = involved.pod
    failure = involved.failure
    end = involved.end
    lines = evidence.logs.get(involved.log) if involved.log else None
    if not lines and end and end.message and not diagnosis.could_not_start(end):
        lines = [LogLine(None, text) for text in message_lines(end.message)]
    out_of_memory = end is not None and end.reason == "OOMKilled"
    killed_by_probe = end is not None and end.reason == KILLED_BY_PROBE
    # Only a failure that a container's exit explains has an exit code.
    removed = failure is not None and failure.exit_code is None
    exited_at = end.finished_at if end else None
    node = pod.spec.node_name if pod else ""
    return ReplicaEvidence(
        involved.replica,
        involved.log.container if involved.log else "",
        lines or (),
        unread=lines is None,
        exit_code=end.exit_code if end else None,
        ended_at=failure.time if failure else exited_at,
        ended_from_outside=out_of_memory or killed_by_probe or removed,
        out_of_memory=out_of_memory,
        node="local" if evidence.one_clock else node,
        is_overdue=involved.log in evidence.overdue,
    )
