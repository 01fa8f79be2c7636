"""Answers planners' questions about other objects, and remembers whom to wake when an answer changes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from slipway.client.client import Client
from slipway.client.informer import Informer, Stored
from slipway.kube.objects import EVENT, SECRET, KillEvent, RelatedObject, Resource, SelectedObject, Workload
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

K = TypeVar("K", bound=Hashable)

# Kind, namespace and name. An empty name stands for all in the namespace.
_Subject = tuple[str, str, str]
# These are many and large, and hold no model's credentials.
_UNWANTED = ("helm.sh/release.v1", "kubernetes.io/service-account-token", "kubernetes.io/tls")
_SELECTORS = {
    SECRET: {"fieldSelector": ",".join(f"type!={each}" for each in _UNWANTED)},
    EVENT: {"fieldSelector": "reason=Killing"},
}


class NotListedError(Exception):
    """A planner asked about a kind whose first list is still on its way."""

    def __init__(self, cache: Informer[Any]) -> None:
        self.cache = cache


class DependencyTracker(Generic[K]):
    """A kind is watched from the first time that a planner asks about it, so jobs alone read no Secret."""

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        known: Mapping[Resource, Informer[Any]],
        wake: Callable[[K], None],
        on_deletion: Callable[[str], None],
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._wake = wake
        self._on_deletion = on_deletion
        self._caches: dict[tuple[Resource, type], Informer[Any]] = {
            (key, RelatedObject): each for key, each in known.items()
        }
        self.running = {each.kind for each in known} & KINDS.keys()
        self._unstarted: asyncio.Queue[Informer[Any]] = asyncio.Queue()
        self._askers: defaultdict[_Subject, set[K]] = defaultdict(set)
        self._asked: defaultdict[K, set[_Subject]] = defaultdict(set)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task((await self._unstarted.get()).run())

    @property
    def caches(self) -> Iterable[Informer[Any]]:
        return self._caches.values()

    def view(self, asker: K) -> "ClusterLookup[K]":
        self.forget(asker)
        return ClusterLookup(self, asker)

    def forget(self, asker: K) -> None:
        for subject in self._asked.pop(asker, ()):
            self._askers[subject].discard(asker)
            if not self._askers[subject]:
                del self._askers[subject]

    def changed(self, kind: str, old: Stored | None, new: Stored | None) -> None:
        """With neither object, it is the kind itself that has come or gone."""
        stored = new or old
        if old and not new:
            self._on_deletion(kind)
        namespace, name = (stored.metadata.namespace, stored.metadata.name) if stored else ("", "")
        for subject in {(kind, namespace, name), (kind, namespace, "")}:
            for asker in self._askers.get(subject, ()):
                self._wake(asker)

    def ask(
        self,
        asker: K,
        resource: Resource,
        namespace: str = "",
        name: str = "",
        record: type[Stored] = RelatedObject,
    ) -> Informer[Any]:
        cache = self._caches.get((resource, record))
        if cache is None:
            on_change = partial(self.changed, resource.kind)
            cache = Informer(
                self._client,
                resource,
                record,
                on_change,
                self._namespace,
                _SELECTORS.get(resource),
                lambda _: "",
            )
            self._unstarted.put_nowait(self._caches.setdefault((resource, record), cache))
        self._askers[resource.kind, namespace, name].add(asker)
        self._asked[asker].add((resource.kind, namespace, name))
        if not cache.synced.is_set():
            raise NotListedError(cache)
        return cache


class ClusterLookup(Generic[K]):
    sees_all_objects = True

    def __init__(self, dependencies: DependencyTracker[K], asker: K) -> None:
        self._ask = partial(dependencies.ask, asker)
        self._running = dependencies.running

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None:
        return self._ask(resource, namespace, name).objects.get((namespace, name))

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        return list(self._ask(resource, namespace).group(namespace, "").values())

    def members(self, resource: Resource, namespace: str) -> Sequence[SelectedObject]:
        return list(self._ask(resource, namespace, record=SelectedObject).group(namespace, "").values())

    def kill_events(self, namespace: str) -> Sequence[KillEvent]:
        return list(self._ask(EVENT, namespace, record=KillEvent).group(namespace, "").values())

    def has_resource(self, resource: Resource) -> bool:
        return self._ask(resource).served

    def summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        if kind not in self._running:
            return None
        workload: Workload | None = self._ask(KINDS[kind].resource, namespace, name).objects.get(
            (namespace, name)
        )
        return summarize(workload) if workload and not workload.metadata.deletion_timestamp else None
