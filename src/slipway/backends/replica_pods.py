"""A workload's replicas on a cluster, each with its whole pod spec, for the commands that reach inside."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB, TRAINING_RUNTIME
from slipway.backends.pods import own_pods_in_order, pod_selector
from slipway.backends.replicas import pick_replica
from slipway.client.client import ApiError, Client, path_of
from slipway.client.remote_command import ContainerAddress
from slipway.errors import BlockedError, UserError
from slipway.kube.objects import POD, Json, Pod, Resource, Workload
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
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

    def container(self, name: str) -> Json | None:
        """Return the container of this name, or the main one if the name is empty."""
        containers = (*self.spec["containers"], *self.spec.get("initContainers", ()))
        return next((each for each in containers if each["name"] == (name or self.main)), None)


async def read_replicas(client: Client, workload: Workload, replica: str) -> list[ReplicaPod]:
    """Return the replica that a user named. If they named none, return every pod and then every template."""
    path = path_of(POD, workload.metadata.namespace)
    manifests, _ = await client.list_all(path, Json, pod_selector(workload))
    specs = {manifest["metadata"]["name"]: manifest["spec"] for manifest in manifests}
    pods = own_pods_in_order(msgspec.convert(manifests, list[Pod]), workload)
    # While a service is being updated, its new pod is the one that is meant.
    pods.sort(key=lambda pod: pod.metadata.deletion_timestamp is not None)
    templates = await _templates(client, workload)
    main_names = {template.main_container for template in templates}
    found = []
    for pod in pods:
        spec = specs[pod.metadata.name]
        running = [each.name for each in pod.containers if each.state.running and not pod.ended]
        found.append(ReplicaPod(pod.metadata.name, spec, _main_of(spec, main_names), running))
    if replica:
        chosen = pick_replica(replica, workload.metadata.name, (each.pod for each in found))
        return [each for each in found if each.pod == chosen]
    return found + [ReplicaPod("", each.spec, _main_of(each.spec, main_names)) for each in templates]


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
    kind = KINDS[workload.kind]
    namespace = workload.metadata.namespace
    runtimes: list[Json] = []
    for resource in _runtime_kinds(workload):
        runtimes += await _list_if_allowed(client, resource, namespace)
    observed = Observed(datetime.now(UTC), FileLookup(runtimes, namespace, Settings()))
    with suppress(BlockedError, msgspec.ValidationError):
        return list(kind.templates(workload, observed))
    return []


def _runtime_kinds(workload: Workload) -> Sequence[Resource]:
    if KINDS[workload.kind].long_running:
        return RUNTIME, CLUSTER_RUNTIME
    return (TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME) if workload.kind == TRAIN_JOB.kind else ()


async def _list_if_allowed(client: Client, resource: Resource, namespace: str) -> list[Json]:
    """There are none if the user may not see the kind, or the cluster lacks it."""
    try:
        found, _ = await client.list_all(path_of(resource, namespace), Json, {})
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return []
    return found
