"""Finds the main containers that ended only because a failed probe made the kubelet stop them.

Many programs answer SIGTERM by saving a checkpoint and exiting cleanly. Kubernetes then calls the pod
Succeeded, and only an event tells otherwise.
"""

from collections.abc import Mapping

from slipway.kube.pods import Pod
from slipway.planning import probe_events
from slipway.planning.observed import Lookup
from slipway.training.gang.model import Gang


def with_probe_kills(
    gang: Gang, pods: Mapping[str, Pod], lookup: Lookup, namespace: str
) -> Mapping[str, Pod]:
    """The same pods, but each main container that a probe killed is shown as failed."""
    suspects = [
        (role, pods[name])
        for role in gang.roles
        if role.main_container in probe_events.probed_containers(role.template.get("spec", {}))
        for name in role.pods
        if name in pods and probe_events.has_an_unexplained_end(pods[name], {role.main_container})
    ]
    if not suspects:
        # Events are watched only once a planner asks for them.
        return pods
    kills = probe_events.by_pod_uid(lookup.kill_events(namespace))
    killed = {
        pod.metadata.name: probe_events.with_kills(pod, {role.main_container}, kills[pod.metadata.uid])
        for role, pod in suspects
        if pod.metadata.uid in kills
    }
    return {**pods, **killed}
