"""Puts the stand-in for JobSet's CRD on a cluster that needs it, such that the real one can replace it."""

import asyncio
import logging
from collections.abc import Callable

from msgspec import field

from slipway.api.jobset_stand_in import CRD, JOB_SETS, KEEPS_UNKNOWN, KUEUE_WORKLOADS, LABELS, definition
from slipway.client.client import FIELD_MANAGER, ONLY_IF_ABSENT, ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.errors import UserError
from slipway.kube.objects import Json, LabelledMetadata, Record

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


class _Root(Record, frozen=True):
    keeps_unknown: bool = field(default=False, name=KEEPS_UNKNOWN)


class _Schema(Record, frozen=True):
    root: _Root = field(default=_Root(), name="openAPIV3Schema")


class _Version(Record, frozen=True):
    schema: _Schema = _Schema()


class _DefinitionSpec(Record, frozen=True):
    versions: tuple[_Version, ...]


class _Metadata(LabelledMetadata, frozen=True):
    managed_fields: tuple[Json, ...] = ()


class _Definition(Record, frozen=True):
    metadata: _Metadata
    spec: _DefinitionSpec

    @property
    def is_stand_in(self) -> bool:
        # The label alone proves nothing: applying the real CRD over the stand-in keeps it.
        labelled = LABELS.items() <= self.metadata.labels.items()
        return labelled and all(version.schema.root.keeps_unknown for version in self.spec.versions)

    @property
    def has_owned_spec(self) -> bool:
        return any("f:spec" in entry.get("fieldsV1", {}) for entry in self.metadata.managed_fields)


async def create(client: Client, guard: Callable[[], None] | None = None) -> None:
    """Create the stand-in, unless JobSet has a CRD by now."""
    # By an apply, since RBAC can limit an apply to one name, but not a POST.
    manifest = definition()
    manifest["metadata"] |= ONLY_IF_ABSENT
    try:
        created = await client.apply(CRD, manifest, _Definition, guard=guard)
        await _disown(client, created, guard)
    except ApiError as error:
        if error.status != 409:
            raise


async def _disown(client: Client, seen: _Definition, guard: Callable[[], None] | None) -> None:
    """Leave the spec with no field manager, or applying the real CRD on the server would be a conflict."""
    # With no entry at all, the next apply would find every field given to a manager of the server's making.
    entry = {
        "manager": FIELD_MANAGER,
        "operation": "Update",
        "apiVersion": CRD.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:labels": {}}},
    }
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": seen.metadata.uid},
        {"op": "test", "path": "/metadata/generation", "value": seen.metadata.generation},
        {"op": "add", "path": "/metadata/managedFields", "value": [entry]},
        # The real CRD would inherit the installer's labels and annotations, and be pruned or kept by them.
        {"op": "add", "path": "/metadata/labels", "value": LABELS},
        {"op": "add", "path": "/metadata/annotations", "value": {}},
    ]
    path = path_of(CRD, name=JOB_SETS)
    content_type = "application/json-patch+json"
    await client.request("PATCH", path, _Definition, body=patch, content_type=content_type, guard=guard)


class JobSetStandIn:
    """Supplies the stand-in whenever Kueue's CRD exists and JobSet's does not. Either may come or go."""

    def __init__(self, client: Client, guard: Callable[[], None]) -> None:
        self._client = client
        self._guard = guard
        self._changed = asyncio.Event()
        self._kueue = self._watch(KUEUE_WORKLOADS)
        self._job_sets = self._watch(JOB_SETS)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cache in (self._kueue, self._job_sets):
                tasks.create_task(cache.run())
            for cache in (self._kueue, self._job_sets):
                await cache.synced.wait()
            while True:
                self._changed.clear()
                try:
                    await self._reconcile()
                except (ApiError, UserError) as error:
                    log.warning("cannot supply a stand-in for JobSet's CRD", extra={"error": str(error)})
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    await self._changed.wait()

    def _watch(self, name: str) -> Informer[_Definition]:
        selectors = {"fieldSelector": f"metadata.name={name}"}
        return Informer(self._client, CRD, _Definition, lambda *_: self._changed.set(), selectors=selectors)

    async def _reconcile(self) -> None:
        found = self._job_sets.objects.get(("", JOB_SETS))
        if found is None and self._kueue.objects:
            log.info("supplying a stand-in for JobSet's CRD, without which Kueue would exit")
            await create(self._client, self._guard)
        elif found and found.is_stand_in and found.has_owned_spec:
            await _disown(self._client, found, self._guard)
