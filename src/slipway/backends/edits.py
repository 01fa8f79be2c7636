"""Changes a stored workload as its user has changed a copy of it, and leaves every other field alone."""

from collections.abc import Iterator
from typing import Any

from slipway.client.client import FIELD_MANAGER, ApiError, Client, path_of
from slipway.errors import FieldPath, format_path
from slipway.kube.objects import LAST_APPLIED, Json, Workload, to_json
from slipway.registry.kinds import KINDS

# The operator writes a status at any moment, which makes the version that was just read a stale one.
_TRIES = 5


class EditConflictError(ApiError):
    """The workload is no longer what an edit started from, in a way that matters to the edit."""

    def __init__(self, cause: str) -> None:
        super().__init__(409, f"{cause}; nothing was changed")


def manifest_of(workload: Workload) -> Json:
    """Return what users have written of a workload: no status, and nothing that the server fills in."""
    metadata = workload.metadata
    annotations = {key: value for key, value in metadata.annotations.items() if key != LAST_APPLIED}
    written = {
        "name": metadata.name,
        "namespace": metadata.namespace,
        "labels": dict(metadata.labels),
        "annotations": annotations,
    }
    return {
        "apiVersion": workload.api_version,
        "kind": workload.kind,
        "metadata": {key: value for key, value in written.items() if value},
        "spec": to_json(workload).get("spec", {}),
    }


def merge_patch(before: Json, after: Json) -> Json:
    """Return the JSON merge patch that turns `before` into `after`."""
    patch: Json = {key: None for key in before if after.get(key) is None}
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := merge_patch(before[key], value):
                patch[key] = inner
        elif value != before.get(key):
            patch[key] = value
    return patch


def conflicts(before: Any, after: Any, current: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the fields that this edit changes, and that someone else has since changed to something else."""
    if before == after or current in (before, after):
        return
    if isinstance(after, dict) and isinstance(current, dict) and isinstance(before, dict | None):
        known = before or {}
        for key in dict.fromkeys([*known, *after]):
            yield from conflicts(known.get(key), after.get(key), current.get(key), (*path, key))
    else:
        yield path


async def save_edit(
    client: Client, workload: Workload, before: Json, after: Json, *, is_strict: bool = False
) -> None:
    """Apply the difference between two results of `manifest_of`. Raises EditConflictError or ApiError.

    A strict edit is refused if anything in the spec has changed since `before`.
    """
    before = _with_every_group(before)
    after = _with_every_group(after)
    patch = merge_patch(before, after)
    if not patch:
        return
    metadata = workload.metadata
    path = path_of(KINDS[workload.kind].resource, metadata.namespace, metadata.name)
    for tries_left in reversed(range(_TRIES)):
        current = await client.request("GET", path, Workload)
        if current.metadata.uid != metadata.uid:
            raise EditConflictError(f"another {workload.kind} has taken the name {metadata.name}")
        if is_strict and current.spec != before["spec"]:
            raise EditConflictError(f"someone else has just changed {metadata.name}")
        if field := next(conflicts(before, after, _with_every_group(manifest_of(current))), None):
            raise EditConflictError(
                f"someone else has changed {format_path(field)} since this page was opened"
            )
        version = {"resourceVersion": current.metadata.resource_version}
        try:
            await client.request(
                "PATCH",
                path,
                Workload,
                body=patch | {"metadata": patch.get("metadata", {}) | version},
                params={"fieldManager": f"{FIELD_MANAGER}-user", "fieldValidation": "Strict"},
                content_type="application/merge-patch+json",
            )
            return
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise


def _with_every_group(manifest: Json) -> Json:
    """Removing the last annotation that was shown must not remove those that were not."""
    metadata = manifest["metadata"]
    groups = {group: metadata.get(group) or {} for group in ("labels", "annotations")}
    return manifest | {"metadata": metadata | groups}
