"""The init container that downloads a model: Slipway's own program, or a ClusterStorageContainer's."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slipway.api.kserve import KSERVE, StorageSource
from slipway.api.run_annotations import ArchiveReference
from slipway.errors import BlockedError, FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.kube.pod_security import restricted, under_the_users_choices
from slipway.planning import archives
from slipway.planning.observed import Observed
from slipway.serving.containers import merge_container
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.model_sources.credentials import HEADERS, FetcherAccess, literal
from slipway.serving.model_sources.model_pod import MODEL_VOLUME, ModelPod
from slipway.serving.model_sources.storage_containers import choose_storage_container
from slipway.serving.openshift import assigns_users
from slipway.storage.schemes import BUCKET_PLACEHOLDER, ORIGINS, SCHEMES, can_fetch, has_known_scheme

INITIALIZER = "storage-initializer"
INITIALIZER_UID = f"{KSERVE}storage-initializer-uid"
# Stands for a whole URI that only a Secret holds.
FROM_SECRET = "$(SLIPWAY_SOURCE)"

# The fields of a ClusterStorageContainer that apply to our program as well as to its own.
_SETTINGS = ("env", "envFrom", "resources", "volumeMounts")
# The user of KServe's image. Another image may name no user, or root, which a restricted namespace refuses.
_OTHER_IMAGES_USER = 1000
_HUB_MODEL = re.compile(r"(?P<site>https://huggingface\.co/)?(?P<model>[\w-]+/[\w.-]+)/?")
_RESOURCES = {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}


@dataclass(frozen=True)
class Download:
    """What the init container is to fetch, and with which credentials."""

    sources: Sequence[StorageSource]
    access: FetcherAccess
    # The field that the sources come from.
    path: FieldPath


@dataclass(frozen=True)
class Fetcher:
    """The program that fetches: Slipway's own, or that of a ClusterStorageContainer."""

    # The fields of a ClusterStorageContainer that are merged into the init container.
    fields: Json
    is_ours: bool


def choose_fetcher(
    component: Component, download: Download, observed: Observed, warnings: list[Problem]
) -> Fetcher:
    """Use a ClusterStorageContainer's program if one matches, unless ours does the job better."""
    bucket = download.access.bucket
    bucket_uri = f"s3://{bucket}/" if bucket else "s3://"
    uris = [source.uri.replace(BUCKET_PLACEHOLDER, bucket_uri) for source in download.sources]
    custom = choose_storage_container(component, uris, observed)
    has_program = custom is not None and "image" in custom.fields
    if custom and not observed.backend.runs_images and "command" not in custom.fields:
        # Without its image, there is no entry point to run.
        has_program = False
    if custom is None or not has_program:
        _check_schemes(uris, download.path)
        warnings += _meant_for_the_hub(uris, download.path, observed)
        return Fetcher(custom.fields if custom else {}, is_ours=True)

    theirs = Fetcher(custom.fields, is_ours=False)
    ours = Fetcher({key: custom.fields[key] for key in _SETTINGS if key in custom.fields}, is_ours=True)
    obstacle = _why_only_ours_can(download)
    if component.options.storage_container_name or not all(map(can_fetch, uris)):
        if _sends_headers(download):
            cause = (
                f"the ClusterStorageContainer {custom.name} is given the Secret's headers only as {HEADERS}"
            )
            remedy = "have its program read that, or let Slipway fetch"
            warnings.append(Problem(download.path, cause, remedy, warning=True))
        return theirs
    if custom.is_kserves_default:
        return ours
    if obstacle:
        cause = f"Slipway fetches this itself, since the ClusterStorageContainer {custom.name} {obstacle}"
        warnings.append(Problem(download.path, cause, "set storageContainerName to insist", warning=True))
        return ours
    return theirs


def _sends_headers(download: Download) -> bool:
    from_the_web = any(source.uri.startswith(("http://", "https://")) for source in download.sources)
    return from_the_web and HEADERS in download.access.env


def _why_only_ours_can(download: Download) -> str:
    """Why another program cannot do this download, or an empty string.

    KServe's controller reads these things out of Secrets for its initializer, and a planner cannot.
    """
    uris = [source.uri for source in download.sources]
    if not download.access.bucket and any(uri.startswith(BUCKET_PLACEHOLDER) for uri in uris):
        return "would not be told the bucket"
    if _sends_headers(download):
        return "would not send the Secret's headers"
    return ""


def _meant_for_the_hub(uris: Sequence[str], path: FieldPath, observed: Observed) -> Iterator[Problem]:
    for uri in uris:
        found = _HUB_MODEL.fullmatch(uri)
        if found and (found["site"] or observed.backend.has_control_plane):
            cause = "is a model's web page" if found["site"] else "is a path, which only a local run can read"
            yield Problem(path, cause, f"for Hugging Face, write hf://{found['model']}", warning=True)


def _check_schemes(uris: Sequence[str], path: FieldPath) -> None:
    for uri in uris:
        if not has_known_scheme(uri):
            scheme = uri.partition("://")[0]
            remedy = f"use pvc, {', '.join(SCHEMES)}, or add a ClusterStorageContainer for it"
            raise BlockedError(path, f"the scheme {quoted(scheme)} is not supported", remedy)


def add_fetcher(
    pod: ModelPod, download: Download, fetcher: Fetcher, user: int | None, observed: Observed
) -> None:
    """Add the init container and its volumes. `user` is the UID that the service asks for, if any."""
    arguments = []
    mounts: list[Json] = []
    for source in download.sources:
        arguments += [_argument(source.uri, download, fetcher), literal(source.mount_path)]
        volume = pod.add_volume(MODEL_VOLUME, {"emptyDir": {}})
        mounts.append({"name": volume, "mountPath": source.mount_path})
        pod.mount(volume, source.mount_path)
    for mount_path, (stem, volume_source) in download.access.volumes.items():
        mounts.append(
            {"name": pod.add_volume(stem, volume_source), "mountPath": mount_path, "readOnly": True}
        )
    taken = {mount["mountPath"] for mount in mounts}
    mounts += [mount for mount in download.access.mounts if mount["mountPath"] not in taken]
    container: Json = {
        "name": INITIALIZER,
        "image": observed.settings.storage_image,
        "imagePullPolicy": "IfNotPresent",
        "args": arguments,
        "env": _environment(download.access, fetcher),
        "volumeMounts": mounts,
        "resources": _RESOURCES,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if fetcher.is_ours:
        container["command"] = ["python", "-m", "slipway.storage"]
    fields = {key: value for key, value in fetcher.fields.items() if key not in ("name", "args")}
    container = merge_container(container, fields)
    container["securityContext"] = _security_context(pod, fetcher, user, observed)
    pod.add_init_container(container)


def add_unpacker(pod: ModelPod, written: str, mount_path: str, path: FieldPath, observed: Observed) -> None:
    """In the fetcher's place, unpack a model that `slipway serve` has sent in Secrets."""
    reference = ArchiveReference.parse(written)
    if reference is None or reference.uri:
        raise BlockedError(path, "names no archive in Secrets", "let `slipway serve --cluster` write it")
    volume = pod.add_volume(MODEL_VOLUME, {"emptyDir": {}})
    pod.mount(volume, mount_path)
    pod.spec["volumes"].append(archives.archive_volume(reference))
    container = {
        "name": INITIALIZER,
        "image": observed.settings.storage_image,
        "imagePullPolicy": "IfNotPresent",
        "resources": _RESOURCES,
        "securityContext": _security_context(pod, Fetcher({}, is_ours=True), None, observed),
    }
    pod.add_init_container(container | archives.unpacker(reference, volume))


def _argument(uri: str, download: Download, fetcher: Fetcher) -> str:
    """The source as the program's argument. Only our own program understands the bucket placeholder."""
    if uri == FROM_SECRET:
        return uri
    if fetcher.is_ours or not uri.startswith(BUCKET_PLACEHOLDER):
        return literal(uri)
    path = literal(uri.removeprefix(BUCKET_PLACEHOLDER))
    if download.access.bucket:
        return f"s3://{literal(download.access.bucket)}/{path}"
    if "AWS_S3_BUCKET" in download.access.env:
        return f"s3://$(AWS_S3_BUCKET)/{path}"
    raise BlockedError(
        download.path,
        "its ClusterStorageContainer needs the bucket's name, which only a Secret holds",
        "set storage.parameters.bucket, or remove storageContainerName",
    )


def _environment(access: FetcherAccess, fetcher: Fetcher) -> list[Json]:
    env = dict(access.env)
    if not fetcher.is_ours and "AWS_S3_ENDPOINT" in env and "AWS_ENDPOINT_URL" not in env:
        # A data connection's name for it is not the one that AWS's libraries read.
        env["AWS_ENDPOINT_URL"] = env["AWS_S3_ENDPOINT"] | {"name": "AWS_ENDPOINT_URL"}
    if fetcher.is_ours and (origins := access.origins()):
        env[ORIGINS] = {"name": ORIGINS, "value": json.dumps(origins, separators=(",", ":"))}
    return list(env.values())


def _security_context(pod: ModelPod, fetcher: Fetcher, user: int | None, observed: Observed) -> Json:
    if fetcher.is_ours:
        defaults = restricted() | {"readOnlyRootFilesystem": True}
    elif assigns_users(observed.lookup):
        defaults = restricted()
    else:
        defaults = restricted(_OTHER_IMAGES_USER)
    written = dict(fetcher.fields.get("securityContext", {}))
    if user is not None:
        written["runAsUser"] = user
    return under_the_users_choices(defaults, written, pod.spec)


def asked_user(service: InferenceService) -> int | None:
    """The UID that an annotation asks the init container to run as.

    Istio's CNI plugin gives an init container a network only under its proxy's UID.
    """
    text = service.annotations.get(INITIALIZER_UID)
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) >= 2**31:
        path = ("metadata", "annotations", INITIALIZER_UID)
        raise BlockedError(path, f"{quoted(text)} is not a user's number", "write one, such as '1337'")
    return int(text)
