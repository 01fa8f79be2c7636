"""Sends streams and errors as OpenAI does."""

import logging
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from slipway.runtime import clients
from slipway.runtime.protocol import RequestError, StreamOptions
from slipway.runtime.replies import Json, Reply

if TYPE_CHECKING:
    from slipway.runtime.answer import Answer

log = logging.getLogger(__name__)


async def stream(
    http: web.Request, reply: Reply, answer: "Answer", pieces: AsyncGenerator[str], options: StreamOptions
) -> tuple[web.StreamResponse, int]:
    """Send the answer as server-sent events. Returns the response, and the status to count it under."""

    async def send(event: Json) -> None:
        await clients.write(http, response, b"data: " + msgspec.json.encode(event) + b"\n\n")

    def running_usage() -> Json:
        return usage(answer) if options.include_usage and options.continuous_usage_stats else {}

    # The last header stops an nginx ingress from holding the tokens back.
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    status = 200
    await response.prepare(http)
    try:
        async for piece in pieces:
            if piece:
                await send(reply.with_text(piece) | running_usage())
        await send(reply.with_text("", answer.finish_reason) | running_usage())
        if options.include_usage:
            await send(reply.with_no_choice() | usage(answer))
    except ConnectionError:
        raise
    except Exception as error:
        problem = as_api_error(error)
        status = problem.status
        await send(problem.body)
    await clients.write(http, response, b"data: [DONE]\n\n")
    return response, status


def usage(answer: "Answer") -> Json:
    read = answer.prompt_tokens
    written = answer.completion_tokens
    return {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}


def as_api_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, web.HTTPException):
        return RequestError(
            error.status, f"{error.reason}. The routes are models, completions, chat/completions, embeddings."
        )
    if isinstance(error, web.RequestPayloadError):
        return RequestError(400, "The body does not match its Content-Encoding or Transfer-Encoding.")
    log.error("a request failed", exc_info=error)
    return RequestError(500, f"The server failed with {type(error).__name__}; its log has the details.")


def error_response(error: Exception) -> web.Response:
    problem = as_api_error(error)
    response = web.json_response(problem.body, status=problem.status)
    if problem.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if problem.status == 408:
        response.force_close()
    return response


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        return error_response(error)
