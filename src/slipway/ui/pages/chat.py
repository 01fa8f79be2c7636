"""Asking a served model: a conversation where it has OpenAI's routes, and a request to copy in any case."""

import asyncio
import json
import shlex
from collections.abc import AsyncGenerator
from functools import partial
from typing import Annotated, Literal, NamedTuple

import aiohttp
import msgspec
from aiohttp import web

from slipway.backends.chat import EmbeddingModelError, KeyNeededError, answer, checked_key, discover
from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json, Record, Workload, to_json
from slipway.planning.summary import State, Summary
from slipway.serving.inference_service import InferenceService
from slipway.serving.runtimes import ServingRuntime
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import PageContext
from slipway.ui.pages.runtimes import protocols_of
from slipway.ui.pages.subject import PATH, subject_of
from slipway.ui.streams import stream

_PROBE_SECONDS = 2
_CHAT_SECONDS = 30
# When a model cannot be asked whether it chats, one in these formats is taken to.
_LANGUAGE_FORMATS = ("vLLM", "huggingface", "gguf")

routes = web.RouteTableDef()


class WaysToAsk(NamedTuple):
    """How a model's page lets the user ask it: with a chat box, with a command to copy, or with both."""

    chats: bool = False
    # A curl or grpcurl command.
    request: str = ""
    # Why it is not known whether the model chats.
    obstacle: str = ""
    needs_key: bool = False


class _Message(Record, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


class _Question(Record, frozen=True, rename=None):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    api_key: str = ""


@routes.post(f"{PATH}/chat")
async def chat(request: web.Request) -> web.StreamResponse:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    try:
        question = msgspec.json.decode(await request.read(), type=_Question)
    except msgspec.DecodeError as error:
        raise RequestRefusedError(400, f"the question cannot be sent: {error}") from None
    summary = context.view.summary(workload)
    if summary.state is not State.READY:
        raise RequestRefusedError(409, f"it is not ready: {summary.message}")

    async def pieces() -> AsyncGenerator[Json, None]:
        opener = context.backend.open_model(workload)
        api_key = checked_key(question.api_key)
        prefix, model = await _discover(context, workload, _CHAT_SECONDS, api_key)
        body = to_json(question) | {"model": model, "stream": True}
        body.pop("api_key", None)
        async for piece in answer(opener, prefix, body, api_key):
            yield {"text": piece}

    return await stream(request, pieces())


async def ways_to_ask(context: PageContext, workload: Workload, summary: Summary) -> WaysToAsk:
    if summary.state is not State.READY:
        return WaysToAsk()
    cache = context.view.cache
    key = ("asking", workload.metadata.uid, workload.metadata.generation)
    try:
        asking = await cache.get(key, 60, partial(_probe_model, context, workload))
    except msgspec.ValidationError as error:
        return WaysToAsk(obstacle=f"its spec cannot be read: {error}")
    if asking.obstacle:
        # A Service leads to a new pod a moment after the pod is ready.
        cache.shorten(key, 5)
    return asking


async def _probe_model(context: PageContext, workload: Workload) -> WaysToAsk:
    """Find out whether the model chats, by asking it for OpenAI's list of models."""
    if (await _protocol(context, workload)).startswith("grpc"):
        return WaysToAsk(request=await _prediction_request(context, workload))
    try:
        prefix, model = await _discover(context, workload, _PROBE_SECONDS)
        return WaysToAsk(chats=True, request=_chat_request(workload, prefix, model))
    except EmbeddingModelError as error:
        body = {"model": error.model, "input": "Hello"}
        return WaysToAsk(request=_curl(_address(workload) + error.route, body))
    except UserError:
        return WaysToAsk(request=await _prediction_request(context, workload))
    except KeyNeededError:
        request = await _likely_request(context, workload)
        with_key = f'{request} \\\n  -H "Authorization: Bearer $API_KEY"'
        return WaysToAsk(chats=True, request=with_key, needs_key=True)
    except (ApiError, aiohttp.ClientError) as error:
        obstacle = f"the dashboard cannot ask the model whether it chats: {error}"
        return WaysToAsk(request=await _likely_request(context, workload), obstacle=obstacle)


async def _likely_request(context: PageContext, workload: Workload) -> str:
    """Guess a request from the model's format, for a model that cannot be asked."""
    served = InferenceService.read(workload).served
    if served and served.model.model_format.name in _LANGUAGE_FORMATS:
        return _chat_request(workload, "/v1", workload.metadata.name)
    return await _prediction_request(context, workload)


async def _discover(
    context: PageContext, workload: Workload, seconds: int, api_key: str = ""
) -> tuple[str, str]:
    try:
        async with asyncio.timeout(seconds):
            return await discover(context.backend.open_model(workload), workload.metadata.name, api_key)
    except TimeoutError:
        raise ApiError(0, f"it did not answer within {seconds} s") from None


def _chat_request(workload: Workload, prefix: str, model: str) -> str:
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    return _curl(f"{_address(workload)}{prefix}/chat/completions", body)


async def _protocol(context: PageContext, workload: Workload) -> str:
    served = InferenceService.read(workload).served
    status = workload.status
    if served and served.model.protocol_version:
        return served.model.protocol_version
    name = status.get("servingRuntimeName") or status.get("clusterServingRuntimeName")
    found = (await context.view.runtimes(workload.metadata.namespace)).found
    runtime = next((ServingRuntime(each) for each in found if each.metadata.name == name), None)
    protocols = protocols_of(runtime) if runtime else []
    return protocols[0] if protocols else "v1"


async def _prediction_request(context: PageContext, workload: Workload) -> str:
    protocol = await _protocol(context, workload)
    name = workload.metadata.name
    address = _address(workload)
    if protocol.startswith("grpc"):
        authority = address.partition("://")[2]
        return f"grpcurl -plaintext {shlex.quote(authority if ':' in authority else f'{authority}:80')} list"
    if protocol == "v2":
        tensor = {"name": "input", "shape": [1, 4], "datatype": "FP32", "data": [[5.1, 3.5, 1.4, 0.2]]}
        return _curl(f"{address}/v2/models/{name}/infer", {"inputs": [tensor]})
    return _curl(f"{address}/v1/models/{name}:predict", {"instances": [[5.1, 3.5, 1.4, 0.2]]})


def _address(workload: Workload) -> str:
    return str(workload.status.get("url", ""))


def _curl(url: str, body: Json) -> str:
    lines = [
        f"curl {shlex.quote(url)}",
        "-H 'Content-Type: application/json'",
        f"-d {shlex.quote(json.dumps(body))}",
    ]
    return " \\\n  ".join(lines)
