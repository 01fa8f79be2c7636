"""Ends a job whose program keeps failing at once in the same way, where nothing else would ever end it."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState, Repeats
from slipway.attribution.wording import Meaning, meaning_of, without_incidentals
from slipway.kube.pods import Terminated
from slipway.planning import diagnosis
from slipway.training.gang.model import Gang, OnFailure, Phase, Reason, Role, Transition
from slipway.training.gang.replicas import ReplicaStates
from slipway.training.gang.verdict import failure_clause

MAX_REPEATS = 5
# Long enough for a program to import its framework and meet its peers.
AT_ONCE = timedelta(seconds=30)


def _are_counted(gang: Gang, role: Role) -> bool:
    """Whether the role's failures are retried with no limit."""
    has_limit = gang.retry_limit is not None or (
        role.role_limits and role.role_limits.retry_limit is not None
    )
    is_retried = role.pod_restart_policy != "Never" or role.on_failure not in (
        OnFailure.FAIL,
        OnFailure.CARRY_ON,
    )
    return is_retried and not has_limit


def count(gang: Gang, replicas: ReplicaStates, stored: Mapping[str, Repeats]) -> dict[str, Repeats]:
    """Bring each replica's count up to date with its latest failure."""
    if gang.retries_for_ever:
        return {}
    repeats = dict(stored)
    has_peers = sum(len(role.pods) for role in gang.roles) > 1
    for name, end in _latest_failures(gang, replicas):
        before = repeats.get(name, Repeats())
        if end.finished_at != before.time:
            repeats[name] = _after(before, end, has_peers)
    return repeats


def _latest_failures(gang: Gang, replicas: ReplicaStates) -> Iterator[tuple[str, Terminated]]:
    for replica, pod in (*replicas.alive, *replicas.failed):
        if not _are_counted(gang, replica.role) or diagnosis.disrupted(pod):
            continue
        # A sidecar may crash for ever, and the job still succeed.
        containers = [
            each for each in pod.status.container_statuses if each.name == replica.role.main_container
        ]
        if pod.status.phase == "Pending":
            containers = [
                each
                for each in pod.status.init_container_statuses
                if not _has_succeeded(each.state.terminated)
            ]
        ends = (each.state.terminated or each.last_state.terminated for each in containers)
        if end := next((end for end in ends if end and end.failed), None):
            yield replica.name, end


def _has_succeeded(end: Terminated | None) -> bool:
    return end is not None and not end.failed


def _after(before: Repeats, end: Terminated, has_peers: bool) -> Repeats:
    if not (end.started_at and end.finished_at) or end.finished_at - end.started_at > AT_ONCE:
        return Repeats(time=end.finished_at)
    error = without_incidentals(diagnosis.error_line(end.message, end.exit_code))
    if has_peers and meaning_of(error) is not Meaning.OWN_ERROR:
        # Many a worker crashes until the peer that it connects to is up.
        return Repeats(time=end.finished_at)
    is_alike = (before.exit_code, before.error) == (end.exit_code, error)
    return Repeats(before.count + 1 if is_alike else 1, end.exit_code, error, end.finished_at)


def give_up(job_state: JobState, cause: Failure | None) -> Transition | None:
    """Fail the job if a replica has repeated its failure often enough."""
    futile = [name for name, repeats in job_state.repeats.items() if repeats.count >= MAX_REPEATS]
    if not futile:
        return None
    first = job_state.first_failure
    name = first.replica if first and first.replica in futile else futile[0]
    message = (
        f"{name} failed at once in the same way {MAX_REPEATS} times in a row, so it is not retried again "
        f"unless you set a backoffLimit{failure_clause(job_state, cause)}"
    )
    last = cause if cause != first else None
    return Transition(Phase.FAILED, replace(job_state, message=message, fatal_failure=last), Reason.RETRIES)
