"""How a model's page lets the user ask it: in a conversation, and with a request to copy."""

import asyncio
import json
import shlex
from functools import partial
from typing import NamedTuple

import aiohttp
import msgspec

from slipway.api.kserve import INFERENCE_SERVICE
from slipway.backends.callers import NoTokenError
from slipway.backends.chat import EmbeddingModelError, KeyNeededError, discover
from slipway.backends.service_facts import facts_of
from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json, Resource, Workload
from slipway.planning.summary import State, Summary
from slipway.serving.inference_service import InferenceService, ServedModel
from slipway.serving.runtimes import ServingRuntime
from slipway.ui.chat_errors import MAY_NOT_CHAT, in_plain_words
from slipway.ui.page_context import PageContext
from slipway.ui.pages.runtimes import protocols_of

_SERVICE_PROXY = Resource("v1", "Service", "services/proxy")
_PROBE_SECONDS = 2
_DAY = 24 * 3600
_GRAPH = "InferenceGraph"
# When a model cannot be asked whether it chats, one in these formats is taken to.
_LANGUAGE_FORMATS = ("vLLM", "huggingface", "gguf")
_SAMPLE = [[5.1, 3.5, 1.4, 0.2]]


class WaysToAsk(NamedTuple):
    """A chat box, a command to copy, or both."""

    chats: bool = False
    # A curl or grpcurl command.
    request: str = ""
    # Why there is no chat, or why it is not known whether the model chats.
    obstacle: str = ""
    needs_key: bool = False
    # The dashboard can get no token for a protected model, so the user must give one.
    needs_token: bool = False


async def ways_to_ask(context: PageContext, workload: Workload, summary: Summary) -> WaysToAsk:
    if summary.state is not State.READY:
        return WaysToAsk()
    try:
        asking = await _find_out(context, workload)
    except msgspec.ValidationError as error:
        return WaysToAsk(obstacle=f"its spec cannot be read: {error}")
    headers = []
    if facts_of(workload).protected:
        headers.append(f"Authorization: Bearer $({context.backend.token_command(workload)})")
    if asking.needs_key:
        headers.append("X-Api-Key: $API_KEY" if headers else "Authorization: Bearer $API_KEY")
    return asking._replace(request=" \\\n  ".join([asking.request, *(f'-H "{each}"' for each in headers)]))


async def _find_out(context: PageContext, workload: Workload) -> WaysToAsk:
    metadata = workload.metadata
    if workload.kind == _GRAPH:
        return WaysToAsk(request=_curl(_address(workload), {"instances": _SAMPLE}))
    if (await _protocol(context, workload)).startswith("grpc"):
        return WaysToAsk(request=await _prediction_request(context, workload))
    if not context.local and not await context.view.may("create", _SERVICE_PROXY, metadata.namespace):
        likely = await _guess(context, workload)
        return WaysToAsk(request=likely.request, obstacle=MAY_NOT_CHAT if likely.chats else "")
    cache = context.view.cache
    key = ("asking", metadata.uid, metadata.generation)
    facts = facts_of(workload)
    # To a gateway, a question is a request like any other. It would wake the model, or keep it awake.
    if facts.asleep or facts.waking:
        known: WaysToAsk | None = cache.known(key)
        return known._replace(obstacle="") if known else await _guess(context, workload)
    asking = await cache.get(key, _DAY if facts.has_gateway else 60, partial(_probe_model, context, workload))
    if asking.needs_token:
        cache.shorten(key, 5)
    elif asking.obstacle and not facts.has_gateway:
        # A Service leads to a new pod a moment after the pod is ready.
        cache.shorten(key, 5)
    return asking


async def _probe_model(context: PageContext, workload: Workload) -> WaysToAsk:
    """Find out whether the model chats, by asking it for OpenAI's list of models."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            prefix, model = await discover(context.backend.open_model(workload), workload.metadata.name)
        return WaysToAsk(chats=True, request=_chat_request(workload, prefix, model))
    except EmbeddingModelError as error:
        body = {"model": error.model, "input": "Hello"}
        return WaysToAsk(request=_curl(_address(workload) + error.route, body))
    except UserError:
        # The other kind that is asked serves nothing but language models.
        if workload.kind != INFERENCE_SERVICE.kind:
            return await _guess(context, workload)
        return WaysToAsk(request=await _prediction_request(context, workload))
    except KeyNeededError:
        return (await _guess(context, workload))._replace(chats=True, needs_key=True)
    except NoTokenError:
        return (await _guess(context, workload))._replace(needs_token=not context.local)
    except (ApiError, aiohttp.ClientError, TimeoutError) as error:
        likely = await _guess(context, workload)
        if facts_of(workload).has_gateway:
            # It is not asked again.
            return likely
        obstacle = f"the dashboard cannot tell whether it chats: {in_plain_words(error)}"
        return WaysToAsk(request=likely.request, obstacle=obstacle)


async def _guess(context: PageContext, workload: Workload) -> WaysToAsk:
    """Go by the model's kind and format, for a model that cannot be asked."""
    name = workload.metadata.name
    if workload.kind != INFERENCE_SERVICE.kind:
        model = workload.spec.get("model", {}).get("name") or name
        return WaysToAsk(chats=True, request=_chat_request(workload, "/v1", model))
    served = _served(workload)
    if served and served.model.model_format.name in _LANGUAGE_FORMATS:
        return WaysToAsk(chats=True, request=_chat_request(workload, "/v1", name))
    # A container of the user's own may be anything, so the user is left to try.
    return WaysToAsk(chats=served is None, request=await _prediction_request(context, workload))


def _served(workload: Workload) -> ServedModel | None:
    return InferenceService.read(workload).served if workload.kind == INFERENCE_SERVICE.kind else None


def _chat_request(workload: Workload, prefix: str, model: str) -> str:
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
    return _curl(f"{_address(workload)}{prefix}/chat/completions", body)


async def _protocol(context: PageContext, workload: Workload) -> str:
    served = _served(workload)
    status = workload.status
    if served and served.model.protocol_version:
        return served.model.protocol_version
    name = status.get("servingRuntimeName") or status.get("clusterServingRuntimeName")
    namespace = workload.metadata.namespace
    view = context.view
    found = (await view.cache.get(("runtimes", namespace), 60, partial(view.runtimes, namespace))).found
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
        tensor = {"name": "input", "shape": [1, 4], "datatype": "FP32", "data": _SAMPLE}
        return _curl(f"{address}/v2/models/{name}/infer", {"inputs": [tensor]})
    return _curl(f"{address}/v1/models/{name}:predict", {"instances": _SAMPLE})


def _address(workload: Workload) -> str:
    return str(workload.status.get("url", ""))


def _curl(url: str, body: Json) -> str:
    lines = [
        f"curl {shlex.quote(url)}",
        "-H 'Content-Type: application/json'",
        f"-d {shlex.quote(json.dumps(body))}",
    ]
    return " \\\n  ".join(lines)
