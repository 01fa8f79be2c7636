"""Sends the Secrets that go with a submission, and makes its workloads their owners.

The garbage collector then removes each one with the last workload that uses it.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from slipway.api.run_annotations import ARCHIVE_TYPE, PART_KEY
from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import SECRET, Json, Metadata, Record, Workload
from slipway.storage.report import amount

# Otherwise each reply would bring the Secret's megabyte back.
ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}


class _StoredSecret(Record, frozen=True):
    metadata: Metadata


@dataclass
class AttachedSecrets:
    """The Secrets of one submission. Call `send`, then `give_to` for each workload, or `take_back`."""

    client: Client
    # Each names its namespace.
    manifests: Sequence[Json]
    note: Callable[[str], None]
    _created: list[Json] = field(default_factory=list)
    _released: list[tuple[Json, Workload]] = field(default_factory=list)

    async def send(self, replaced: Sequence[Workload]) -> None:
        """Create those that are missing, and keep the others from going with the workloads to be replaced."""
        stored = await asyncio.gather(*map(self._find, self.manifests))
        missing = []
        for manifest, secret in zip(self.manifests, stored, strict=True):
            if secret is None or not manifest.get("immutable"):
                missing.append(manifest)
            owners = {owner.uid for owner in secret.metadata.owner_references} if secret else set()
            self._released += [(manifest, old) for old in replaced if old.metadata.uid in owners]
        self._announce(missing)
        # Every request must have ended before one's refusal leads to `take_back`.
        for result in await asyncio.gather(*map(self._create, missing), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        for manifest, old in self._released:
            await self._edit_owners(manifest, {"$patch": "delete", "uid": old.metadata.uid})

    async def give_to(self, workload: Workload) -> None:
        namespace = workload.metadata.namespace
        beside = [manifest for manifest in self.manifests if manifest["metadata"]["namespace"] == namespace]
        await asyncio.gather(*(self._give(manifest, workload) for manifest in beside))

    async def take_back(self) -> None:
        """Undo `send` for whatever no workload has come to own."""
        with suppress(ApiError):
            # If that workload has gone by now, the garbage collector removes the Secret.
            await asyncio.gather(*(self._edit_owners(each, owner_entry(old)) for each, old in self._released))
            await asyncio.gather(*map(self._delete_if_unowned, self._created))

    def _announce(self, missing: Sequence[Json]) -> None:
        parts = [manifest for manifest in missing if manifest.get("type") == ARCHIVE_TYPE]
        if parts:
            # Base64 takes four characters for three bytes.
            size = sum(len(part["data"][PART_KEY]) for part in parts) * 3 / 4
            secrets = "1 Secret" if len(parts) == 1 else f"{len(parts)} Secrets"
            self.note(f"sending the folder: {amount(size)} in {secrets}")
        elif any(manifest.get("type") == ARCHIVE_TYPE for manifest in self.manifests):
            self.note("the cluster has this folder already")

    async def _find(self, manifest: Json) -> _StoredSecret | None:
        try:
            return await self.client.request(
                "GET", _path(manifest), _StoredSecret, more_headers=ONLY_METADATA
            )
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _create(self, manifest: Json) -> None:
        # Noted first, since the server may carry out a request that we have given up on.
        self._created.append(manifest)
        send = self.client.create if manifest.get("immutable") else self.client.apply
        try:
            await send(SECRET, manifest, _StoredSecret, more_headers=ONLY_METADATA)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise

    async def _give(self, manifest: Json, workload: Workload) -> None:
        if await self._edit_owners(manifest, owner_entry(workload)):
            return
        # Its last owner was deleted after `send` had found it.
        await self._create(manifest)
        await self._edit_owners(manifest, owner_entry(workload))

    async def _edit_owners(self, manifest: Json, change: Json) -> bool:
        """The server merges this by UID, so no other submission's change is lost. False if it has gone."""
        try:
            await self.client.request(
                "PATCH",
                _path(manifest),
                _StoredSecret,
                body={"metadata": {"ownerReferences": [change]}},
                content_type="application/strategic-merge-patch+json",
                more_headers=ONLY_METADATA,
            )
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def _delete_if_unowned(self, manifest: Json) -> None:
        secret = await self._find(manifest)
        if secret and not secret.metadata.owner_references:
            await self.client.delete(_path(manifest), secret.metadata.uid)


def _path(manifest: Json) -> str:
    return path_of(SECRET, manifest["metadata"]["namespace"], manifest["metadata"]["name"])


def owner_entry(workload: Workload) -> Json:
    metadata = workload.metadata
    return {
        "apiVersion": workload.api_version,
        "kind": workload.kind,
        "name": metadata.name,
        "uid": metadata.uid,
    }
