"""A workload's replicas on a cluster, each with its pod spec, for the commands that reach inside."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.backends.cluster_references import observed_with, read_runtimes
from slipway.backends.pods import own_pods_in_order, pod_selector, without_bulk
from slipway.backends.replicas import pick_replica
from slipway.client.client import Client, path_of
from slipway.client.remote_command import ContainerAddress
from slipway.errors import BlockedError, UserError
from slipway.kube.objects import GATEWAY_COMPONENT, POD, Json, Workload
from slipway.kube.pods import Pod
from slipway.planning.kind import Template
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize


@dataclass(frozen=True)
class ReplicaPod:
    """A pod of a workload or, where its pods have been removed, one of its templates."""

    # Empty for a template.
    pod: str
    spec: Json
    # The name of the container that runs the user's program.
    main: str
    running_containers: Sequence[str] = field(default_factory=list)
    status: Json = field(default_factory=dict)

    def container(self, name: str) -> Json | None:
        """Return the container of this name, or the main one if the name is empty."""
        containers = (*self.spec["containers"], *self.spec.get("initContainers", ()))
        return next((each for each in containers if each["name"] == (name or self.main)), None)


class RunningMain(NamedTuple):
    """A main container that is running."""

    pod: str
    pod_spec: Json
    spec: Json
    status: Json


async def read_replicas(client: Client, workload: Workload, replica: str) -> list[ReplicaPod]:
    """Return the replica that a user named. If they named none, return every pod and then every template."""
    path = path_of(POD, workload.metadata.namespace)
    manifests, _ = await client.list_all(path, Json, pod_selector(workload), without_bulk)
    by_name = {manifest["metadata"]["name"]: manifest for manifest in manifests}
    pods = own_pods_in_order(msgspec.convert(manifests, list[Pod]), workload)
    # While a service is being updated, its new pod is the one that is meant.
    pods.sort(key=lambda pod: pod.metadata.deletion_timestamp is not None)
    if not replica:
        # The model is meant, and not what stands in front of it. A graph has only its gateway.
        is_a_graph = workload.kind == INFERENCE_GRAPH.kind
        pods = [pod for pod in pods if is_a_graph or pod.metadata.labels.component != GATEWAY_COMPONENT]
    templates = await _templates(client, workload)
    main_names = {template.main_container for template in templates}
    found = []
    for pod in pods:
        spec = by_name[pod.metadata.name]["spec"]
        status = by_name[pod.metadata.name].get("status", {})
        running = [each.name for each in pod.containers if each.state.running and not pod.ended]
        found.append(ReplicaPod(pod.metadata.name, spec, _main_of(spec, main_names), running, status))
    if replica:
        chosen = pick_replica(replica, workload.metadata.name, (each.pod for each in found))
        return [each for each in found if each.pod == chosen]
    return found + [ReplicaPod("", each.spec, _main_of(each.spec, main_names)) for each in templates]


async def running_mains(client: Client, workload: Workload) -> list[RunningMain]:
    mains = []
    for replica in await read_replicas(client, workload, ""):
        spec = replica.container("")
        if spec and replica.main in replica.running_containers:
            statuses = {each["name"]: each for each in replica.status["containerStatuses"]}
            mains.append(RunningMain(replica.pod, replica.spec, spec, statuses[replica.main]))
    return mains


def running_container(workload: Workload, replicas: Sequence[ReplicaPod], container: str) -> ContainerAddress:
    """Return the named container, or else the main one, of the first replica in which it is running."""
    name = workload.metadata.name
    for replica in replicas:
        if (container or replica.main) in replica.running_containers:
            return ContainerAddress(workload.metadata.namespace, replica.pod, container or replica.main)
    running = sorted({each for replica in replicas for each in replica.running_containers})
    if container and running:
        raise UserError(f"{name} has no running container {container!r}; it has {', '.join(running)}")
    subject = replicas[0].pod if len(replicas) == 1 and replicas[0].pod else name
    summary = summarize(workload)
    raise UserError(
        f"{subject} is not running ({workload.kind} {name} is {summary.state}: {summary.message})"
    )


def _main_of(spec: Json, main_names: set[str]) -> str:
    names: list[str] = [container["name"] for container in spec["containers"]]
    return next((name for name in names if name in main_names), names[0])


async def _templates(client: Client, workload: Workload) -> list[Template]:
    runtimes, _ = await read_runtimes(client, workload)
    observed = observed_with(runtimes, workload.metadata.namespace)
    with suppress(BlockedError, msgspec.ValidationError):
        return list(KINDS[workload.kind].templates(workload, observed))
    return []
