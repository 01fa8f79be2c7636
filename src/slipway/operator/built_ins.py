"""Supplies the objects that come with Slipway: Helm and kubectl cannot create one along with its CRD."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from slipway.api.kserve import CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE
from slipway.api.platform import APPLICATION, ManifestSource
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, SDK_NAMESPACE
from slipway.client.client import ApiError, Client, path_of, status_of
from slipway.errors import UserError
from slipway.kube.objects import CONFIG_MAP, DIGEST_ANNOTATION, SUPPLIED_AS, Json, RelatedObject, Resource
from slipway.operator import trainer_sdk
from slipway.operator.tarball_download import download_tarball
from slipway.planning.settings import Settings
from slipway.platform.application import own_application
from slipway.platform.tarballs import DevManifests, TarballError, read_tarball
from slipway.registry.built_ins import built_in
from slipway.registry.file_lookup import as_supplied
from slipway.serving import catalog

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10
_RECHECK_SECONDS = 300


class BuiltIns:
    """Keeps the built-in runtimes, their Templates and the installation's Application on the cluster."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        watched_namespace: str | None,
        guard: Callable[[], None],
        on_loaded: Callable[[], None],
    ) -> None:
        # Set after the first try, so that no service picks its runtime from half of them.
        self.tried = asyncio.Event()
        # For each tarball that has been tried, what went wrong. Empty if nothing did.
        self.errors: dict[ManifestSource, str] = {}
        self._client = client
        self._settings = settings
        self._watched_namespace = watched_namespace
        self._guard = guard
        self._on_loaded = on_loaded
        self._sources: Sequence[ManifestSource] = ()
        self._loaded: dict[ManifestSource, DevManifests] = {}
        self._changed = asyncio.Event()
        self._last_logged_error = ""

    def use_manifests(self, sources: Sequence[ManifestSource]) -> None:
        """Also supply the runtimes in these tarballs, and no longer those of any others."""
        if list(sources) != list(self._sources):
            self._sources = sources
            self._changed.set()

    def object_deleted(self, kind: str) -> None:
        """An object of this kind has been deleted, and may be one of ours."""
        if kind in (CLUSTER_RUNTIME.kind, CLUSTER_TRAINING_RUNTIME.kind):
            self._changed.set()

    async def run(self) -> None:
        settings = self._settings
        home = self._client.credentials.namespace
        while True:
            self._changed.clear()
            errors = []
            if "trainer" in settings.components:
                runtimes = built_in(CLUSTER_TRAINING_RUNTIME, settings)
                errors.append(await self._supply(CLUSTER_TRAINING_RUNTIME, None, runtimes, prune=True))
            if "kserve" in settings.components:
                errors += await self._supply_serving_runtimes(home)
            self.tried.set()
            if settings.application:
                application = own_application(settings.application, home)
                errors.append(await self._supply(APPLICATION, home, [application], prune=False))
            # An operator that is confined to one namespace writes to no other.
            if "trainer" in settings.components and self._watched_namespace in (None, "", SDK_NAMESPACE):
                await self._supply_for_the_sdk()
            seconds = _RETRY_SECONDS if any(errors) else _RECHECK_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), seconds)

    async def _supply_for_the_sdk(self) -> None:
        """The SDK only warns without its ConfigMap, so a failure here is no reason to retry soon."""
        with suppress(ApiError, UserError):
            await trainer_sdk.make_namespace(self._client, self._guard)
        await self._supply(CONFIG_MAP, SDK_NAMESPACE, [trainer_sdk.config_map()], prune=False)

    async def _supply_serving_runtimes(self, home: str) -> list[str]:
        """Supply our runtimes and those of the tarballs. Return the error of each step, or an empty text."""
        sources = self._sources
        load_errors = await self._load_tarballs(sources)
        tarballs = [self._loaded[source] for source in sources if source in self._loaded]
        images = dict(self._settings.runtime_images)
        for tarball in tarballs:
            images |= tarball.images
        runtimes = list(catalog.cluster_runtimes(images))
        templates = list(catalog.templates(images, home))
        for tarball in tarballs:
            for template in tarball.templates:
                runtimes.append(_sanitized(template["objects"][0], CLUSTER_RUNTIME, None))
                templates.append(_sanitized(template, OPENSHIFT_TEMPLATE, home))
        # While a tarball is out of reach, what it once supplied stays: changing it would restart models.
        only_missing = bool(load_errors)
        write_error = await self._supply(
            CLUSTER_RUNTIME, None, runtimes, prune=True, only_missing=only_missing
        )
        # Only OpenShift has Templates, so a failure here is no reason to retry.
        await self._supply(OPENSHIFT_TEMPLATE, home, templates, prune=True, only_missing=only_missing)
        self.errors = {source: load_errors.get(source, write_error) for source in sources}
        self._on_loaded()
        return [*load_errors.values(), write_error]

    async def _load_tarballs(self, sources: Sequence[ManifestSource]) -> dict[ManifestSource, str]:
        """Load those that are not loaded yet. Return the error of each that failed."""
        errors = {}
        self._loaded = {source: tarball for source, tarball in self._loaded.items() if source in sources}
        for source in sources:
            # Jobs must not wait for somebody's web server.
            self.tried.set()
            try:
                if source not in self._loaded:
                    data = await download_tarball(source.uri, self._settings.manifest_prefixes)
                    self._loaded[source] = await asyncio.to_thread(read_tarball, data, source)
            except TarballError as error:
                errors[source] = str(error)
        return errors

    async def _supply(
        self,
        resource: Resource,
        namespace: str | None,
        manifests: list[Json],
        *,
        prune: bool,
        only_missing: bool = False,
    ) -> str:
        """Create and update these objects, and with `prune` delete our others. Return the error, if any."""
        wanted = {manifest["metadata"]["name"]: manifest for manifest in manifests}
        try:
            listed, _ = await self._client.list_all(path_of(resource, namespace), RelatedObject, {})
            existing = {stored.metadata.name: stored.metadata for stored in listed}
            # An object without our annotation is someone else's, even if we have one of the same name.
            changeable = {
                name: metadata
                for name, metadata in existing.items()
                if metadata.annotations.get(SUPPLIED_AS) == name and not only_missing
            }
            for name, manifest in wanted.items():
                manifest = as_supplied(manifest)
                digest = manifest["metadata"]["annotations"][DIGEST_ANNOTATION]
                outdated = (
                    name in changeable and changeable[name].annotations.get(DIGEST_ANNOTATION) != digest
                )
                if name not in existing or outdated:
                    await self._client.apply(resource, manifest, RelatedObject, guard=self._guard)
            if prune:
                for name in changeable.keys() - wanted.keys():
                    path = path_of(resource, namespace, name)
                    await self._client.delete(path, changeable[name].uid, guard=self._guard)
        except (ApiError, UserError) as error:
            if status_of(error) != 404 and str(error) != self._last_logged_error:
                self._last_logged_error = str(error)
                log.warning(
                    "cannot supply built-in objects", extra={"resource": resource.plural, "error": str(error)}
                )
            return f"cannot write {resource.plural}: {error}"
        return ""


def _sanitized(manifest: Json, resource: Resource, namespace: str | None) -> Json:
    """An object from a tarball, with no field that could place it elsewhere or tie it to another."""
    written = manifest["metadata"]
    metadata: Json = {"name": str(written["name"])}
    for key in ("labels", "annotations"):
        metadata[key] = dict(written[key]) if isinstance(written.get(key), dict) else {}
    metadata["labels"] |= catalog.MANAGED_BY
    if namespace:
        metadata["namespace"] = namespace
    body = {key: manifest[key] for key in manifest.keys() & {"spec", "objects"}}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **body}
