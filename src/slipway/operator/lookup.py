"""Answers planners' questions about other objects, and remembers whom to wake when an answer changes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from slipway.api.run_annotations import ARCHIVE_TYPE
from slipway.client.client import Client
from slipway.client.informer import Informer, Stored, one_group
from slipway.kube.events import ObjectEvent
from slipway.kube.objects import EVENT, SECRET, KillEvent, RelatedObject, Resource, SelectedObject, Workload
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

K = TypeVar("K", bound=Hashable)

# Kind, namespace and name. An empty name stands for all in the namespace.
_Dependency = tuple[str, str, str]
# These are many and large, and hold no model's credentials.
_IGNORED_SECRET_TYPES = (
    ARCHIVE_TYPE,
    "helm.sh/release.v1",
    "kubernetes.io/service-account-token",
    "kubernetes.io/tls",
)
_SELECTORS = {
    SECRET: {"fieldSelector": ",".join(f"type!={name}" for name in _IGNORED_SECRET_TYPES)},
    EVENT: {"fieldSelector": "reason=Killing"},
}
# Nearly all of a cluster's events about pods. They are routine, or say what the pod's status says too.
_IGNORED_EVENT_REASONS = (
    "AddedInterface",
    "BackOff",
    "Created",
    "DNSConfigForming",
    "Failed",
    "FailedScheduling",
    "Killing",
    "Pulled",
    "Scheduled",
    "Started",
    "Unhealthy",
)


class NotListedError(Exception):
    """A planner asked about a kind whose first list is still on its way."""

    def __init__(self, cache: Informer[Any]) -> None:
        self.cache = cache


class DependencyTracker(Generic[K]):
    """Records which objects each workload's last plan looked up, and wakes the workload when one changes.

    A kind is watched from the first time that a planner asks about it, so jobs alone read no Secret.
    """

    def __init__(
        self,
        client: Client,
        namespace: str | None,
        known: Mapping[Resource, Informer[Any]],
        wake: Callable[[K], None],
        on_deletion: Callable[[str], None],
    ) -> None:
        self._client = client
        self.namespace = namespace
        self._wake = wake
        self._on_deletion = on_deletion
        self._caches: dict[tuple[Resource, type], Informer[Any]] = {
            (resource, RelatedObject): cache for resource, cache in known.items()
        }
        # By the kind of object that the events are about.
        self._event_caches: dict[Resource, Informer[ObjectEvent]] = {}
        self.running_kinds = {resource.kind for resource in known} & KINDS.keys()
        self._unstarted: asyncio.Queue[Informer[Any]] = asyncio.Queue()
        self._dependents: defaultdict[_Dependency, set[K]] = defaultdict(set)
        self._dependencies: defaultdict[K, set[_Dependency]] = defaultdict(set)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                cache = await self._unstarted.get()
                tasks.create_task(cache.run())

    @property
    def caches(self) -> Iterable[Informer[Any]]:
        return [*self._caches.values(), *self._event_caches.values()]

    def lookup_for(self, dependent: K) -> "ClusterLookup[K]":
        """Return the lookup for a new plan, whose questions replace those of the last."""
        self.forget(dependent)
        return ClusterLookup(self, dependent)

    def forget(self, dependent: K) -> None:
        for dependency in self._dependencies.pop(dependent, ()):
            self._dependents[dependency].discard(dependent)
            if not self._dependents[dependency]:
                del self._dependents[dependency]

    def changed(self, kind: str, old: Stored | None, new: Stored | None) -> None:
        """Wake whoever depends on this object. With neither object, the kind itself has come or gone."""
        stored = new or old
        if old and not new:
            self._on_deletion(kind)
        namespace = stored.metadata.namespace if stored else ""
        name = stored.metadata.name if stored else ""
        for dependency in {(kind, namespace, name), (kind, namespace, "")}:
            for dependent in self._dependents.get(dependency, ()):
                self._wake(dependent)

    def subscribe(
        self,
        dependent: K,
        resource: Resource,
        namespace: str = "",
        name: str = "",
        record: type[Stored] = RelatedObject,
    ) -> Informer[Any]:
        """Record the dependency, and return the cache that can answer it. Raises NotListedError."""
        cache = self._caches.get((resource, record))
        if cache is None:
            on_change = partial(self.changed, resource.kind)
            cache = Informer(
                self._client,
                resource,
                record,
                on_change,
                self.namespace,
                _SELECTORS.get(resource),
                one_group,
            )
            self._caches[resource, record] = cache
            self._unstarted.put_nowait(cache)
        self._depend(dependent, (resource.kind, namespace, name))
        if not cache.synced.is_set():
            raise NotListedError(cache)
        return cache

    def events_about(self, dependent: K, resource: Resource, namespace: str, name: str) -> list[ObjectEvent]:
        """Events only explain, so no plan waits for their list. Those that it brings wake the dependent."""
        cache = self._event_caches.get(resource)
        if cache is None:
            terms = [f"involvedObject.kind={resource.kind}"]
            terms += [f"reason!={reason}" for reason in _IGNORED_EVENT_REASONS]
            cache = Informer(
                self._client,
                EVENT,
                ObjectEvent,
                partial(self._event_changed, resource),
                self.namespace,
                {"fieldSelector": ",".join(terms)},
                _subject_of,
            )
            self._event_caches[resource] = cache
            self._unstarted.put_nowait(cache)
        self._depend(dependent, _events_dependency(resource, namespace, name))
        return list(cache.group(namespace, name).values())

    def _event_changed(self, resource: Resource, old: ObjectEvent | None, new: ObjectEvent | None) -> None:
        if event := new or old:
            dependency = _events_dependency(resource, event.metadata.namespace, _subject_of(event))
            for dependent in self._dependents.get(dependency, ()):
                self._wake(dependent)

    def _depend(self, dependent: K, dependency: _Dependency) -> None:
        self._dependents[dependency].add(dependent)
        self._dependencies[dependent].add(dependency)


def _subject_of(event: ObjectEvent) -> str:
    return event.involved_object.name


def _events_dependency(resource: Resource, namespace: str, name: str) -> _Dependency:
    return f"{EVENT.kind}/{resource.kind}", namespace, name


class ClusterLookup(Generic[K]):
    """The `Lookup` that a planner is given on a cluster. It answers from the watch caches."""

    sees_all_objects = True

    def __init__(self, dependencies: DependencyTracker[K], dependent: K) -> None:
        self._subscribe = partial(dependencies.subscribe, dependent)
        self._events_about = partial(dependencies.events_about, dependent)
        self._running_kinds = dependencies.running_kinds

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None:
        return self._subscribe(resource, namespace, name).objects.get((namespace, name))

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        return list(self._subscribe(resource, namespace).group(namespace, "").values())

    def members(self, resource: Resource, namespace: str) -> Sequence[SelectedObject]:
        return list(self._subscribe(resource, namespace, record=SelectedObject).group(namespace, "").values())

    def kill_events(self, namespace: str) -> Sequence[KillEvent]:
        return list(self._subscribe(EVENT, namespace, record=KillEvent).group(namespace, "").values())

    def events_about(self, resource: Resource, namespace: str, name: str) -> Sequence[ObjectEvent]:
        return self._events_about(resource, namespace, name)

    def has_resource(self, resource: Resource) -> bool:
        return self._subscribe(resource).served

    def summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        if kind not in self._running_kinds:
            return None
        cache = self._subscribe(KINDS[kind].resource, namespace, name)
        workload: Workload | None = cache.objects.get((namespace, name))
        return summarize(workload) if workload and not workload.metadata.deletion_timestamp else None
