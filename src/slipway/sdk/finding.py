"""`slipway.get` and `slipway.list`."""

from pathlib import Path

from slipway.backends.base import Backend
from slipway.backends.names import Name
from slipway.cli.backend import knows_no_cluster
from slipway.sdk.calling import Relay, RunPlace, call, scope_of
from slipway.sdk.exceptions import SlipwayError
from slipway.sdk.handle import WorkloadHandle
from slipway.submission.differences import differences


def get(
    name: str,
    *,
    local: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | Path | None = None,
) -> WorkloadHandle:
    """Find a job or a service by NAME, KIND/NAME or a local run's ID.

    It looks on the cluster. With `local`, or with no kubeconfig at all, it looks among this folder's runs.
    """
    place = _place(local, namespace, context, kubeconfig)

    async def work(backend: Backend, relay: Relay) -> WorkloadHandle:
        return WorkloadHandle(place, backend, await backend.find(Name.parse(name)))

    return call(place, work)


def list_all(
    *,
    local: bool = False,
    all_namespaces: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | Path | None = None,
) -> list[WorkloadHandle]:
    """Return the jobs and services where `get` would look, each with its `differences`."""
    place = _place(local, namespace, context, kubeconfig)

    async def work(backend: Backend, relay: Relay) -> list[WorkloadHandle]:
        workloads = await backend.list_workloads(all_namespaces=all_namespaces and place.cluster)
        return [
            WorkloadHandle(place, backend, workload, its_differences)
            for workload, its_differences in zip(workloads, differences(workloads), strict=True)
        ]

    return call(place, work)


def _place(
    local: bool, namespace: str | None, context: str | None, kubeconfig: str | Path | None
) -> RunPlace:
    scope = scope_of(namespace, context, kubeconfig)
    if local and scope.names_a_cluster:
        raise SlipwayError("local=True means this folder's runs, and needs no kubeconfig or context")
    return RunPlace(Path.cwd(), not local and not knows_no_cluster(scope), scope)
