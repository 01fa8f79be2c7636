"""Talks to a served model: through the API server, with nothing exposed, or at a local run's address."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec

from slipway.client.client import STREAM, ApiError, Client, error_from, group_path, read_short
from slipway.errors import UserError
from slipway.kube.objects import SERVICE, Json, Record, Workload
from slipway.output.lines import lines_of
from slipway.serving.inference_service import entry_name

# Takes a path, a body, and the model's API key, which may be empty.
Opener = Callable[[str, Json | None, str], AbstractAsyncContextManager[aiohttp.ClientResponse]]

# vLLM's place for the routes, and KServe's.
_PREFIXES = ("/v1", "/openai/v1")
_NO_SUCH_ROUTE = (*range(300, 400), 400, 404, 405)
_KEY_THROUGH_PROXY = (
    "the model refuses the API key. Either it is wrong, or the model reads only the Authorization header, as"
    " vLLM does, which the API server's proxy removes; ask such a model at its own address, or through"
    " `kubectl port-forward`"
)


class KeyNeededError(ApiError):
    """The model asks for an API key, and was sent none."""

    def __init__(self) -> None:
        super().__init__(403, "the model asks for an API key")


class _Model(Record, frozen=True):
    id: str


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
    client: Client
    workload: Workload

    @asynccontextmanager
    async def open(self, path: str, body: Json | None, api_key: str) -> AsyncIterator[aiohttp.ClientResponse]:
        namespace = self.workload.metadata.namespace
        name = entry_name(self.workload)
        proxy = f"{group_path(SERVICE.api_version)}/namespaces/{namespace}/services/{name}:80/proxy"
        headers = {"X-Api-Key": api_key} if api_key else {}
        try:
            async with self.client.open(
                "POST" if body else "GET", proxy + path, body=body, more_headers=headers, limits=STREAM
            ) as response:
                yield response
        except ApiError as error:
            if error.status != 401:
                raise
            # The refusal is the model's only if the API server still accepts our login. This raises if not.
            await self.client.request("GET", "/api", msgspec.Raw)
            if api_key:
                raise ApiError(403, _KEY_THROUGH_PROXY) from None
            raise KeyNeededError from None


@asynccontextmanager
async def open_direct(
    session: aiohttp.ClientSession, url: str, path: str, body: Json | None, api_key: str
) -> AsyncIterator[aiohttp.ClientResponse]:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    async with session.request("POST" if body else "GET", url + path, json=body, headers=headers) as response:
        if response.status == 401:
            raise ApiError(403, "the model refuses the API key") if api_key else KeyNeededError()
        if not response.ok:
            raise error_from(response.status, await read_short(response))
        yield response


def checked_key(given: str) -> str:
    key = given.strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError("the API key has a character that a header cannot carry")
    return key


async def discover(opener: Opener, name: str, api_key: str) -> tuple[str, str]:
    """Return where the routes are, and what the server calls its model."""
    for prefix in _PREFIXES:
        try:
            async with opener(f"{prefix}/models", None, api_key) as response:
                models = [
                    each.id for each in msgspec.json.decode(await read_short(response), type=_Models).data
                ]
        except (ApiError, msgspec.DecodeError) as error:
            if getattr(error, "status", 404) not in _NO_SUCH_ROUTE:
                raise
        else:
            if models:
                return prefix, name if name in models else models[0]
    raise UserError(f"{name} does not have OpenAI's routes, so there is nothing to chat with")


async def answer(opener: Opener, prefix: str, body: Json, api_key: str) -> AsyncIterator[str]:
    async with opener(f"{prefix}/chat/completions", body, api_key) as response:
        async for line in lines_of(response.content.iter_any()):
            data = line.removeprefix("data:").strip()
            if line.startswith("data:") and data != "[DONE]":
                chunk = msgspec.json.decode(data, type=_Chunk)
                if chunk.error:
                    raise error_from(500, data.encode())
                yield "".join(choice.delta.content or "" for choice in chunk.choices)
