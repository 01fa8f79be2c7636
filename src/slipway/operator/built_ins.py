"""Supplies the objects that come with Slipway: Helm and kubectl cannot create one along with its CRD."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import aiohttp
from yarl import URL

from slipway.api.kserve import CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE
from slipway.api.platform import APPLICATION, ManifestSource
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME
from slipway.client.client import ApiError, Client, path_of
from slipway.errors import UserError
from slipway.kube.objects import DIGEST_ANNOTATION, SUPPLIED_AS, Json, RelatedObject, Resource
from slipway.planning.settings import Settings
from slipway.platform.application import own_application
from slipway.platform.switches import is_allowed
from slipway.platform.tarballs import MAX_DOWNLOAD, DevManifests, TarballError, read_tarball
from slipway.registry.built_ins import built_in
from slipway.registry.file_lookup import as_supplied
from slipway.serving import catalog

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10
_RECHECK_SECONDS = 300
_MOST_REDIRECTS = 5


class BuiltIns:
    def __init__(
        self, client: Client, settings: Settings, guard: Callable[[], None], on_loaded: Callable[[], None]
    ) -> None:
        # Set after the first try, so that no service picks its runtime from half of them.
        self.tried = asyncio.Event()
        # For each tarball that has been tried, what went wrong. Empty if nothing did.
        self.errors: dict[ManifestSource, str] = {}
        self._client = client
        self._settings = settings
        self._guard = guard
        self._on_loaded = on_loaded
        self._sources: Sequence[ManifestSource] = ()
        self._loaded: dict[ManifestSource, DevManifests] = {}
        self._changed = asyncio.Event()
        self._complaint = ""

    def want(self, sources: Sequence[ManifestSource]) -> None:
        if list(sources) != list(self._sources):
            self._sources = sources
            self._changed.set()

    def missed(self, kind: str) -> None:
        """An object of this kind has been deleted, and may be one of ours."""
        if kind in (CLUSTER_RUNTIME.kind, CLUSTER_TRAINING_RUNTIME.kind):
            self._changed.set()

    async def run(self) -> None:
        settings = self._settings
        home = self._client.credentials.namespace
        while True:
            self._changed.clear()
            runtimes = built_in(CLUSTER_TRAINING_RUNTIME, settings)
            done = "trainer" not in settings.components or not await self._supply(
                CLUSTER_TRAINING_RUNTIME, None, runtimes, prune=True
            )
            done &= "kserve" not in settings.components or await self._supply_runtimes(home)
            self.tried.set()
            if settings.application:
                done &= (
                    await self._supply(
                        APPLICATION, home, [own_application(settings.application, home)], prune=False
                    )
                    == ""
                )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RECHECK_SECONDS if done else _RETRY_SECONDS)

    async def _supply_runtimes(self, home: str) -> bool:
        sources = self._sources
        errors = {}
        self._loaded = {source: each for source, each in self._loaded.items() if source in sources}
        for source in sources:
            # Jobs must not wait for somebody's web server.
            self.tried.set()
            try:
                if source not in self._loaded:
                    data = await _download(source.uri, self._settings.manifest_prefixes)
                    self._loaded[source] = await asyncio.to_thread(read_tarball, data, source)
            except TarballError as error:
                errors[source] = str(error)
        extras = [self._loaded[source] for source in sources if source in self._loaded]
        images = {
            **self._settings.runtime_images,
            **{key: image for each in extras for key, image in each.images.items()},
        }
        given = [template for each in extras for template in each.templates]
        runtimes = [
            *catalog.cluster_runtimes(images),
            *(_ours(each["objects"][0], CLUSTER_RUNTIME, None) for each in given),
        ]
        templates = [
            *catalog.templates(images, home),
            *(_ours(each, OPENSHIFT_TEMPLATE, home) for each in given),
        ]
        # While a tarball is out of reach, what it once supplied stays: changing it would restart models.
        refusal = await self._supply(CLUSTER_RUNTIME, None, runtimes, prune=True, only_missing=bool(errors))
        await self._supply(OPENSHIFT_TEMPLATE, home, templates, prune=True, only_missing=bool(errors))
        self.errors = {source: errors.get(source, refusal) for source in sources}
        self._on_loaded()
        return not errors and not refusal

    async def _supply(
        self,
        resource: Resource,
        namespace: str | None,
        manifests: list[Json],
        *,
        prune: bool,
        only_missing: bool = False,
    ) -> str:
        """Return why it could not be done, if it could not."""
        wanted = {each["metadata"]["name"]: each for each in manifests}
        try:
            listed, _ = await self._client.list_all(path_of(resource, namespace), RelatedObject, {})
            existing = {each.metadata.name: each.metadata for each in listed}
            # Any other of the same name is someone else's, and stays theirs.
            ours = {
                name: each
                for name, each in existing.items()
                if each.annotations.get(SUPPLIED_AS) == name and not only_missing
            }
            for name, manifest in wanted.items():
                manifest = as_supplied(manifest)
                digest = manifest["metadata"]["annotations"][DIGEST_ANNOTATION]
                if name not in existing or (
                    name in ours and ours[name].annotations.get(DIGEST_ANNOTATION) != digest
                ):
                    await self._client.apply(resource, manifest, RelatedObject, guard=self._guard)
            for name in ours.keys() - wanted.keys() if prune else ():
                await self._client.delete(
                    path_of(resource, namespace, name), ours[name].uid, guard=self._guard
                )
        except (ApiError, UserError) as error:
            if getattr(error, "status", None) != 404 and str(error) != self._complaint:
                self._complaint = str(error)
                log.warning(
                    "cannot supply built-in objects", extra={"resource": resource.plural, "error": str(error)}
                )
            return f"cannot write {resource.plural}: {error}"
        return ""


def _ours(manifest: Json, resource: Resource, namespace: str | None) -> Json:
    """An object from a tarball, with no field that could place it elsewhere or tie it to another."""
    written = manifest["metadata"]
    maps: Json = {
        key: written[key] if isinstance(written.get(key), dict) else {} for key in ("labels", "annotations")
    }
    metadata = {"name": str(written["name"]), **maps, "labels": maps["labels"] | catalog.MANAGED_BY}
    body = {key: manifest[key] for key in manifest.keys() & {"spec", "objects"}}
    identity = {"apiVersion": resource.api_version, "kind": resource.kind}
    return {**identity, "metadata": metadata | ({"namespace": namespace} if namespace else {}), **body}


async def _download(uri: str, prefixes: Sequence[str]) -> bytes:
    try:
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=60), auto_decompress=False, trust_env=True
        ) as session:
            for _ in range(_MOST_REDIRECTS):
                async with session.get(
                    uri, allow_redirects=False, headers={"Accept-Encoding": "identity"}
                ) as response:
                    if response.status == 200:
                        return await _read_capped(response)
                    if "Location" not in response.headers:
                        raise TarballError(f"the server answered {response.status}")
                    target = response.url.join(URL(response.headers["Location"]))
                if not is_allowed(uri := str(target), prefixes):
                    raise TarballError(
                        f"it redirects to {target.with_query(None)}, outside --allow-manifests-from"
                    )
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise TarballError(f"cannot be fetched: {str(error) or 'timed out'}") from None
    raise TarballError("it redirects too often")


async def _read_capped(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > MAX_DOWNLOAD:
            raise TarballError(f"it is larger than {MAX_DOWNLOAD // 2**20} MiB")
    return bytes(data)
