"""The dashboard's view of a cluster, through one user's credentials."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.backends import query
from slipway.backends.chat import Opener, ProxiedModel
from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import EVENT, Json, Metadata, Record, RelatedObject, Resource, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from slipway.serving.catalog import cluster_runtimes
from slipway.ui import pod_logs
from slipway.ui.backend import Detail, Listing, Runtimes, TimelineEvent, summary_of
from slipway.ui.feed import Feed
from slipway.ui.ttl_cache import TtlCache
from slipway.ui.workload_list import WorkloadList

T = TypeVar("T")

_NAMESPACE = Resource("v1", "Namespace", "namespaces", False)
_WHO_AM_I = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)
_MAY_I = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_ACCOUNT_PREFIX = "system:serviceaccount:"


class _Object(Record, frozen=True):
    metadata: Metadata


class _Event(_Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None


@dataclass(frozen=True)
class Fetched(FileLookup):
    """What was read from the cluster. For the rest, the planner supposes that the cluster has it."""

    objects: Mapping[Resource, Sequence[RelatedObject]] = field(default_factory=dict)

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        return [each for each in self.objects.get(resource, ()) if each.metadata.namespace == namespace]


async def if_allowed(answer: Awaitable[T]) -> T | None:
    """None if the user may not read it."""
    try:
        return await answer
    except ApiError as error:
        if error.status != 403:
            raise
        return None


class OnCluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.memory = TtlCache()
        self._workload_list = WorkloadList(client)

    @property
    def place(self) -> str:
        return self.client.credentials.server

    def close(self) -> None:
        self._workload_list.close()

    async def all(
        self, resource: Resource, namespace: str, record: type[T], selectors: Mapping[str, str] | None = None
    ) -> list[T]:
        """Nothing, if the cluster lacks the kind."""
        try:
            return (await self.client.list_all(path_of(resource, namespace), record, selectors or {}))[0]
        except ApiError as error:
            if error.status != 404:
                raise
            return []

    async def user(self) -> str:
        status = await self.memory.recall("user", 3, partial(self._review, _WHO_AM_I, {}))
        return str(status["userInfo"]["username"])

    async def home(self) -> str:
        user = await self.user()
        chosen = self.client.credentials.namespace
        if not chosen and user.startswith(_ACCOUNT_PREFIX):
            return user.removeprefix(_ACCOUNT_PREFIX).partition(":")[0]
        return chosen or "default"

    async def namespaces(self) -> Sequence[str]:
        found = await self.memory.recall(
            "namespaces", 10, lambda: if_allowed(self.all(_NAMESPACE, "", _Object))
        )
        return [each.metadata.name for each in found or ()]

    async def sees_all_namespaces(self) -> bool:
        for kind in KINDS.values():
            if await self.may("list", kind.resource, ""):
                return True
        return False

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        plural, _, subresource = resource.plural.partition("/")
        wish = {"verb": verb, "group": resource.group, "resource": plural, "subresource": subresource}
        spec = {"resourceAttributes": wish | {"namespace": namespace, "name": name}}
        ask = partial(self._review, _MAY_I, {"spec": spec})
        return bool((await self.memory.recall((verb, resource, namespace, name), 20, ask))["allowed"])

    async def _review(self, resource: Resource, body: Json) -> Json:
        review = {"apiVersion": resource.api_version, "kind": resource.kind} | body
        status: Json = (await self.client.request("POST", path_of(resource), Json, body=review))["status"]
        return status

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        return await self._workload_list.listing(kinds, namespace)

    async def find(self, kind: str, namespace: str, name: str, run: str) -> Workload | None:
        return await self.client.get(path_of(KINDS[kind].resource, namespace, name), Workload)

    def summary(self, workload: Workload) -> Summary:
        return summary_of(workload)

    async def detail(self, workload: Workload) -> Detail:
        summary = summary_of(workload)
        metadata = workload.metadata
        pods, events = await asyncio.gather(
            if_allowed(query.list_pods(self.client, workload)),
            if_allowed(
                self.all(
                    EVENT, metadata.namespace, _Event, {"fieldSelector": f"involvedObject.uid={metadata.uid}"}
                )
            ),
        )
        outcome = None
        if failures := tuple(filter(None, (summary.first_failure, summary.fatal_failure))):
            read = partial(query.outcome_of, self.client, workload)
            outcome = await self.memory.recall((metadata.uid, failures), 10, lambda: if_allowed(read()))
        return Detail(
            outcome._replace(workload=workload) if outcome else Outcome(workload),
            summary,
            [pod.metadata.name for pod in pods or ()],
            pods,
            None if events is None else sorted(map(_timeline_event, events), key=lambda each: str(each.time)),
        )

    async def follow_logs(self, workload: Workload, replica: str, feed: Feed) -> None:
        await pod_logs.PodLogs(self.client, workload, replica, feed).run()

    def whole_log(self, workload: Workload, replica: str) -> AsyncIterator[bytes]:
        return pod_logs.whole_log(self.client, workload, replica)

    def opener(self, workload: Workload) -> Opener:
        return ProxiedModel(self.client, workload).open

    async def runtimes(self, namespace: str) -> Runtimes:
        own, shared = await asyncio.gather(
            if_allowed(self.all(RUNTIME, namespace, RelatedObject)),
            if_allowed(self.all(CLUSTER_RUNTIME, "", RelatedObject)),
        )
        # No role that is bound in a namespace can grant the reading of these.
        built_in = msgspec.convert(cluster_runtimes({}), list[RelatedObject]) if shared is None else shared
        return Runtimes([*(own or ()), *built_in], assumed=shared is None)


def _timeline_event(event: _Event) -> TimelineEvent:
    time = event.last_timestamp or event.metadata.creation_timestamp
    return TimelineEvent(time, event.reason, event.message, event.type == "Warning")
