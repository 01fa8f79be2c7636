"""Makes a workload's children match its plan."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import msgspec

from slipway.api.objects import Child, Json, Resource, Workload
from slipway.api.plan import Adoption, Event, Wanted
from slipway.cluster.cache import Cache
from slipway.cluster.client import ApiError, Client, path_of
from slipway.cluster.events import Recorder
from slipway.cluster.queue import FairGate

# After this many writes a workload is planned again, so that a huge one still answers to its spec.
WRITES_PER_PASS = 256

_Write = tuple[str, Callable[[], Awaitable[None]]]


@dataclass(frozen=True)
class Writer:
    """What every write goes through."""

    client: Client
    gate: FairGate
    recorder: Recorder
    guard: Callable[[], None]


@dataclass
class Convergence:
    writer: Writer
    workload: Workload
    caches: Mapping[Resource, Cache[Child]]
    # The label by which the caches see the children.
    label: str
    # After a refusal, one write is tried before the rest, so that a full quota is not hammered.
    cautious: bool
    refusal: Event | None = None
    budget: int = WRITES_PER_PASS

    async def run(self, wanted: Sequence[Wanted], observed: Mapping[Resource, Mapping[str, Child]]) -> None:
        """`observed` is what the plan was made from: a child that has appeared since was not judged."""
        listed = {(each.resource, each.name) for each in wanted}
        for resource, cache in reversed(list(self.caches.items())):
            deletions: list[_Write] = [
                (name, partial(self._delete, cache, child))
                for name, child in observed[resource].items()
                if (resource, name) not in listed
                if not child.metadata.deletion_timestamp and child.metadata.uid not in cache.deleting
            ]
            await self._write_all("Delete", resource, deletions)
        for resource, group in groupby(wanted, key=lambda each: each.resource):
            existing = observed[resource]
            writes = [write for each in group if (write := self._write_for(each, existing.get(each.name)))]
            verb = "Update" if all(name in existing for name, _ in writes) else "Create"
            # What comes later depends on what came first: pods wait for their Services.
            if not await self._write_all(verb, resource, writes):
                return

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

    def _write_for(self, wanted: Wanted, existing: Child | None) -> _Write | None:
        if wanted.build is None or (existing and wanted.digest in ("", existing.metadata.annotations.digest)):
            return None
        cache = self.caches[wanted.resource]
        if wanted.digest:
            return wanted.name, partial(self._apply, cache, wanted.build(), existing)
        return wanted.name, partial(self._create, cache, wanted.build)

    async def _write_all(self, verb: str, resource: Resource, writes: list[_Write]) -> bool:
        """Return whether every one was made."""
        allowed, done = writes[: self.budget], list[str]()
        self.budget -= len(allowed)
        errors: list[tuple[str, ApiError]] = []

        async def write(name: str, send: Callable[[], Awaitable[None]]) -> None:
            async with self.writer.gate.turn(self.workload.metadata.uid):
                try:
                    if not errors:
                        await send()
                        done.append(name)
                except ApiError as error:
                    errors.append((name, error))

        for wave in (allowed[:1], allowed[1:]) if self.cautious else (allowed,):
            async with asyncio.TaskGroup() as tasks:
                for name, send in wave:
                    tasks.create_task(write(name, send))
        if done:
            names = ", ".join(done[:3]) + (f" and {len(done) - 3} more" if len(done) > 3 else "")
            event = Event(f"Successful{verb}{resource.kind}", f"{verb}d {resource.kind.lower()}: {names}")
            self.writer.recorder.record(self.workload, event)
        if errors:
            name, error = min(errors, key=lambda each: each[0])
            if not error.status:
                raise error
            message = f"cannot {verb.lower()} {resource.kind.lower()} {name}: {error}"
            self.refusal = self.refusal or Event(f"Failed{verb}{resource.kind}", message[:1000], warning=True)
        return len(done) == len(writes)

    async def _create(self, cache: Cache[Child], build: Callable[[], Json]) -> None:
        manifest = build()
        try:
            cache.remember(
                await self.writer.client.create(
                    cache.resource, manifest, cache.record, guard=self.writer.guard
                )
            )
        except ApiError as error:
            # It may be ours after all, from a write whose reply was lost.
            if error.status != 409 or not (ours := await self._fetch_own(cache, manifest)):
                raise
            cache.remember(ours)

    async def _apply(self, cache: Cache[Child], manifest: Json, existing: Child | None) -> None:
        if existing is None:
            # Applying would silently take over another's object of this name.
            await self._fetch_own(cache, manifest)
        cache.remember(
            await self.writer.client.apply(cache.resource, manifest, cache.record, guard=self.writer.guard)
        )

    async def _fetch_own(self, cache: Cache[Child], manifest: Json) -> Child | None:
        path = path_of(cache.resource, self.workload.metadata.namespace, manifest["metadata"]["name"])
        stored = await self.writer.client.get(path, Json)
        found = msgspec.convert(stored, cache.record) if stored else None
        owner = found.metadata.controller if found else None
        if found and (owner is None or owner.uid != self.workload.metadata.uid):
            namesake = owner and (owner.kind, owner.name) == (self.workload.kind, self.workload.metadata.name)
            if namesake:
                raise ApiError(
                    409, f"an earlier {self.workload.kind} of this name left one; waiting for it to go"
                )
            whose = f"belongs to {owner.kind} {owner.name}" if owner else "is not this workload's"
            raise ApiError(409, f"one of that name exists and {whose}; delete it, or choose another name")
        if stored and found and self.label not in stored["metadata"].get("labels", ()):
            raise ApiError(409, f"it has lost its label {self.label}, and cannot be watched; put that back")
        return found

    async def _delete(self, cache: Cache[Child], child: Child) -> None:
        metadata = child.metadata
        await self.writer.client.delete(
            path_of(cache.resource, metadata.namespace, metadata.name), metadata.uid, guard=self.writer.guard
        )
        still = cache.objects.get((metadata.namespace, metadata.name))
        if still and still.metadata.uid == metadata.uid:
            cache.deleting.add(metadata.uid)
