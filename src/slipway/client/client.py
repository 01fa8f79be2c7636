"""A thin client for the Kubernetes API."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from slipway import __version__
from slipway.client.credentials import Credentials, Login
from slipway.client.large_bodies import LargeBodies, ReplyTooLargeError
from slipway.client.paging import ListMetadata, PageLimit, decode_page
from slipway.client.proxies import connector_for, is_socks
from slipway.kube.decoding import decode_json, decode_object, is_object
from slipway.kube.objects import Json, Metadata, Record, Resource

log = logging.getLogger(__name__)

T = TypeVar("T")

FIELD_MANAGER = "slipway"
# For the metadata of an apply that may create an object, but not change one: no object has this version.
ONLY_IF_ABSENT = {"resourceVersion": "1"}
_STRICT = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}
# What one connection reads ahead, and writes at once.
_BUFFER_BYTES = 2**16
_MAX_RETRIES = 10
_MAX_SHORT_REPLY = 2**20
_MAX_RETRY_AFTER = 60
STREAM = aiohttp.ClientTimeout(total=None, sock_connect=10)
_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10)


class ApiError(Exception):
    """The API server refused a request. A status of 0 means that it did not answer at all."""

    def __init__(self, status: int, message: str, reason: str = "", details: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        # From Kubernetes's Status. Decide by these, since the message's wording may change.
        self.reason = reason
        self.details = details or {}


def status_of(error: BaseException) -> int | None:
    """The HTTP status of an ApiError, and None for any other error."""
    return error.status if isinstance(error, ApiError) else None


class Status(Record, frozen=True):
    """Kubernetes's Status object, as a watch sends it to report an error."""

    code: int = 500
    message: str = ""
    reason: str = ""


class _Body(aiohttp.BytesPayload):
    """Asks the guard again once there is a connection: the process may have been frozen while it waited."""

    def __init__(self, data: bytes, guard: Callable[[], None] | None) -> None:
        super().__init__(data)
        self._guard = guard

    async def write(self, writer: AbstractStreamWriter) -> None:
        # For as long as it lives, a TLS connection keeps a buffer as large as its largest write.
        for start in range(0, len(self._value), _BUFFER_BYTES):
            if self._guard:
                self._guard()
            await writer.write(self._value[start : start + _BUFFER_BYTES])

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        await self.write(writer)


def path_of(resource: Resource, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
    steps = _collection_path(resource, namespace), quote(name, safe=""), subresource
    return "/".join(filter(None, steps))


@lru_cache(maxsize=1024)
def _collection_path(resource: Resource, namespace: str | None) -> str:
    scope = ["namespaces", namespace] if namespace and resource.namespaced else []
    steps = [quote(step, safe="") for step in (*scope, resource.plural) if step]
    return "/".join([group_path(resource.api_version), *steps])


def group_path(api_version: str) -> str:
    root = "apis" if "/" in api_version else "api"
    return f"/{root}/{quote(api_version)}"


class Client:
    """Sends requests to one API server as one user. It renews credentials, and retries when told to."""

    def __init__(self, login: Login, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self.credentials = credentials
        self.on_response: Callable[[str, int], None] = lambda method, status: None
        self._login = login
        self._session = session
        self._loaded_at = time.monotonic()
        self._reloading = asyncio.Lock()
        self._large_bodies = LargeBodies()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str | int] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        more_headers: Mapping[str, str] | None = None,
        limits: aiohttp.ClientTimeout = _TIMEOUT,
        guard: Callable[[], None] | None = None,
        waits_out_errors: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. `guard` runs just before each try, and may raise to stop it.

        `body` is sent as JSON, and bytes are taken to be JSON already.
        Without `waits_out_errors`, a 5xx is final even with Retry-After, as suits a model behind the proxy.
        """
        data = _encoded(body)
        reloaded = False
        try:
            for retries_left in range(_MAX_RETRIES, -1, -1):
                if time.monotonic() - self._loaded_at > self.credentials.good_for:
                    await self._reload(self.credentials)
                used = self.credentials
                headers = _headers(used, content_type, more_headers or {})
                if guard:
                    guard()
                async with self._session.request(
                    method,
                    URL(used.server + path, encoded=True).with_query(params),
                    data=_Body(data, guard) if data else None,
                    headers=headers,
                    timeout=limits,
                    ssl=used.tls,
                    proxy=None if used.proxy and is_socks(used.proxy) else used.proxy,
                    # A model behind the service proxy could aim our credentials at any path of the API.
                    allow_redirects=False,
                ) as response:
                    self._report(method, response)
                    if response.status < 300:
                        yield response
                        return
                    error = error_from(response.status, await read_short(response))
                    pause = _retry_after(response) if waits_out_errors or response.status < 500 else None
                if retries_left and error.status == 401 and not reloaded:
                    reloaded = True
                    await self._reload(used)
                elif retries_left and pause is not None:
                    await asyncio.sleep(pause)
                else:
                    raise error
        except (aiohttp.ClientError, TimeoutError) as error:
            if guard:
                guard()
            self.on_response(method, 0)
            raise ApiError(0, f"no answer from {_route(self.credentials)}: {_cause(error)}") from None

    async def open_websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        """Return an open WebSocket, which the caller must close."""
        target = f"{path}?{urlencode(query, errors='surrogateescape')}"
        try:
            return await self._upgrade(target, protocol)
        except ApiError as refusal:
            if not refusal.status:
                raise
        # aiohttp drops the body of a refusal. A plain request fetches its words, and renews credentials.
        try:
            await self.request("GET", path, msgspec.Raw, params=dict(query))
        except ApiError as error:
            # With the right to do it, and a pod to do it in, all that is wrong is the missing upgrade.
            if error.status != 400:
                raise
        return await self._upgrade(target, protocol)

    async def _upgrade(self, target: str, protocol: str) -> aiohttp.ClientWebSocketResponse:
        used = self.credentials
        try:
            return await self._session.ws_connect(
                URL(used.server + target, encoded=True),
                protocols=[protocol],
                headers=_headers(used, "application/json", {}),
                ssl=used.tls,
                proxy=None if used.proxy and is_socks(used.proxy) else used.proxy,
            )
        except aiohttp.WSServerHandshakeError as error:
            cause = f"{_route(used)} refuses a WebSocket with {protocol} (HTTP {error.status})"
            raise ApiError(error.status, cause) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"no answer from {_route(used)}: {_cause(error)}") from None

    def _report(self, method: str, response: aiohttp.ClientResponse) -> None:
        self.on_response(method, response.status)
        if log.isEnabledFor(logging.DEBUG):
            log.debug(
                "request", extra={"method": method, "url": response.url.path_qs, "code": response.status}
            )

    async def _reload(self, stale: Credentials) -> None:
        async with self._reloading:
            if self.credentials is stale:
                self.credentials = await self._login.load()
                self._loaded_at = time.monotonic()

    async def request(self, method: str, path: str, into: type[T], *, body: Any = None, **options: Any) -> T:
        body = _encoded(body)
        async with (
            self._large_bodies.turn_to_send(body),
            self.open(method, path, body=body, **options) as response,
        ):
            data = await self._large_bodies.read(response)
        return decode_object(data, into) if is_object(into) else decode_json(data, into)

    async def get(self, path: str, into: type[T]) -> T | None:
        """Return None if there is no such object."""
        try:
            return await self.request("GET", path, into)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_all(
        self,
        path: str,
        into: type[T],
        selectors: Mapping[str, str],
        keep: Callable[[T], T | None] = lambda item: item,
    ) -> tuple[list[T], str]:
        """Return every match, and the version of the store that they were read from.

        `keep` gets each object as it arrives, and returns what to keep of it, if anything.
        """
        items: list[T] = []
        limit = PageLimit()
        params: dict[str, str | int] = dict(selectors)

        async def read_page() -> ListMetadata:
            async with self.open("GET", path, params=params | {"limit": limit.objects}) as response:
                data = await self._large_bodies.read(response, limit.max_bytes)
            metadata, count, records = decode_page(data, into)
            items.extend(item for item in map(keep, records) if item is not None)
            limit.note_read(count, len(data))
            return metadata

        while True:
            try:
                metadata = await read_page()
            except ReplyTooLargeError:
                limit.note_dropped()
                continue
            if not metadata.token:
                return items, metadata.resource_version
            params["continue"] = metadata.token

    def create(
        self, resource: Resource, manifest: Json, into: type[T], **options: Any
    ) -> Coroutine[Any, Any, T]:
        """It keeps only the manifest's text while it waits, which may be a thirtieth of the size."""
        path = path_of(resource, manifest["metadata"].get("namespace"))
        params = _STRICT | options.pop("params", {})
        return self.request("POST", path, into, body=_encoded(manifest), params=params, **options)

    async def apply(self, resource: Resource, manifest: Json, into: type[T], **options: Any) -> T:
        path = path_of(resource, manifest["metadata"].get("namespace"), manifest["metadata"]["name"])
        params = _STRICT | {"force": "true"} | options.pop("params", {})
        content_type = "application/apply-patch+yaml"
        return await self.request(
            "PATCH", path, into, body=manifest, params=params, content_type=content_type, **options
        )

    async def amend(
        self,
        resource: Resource,
        seen: Metadata,
        change: Json,
        into: type[T],
        subresource: str = "",
        **options: Any,
    ) -> T:
        """Make one change by JSON patch. The server refuses it if the object has changed since `seen`."""
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.resource_version},
            change,
        ]
        path = path_of(resource, seen.namespace, seen.name, subresource)
        content_type = "application/json-patch+json"
        return await self.request(
            "PATCH", path, into, body=patch, params=_STRICT, content_type=content_type, **options
        )

    async def delete(self, path: str, uid: str, *, dry_run: bool = False, **options: Any) -> None:
        """Delete that very object. It is no error if it has gone, or another has taken its name."""
        body: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if dry_run:
            # The server ignores the query of a deletion that has a body.
            body["dryRun"] = ["All"]
        try:
            await self.request("DELETE", path, msgspec.Raw, body=body, **options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


@asynccontextmanager
async def connect(login: Login) -> AsyncIterator[Client]:
    credentials = await login.load()
    async with open_session(credentials, in_pod=login.in_pod) as session:
        yield Client(login, credentials, session)


def open_session(credentials: Credentials, *, in_pod: bool) -> aiohttp.ClientSession:
    """The connections to one API server, which the clients of several users may share."""
    headers = {"User-Agent": f"slipway/{__version__}"}
    if in_pod:
        # So near to the server, compressing a large list takes it longer than sending it.
        headers["Accept-Encoding"] = "identity"
    # No cookies: one that a model's server set for one caller would be sent for the next.
    return aiohttp.ClientSession(
        connector=connector_for(credentials.proxy),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=_BUFFER_BYTES,
    )


async def read_short(response: aiohttp.ClientResponse) -> bytes:
    """Read at most 1 MiB of a reply that should be small, but may come from someone else's model."""
    try:
        return await response.content.readexactly(_MAX_SHORT_REPLY)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def error_from(status: int, body: bytes) -> ApiError:
    """Read Kubernetes's Status, or the error of a model server behind its proxy."""
    try:
        answer = decode_json(body, Json)
        inner = answer.get("error", answer)
        message = inner.get("message") if isinstance(inner, dict) else inner
    except msgspec.DecodeError:
        answer = {}
        message = None
    message = message or f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    details = answer.get("details")
    return ApiError(
        status, str(message), str(answer.get("reason", "")), details if isinstance(details, dict) else None
    )


def _encoded(body: Any) -> bytes | None:
    return body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)


def _headers(credentials: Credentials, content_type: str, more: Mapping[str, str]) -> list[tuple[str, str]]:
    headers = [("Content-Type", content_type), *credentials.impersonation, *more.items()]
    if credentials.authorization:
        headers.append(("Authorization", credentials.authorization))
    return headers


def _route(credentials: Credentials) -> str:
    if credentials.proxy is None:
        return credentials.server
    return f"{credentials.server} through the proxy {credentials.proxy.with_user(None)}"


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # Its own words would quote the proxy's address, password and all.
        return f"the proxy says {error.status} {error.message}"
    # aiohttp's own words for this repeat the address twice, and show a Python object.
    if isinstance(error.__cause__, ConnectionRefusedError):
        return "it refuses the connection"
    return str(error) or "timed out"


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    if seconds.isdecimal() and (response.status == 429 or response.status >= 500):
        return min(int(seconds), _MAX_RETRY_AFTER)
    return 1 if response.status == 429 else None
