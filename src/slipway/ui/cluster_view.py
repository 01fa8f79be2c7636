"""The dashboard's view of a cluster, through one user's credentials."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.backends.cluster import ClusterBackend
from slipway.backends.pods import list_pods
from slipway.backends.states import shown_summary
from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import EVENT, Json, Metadata, Record, RelatedObject, Resource, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from slipway.serving.catalog import cluster_runtimes
from slipway.ui.ttl_cache import TtlCache
from slipway.ui.view import Detail, Listing, Runtimes, TimelineEvent
from slipway.ui.workload_list import WorkloadList

T = TypeVar("T")

_NAMESPACE = Resource("v1", "Namespace", "namespaces", False)
_WHO_AM_I = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)
_MAY_I = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_POD_LOG = Resource("v1", "Pod", "pods/log")
_ACCOUNT_PREFIX = "system:serviceaccount:"


class _Object(Record, frozen=True):
    metadata: Metadata


class _Event(_Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None


@dataclass(frozen=True)
class FetchedLookup(FileLookup):
    """Shows a planner the objects that a page has read from the cluster. Others are assumed to exist."""

    objects: Mapping[Resource, Sequence[RelatedObject]] = field(default_factory=dict)

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        return [each for each in self.objects.get(resource, ()) if each.metadata.namespace == namespace]


async def if_allowed(answer: Awaitable[T]) -> T | None:
    """Return the answer, or None if the user may not read it."""
    try:
        return await answer
    except ApiError as error:
        if error.status != 403:
            raise
        return None


class ClusterView:
    """A `View` of a cluster, with one user's credentials. Close it to end its watches."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.backend = ClusterBackend(client, client.credentials.namespace)
        self.cache = TtlCache()
        self._workload_list = WorkloadList(client)

    @property
    def cluster(self) -> "ClusterView":
        return self

    @property
    def place(self) -> str:
        return self.client.credentials.server

    def close(self) -> None:
        self._workload_list.close()

    async def list_all(
        self, resource: Resource, namespace: str, record: type[T], selectors: Mapping[str, str] | None = None
    ) -> list[T]:
        """List the objects of a kind. There are none if the cluster lacks the kind."""
        try:
            return (await self.client.list_all(path_of(resource, namespace), record, selectors or {}))[0]
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def user(self) -> str:
        status = await self.cache.get("user", 3, partial(self._review, _WHO_AM_I, {}))
        return str(status["userInfo"]["username"])

    async def default_namespace(self) -> str:
        user = await self.user()
        chosen = self.client.credentials.namespace
        if not chosen and user.startswith(_ACCOUNT_PREFIX):
            return user.removeprefix(_ACCOUNT_PREFIX).partition(":")[0]
        return chosen or "default"

    async def namespaces(self) -> Sequence[str]:
        found = await self.cache.get(
            "namespaces", 10, lambda: if_allowed(self.list_all(_NAMESPACE, "", _Object))
        )
        return [each.metadata.name for each in found or ()]

    async def sees_all_namespaces(self) -> bool:
        for kind in KINDS.values():
            if await self.may("list", kind.resource, ""):
                return True
        return False

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        plural, _, subresource = resource.plural.partition("/")
        action = {"verb": verb, "group": resource.group, "resource": plural, "subresource": subresource}
        spec = {"resourceAttributes": action | {"namespace": namespace, "name": name}}
        ask = partial(self._review, _MAY_I, {"spec": spec})
        return bool((await self.cache.get((verb, resource, namespace, name), 20, ask))["allowed"])

    async def may_read_logs(self, namespace: str) -> bool:
        return await self.may("get", _POD_LOG, namespace)

    async def _review(self, resource: Resource, body: Json) -> Json:
        review = {"apiVersion": resource.api_version, "kind": resource.kind} | body
        status: Json = (await self.client.request("POST", path_of(resource), Json, body=review))["status"]
        return status

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        return await self._workload_list.listing(kinds, namespace)

    def summary(self, workload: Workload) -> Summary:
        return shown_summary(workload, show_deletion=True)

    async def detail(self, workload: Workload) -> Detail:
        summary = self.summary(workload)
        pods, events = await asyncio.gather(
            if_allowed(list_pods(self.client, workload)), if_allowed(self._events_of(workload))
        )
        replicas = [pod.metadata.name for pod in pods or ()]
        return Detail(await self._outcome(workload, summary), summary, replicas, pods, events)

    async def _events_of(self, workload: Workload) -> list[TimelineEvent]:
        selector = {"fieldSelector": f"involvedObject.uid={workload.metadata.uid}"}
        events = await self.list_all(EVENT, workload.metadata.namespace, _Event, selector)
        return sorted(map(_timeline_event, events), key=lambda event: str(event.time))

    async def _outcome(self, workload: Workload, summary: Summary) -> Outcome:
        """The last lines are cached, since they come from a kubelet and an open page keeps asking."""
        if not (summary.first_failure or summary.fatal_failure):
            return Outcome(workload)
        key = (workload.metadata.uid, summary.first_failure, summary.fatal_failure)
        outcome = await self.cache.get(key, 10, lambda: if_allowed(self.backend.outcome(workload)))
        return outcome._replace(workload=workload) if outcome else Outcome(workload)

    async def runtimes(self, namespace: str) -> Runtimes:
        own, shared = await asyncio.gather(
            if_allowed(self.list_all(RUNTIME, namespace, RelatedObject)),
            if_allowed(self.list_all(CLUSTER_RUNTIME, "", RelatedObject)),
        )
        # No role that is bound in a namespace can grant the reading of these.
        built_in = msgspec.convert(cluster_runtimes({}), list[RelatedObject]) if shared is None else shared
        return Runtimes([*(own or ()), *built_in], assumed=shared is None)


def _timeline_event(event: _Event) -> TimelineEvent:
    time = event.last_timestamp or event.metadata.creation_timestamp
    return TimelineEvent(time, event.reason, event.message, event.type == "Warning")
