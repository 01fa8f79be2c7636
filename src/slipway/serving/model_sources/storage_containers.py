"""Chooses the ClusterStorageContainer that takes a service's sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import re2

from slipway.api.kserve import STORAGE_CONTAINER, StorageContainerSpec, UriFormat
from slipway.errors import BlockedError, quoted
from slipway.kube.objects import Json
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component

# RE2 is what KServe matches with, and takes linear time whatever a tenant's URI holds.
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_OPTIONS.max_mem = 1 << 20


@dataclass(frozen=True)
class StorageContainer:
    """A ClusterStorageContainer's name, and its fields for the init container."""

    name: str
    fields: Json

    @property
    def is_kserves_default(self) -> bool:
        """Whether it is the one that installing KServe or Open Data Hub makes, with their stock program."""
        has_stock_image = "storage-initializer" in self.fields.get("image", "")
        return self.name == "default" and has_stock_image and "command" not in self.fields


def choose_storage_container(
    component: Component, uris: Sequence[str], observed: Observed
) -> StorageContainer | None:
    wanted = component.options.storage_container_name
    candidates = [
        candidate
        for candidate in observed.lookup.find_all(STORAGE_CONTAINER, "")
        if not candidate.disabled and wanted in ("", candidate.metadata.name)
    ]
    matches = []
    for candidate in sorted(candidates, key=lambda candidate: candidate.metadata.name):
        spec = msgspec.convert(candidate.spec, StorageContainerSpec)
        if _takes_all(spec, uris):
            matches.append(StorageContainer(candidate.metadata.name, spec.container))
    if wanted and not matches:
        cause = f"no enabled ClusterStorageContainer named {quoted(wanted)} takes these sources"
        raise BlockedError(
            (*component.path, "storageContainerName"), cause, "create it, or remove this field"
        )
    # KServe's takes nearly every URI, and would hide one that an administrator made for some of them.
    return min(matches, key=lambda candidate: candidate.is_kserves_default, default=None)


def _takes_all(spec: StorageContainerSpec, uris: Sequence[str]) -> bool:
    if spec.workload_type != "initContainer" or (len(uris) > 1 and not spec.supports_multi_model_download):
        return False
    return all(any(_takes(uri_format, uri) for uri_format in spec.supported_uri_formats) for uri in uris)


def _takes(uri_format: UriFormat, uri: str) -> bool:
    if uri_format.prefix and uri.startswith(uri_format.prefix):
        return True
    if not uri_format.regex:
        return False
    try:
        return re2.search(uri_format.regex, uri, _OPTIONS) is not None
    except re2.error:
        # One administrator's slip must not stop every service.
        return False
