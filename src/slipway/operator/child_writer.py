"""The requests that write one child, and what each does about the server's errors."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from slipway.client.client import ONLY_IF_ABSENT, ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.kube.objects import POD, SERVICE, Child, Json, LabelledMetadata, Record, Resource, Workload
from slipway.kube.pods import STOP_DEADLINE
from slipway.operator.drift import our_fields
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteSlot
from slipway.planning.plan import Adoption, Event
from slipway.registry.kinds import CONTROLLED

# A quota, an admission policy or validation does not allow the write.
_NOT_ALLOWED = (400, 403, 422)
# The object has changed or gone. The watch will report that, and so bring another pass.
_CHANGED_OR_GONE = (404, 409)


class WriteAccess(NamedTuple):
    """What a pass needs to write to the cluster."""

    client: Client
    recorder: Recorder
    # To be given to every write. It raises if the Lease has been lost.
    guard: Callable[[], None]


class _WithLabels(Record, frozen=True):
    metadata: LabelledMetadata


class _Fetched(NamedTuple):
    child: Child
    # All of them, whereas a `Child` keeps only those that planners read.
    labels: dict[str, str]


@dataclass
class ChildWriter:
    """Writes the children of one workload, and puts the server's replies into the caches."""

    access: WriteAccess
    workload: Workload
    caches: Mapping[Resource, Informer[Child]]
    # The label by which the caches select the children.
    label: str
    # The names of pods that may exist though the cache lacks them. The set is the `PodTracker`'s own.
    unconfirmed_pods: set[str]

    async def create(self, resource: Resource, build: Callable[[], Json]) -> None:
        cache = self.caches[resource]
        manifest = build()
        name = manifest["metadata"]["name"]
        is_owned = "ownerReferences" in manifest["metadata"]
        creation = self.access.client.create(resource, manifest, cache.record, guard=self.access.guard)
        # Many creations wait at once, and a large pod takes many times the memory of its text.
        del manifest
        try:
            created = await creation
        except ApiError as error:
            certainly_refused = 400 <= error.status < 500
            if resource == POD and not certainly_refused:
                self.unconfirmed_pods.add(name)
            if error.status != 409:
                raise
            if not is_owned:
                # It is meant to outlive its workload, so one that exists will do.
                return
            # It may be ours after all: the reply to an earlier write was lost, or it has lost its label.
            ours = await self._fetch_own(cache, name)
            if ours is None:
                raise
            await self._restore_to_cache(cache, ours)
        else:
            _remember_write(cache, created)

    async def apply(self, resource: Resource, manifest: Json, existing: Child | None) -> None:
        """Create or update a child by server-side apply."""
        cache = self.caches[resource]
        client = self.access.client
        guard = self.access.guard
        apply = partial(client.apply, resource, into=cache.record, guard=guard)
        if existing is None:
            # A plain apply would silently take over someone else's object of this name.
            create_only = manifest | {"metadata": manifest["metadata"] | ONLY_IF_ABSENT}
            try:
                _remember_write(cache, await apply(create_only))
                return
            except ApiError as error:
                if error.status != 409:
                    raise
            ours = await self._fetch_own(cache, manifest["metadata"]["name"])
            existing = ours.child if ours else None
        try:
            _remember_write(cache, await apply(manifest))
        except ApiError as error:
            ports = manifest["spec"].get("ports") if resource == SERVICE else None
            if not (error.status == 422 and existing and ports):
                raise
            # A port whose number was edited is no longer ours to remove, yet it has the same name as ours.
            change = {"op": "add", "path": "/spec/ports", "value": ports}
            await client.amend(SERVICE, existing.metadata, change, msgspec.Raw, guard=guard)
            _remember_write(cache, await apply(manifest))

    async def stop_pod(self, pod: Child) -> None:
        """Have the kubelet stop a pod's containers, while the pod stays with its logs."""
        cache = self.caches[POD]
        change = {"op": "add", "path": "/spec/activeDeadlineSeconds", "value": STOP_DEADLINE}
        try:
            stopped = await self.access.client.amend(
                POD, pod.metadata, change, cache.record, guard=self.access.guard
            )
        except ApiError as error:
            if error.status in _NOT_ALLOWED:
                # Freeing its GPUs matters more than keeping its log.
                await self.delete(POD, pod)
            elif error.status not in _CHANGED_OR_GONE:
                raise
        else:
            cache.remember(stopped)

    async def delete(self, resource: Resource, child: Child) -> None:
        cache = self.caches[resource]
        metadata = child.metadata
        path = path_of(resource, metadata.namespace, metadata.name)
        await self.access.client.delete(path, metadata.uid, guard=self.access.guard)
        cached = cache.objects.get((metadata.namespace, metadata.name))
        if cached and cached.metadata.uid == metadata.uid:
            cache.deleting.add(metadata.uid)

    async def adopt(self, adoption: Adoption) -> None:
        try:
            await self.access.client.amend(
                adoption.resource, adoption.metadata, adoption.change, msgspec.Raw, guard=self.access.guard
            )
        except ApiError as error:
            if error.status == 403:
                raise ApiError(403, f"adopting needs Slipway's optional role `adoption` ({error})") from None
            if error.status not in _CHANGED_OR_GONE:
                raise

    async def find_pods(self, names: Iterable[str], slot: WriteSlot) -> bool:
        """Ask the server for pods that the cache lacks, and cache ours. Return whether there were any."""
        found_any = False

        async def find(name: str) -> None:
            nonlocal found_any
            async with slot.acquire():
                fetched = await self._fetch(self.caches[POD], name)
                if fetched and self._owns(fetched.child):
                    found_any = True
                    await self._restore_to_cache(self.caches[POD], fetched)
            self.unconfirmed_pods.discard(name)

        async with asyncio.TaskGroup() as tasks:
            for name in names:
                tasks.create_task(find(name))
        return found_any

    async def workload_still_exists(self) -> bool:
        """Ask the server, not the cache, whether the workload of this name is still this very one."""
        metadata = self.workload.metadata
        # Our role may list workloads, but not get one.
        path = path_of(CONTROLLED[self.workload.kind].resource, metadata.namespace)
        selector = {"fieldSelector": f"metadata.name={metadata.name}"}
        current, _ = await self.access.client.list_all(path, Child, selector)
        return [workload.metadata.uid for workload in current] == [metadata.uid]

    async def _fetch(self, cache: Informer[Child], name: str) -> _Fetched | None:
        path = path_of(cache.resource, self.workload.metadata.namespace, name)
        stored = await self.access.client.get(path, msgspec.Raw)
        if stored is None:
            return None
        child = msgspec.json.decode(stored, type=cache.record)
        return _Fetched(child, msgspec.json.decode(stored, type=_WithLabels).metadata.labels)

    def _owns(self, child: Child) -> bool:
        owner = child.metadata.controller
        return owner is not None and owner.uid == self.workload.metadata.uid

    async def _fetch_own(self, cache: Informer[Child], name: str) -> _Fetched | None:
        """Fetch a child, and raise a conflict that says whose it is if it is not this workload's."""
        fetched = await self._fetch(cache, name)
        if fetched is None or self._owns(fetched.child):
            return fetched
        owner = fetched.child.metadata.controller
        if owner and owner.kind == self.workload.kind and owner.name == self.workload.metadata.name:
            raise ApiError(
                409, f"an earlier {self.workload.kind} of this name left one; waiting for it to go"
            )
        whose = f"belongs to {owner.kind} {owner.name}" if owner else "is not this workload's"
        raise ApiError(409, f"one of that name exists and {whose}; delete it, or choose another name")

    async def _restore_to_cache(self, cache: Informer[Child], fetched: _Fetched) -> None:
        """Cache a child of ours. If it has lost the label by which it is watched, put that back first."""
        child = fetched.child
        if self.label not in fetched.labels:
            labels = fetched.labels | {self.label: self.workload.metadata.name}
            change = {"op": "add", "path": "/metadata/labels", "value": labels}
            try:
                child = await self.access.client.amend(
                    cache.resource, child.metadata, change, cache.record, guard=self.access.guard
                )
            except ApiError as error:
                if error.status in _NOT_ALLOWED:
                    kind = cache.resource.kind
                    name = child.metadata.name
                    message = f"cannot put the label {self.label} back on {kind.lower()} {name}: {error}"
                    self.access.recorder.record(
                        self.workload, Event(f"FailedRepair{kind}", message, warning=True)
                    )
                raise
        cache.remember(child)


def _remember_write(cache: Informer[Child], written: Child) -> None:
    cache.remember(written)
    # Whatever the server made of our own write counts as unedited, or we would repair it for ever.
    cached = cache.objects.get((written.metadata.namespace, written.metadata.name))
    if cache.resource != POD and cached and cached.metadata.uid == written.metadata.uid:
        cache.intact[written.metadata.uid] = our_fields(written)
