"""Chooses the module that reads a URI. Each is imported on use, since its library takes time to load."""

import re
from contextlib import AsyncExitStack
from pathlib import Path
from typing import assert_never
from urllib.parse import urlsplit

from slipway.storage.errors import FetchError
from slipway.storage.schemes import BUCKET_PLACEHOLDER, SCHEMES, SourceKind
from slipway.storage.settings import Env
from slipway.storage.snapshot import Snapshot

_SCHEME_LIST = ", ".join(f"{scheme}://" for scheme in SCHEMES)
_REMEDY = f"use {_SCHEME_LIST} or an Azure Blob URL, or add a ClusterStorageContainer"
_AZURE_HOST = re.compile(
    r"\.(blob|file)\.(core\.windows\.net|core\.usgovcloudapi\.net|core\.chinacloudapi\.cn|storage\.azure\.net)$"
)


async def locate(source: str, folder: Path, env: Env, connections: AsyncExitStack) -> Snapshot:
    """Find the files at `source`, without fetching them yet.

    The snapshot can be filled until `connections` is closed.
    """
    kind = kind_of(source)
    match kind:
        case SourceKind.FILE:
            from slipway.storage import files

            return files.locate(Path(source.removeprefix("file://")), folder, env)
        case SourceKind.CONNECTION:
            from slipway.storage import buckets, s3

            return await buckets.locate(
                s3.from_connection(source.removeprefix(BUCKET_PLACEHOLDER), env), env, connections
            )
        case SourceKind.S3:
            from slipway.storage import buckets, s3

            return await buckets.locate(s3.from_uri(source, env), env, connections)
        case SourceKind.GCS:
            from slipway.storage import buckets, gcs

            return await buckets.locate(gcs.from_uri(source, env), env, connections)
        case SourceKind.AZURE:
            from slipway.storage import azure, buckets

            return await buckets.locate(azure.from_uri(source, env), env, connections)
        case SourceKind.HUB:
            from slipway.storage import hub, web_client

            return await hub.locate(source, env, web_client.connect(env, connections))
        case SourceKind.IMAGE:
            from slipway.storage import images, web_client

            return await images.locate(source, env, web_client.connect(env, connections))
        case SourceKind.WEB:
            from slipway.storage import web, web_client

            return await web.locate(source, env, web_client.connect(env, connections))
        case _:
            assert_never(kind)


def kind_of(source: str) -> SourceKind:
    """Raises FetchError for a source that cannot be fetched."""
    scheme, separator, _ = source.partition("://")
    if not separator:
        return SourceKind.FILE
    if source.startswith(BUCKET_PLACEHOLDER):
        return SourceKind.CONNECTION
    if scheme in ("hdfs", "webhdfs"):
        raise FetchError(f"HDFS is not supported; {_REMEDY}")
    if scheme not in SCHEMES:
        raise FetchError(f"the scheme {scheme}:// is unknown; {_REMEDY}")
    if SCHEMES[scheme] is SourceKind.WEB:
        return _kind_of_url(source)
    return SCHEMES[scheme]


def _kind_of_url(source: str) -> SourceKind:
    try:
        url = urlsplit(source)
        valid = bool(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise FetchError("it is not a valid URL; write it as https://HOST[:PORT]/PATH")
    if azure := _AZURE_HOST.search(url.hostname or ""):
        if azure[1] == "file":
            raise FetchError("Azure Files is not supported; mount the share as a claim and use pvc://")
        return SourceKind.AZURE
    if url.path.rstrip("/").endswith(".git"):
        raise FetchError("git repositories are not supported; use hf://, or the URL of an archive")
    return SourceKind.WEB
