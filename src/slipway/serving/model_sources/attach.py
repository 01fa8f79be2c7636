"""Brings a model into the pod: as a mounted claim, from an image, or through an init container."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from slipway.api.kserve import MODEL_PATH, ODH, Storage, StorageSource
from slipway.api.run_annotations import ARCHIVE_SCHEME
from slipway.errors import BlockedError, FieldPath, Problem, quoted
from slipway.kube.merging import merge
from slipway.kube.objects import Json, RelatedObject
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component, InferenceService, ServedModel
from slipway.serving.model_sources import credentials
from slipway.serving.model_sources.fetcher import (
    FROM_SECRET,
    INITIALIZER,
    Download,
    add_fetcher,
    add_unpacker,
    asked_user,
    choose_fetcher,
)
from slipway.serving.model_sources.model_pod import ModelPod
from slipway.serving.model_sources.modelcar import add_modelcar
from slipway.serving.model_sources.server_credentials import inherit_from_server
from slipway.storage.schemes import BUCKET_PLACEHOLDER

# A signed URL with a session token is about a quarter of this.
MAX_URI_LENGTH = 8192

_CONNECTION = f"{ODH}connections"
_CONNECTION_PATH = f"{ODH}connection-path"
_READ_ONLY = "storage.kserve.io/readonly"
_AUTO_VERSION = "storage.kserve.io/ovms-auto-versioning"


def sources_of(service: InferenceService, component: Component, container: Json) -> Sequence[StorageSource]:
    """The URIs of a component's model, each with the path at which it is to appear."""
    if component.options.storage_uris:
        return component.options.storage_uris
    uri = _single_uri(service, component, container)
    return [StorageSource(uri)] if uri else []


def _single_uri(service: InferenceService, component: Component, container: Json) -> str:
    served = _served(service, component)
    if served is None:
        values = (
            variable.get("value", "")
            for variable in container.get("env", ())
            if variable["name"] == "STORAGE_URI"
        )
        return next(values, "")
    if served.model.storage_uri:
        return served.model.storage_uri
    if served.model.storage:
        return _in_bucket(service, served.model.storage.path)
    return FROM_SECRET if _CONNECTION in service.annotations else ""


def _served(service: InferenceService, component: Component) -> ServedModel | None:
    return service.served if component.role == "predictor" else None


def _in_bucket(service: InferenceService, path: str = "") -> str:
    return BUCKET_PLACEHOLDER + (path or service.annotations.get(_CONNECTION_PATH, "")).lstrip("/")


def attach_storage(
    service: InferenceService, component: Component, spec: Json, observed: Observed, warnings: list[Problem]
) -> None:
    """Change the pod `spec` in place, so that its server finds the model's files."""
    pod = ModelPod(spec, service.annotations.get(_READ_ONLY, "").lower() != "false")
    sources = sources_of(service, component, pod.server)
    served = _served(service, component)
    path: FieldPath = (*component.path, "storageUris")
    if served and not component.options.storage_uris:
        path = (*served.path, "storageUri")
    _check_lengths(sources, path)
    if served is None and sources:
        for variable in pod.server.get("env", ()):
            if variable["name"] == "STORAGE_URI":
                variable["value"] = MODEL_PATH

    remote = []
    for source in sources:
        if not _try_to_mount(pod, source, path, observed):
            remote.append(source)
    connection = _connection(service, observed) if served else None
    if connection and ".dockerconfigjson" in connection.data:
        spec |= merge(spec, {"imagePullSecrets": [{"name": connection.metadata.name}]})
    version = _auto_version(service, component)
    has_own_initializer = any(
        container["name"] == INITIALIZER for container in spec.get("initContainers", ())
    )
    if remote and not has_own_initializer:
        remote, access = _sources_and_credentials(
            service, served, remote, connection, spec, observed, warnings
        )
        inherit_from_server(access, [source.uri for source in remote], pod, service.namespace, observed)
        download = Download(remote, access, path)
        fetcher = choose_fetcher(component, download, observed, warnings)
        if version and fetcher.is_ours and len(remote) == 1:
            access.set("SLIPWAY_MODEL_VERSION", version)
            version = ""
        add_fetcher(pod, download, fetcher, asked_user(service), observed)
    if version:
        cause = "has no effect unless Slipway downloads the model, from one source"
        remedy = f"put the model's files in a folder named {version}"
        warnings.append(Problem(("metadata", "annotations", _AUTO_VERSION), cause, remedy, warning=True))


def _check_lengths(sources: Sequence[StorageSource], path: FieldPath) -> None:
    if any(max(len(source.uri), len(source.mount_path)) > MAX_URI_LENGTH for source in sources):
        raise BlockedError(path, f"has a URI or path of over {MAX_URI_LENGTH} characters", "shorten it")


def _try_to_mount(pod: ModelPod, source: StorageSource, path: FieldPath, observed: Observed) -> bool:
    """Mount a claim, an image or Secrets. Returns False for any other source, which has to be downloaded."""
    scheme, _, rest = source.uri.partition("://")
    if scheme == "pvc":
        claim, _, folder = rest.partition("/")
        volume = pod.add_volume("kserve-pvc-source", {"persistentVolumeClaim": {"claimName": claim}})
        options = {"subPath": folder.strip("/")} if folder.strip("/") else {}
        pod.mount(volume, source.mount_path, **options)
    elif _is_an_image_volume(scheme, observed):
        volume = pod.add_volume("kserve-oci-model", {"image": {"reference": rest}})
        pod.mount(volume, source.mount_path, subPath="models", readOnly=True)
    elif scheme == "oci" and observed.backend.runs_images:
        add_modelcar(pod, rest, PurePosixPath(source.mount_path), path, observed)
    elif scheme == ARCHIVE_SCHEME:
        add_unpacker(pod, rest, source.mount_path, path, observed)
    else:
        return False
    return True


def _is_an_image_volume(scheme: str, observed: Observed) -> bool:
    # A server may start before its sidecar has linked the model, and only a cluster would then restart it.
    schemes = ("oci+native",) if observed.backend.has_control_plane else ("oci+native", "oci")
    return observed.backend.runs_images and scheme in schemes


def _auto_version(service: InferenceService, component: Component) -> str:
    """The numbered folder that OpenVINO Model Server is to find the model in."""
    version = service.annotations.get(_AUTO_VERSION)
    if version is None or component.role != "predictor":
        return ""
    if not re.fullmatch(r"[1-9][0-9]{0,17}", version):
        path = ("metadata", "annotations", _AUTO_VERSION)
        raise BlockedError(path, f"{quoted(version)} is not a version", "write a whole number, such as '1'")
    return version


def _connection(service: InferenceService, observed: Observed) -> RelatedObject | None:
    """The Secret that Open Data Hub's dashboard calls the service's connection."""
    name = service.annotations.get(_CONNECTION)
    if not name:
        return None
    return credentials.require_secret(service, name, ("metadata", "annotations", _CONNECTION), observed)


def _sources_and_credentials(
    service: InferenceService,
    served: ServedModel | None,
    sources: list[StorageSource],
    connection: RelatedObject | None,
    spec: Json,
    observed: Observed,
    warnings: list[Problem],
) -> tuple[list[StorageSource], credentials.FetcherAccess]:
    """Return the sources as the fetcher is to be told them, and its credentials."""
    storage = served.model.storage if served else None
    first, *others = sources
    if connection and "AWS_SECRET_ACCESS_KEY" in connection.data and not (storage and storage.key):
        storage = replace(storage or Storage(), key=connection.metadata.name)
        if first.uri == FROM_SECRET:
            first = replace(first, uri=_in_bucket(service))
    if served and storage:
        if first.uri.startswith("s3://") and not others:
            bucket, _, key = first.uri.removeprefix("s3://").partition("/")
            first = replace(first, uri=BUCKET_PLACEHOLDER + key)
            storage = replace(storage, parameters=storage.parameters | {"bucket": bucket})
        kind = storage.parameters.get("type")
        if kind in ("hdfs", "webhdfs"):
            first = replace(first, uri=first.uri.replace(BUCKET_PLACEHOLDER, f"{kind}://"))
        access = credentials.from_storage(service, storage, (*served.path, "storage"), observed, warnings)
        return [first, *others], access
    access = credentials.from_account(service, spec, observed, warnings)
    if connection and first.uri == FROM_SECRET:
        key = next((key for key in ("https-host", "URI") if key in connection.data), "")
        if not key:
            raise BlockedError(
                ("metadata", "annotations", _CONNECTION), "that Secret names no model", "set storageUri"
            )
        access.refer("SLIPWAY_SOURCE", connection.metadata.name, key)
    return sources, access
