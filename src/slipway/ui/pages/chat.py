"""A conversation with a served model that has OpenAI's routes."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

import aiohttp
import msgspec
from aiohttp import web

from slipway.backends.base import Opener
from slipway.backends.callers import NoTokenError
from slipway.backends.chat import answer, checked_key, discover
from slipway.backends.service_facts import facts_of
from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json, Record, Workload, to_json
from slipway.planning.summary import State
from slipway.ui.access import RequestRefusedError
from slipway.ui.chat_errors import in_plain_words
from slipway.ui.page_context import PageContext
from slipway.ui.pages.subject import MODEL_PATH, subject_of
from slipway.ui.pages.tokens import allow_callers_if_permitted
from slipway.ui.streams import stream

_DISCOVERY_SECONDS = 30
# As long as a gateway holds a request by default.
_WAKING_SECONDS = 600
# A proxy in front of the dashboard ends a response that is silent for long.
_NOTE_SECONDS = 10

routes = web.RouteTableDef()


class _Message(Record, frozen=True):
    role: Literal["system", "user", "assistant"]
    content: str


class _Question(Record, frozen=True, rename=None):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    api_key: str = ""
    token: str = ""


@routes.post(f"{MODEL_PATH}/chat")
async def chat(request: web.Request) -> web.StreamResponse:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    try:
        question = msgspec.json.decode(await request.read(), type=_Question)
    except msgspec.DecodeError:
        rules = "it needs a message, a whole number of tokens from 1, and a temperature from 0"
        raise RequestRefusedError(400, f"the question cannot be sent: {rules}") from None
    summary = context.view.summary(workload)
    if summary.state is not State.READY:
        raise RequestRefusedError(409, f"it is not ready: {summary.message}")
    return await stream(request, _reply(context, workload, question))


async def _reply(context: PageContext, workload: Workload, question: _Question) -> AsyncGenerator[Json, None]:
    api_key = checked_key(question.api_key)
    token = checked_key(question.token, "token")
    facts = facts_of(workload)
    has_begun = False
    try:
        opener = context.backend.open_model(workload, token)
        discovery = asyncio.create_task(_discover(context, workload, opener, api_key))
        try:
            while not discovery.done():
                yield {"note": "Waking the model…" if facts.asleep or facts.waking else "…"}
                await asyncio.wait([discovery], timeout=_NOTE_SECONDS)
        finally:
            discovery.cancel()
        prefix, model = discovery.result()
        fields = {key: value for key, value in to_json(question).items() if key not in ("api_key", "token")}
        async for piece in answer(opener, prefix, fields | {"model": model, "stream": True}, api_key):
            has_begun = True
            yield {"text": piece}
    except (ApiError, aiohttp.ClientError, msgspec.DecodeError, TimeoutError) as error:
        raise UserError(in_plain_words(error, has_begun=has_begun)) from None


async def _discover(
    context: PageContext, workload: Workload, opener: Opener, api_key: str
) -> tuple[str, str]:
    name = workload.metadata.name
    async with asyncio.timeout(_WAKING_SECONDS if facts_of(workload).has_gateway else _DISCOVERY_SECONDS):
        try:
            return await discover(opener, name, api_key)
        except NoTokenError as error:
            if not (error.lacks_account and await allow_callers_if_permitted(context, workload)):
                raise
        return await discover(opener, name, api_key)
