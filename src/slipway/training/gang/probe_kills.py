"""Finds the containers that exited with 0 only because a failed probe made the kubelet stop them.

Many programs answer SIGTERM by saving a checkpoint and exiting cleanly. Kubernetes then calls the pod
Succeeded, and only an event tells otherwise.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from slipway.kube.objects import KILLED_BY_PROBE, ContainerState, KillEvent, Pod
from slipway.planning import diagnosis
from slipway.planning.observed import Lookup
from slipway.training.gang.model import Gang, Role
from slipway.training.gang.replicas import main_status


def with_probe_kills(
    gang: Gang, pods: Mapping[str, Pod], lookup: Lookup, namespace: str
) -> Mapping[str, Pod]:
    """The same pods, but each main container that a probe killed is shown as failed."""
    suspects = [
        (role, pods[name])
        for role in gang.roles
        if _can_be_killed_by_a_probe(role)
        for name in role.pods
        if name in pods and _seems_to_have_succeeded(role, pods[name])
    ]
    if not suspects:
        # Events are watched only once a planner asks for them.
        return pods
    kills: dict[str, list[KillEvent]] = {}
    for event in lookup.kill_events(namespace):
        kills.setdefault(event.involved_object.uid, []).append(event)
    killed = {
        pod.metadata.name: _as_killed(role, pod)
        for role, pod in suspects
        if _last_run_was_killed(role, pod, kills.get(pod.metadata.uid, ()))
    }
    return {**pods, **killed}


def _can_be_killed_by_a_probe(role: Role) -> bool:
    return any(
        container.get("name") == role.main_container and container.keys() & {"livenessProbe", "startupProbe"}
        for container in role.template.get("spec", {}).get("containers", ())
    )


def _seems_to_have_succeeded(role: Role, pod: Pod) -> bool:
    end = main_status(role, pod).state.terminated
    # The event does not always name the probe. The kubelet's other reasons to kill show on the pod itself.
    explained = pod.status.reason or diagnosis.disrupted(pod)
    return end is not None and not end.failed and not explained


def _last_run_was_killed(role: Role, pod: Pod, kills: Sequence[KillEvent]) -> bool:
    main = main_status(role, pod)
    started_at = main.state.terminated.started_at if main.state.terminated else None
    for event in kills:
        if event.involved_object.field_path != f"spec.containers{{{role.main_container}}}":
            continue
        if not main.restart_count:
            return True
        # Strictly later, since an earlier run may have been killed in the second in which this one started.
        if started_at and event.last_timestamp and event.last_timestamp > started_at:
            return True
    return False


def _as_killed(role: Role, pod: Pod) -> Pod:
    containers = []
    for container in pod.status.container_statuses:
        if container.name == role.main_container and container.state.terminated:
            end = replace(container.state.terminated, reason=KILLED_BY_PROBE)
            container = replace(container, state=ContainerState(terminated=end))
        containers.append(container)
    phase = "Failed" if pod.ended else pod.status.phase
    return replace(pod, status=replace(pod.status, phase=phase, container_statuses=tuple(containers)))
