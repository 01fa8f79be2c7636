"""Talks to a served model: through the API server, with nothing exposed, or at a local run's address."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec

from slipway.api.objects import SERVICE, Json, Record, Workload
from slipway.api.output import lines_of
from slipway.api.problems import UserError
from slipway.cluster.client import STREAM, ApiError, Client, error_from, group_path, read_short
from slipway.serving.service import entry_name

Opener = Callable[[str, Json | None], AbstractAsyncContextManager[aiohttp.ClientResponse]]

# vLLM's place for the routes, and KServe's.
_PREFIXES = ("/v1", "/openai/v1")
_NO_SUCH_ROUTE = (*range(300, 400), 400, 404, 405)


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

    def open(self, path: str, body: Json | None) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        namespace, name = self.workload.metadata.namespace, entry_name(self.workload)
        proxy = f"{group_path(SERVICE.api_version)}/namespaces/{namespace}/services/{name}:80/proxy"
        return self.client.open("POST" if body else "GET", proxy + path, body=body, limits=STREAM)


@asynccontextmanager
async def open_direct(
    session: aiohttp.ClientSession, url: str, path: str, body: Json | None
) -> AsyncIterator[aiohttp.ClientResponse]:
    async with session.request("POST" if body else "GET", url + path, json=body) as response:
        if not response.ok:
            raise error_from(response.status, await read_short(response))
        yield response


async def discover(opener: Opener, name: str) -> tuple[str, str]:
    """Return where the routes are, and what the server calls its model."""
    for prefix in _PREFIXES:
        try:
            async with opener(f"{prefix}/models", None) as response:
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


async def answer(opener: Opener, prefix: str, body: Json) -> AsyncIterator[str]:
    async with opener(f"{prefix}/chat/completions", body) as response:
        async for line in lines_of(response.content.iter_any()):
            data = line.removeprefix("data:").strip()
            if line.startswith("data:") and data != "[DONE]":
                chunk = msgspec.json.decode(data, type=_Chunk)
                if chunk.error:
                    raise error_from(500, data.encode())
                yield "".join(choice.delta.content or "" for choice in chunk.choices)
