"""Makes a workload's children match its plan."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from time import monotonic

import msgspec

from slipway.client.client import ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.kube.objects import (
    POD,
    SERVICE,
    STOP_DEADLINE,
    Child,
    Json,
    LabelledMetadata,
    Record,
    Resource,
    Workload,
)
from slipway.operator.drift import RepairBackoff, our_fields, still_ours
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteSlot
from slipway.planning.observed import Refusal
from slipway.planning.plan import Adoption, DesiredChild, Event
from slipway.registry.kinds import CONTROLLED

# After this many writes a pass ends if it is outdated, or this old, so that a huge job still answers to its
# spec and its pods. Ending it regardless would leave the server idle for a moment each time.
_WRITES_PER_PASS = 256
_SECONDS_PER_PASS = 2
# The store's first version, which no object has: an apply that names it can create, but not change.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}

_Write = tuple[str, Callable[[], Awaitable[None]]]


@dataclass(frozen=True)
class Writer:
    """What every write goes through."""

    client: Client
    recorder: Recorder
    guard: Callable[[], None]
    repair_backoff: RepairBackoff = field(default_factory=RepairBackoff)


class _Labelled(Record, frozen=True):
    metadata: LabelledMetadata


@dataclass
class Convergence:
    writer: Writer
    slot: WriteSlot
    workload: Workload
    caches: Mapping[Resource, Informer[Child]]
    # The label by which the caches see the children.
    label: str
    # After a refusal, one write is tried before the rest, so that a full quota is not hammered.
    cautious: bool
    # Pods that may exist though the cache lacks them.
    unconfirmed: set[str]
    # Whether something has happened that may change the plan.
    outdated: Callable[[], bool]
    refusal: Refusal | None = None
    # The event that tells of `refusal`.
    refusal_event: Event | None = None
    # Whether writes are left for the next pass.
    cut_short: bool = False
    # Seconds until a repair that has been put off is due.
    repair_in: float | None = None
    _began: float = field(default_factory=monotonic)
    _writes_begun: int = 0

    async def run(
        self, wanted: Sequence[DesiredChild], observed: Mapping[Resource, Mapping[str, Child]]
    ) -> None:
        """`observed` is what the plan was made from: a child that has appeared since was not judged."""
        listed = {(each.resource, each.name) for each in wanted}
        await self._clear_predecessors()
        for resource in reversed(list(self.caches)):
            unwanted = (child for name, child in observed[resource].items() if (resource, name) not in listed)
            await self._write_all("Delete", resource, self._deletions(resource, unwanted))
        await self._write_all("Stop", POD, self._stops(wanted, observed))
        await self._repair(wanted, observed)
        for resource, group in groupby(wanted, key=lambda each: each.resource):
            existing = observed[resource]
            writes = [write for each in group if (write := self._write_for(each, existing.get(each.name)))]
            verb = "Update" if all(name in existing for name, _ in writes) else "Create"
            # What comes later depends on what came first: pods wait for their Services.
            if not await self._write_all(verb, resource, writes):
                return

    async def look_for(self, pods: Iterable[str]) -> bool:
        """Ask the server for pods that the cache lacks, and take in ours. Return whether there were any."""
        found = False

        async def look(name: str) -> None:
            nonlocal found
            async with self.slot.turn():
                pod = await self._fetch(self.caches[POD], name)
                if pod and self._owns(pod[0]):
                    found = True
                    await self._take_in(self.caches[POD], *pod)
            self.unconfirmed.discard(name)

        async with asyncio.TaskGroup() as tasks:
            for name in pods:
                tasks.create_task(look(name))
        return found

    async def adopt(self, adoptions: Sequence[Adoption]) -> None:
        for resource, group in groupby(adoptions, key=lambda each: each.resource):
            await self._write_all(
                "Update", resource, [(each.metadata.name, partial(self._adopt, each)) for each in group]
            )

    async def _adopt(self, adoption: Adoption) -> None:
        try:
            await self.writer.client.amend(*adoption, msgspec.Raw, guard=self.writer.guard)
        except ApiError as error:
            if error.status == 403:
                raise ApiError(403, f"adopting needs Slipway's optional role `adoption` ({error})") from None
            # It has changed or gone, and the watch will bring us back to it.
            if error.status not in (404, 409):
                raise

    def _deletions(self, resource: Resource, children: Iterable[Child]) -> list[_Write]:
        cache = self.caches[resource]
        return [
            (child.metadata.name, partial(self._delete, cache, child))
            for child in children
            if not child.metadata.deletion_timestamp and child.metadata.uid not in cache.deleting
        ]

    def _stops(
        self, wanted: Sequence[DesiredChild], observed: Mapping[Resource, Mapping[str, Child]]
    ) -> list[_Write]:
        return [(each.name, partial(self._stop, observed[POD][each.name])) for each in wanted if each.stopped]

    async def _stop(self, pod: Child) -> None:
        cache = self.caches[POD]
        change = {"op": "add", "path": "/spec/activeDeadlineSeconds", "value": STOP_DEADLINE}
        try:
            cache.remember(
                await self.writer.client.amend(
                    POD, pod.metadata, change, cache.record, guard=self.writer.guard
                )
            )
        except ApiError as error:
            # A quota or an admission policy may forbid the edit. Its GPUs matter more than its log.
            if error.status in (400, 403, 422):
                await self._delete(cache, pod)
            # Otherwise, if it has changed or gone, the watch will bring us back to it.
            elif error.status not in (404, 409):
                raise

    async def _clear_predecessors(self) -> None:
        """The garbage collector misses a deletion if the name was taken again while its watch was down."""
        kind = self.workload.kind
        metadata = self.workload.metadata
        left = {
            resource: writes
            for resource, cache in self.caches.items()
            if (writes := self._deletions(resource, cache.left_by_namesakes(kind, metadata)))
        }
        if not left:
            return
        # If our own view is the old one, they are a successor's. Our role can list workloads, not get one.
        path = path_of(CONTROLLED[kind].resource, metadata.namespace)
        selector = {"fieldSelector": f"metadata.name={metadata.name}"}
        current, _ = await self.writer.client.list_all(path, Child, selector)
        if [each.metadata.uid for each in current] == [metadata.uid]:
            for resource, writes in left.items():
                await self._write_all("Delete", resource, writes)

    async def _repair(
        self, wanted: Sequence[DesiredChild], observed: Mapping[Resource, Mapping[str, Child]]
    ) -> None:
        """Undo what others have done to the fields that we set."""
        edited = [
            (each, child, manifest)
            for each in wanted
            if (child := observed[each.resource].get(each.name))
            if (manifest := self._manifest_if_edited(each, child))
        ]
        if not edited:
            return
        if pause := self.writer.repair_backoff.seconds_left(self.workload.metadata.uid):
            self.repair_in = pause
            return
        for resource, group in groupby(edited, key=lambda each: each[0].resource):
            writes: list[_Write] = [
                (each.name, partial(self._apply, self.caches[resource], manifest, child))
                for each, child, manifest in group
            ]
            if not await self._write_all("Repair", resource, writes):
                return
        self.writer.repair_backoff.note_repair(self.workload.metadata.uid)

    def _manifest_if_edited(self, wanted: DesiredChild, child: Child) -> Json | None:
        fields = our_fields(child)
        intact = self.caches[wanted.resource].intact
        if wanted.build is None or intact.get(child.metadata.uid) == fields:
            return None
        # Of the children that stay as they were made, only a Service can be written again without harm. One
        # with no field of ours is from the operator that we took over from.
        repairable = (
            wanted.digest == child.metadata.annotations.digest
            if wanted.digest
            else wanted.resource == SERVICE and fields
        )
        if not repairable or child.metadata.deletion_timestamp:
            return None
        if not still_ours(wanted.resource, fields, manifest := wanted.build()):
            return manifest
        intact[child.metadata.uid] = fields
        return None

    def _write_for(self, wanted: DesiredChild, existing: Child | None) -> _Write | None:
        if wanted.build is None or (existing and wanted.digest in ("", existing.metadata.annotations.digest)):
            return None
        cache = self.caches[wanted.resource]
        if wanted.digest:
            return wanted.name, partial(self._apply, cache, wanted.build(), existing)
        return wanted.name, partial(self._create, cache, wanted.build)

    async def _write_all(self, verb: str, resource: Resource, writes: list[_Write]) -> bool:
        """Return whether every one was made."""
        if not writes:
            return True
        left = deque(writes)
        done = list[str]()
        errors = list[tuple[str, ApiError]]()

        async def write_next() -> None:
            name, send = left.popleft()
            async with self.slot.turn():
                try:
                    if not errors and self._may_begin_write():
                        await send()
                        done.append(name)
                except ApiError as error:
                    errors.append((name, error))

        async def write_rest() -> None:
            while left and not (errors or self.cut_short):
                await write_next()

        if self.cautious or len(left) == 1:
            await write_next()
        if left:
            async with asyncio.TaskGroup() as tasks:
                # More than the gate admits, so that a turn that comes free is taken at once.
                for _ in range(min(len(left), 2 * self.slot.limiter.width)):
                    tasks.create_task(write_rest())
        if done:
            names = ", ".join(done[:3]) + (f" and {len(done) - 3} more" if len(done) > 3 else "")
            past = "Stopped" if verb == "Stop" else f"{verb.removesuffix('e')}ed"
            event = Event(f"Successful{verb}{resource.kind}", f"{past} {resource.kind.lower()}: {names}")
            self.writer.recorder.record(self.workload, event)
        if errors:
            name, error = min(errors, key=lambda each: each[0])
            if not error.status:
                raise error
            message = f"cannot {verb.lower()} {resource.kind.lower()} {name}: {error}"
            if self.refusal is None:
                self.refusal = Refusal(message[:1000], error.reason, resource)
                self.refusal_event = Event(f"Failed{verb}{resource.kind}", self.refusal.message, warning=True)
        return len(done) == len(writes)

    def _may_begin_write(self) -> bool:
        self._writes_begun += 1
        if self._writes_begun > _WRITES_PER_PASS and not self.cut_short:
            self.cut_short = self.outdated() or monotonic() - self._began > _SECONDS_PER_PASS
        return not self.cut_short

    async def _create(self, cache: Informer[Child], build: Callable[[], Json]) -> None:
        manifest = build()
        client = self.writer.client
        name = manifest["metadata"]["name"]
        try:
            _note(cache, await client.create(cache.resource, manifest, cache.record, guard=self.writer.guard))
        except ApiError as error:
            if cache.resource == POD and not 400 <= error.status < 500:
                self.unconfirmed.add(name)
            if error.status == 409 and "ownerReferences" not in manifest["metadata"]:
                # It is meant to outlive its workload, so one that exists will do.
                return
            # It may be ours after all: the reply to an earlier write was lost, or it has lost its label.
            if error.status != 409 or not (ours := await self._fetch_own(cache, name)):
                raise
            await self._take_in(cache, *ours)

    async def _apply(self, cache: Informer[Child], manifest: Json, existing: Child | None) -> None:
        client = self.writer.client
        guard = self.writer.guard
        if existing is None:
            # A plain apply would silently take over another's object of this name.
            first = manifest | {"metadata": manifest["metadata"] | _ONLY_IF_ABSENT}
            try:
                return _note(cache, await client.apply(cache.resource, first, cache.record, guard=guard))
            except ApiError as error:
                if error.status != 409:
                    raise
            ours = await self._fetch_own(cache, manifest["metadata"]["name"])
            existing = ours[0] if ours else None
        apply = partial(client.apply, cache.resource, manifest, cache.record, guard=guard)
        try:
            _note(cache, await apply())
        except ApiError as error:
            ports = manifest["spec"].get("ports") if cache.resource == SERVICE else None
            if not (error.status == 422 and existing and ports):
                raise
            # A port whose number was edited is no longer ours to remove, yet it holds the name of ours.
            change = {"op": "add", "path": "/spec/ports", "value": ports}
            await client.amend(SERVICE, existing.metadata, change, msgspec.Raw, guard=guard)
            _note(cache, await apply())

    async def _fetch(self, cache: Informer[Child], name: str) -> tuple[Child, dict[str, str]] | None:
        """The object as the server has it now, and all its labels."""
        path = path_of(cache.resource, self.workload.metadata.namespace, name)
        if (stored := await self.writer.client.get(path, msgspec.Raw)) is None:
            return None
        decode = partial(msgspec.json.decode, stored)
        return decode(type=cache.record), decode(type=_Labelled).metadata.labels

    def _owns(self, child: Child) -> bool:
        owner = child.metadata.controller
        return owner is not None and owner.uid == self.workload.metadata.uid

    async def _fetch_own(self, cache: Informer[Child], name: str) -> tuple[Child, dict[str, str]] | None:
        found = await self._fetch(cache, name)
        if found is None or self._owns(found[0]):
            return found
        owner = found[0].metadata.controller
        if owner and (owner.kind, owner.name) == (self.workload.kind, self.workload.metadata.name):
            raise ApiError(
                409, f"an earlier {self.workload.kind} of this name left one; waiting for it to go"
            )
        whose = f"belongs to {owner.kind} {owner.name}" if owner else "is not this workload's"
        raise ApiError(409, f"one of that name exists and {whose}; delete it, or choose another name")

    async def _take_in(self, cache: Informer[Child], child: Child, labels: dict[str, str]) -> None:
        if self.label not in labels:
            value = labels | {self.label: self.workload.metadata.name}
            change = {"op": "add", "path": "/metadata/labels", "value": value}
            kind = cache.resource.kind
            name = child.metadata.name
            try:
                child = await self.writer.client.amend(
                    cache.resource, child.metadata, change, cache.record, guard=self.writer.guard
                )
            except ApiError as error:
                if error.status in (400, 403, 422):
                    message = f"cannot put the label {self.label} back on {kind.lower()} {name}: {error}"
                    self.writer.recorder.record(self.workload, Event(f"FailedRepair{kind}", message, True))
                raise
        cache.remember(child)

    async def _delete(self, cache: Informer[Child], child: Child) -> None:
        metadata = child.metadata
        await self.writer.client.delete(
            path_of(cache.resource, metadata.namespace, metadata.name), metadata.uid, guard=self.writer.guard
        )
        still = cache.objects.get((metadata.namespace, metadata.name))
        if still and still.metadata.uid == metadata.uid:
            cache.deleting.add(metadata.uid)


def _note(cache: Informer[Child], written: Child) -> None:
    cache.remember(written)
    # Whatever the server made of our own write is right, or we would write it for ever.
    known = cache.objects.get((written.metadata.namespace, written.metadata.name))
    if cache.resource != POD and known and known.metadata.uid == written.metadata.uid:
        cache.intact[written.metadata.uid] = our_fields(written)
