"""Chooses the module that reads a URI. Each is imported on use, since its library takes time to load."""

import re
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

from slipway.storage.errors import FetchError
from slipway.storage.settings import Env
from slipway.storage.snapshot import Snapshot

# What KServe puts before `storage.path`.
PLACEHOLDER = "<scheme-placeholder>://"

_SUPPORTED = "use s3://, gs://, hf://, oci://, http(s)://, file:// or an Azure Blob URL"
_AZURE_HOST = re.compile(
    r"\.(blob|file)\.(core\.windows\.net|core\.usgovcloudapi\.net|core\.chinacloudapi\.cn|storage\.azure\.net)$"
)


async def locate(source: str, folder: Path, env: Env, connections: AsyncExitStack) -> Snapshot:
    """The snapshot can be filled until `connections` is closed."""
    match kind_of(source):
        case "file":
            from slipway.storage import files

            return files.locate(Path(source.removeprefix("file://")), folder, env)
        case "storage":
            from slipway.storage import buckets, s3

            return await buckets.locate(
                s3.from_connection(source.removeprefix(PLACEHOLDER), env), env, connections
            )
        case "s3":
            from slipway.storage import buckets, s3

            return await buckets.locate(s3.from_uri(source, env), env, connections)
        case "gs":
            from slipway.storage import buckets, gcs

            return await buckets.locate(gcs.from_uri(source, env), env, connections)
        case "azure":
            from slipway.storage import azure, buckets

            return await buckets.locate(azure.from_uri(source, env), env, connections)
        case "hf":
            from slipway.storage import hub, web_client

            return await hub.locate(source, env, web_client.connect(env, connections))
        case "oci":
            from slipway.storage import images, web_client

            return await images.locate(source, env, web_client.connect(env, connections))
        case _:
            from slipway.storage import web, web_client

            return await web.locate(source, env, web_client.connect(env, connections))


def kind_of(source: str) -> str:
    scheme, separator, _ = source.partition("://")
    if not separator:
        return "file"
    if source.startswith(PLACEHOLDER):
        return "storage"
    match scheme:
        case "file" | "s3" | "gs" | "hf" | "oci":
            return scheme
        case "oci+native":
            return "oci"
        case "http" | "https":
            return _kind_of_url(source)
        case "hdfs" | "webhdfs":
            raise FetchError(f"HDFS is not supported; {_SUPPORTED}, or add a ClusterStorageContainer")
    raise FetchError(f"the scheme {scheme}:// is unknown; {_SUPPORTED}, or add a ClusterStorageContainer")


def _kind_of_url(source: str) -> str:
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
        return "azure"
    if url.path.rstrip("/").endswith(".git"):
        raise FetchError("git repositories are not supported; use hf://, or the URL of an archive")
    return "web"
