"""Keeps the built-in runtimes on the cluster. Helm and kubectl cannot create an object along with its CRD."""

import asyncio
import logging
from collections.abc import Callable

from slipway.api.objects import Child, Json, Resource
from slipway.api.plan import Settings, stamp
from slipway.api.problems import UserError
from slipway.api.services import CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE
from slipway.cluster.client import ApiError, Client, path_of
from slipway.serving import catalog

log = logging.getLogger(__name__)

_RETRY_SECONDS, _RECHECK_SECONDS = 5, 300


class BuiltIns:
    def __init__(self, client: Client, settings: Settings, guard: Callable[[], None]) -> None:
        self._client, self._settings, self._guard = client, settings, guard
        self._complaint = ""
        # Set after the first try, so that no service picks its runtime from half of them.
        self.tried = asyncio.Event()

    async def run(self) -> None:
        images, home = self._settings.runtime_images, self._client.credentials.namespace
        while True:
            done = await self._supply(CLUSTER_RUNTIME, None, catalog.cluster_runtimes(images))
            self.tried.set()
            await self._supply(OPENSHIFT_TEMPLATE, home, list(catalog.templates(images, home)))
            await asyncio.sleep(_RECHECK_SECONDS if done else _RETRY_SECONDS)

    async def _supply(self, resource: Resource, namespace: str | None, manifests: list[Json]) -> bool:
        try:
            existing, _ = await self._client.list_all(path_of(resource, namespace), Child, {})
            digests = {each.metadata.name: each.metadata.annotations.digest for each in existing}
            for manifest in manifests:
                digest, name = stamp(manifest), manifest["metadata"]["name"]
                # One with no digest is someone else's runtime of the same name, and stays theirs.
                if digests.get(name) not in (digest, ""):
                    await self._client.apply(resource, manifest, Child, guard=self._guard)
        except (ApiError, UserError) as error:
            if getattr(error, "status", None) != 404 and str(error) != self._complaint:
                self._complaint = str(error)
                log.warning("cannot supply the built-in runtimes", extra={"error": str(error)})
            return False
        return True
