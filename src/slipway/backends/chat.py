"""Talks to a served model: through the API server, with nothing exposed, or at a local run's address."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec

from slipway import __version__
from slipway.backends.base import Opener
from slipway.backends.callers import request_token
from slipway.backends.server_sent_events import event_data
from slipway.backends.service_facts import facts_of
from slipway.client.client import STREAM, ApiError, Client, error_from, group_path, read_short
from slipway.errors import UserError
from slipway.kube.objects import SERVICE, Json, Record, Workload
from slipway.serving.workloads import entry_of
from slipway.traffic.table import TOKEN_HEADER

# vLLM serves OpenAI's routes under the first prefix, and KServe under the second.
_PREFIXES = ("/v1", "/openai/v1")
_NO_SUCH_ROUTE = (*range(300, 400), 400, 404, 405)
_KEY_THROUGH_PROXY = (
    "the model refuses the API key. Either it is wrong, or the model reads only the Authorization header, as"
    " vLLM does, which the API server's proxy removes; ask such a model at its own address, or through"
    " `kubectl port-forward`"
)
_REFUSED_TOKEN = "the token is refused; if it is right, the model itself lacks its API key"


class KeyNeededError(ApiError):
    """The model asks for an API key, and was sent none."""

    def __init__(self) -> None:
        super().__init__(403, "the model asks for an API key")


class EmbeddingModelError(UserError):
    """The model makes embeddings, so there is no chatting with it."""

    def __init__(self, model: str, route: str) -> None:
        super().__init__(f"{model} is an embedding model, which writes no text; send it a POST at {route}")
        self.model = model
        self.route = route


class _Model(Record, frozen=True):
    id: str
    owned_by: str | None = msgspec.field(default=None, name="owned_by")
    # Only slipway-transformers says this.
    task: str = ""


class _Models(Record, frozen=True):
    data: tuple[_Model, ...] = ()


class _Delta(Record, frozen=True):
    content: str | None = None


class _Choice(Record, frozen=True):
    delta: _Delta = _Delta()


class _Chunk(Record, frozen=True):
    choices: tuple[_Choice, ...] = ()
    error: Json | str | None = None


@dataclass(frozen=True)
class ProxiedModel:
    """A model on a cluster, reached through the API server's service proxy with the user's own login."""

    client: Client
    workload: Workload
    # One that the user chose. Otherwise a protected model is sent a short-lived one of its callers' account.
    token: str = ""

    @asynccontextmanager
    async def open(self, path: str, body: Json | None, api_key: str) -> AsyncIterator[aiohttp.ClientResponse]:
        namespace = self.workload.metadata.namespace
        has_tls = self.workload.status.get("address", {}).get("url", "").startswith("https:")
        entry = f"https:{entry_of(self.workload)}" if has_tls else entry_of(self.workload)
        proxy = f"{group_path(SERVICE.api_version)}/namespaces/{namespace}/services/{entry}/proxy"
        headers = {"X-Api-Key": api_key} if api_key else {}
        is_protected = facts_of(self.workload).protected
        if is_protected:
            # A new one each time, since it is checked again after a long wait for a model that wakes.
            headers[TOKEN_HEADER] = self.token or await request_token(self.client, self.workload)
        try:
            async with self.client.open(
                "POST" if body else "GET",
                proxy + path,
                body=body,
                more_headers=headers,
                limits=STREAM,
                waits_out_errors=False,
            ) as response:
                yield response
        except ApiError as error:
            if error.status != 401:
                raise
            # The refusal is the model's only if the API server still accepts our login. This raises if not.
            await self.client.request("GET", "/api", msgspec.Raw)
            if is_protected and self.token:
                raise ApiError(403, _REFUSED_TOKEN) from None
            if api_key:
                raise ApiError(403, _KEY_THROUGH_PROXY) from None
            raise KeyNeededError from None


def direct_session() -> aiohttp.ClientSession:
    """Return the connections for `open_direct`."""
    # No cookies: one that a model's server set for one caller would be sent for the next.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"slipway/{__version__}"},
        timeout=STREAM,
    )


@asynccontextmanager
async def open_direct(
    session: aiohttp.ClientSession, url: str, path: str, body: Json | None, api_key: str, *, token: str = ""
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a request to a model at its own address. Bound to a session and a URL, this is an `Opener`."""
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    if token:
        headers[TOKEN_HEADER] = token
    if token and api_key:
        # The gateway removes Authorization.
        headers["X-Api-Key"] = api_key
    # A redirect would take the token elsewhere.
    async with session.request(
        "POST" if body else "GET", url + path, json=body, headers=headers, allow_redirects=not token
    ) as response:
        if response.status == 401 and api_key:
            raise ApiError(403, "the model refuses the API key")
        if response.status == 401:
            raise KeyNeededError
        if response.status >= 300:
            raise error_from(response.status, await read_short(response))
        yield response


def checked_key(given: str, what: str = "API key") -> str:
    key = given.strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"the {what} has a character that a header cannot carry")
    return key


async def discover(opener: Opener, name: str, api_key: str = "") -> tuple[str, str]:
    """Return the prefix of OpenAI's routes, and the name by which the server knows its model."""
    for prefix in _PREFIXES:
        if models := await _list_models(opener, prefix, api_key):
            model = next((model for model in models if model.id == name), models[0])
            if model.task == "embed":
                raise EmbeddingModelError(model.id, f"{prefix}/embeddings")
            if model.owned_by == "llamacpp":
                await _try_key_on_llama_cpp(opener, api_key)
            return prefix, model.id
    raise UserError(f"{name} does not have OpenAI's routes, so there is nothing to chat with")


async def _try_key_on_llama_cpp(opener: Opener, api_key: str) -> None:
    """llama.cpp lists its models for anyone, so another route must show whether it wants a key."""
    try:
        async with opener("/props", None, api_key):
            pass
    except ApiError as error:
        if error.status not in _NO_SUCH_ROUTE:
            raise


async def _list_models(opener: Opener, prefix: str, api_key: str) -> list[_Model]:
    """Return nothing if OpenAI's routes are not under this prefix."""
    try:
        async with opener(f"{prefix}/models", None, api_key) as response:
            listing = msgspec.json.decode(await read_short(response), type=_Models)
    except msgspec.DecodeError:
        return []
    except ApiError as error:
        if error.status not in _NO_SUCH_ROUTE:
            raise
        return []
    return list(listing.data)


async def answer(opener: Opener, prefix: str, body: Json, api_key: str) -> AsyncIterator[str]:
    """Send a chat request that asks for a stream, and yield the answer piece by piece."""
    async with opener(f"{prefix}/chat/completions", body, api_key) as response:
        async for data in event_data(response.content.iter_any()):
            if data.strip() in ("", "[DONE]"):
                continue
            chunk = msgspec.json.decode(data, type=_Chunk)
            if chunk.error:
                raise error_from(500, data.encode())
            yield "".join(choice.delta.content or "" for choice in chunk.choices)
