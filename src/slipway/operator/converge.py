"""Compares a workload's children with its plan, and decides which writes to make, and in which order.

child_writer.py makes each write, and write_batches.py paces and reports them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from slipway.client.informer import Informer
from slipway.kube.objects import POD, SERVICE, Child, Json, Resource, Workload
from slipway.operator.child_writer import ChildWriter
from slipway.operator.drift import RepairBackoff, our_fields, still_ours
from slipway.operator.write_batches import ChildWrite, WriteBatches, WriteVerb
from slipway.planning.plan import Adoption, DesiredChild

# By resource, and then by name.
ChildrenByKind = Mapping[Resource, Mapping[str, Child]]


@dataclass
class Convergence:
    """The step of one pass that makes the children match the plan."""

    workload: Workload
    caches: Mapping[Resource, Informer[Child]]
    writer: ChildWriter
    batches: WriteBatches
    repair_backoff: RepairBackoff
    # If a repair had to be postponed, the seconds until it is due.
    repair_in: float | None = None

    async def run(self, desired: Sequence[DesiredChild], observed: ChildrenByKind) -> None:
        """`observed` is what the plan was made from. A child that has appeared since is left alone."""
        await self._delete_leftovers()
        await self._delete_unwanted(desired, observed)
        await self._stop_pods(desired, observed)
        await self._repair(desired, observed)
        await self._create_and_update(desired, observed)

    async def adopt(self, adoptions: Sequence[Adoption]) -> None:
        for resource, group in groupby(adoptions, key=lambda adoption: adoption.resource):
            writes: list[ChildWrite] = [
                (adoption.metadata.name, partial(self.writer.adopt, adoption)) for adoption in group
            ]
            await self.batches.send(WriteVerb.UPDATE, resource, writes)

    async def _delete_leftovers(self) -> None:
        """Delete the children of an earlier workload of the same name.

        The garbage collector misses a deletion if the name was taken again while its watch was down.
        """
        deletions = {}
        for resource, cache in self.caches.items():
            leftovers = cache.children_of_namesakes(self.workload.kind, self.workload.metadata)
            if leftovers and (writes := self._deletions(resource, leftovers)):
                deletions[resource] = writes
        # If our cache is behind, this workload is the earlier one, and those children are its successor's.
        if deletions and await self.writer.workload_still_exists():
            for resource, writes in deletions.items():
                await self.batches.send(WriteVerb.DELETE, resource, writes)

    async def _delete_unwanted(self, desired: Sequence[DesiredChild], observed: ChildrenByKind) -> None:
        wanted = {(child.resource, child.name) for child in desired}
        for resource in reversed(list(self.caches)):
            unwanted = [child for name, child in observed[resource].items() if (resource, name) not in wanted]
            if unwanted:
                await self.batches.send(WriteVerb.DELETE, resource, self._deletions(resource, unwanted))

    def _deletions(self, resource: Resource, children: Iterable[Child]) -> list[ChildWrite]:
        already_deleted = self.caches[resource].deleting
        return [
            (child.metadata.name, partial(self.writer.delete, resource, child))
            for child in children
            if not child.metadata.deletion_timestamp and child.metadata.uid not in already_deleted
        ]

    async def _stop_pods(self, desired: Sequence[DesiredChild], observed: ChildrenByKind) -> None:
        writes: list[ChildWrite] = [
            (pod.name, partial(self.writer.stop_pod, observed[POD][pod.name]))
            for pod in desired
            if pod.stopped
        ]
        await self.batches.send(WriteVerb.STOP, POD, writes)

    async def _repair(self, desired: Sequence[DesiredChild], observed: ChildrenByKind) -> None:
        """Undo what others have done to the fields that we set."""
        repairs: list[tuple[Resource, ChildWrite]] = []
        for child in desired:
            existing = observed[child.resource].get(child.name)
            if existing and (manifest := self._manifest_if_edited(child, existing)):
                write = partial(self.writer.apply, child.resource, manifest, existing)
                repairs.append((child.resource, (child.name, write)))
        if not repairs:
            return
        if pause := self.repair_backoff.seconds_left(self.workload.metadata.uid):
            self.repair_in = pause
            return
        for resource, group in groupby(repairs, key=lambda repair: repair[0]):
            if not await self.batches.send(WriteVerb.REPAIR, resource, [write for _, write in group]):
                return
        self.repair_backoff.note_repair(self.workload.metadata.uid)

    def _manifest_if_edited(self, desired: DesiredChild, existing: Child) -> Json | None:
        fields = our_fields(existing)
        intact = self.caches[desired.resource].intact
        if desired.build is None or intact.get(existing.metadata.uid) == fields:
            return None
        if desired.digest:
            # With another digest, it is about to be updated anyway.
            repairable = desired.digest == existing.metadata.annotations.digest
        else:
            # Of the children that stay as they were made, only a Service can be written again without harm.
            # One with no field of ours was made by the operator that we took over from.
            repairable = desired.resource == SERVICE and bool(fields)
        if not repairable or existing.metadata.deletion_timestamp:
            return None
        manifest = desired.build()
        if not still_ours(desired.resource, fields, manifest):
            return manifest
        intact[existing.metadata.uid] = fields
        return None

    async def _create_and_update(self, desired: Sequence[DesiredChild], observed: ChildrenByKind) -> None:
        for resource, group in groupby(desired, key=lambda child: child.resource):
            existing = observed[resource]
            writes = [write for child in group if (write := self._write_for(child, existing.get(child.name)))]
            verb = WriteVerb.UPDATE if all(name in existing for name, _ in writes) else WriteVerb.CREATE
            # Later kinds depend on earlier ones: pods wait for their Services.
            if not await self.batches.send(verb, resource, writes):
                return

    def _write_for(self, desired: DesiredChild, existing: Child | None) -> ChildWrite | None:
        if desired.build is None:
            return None
        if not desired.digest:
            # It is created once, and then stays as it is.
            if existing:
                return None
            return desired.name, partial(self.writer.create, desired.resource, desired.build)
        if existing and existing.metadata.annotations.digest == desired.digest:
            return None
        return desired.name, partial(self.writer.apply, desired.resource, desired.build(), existing)
