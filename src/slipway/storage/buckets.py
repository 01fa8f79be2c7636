"""Lists and reads an object store through obstore, whichever cloud it is."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from slipway.storage.errors import CHANGED, FetchError, RefusedError, TransientError, UntrustedError
from slipway.storage.names import Patterns, safe_name
from slipway.storage.obstore_errors import STORE_ERRORS, cannot_open, http_status, translate
from slipway.storage.settings import Env, flag, private_authorities
from slipway.storage.snapshot import Snapshot
from slipway.storage.transfer import CHUNK, STREAMS, RemoteFile, snapshot_of

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

RETRIES: RetryConfig = {
    "max_retries": 5,
    "retry_timeout": timedelta(seconds=20),
    "backoff": {"init_backoff": timedelta(milliseconds=200), "max_backoff": timedelta(seconds=4), "base": 2},
}


@dataclass(frozen=True)
class Location:
    """A path in a bucket, and how to connect to it. s3.py, gcs.py and azure.py each make one from a URI."""

    endpoint: str
    bucket: str
    key: str
    # Opens the bucket for signed requests (True) or anonymous ones.
    open: Callable[[bool], ObjectStore]
    # Whether to sign. None: no credentials are set, but the machine may have an identity.
    signed: bool | None
    # The settings to name when access is refused.
    credentials: str
    # Like `open`, but in plain HTTP through a proxy, whose URL is the first argument. See tls_relay.py.
    open_through: Callable[[str, bool], ObjectStore] | None = None
    # Whether an object's `Content-Encoding: gzip` is undone, as this store's own clients do.
    decodes_gzip: bool = False
    # The data connection, in words, that holds the endpoint, the bucket and the region. Empty if none does.
    origin: str = ""


def split_uri(uri: str) -> tuple[str, str]:
    """The bucket and the key. Not urlsplit, because a key may hold "?" and "#"."""
    scheme, _, rest = uri.partition("://")
    bucket, _, key = rest.partition("/")
    if not re.fullmatch(r"[\w.:-]+", bucket):
        raise FetchError(f"it names no valid bucket; write it as {scheme}://BUCKET/PATH")
    return bucket, key


def client_options(endpoint: str, env: Env) -> ClientConfig:
    # The overall timeout covers a response's body, so the default would cut off every large range.
    options: ClientConfig = {"timeout": "7d", "read_timeout": "60s"}
    options["allow_http"] = endpoint.startswith("http://")
    if not options["allow_http"] and (bundle := private_authorities(env)):
        options["root_certificate"] = bundle
    return options


async def locate(location: Location, env: Env, connections: AsyncExitStack) -> Snapshot:
    """List the objects at `location`. If only OpenSSL trusts the server, go through tls_relay.py."""
    try:
        return await _snapshot(location, env)
    except UntrustedError as refusal:
        if not private_authorities(env):
            raise
        if not location.open_through:
            raise UntrustedError(
                f"{location.endpoint} has a certificate that the CA bundle does not vouch for, or one "
                "that is its own CA; give the server a certificate that a CA in the bundle has signed"
            ) from refusal
    # Imported late, since few fetches need a web server.
    from slipway.storage import tls_relay

    relay = await tls_relay.start(location.endpoint, env, connections)
    return await _snapshot(replace(location, open=partial(location.open_through, relay)), env)


async def _snapshot(location: Location, env: Env) -> Snapshot:
    try:
        return await _Bucket(location, signed=bool(location.signed)).snapshot(env)
    except RefusedError as refusal:
        if location.signed is not None or flag(env, "AWS_EC2_METADATA_DISABLED"):
            raise
        # The machine's identity is tried second, so that a public model never waits for a metadata service.
        try:
            return await _Bucket(location, signed=True).snapshot(env)
        except (RefusedError, TransientError):
            raise refusal from None


class _Bucket:
    def __init__(self, location: Location, *, signed: bool) -> None:
        self._location = location
        self._signed = signed
        self._gzipped: set[str] = set()
        try:
            self._store = location.open(signed)
        except STORE_ERRORS as error:
            raise cannot_open(error, location.credentials) from error

    async def snapshot(self, env: Env) -> Snapshot:
        location = self._location
        try:
            objects = await self._find(safe_name(location.key.lstrip("/")), Patterns.from_env(env))
        except STORE_ERRORS as error:
            raise self._explain(error) from error
        if not objects:
            raise FetchError(
                f"bucket {location.bucket!r} at {location.endpoint} has nothing at {location.key!r}; "
                "check the path, and that the model was uploaded"
            )
        files = [self._file(name, meta) for name, meta in objects.items()]
        return snapshot_of(f"{location.endpoint}/{location.bucket}/{location.key}", files, self._gzipped)

    async def _find(self, key: str, patterns: Patterns) -> dict[str, ObjectMeta]:
        """The object at `key`, or else the objects below it, by their names in the model's folder."""
        exact = await self._head(key) if key and not self._location.key.endswith("/") else None
        # An empty object may be only a marker for the folder of that name.
        if exact and exact["size"]:
            return {PurePosixPath(key).name: exact}
        prefix = f"{key}/" if key else ""
        listed = {
            meta["path"].removeprefix(prefix): meta
            async for page in self._store.list(key or None, chunk_size=1000)
            for meta in page
            if meta["path"].startswith(prefix)
        }
        for marker in await self._folder_markers(listed):
            del listed[marker]
        if exact and not listed:
            return {PurePosixPath(key).name: exact}
        return {name: listed[name] for name in patterns.select(list(listed))}

    async def _folder_markers(self, listed: dict[str, ObjectMeta]) -> list[str]:
        """obstore lists the marker "logs/" as an empty object "logs". Only asking for it tells them apart."""
        folders = {str(parent) for name in listed for parent in PurePosixPath(name).parents}
        empty = [name for name, meta in listed.items() if not meta["size"]]
        limit = asyncio.Semaphore(STREAMS)

        async def is_marker(name: str) -> bool:
            async with limit:
                return name in folders or not await self._head(listed[name]["path"])

        are_markers = await asyncio.gather(*map(is_marker, empty))
        return [name for name, marker in zip(empty, are_markers, strict=True) if marker]

    async def _head(self, key: str) -> ObjectMeta | None:
        try:
            return await self._store.head_async(key)
        except STORE_ERRORS as error:
            # Policies often cover only "key/*". If the refusal is real, the listing gets it with a reason.
            if 400 <= http_status(error) < 500:
                return None
            raise

    def _file(self, name: str, listed: ObjectMeta) -> RemoteFile:
        tags: set[str | None] = set()

        async def read(span: range | None) -> AsyncGenerator[memoryview, None]:
            options: GetOptions = {"range": (span.start, span.stop)} if span else {}
            try:
                response = await self._store.get_async(listed["path"], options=options)
                # Ranges of two versions of an object would make a file that is neither.
                tags.add(response.meta["e_tag"])
                if len(tags) > 1 or response.meta["size"] != listed["size"]:
                    raise FetchError(f"{name} {CHANGED}")
                if self._location.decodes_gzip and response.attributes.get("Content-Encoding") == "gzip":
                    self._gzipped.add(name)
                async for chunk in response.stream(min_chunk_size=CHUNK):
                    yield memoryview(chunk)
            except FileNotFoundError as error:
                raise FetchError(f"{name} {CHANGED}") from error
            except STORE_ERRORS as error:
                raise self._explain(error) from error

        return RemoteFile(name, listed["size"], listed["e_tag"] or str(listed["last_modified"]), read)

    def _explain(self, error: Exception) -> FetchError:
        location = self._location
        return translate(
            error,
            endpoint=location.endpoint,
            bucket=location.bucket,
            signed=self._signed,
            credentials=location.credentials,
            origin=location.origin,
        )
