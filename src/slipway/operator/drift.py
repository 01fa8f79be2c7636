"""Notices that a child has been edited by someone else, and paces the repairs.

The server records who last set each field. Whoever changes or removes one of ours takes it off our list,
while defaults, admission webhooks and fields that others add leave that list alone. So no value is compared.
"""

from functools import cache
from time import monotonic
from typing import Any, cast

import msgspec
from msgspec.structs import force_setattr

from slipway.client.client import FIELD_MANAGER
from slipway.kube.child_records import child_record
from slipway.kube.objects import POD, SERVICE, Child, ChildMetadata, Json, Record, Resource, one_copy

_FIRST_PAUSE = 1.0
_MAX_PAUSE = 300.0


class _ManagedFieldsEntry(Record, frozen=True):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"{}"), name="fieldsV1")


class TrackedMetadata(ChildMetadata, frozen=True):
    """A child's metadata, with `managedFields` reduced to the list of the fields that we own."""

    managed_fields: tuple[_ManagedFieldsEntry, ...] = ()
    # Empty if we have never written the object.
    our_fields: bytes = b""

    def __post_init__(self) -> None:
        super().__post_init__()
        ours = [
            entry for entry in self.managed_fields if entry.manager == FIELD_MANAGER and not entry.subresource
        ]
        if ours:
            # If we have both created and applied the object, the apply's entry is the one that counts.
            chosen = next((entry for entry in ours if entry.operation == "Apply"), ours[0])
            force_setattr(self, "our_fields", one_copy(bytes(chosen.fields)))
        # Each entry would keep alive the whole reply that it was read from.
        force_setattr(self, "managed_fields", ())


@cache
def tracked_record(resource: Resource) -> type[Child]:
    """What a cache keeps of a child. Pods are never written again, so their fields are not tracked."""
    record = child_record(resource)
    if resource == POD:
        return record
    return cast(type[Child], msgspec.defstruct("Tracked", [("metadata", TrackedMetadata)], bases=(record,)))


def our_fields(child: Child) -> bytes:
    return child.metadata.our_fields if isinstance(child.metadata, TrackedMetadata) else b""


def still_ours(resource: Resource, fields: bytes, manifest: Json) -> bool:
    """Whether `fields` names everything that `manifest` sets."""
    body = {key: manifest[key] for key in manifest.keys() - {"apiVersion", "kind"}}
    body["metadata"] = {
        key: value for key, value in body["metadata"].items() if key not in ("name", "namespace")
    }
    return bool(fields) and _covers(msgspec.json.decode(fields), body, keyed_lists=resource == SERVICE)


def _covers(fields: Json, value: Any, keyed_lists: bool) -> bool:
    """Whether `fields`, a part of a `fieldsV1` tree, names every field of `value`."""
    if not fields:
        # It is owned as a whole. The exception is a list that we created, and whose items were all replaced.
        return not (keyed_lists and isinstance(value, list))
    if isinstance(value, dict):
        return all(
            f"f:{key}" in fields and _covers(fields[f"f:{key}"], item, keyed_lists)
            for key, item in value.items()
            if item not in (None, {}, [])
        )
    if isinstance(value, list):
        owned = _OwnedItems(fields)
        return all(
            any(_covers(inner, item, keyed_lists) for inner in owned.entries_for(item)) for item in value
        )
    return True


class _OwnedItems:
    """Our entries in one list, indexed so that a long list is not searched once for each of its items."""

    def __init__(self, fields: Json) -> None:
        self._entries = [
            (msgspec.json.decode(name[2:]), inner) for name, inner in fields.items() if name != "."
        ]
        self._key_names = {name for key, _ in self._entries if isinstance(key, dict) for name in key}
        self._indexes: dict[tuple[str, ...], dict[bytes, list[Json]]] = {}

    def entries_for(self, item: Any) -> list[Json]:
        # An item's key may hold a default that the manifest leaves out, such as a port's protocol.
        names = tuple(sorted(self._key_names & item.keys())) if isinstance(item, dict) else ()
        if names not in self._indexes:
            index: dict[bytes, list[Json]] = {}
            self._indexes[names] = index
            for key, inner in self._entries:
                index.setdefault(_identity(key, names), []).append(inner)
        return self._indexes[names].get(_identity(item, names), [])


def _identity(item: Any, names: tuple[str, ...]) -> bytes:
    return msgspec.json.encode([item.get(name) for name in names] if isinstance(item, dict) else item)


class RepairBackoff:
    """Spaces out the repairs to one workload, in case the other party is a controller that answers each."""

    def __init__(self) -> None:
        # By UID, oldest first: when it was last repaired, and the pause that must follow.
        self._last: dict[str, tuple[float, float]] = {}

    def seconds_left(self, uid: str) -> float:
        repaired_at, pause = self._last.get(uid, (0, 0))
        return max(repaired_at + pause - monotonic(), 0) if pause else 0

    def note_repair(self, uid: str) -> None:
        now = monotonic()
        self._forget_before(now - 2 * _MAX_PAUSE)
        _, pause = self._last.pop(uid, (0, _FIRST_PAUSE / 2))
        self._last[uid] = now, min(2 * pause, _MAX_PAUSE)

    def _forget_before(self, cutoff: float) -> None:
        while self._last:
            oldest = next(iter(self._last))
            repaired_at, _ = self._last[oldest]
            if repaired_at >= cutoff:
                return
            del self._last[oldest]
