"""The Secrets that go with a workload: its packed folder, and its secret variables.

They carry a label by which backends/attachments.py knows to make the workloads their owners.
"""

import base64
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from slipway.api.run_annotations import (
    ARCHIVE_TYPE,
    ATTACHED_LABEL,
    PART_KEY,
    STAGED_SUFFIX,
    ArchiveReference,
)
from slipway.errors import UserError
from slipway.kube.objects import SECRET, Json
from slipway.manifests.reader import Document
from slipway.storage.schemes import SourceKind

if TYPE_CHECKING:
    from slipway.submission.archive import Archive

# A Secret may hold 1 MiB.
_PART_BYTES = 1000 * 1024
_NO_FILE = "<command line>"
_BUCKETS = (SourceKind.S3, SourceKind.GCS, SourceKind.AZURE)


def generated(manifest: Json) -> Document:
    """A manifest that comes from no file."""
    return Document(_NO_FILE, manifest, {(): 0})


def is_generated(document: Document) -> bool:
    return document.file == _NO_FILE


def is_attached(manifest: Json) -> bool:
    return manifest["kind"] == SECRET.kind and ATTACHED_LABEL in manifest["metadata"].get("labels", {})


def attached_secret(name: str, data: Mapping[str, bytes], **fields: object) -> Json:
    return {
        "apiVersion": SECRET.api_version,
        "kind": SECRET.kind,
        "metadata": {"name": name, "labels": {ATTACHED_LABEL: "true"}},
        **fields,
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def in_secrets(archive: "Archive") -> tuple[ArchiveReference, list[Json]]:
    """Cut the archive into Secrets, and close its file."""
    with archive.file as file:
        file.seek(0)
        parts = list(iter(partial(file.read, _PART_BYTES), b""))
    reference = ArchiveReference(archive.digest, len(parts))
    return reference, [
        attached_secret(name, {PART_KEY: part}, type=ARCHIVE_TYPE, immutable=True)
        for name, part in zip(reference.secret_names, parts, strict=True)
    ]


def check_stage(stage: str) -> None:
    # Imported late, since few runs need the fetcher's modules.
    from slipway.storage.errors import FetchError
    from slipway.storage.sources import kind_of

    try:
        is_bucket = kind_of(stage) in _BUCKETS
    except FetchError:
        is_bucket = False
    # The URI is not quoted, and is not allowed into an annotation, if it may hold a login or a signature.
    if not is_bucket or not stage.isprintable() or set(stage) & set("@?$"):
        raise UserError("--stage: write s3://BUCKET/PATH, gs://BUCKET/PATH or a plain Azure Blob URL")


def in_bucket(archive: "Archive", stage: str) -> ArchiveReference:
    """Where the archive will lie once it is staged."""
    return ArchiveReference(archive.digest, uri=f"{stage.rstrip('/')}/{archive.digest}{STAGED_SUFFIX}")
