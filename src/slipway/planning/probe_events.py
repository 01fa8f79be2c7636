"""Tells from the kubelet's events that it was a failed probe that ended a container.

The container's status shows only how its program answered the signal: with 137, 143, 1 or even 0.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from slipway.kube.objects import Json, KillEvent
from slipway.kube.pods import KILLED_BY_PROBE, ContainerState, ContainerStatus, Pod
from slipway.planning import diagnosis


def probed_containers(pod_spec: Json) -> set[str]:
    """The containers that a probe can kill."""
    return {
        container.get("name", "")
        for container in pod_spec.get("containers", ())
        if container.keys() & {"livenessProbe", "startupProbe"}
    }


def has_an_unexplained_end(pod: Pod, containers: set[str]) -> bool:
    """An event does not always name the probe. The kubelet's other reasons to kill show on the pod itself."""
    has_an_end = any(
        container.name in containers and (container.state.terminated or container.last_state.terminated)
        for container in pod.status.container_statuses
    )
    return has_an_end and not pod.status.reason and not diagnosis.disrupted(pod)


def by_pod_uid(events: Sequence[KillEvent]) -> dict[str, list[KillEvent]]:
    kills: dict[str, list[KillEvent]] = {}
    for event in events:
        kills.setdefault(event.involved_object.uid, []).append(event)
    return kills


def with_kills(pod: Pod, containers: set[str], kills: Sequence[KillEvent]) -> Pod:
    """The same pod, in which each run of these containers that the kubelet killed has failed."""
    statuses = tuple(
        _with_kills(container, kills) if container.name in containers else container
        for container in pod.status.container_statuses
    )
    has_failed = pod.ended and any(
        each.state.terminated and each.state.terminated.failed for each in statuses
    )
    phase = "Failed" if has_failed else pod.status.phase
    return replace(pod, status=replace(pod.status, phase=phase, container_statuses=statuses))


def _with_kills(container: ContainerStatus, kills: Sequence[KillEvent]) -> ContainerStatus:
    field_path = f"spec.containers{{{container.name}}}"
    own_kills = [event for event in kills if event.involved_object.field_path == field_path]
    if not own_kills:
        return container
    is_only_run = not container.restart_count
    if is_only_run or _was_killed(container.state, own_kills):
        container = replace(container, state=_as_killed(container.state))
    if is_only_run or _was_killed(container.last_state, own_kills):
        container = replace(container, last_state=_as_killed(container.last_state))
    return container


def _was_killed(run: ContainerState, kills: Sequence[KillEvent]) -> bool:
    end = run.terminated
    if not end or not end.started_at:
        return False
    times = [event.last_timestamp for event in kills if event.last_timestamp]
    # Strictly later, since an earlier run may have been killed in the second in which this one started.
    return any(end.started_at < time <= (end.finished_at or time) for time in times)


def _as_killed(run: ContainerState) -> ContainerState:
    end = run.terminated
    if not end or end.reason == "OOMKilled":
        return run
    return ContainerState(terminated=replace(end, reason=KILLED_BY_PROBE))
