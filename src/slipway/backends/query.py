"""Looks up what is on the cluster."""

from collections.abc import Iterable

from slipway.backends.failure_logs import last_lines
from slipway.client.client import ApiError, Client, path_of
from slipway.client.logs import has_run, read_log, source_of
from slipway.kube.objects import POD, Pod, Workload
from slipway.output.watcher import Outcome, Watcher
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize


async def list_workloads(client: Client, namespace: str | None, only: str = "") -> list[Workload]:
    """With no namespace, those of all namespaces."""
    workloads: list[Workload] = []
    kinds = [KINDS[only]] if only else list(KINDS.values())
    refusals = []
    for kind in kinds:
        try:
            workloads += (await client.list_all(path_of(kind.resource, namespace), Workload, {}))[0]
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            refusals.append(error)
    # Someone who may see only jobs, or only services, should still see those.
    if len(refusals) == len(kinds) and (forbidden := [each for each in refusals if each.status == 403]):
        raise forbidden[0]
    return workloads


def is_own(pod: Pod, workload: Workload) -> bool:
    """Whether a pod with the workload's label is its own, and not left by a namesake."""
    owner = pod.metadata.controller
    return KINDS[workload.kind].long_running or (owner is not None and owner.uid == workload.metadata.uid)


def pod_selector(workload: Workload) -> dict[str, str]:
    return {"labelSelector": f"{KINDS[workload.kind].child_label}={workload.metadata.name}"}


async def list_pods(client: Client, workload: Workload) -> list[Pod]:
    pods, _ = await client.list_all(path_of(POD, workload.metadata.namespace), Pod, pod_selector(workload))
    return own_in_order(pods, workload)


def own_in_order(pods: Iterable[Pod], workload: Workload) -> list[Pod]:
    return sorted(
        (pod for pod in pods if is_own(pod, workload)),
        key=lambda pod: (pod.metadata.name.rstrip("0123456789"), len(pod.metadata.name), pod.metadata.name),
    )


async def outcome_of(client: Client, workload: Workload) -> Outcome:
    summary = summarize(workload)
    first, fatal = [
        await last_lines(client, workload.metadata.namespace, each)
        for each in (summary.first_failure, summary.fatal_failure)
    ]
    return Outcome(workload, first, fatal)


async def print_logs(client: Client, workload: Workload, watcher: Watcher) -> None:
    pods = await list_pods(client, workload)
    sources = [
        source_of(pod, container) for pod in pods for container in pod.containers if has_run(container)
    ]
    if not sources:
        message = summarize(workload).message
        watcher.note(f"{workload.metadata.name} has no pod with a log ({message})")
    for source in sources:
        try:
            async for line in read_log(client, workload.metadata.namespace, source):
                watcher.line(str(source), line)
        except ApiError as error:
            if error.status in (0, 401, 403):
                raise
            watcher.note(f"cannot read the log of {source}: {error}")
