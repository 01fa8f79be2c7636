"""The HTTP routes."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from slipway.runtime import clients
from slipway.runtime.keys import ApiKeys
from slipway.runtime.metrics import Metrics
from slipway.runtime.protocol import (
    ChatRequest,
    CompletionRequest,
    RequestError,
    StreamOptions,
    parse_request,
)
from slipway.runtime.replies import Json, Reply

if TYPE_CHECKING:
    from slipway.runtime.answer import Answer
    from slipway.runtime.model import Model

log = logging.getLogger(__name__)

MAX_REQUESTS = 256
CLIENT_LEFT = 499
# The kubelet and Prometheus have no key.
OPEN_PATHS = ("/health", "/metrics")


class Server:
    """OpenAI's routes, /health and /metrics. It answers before `model` is set, with 503 where it must."""

    def __init__(self, names: Sequence[str], api_keys: Sequence[str] = ()) -> None:
        self.model: Model | None = None
        # The connections whose request has arrived whole. Each carries one request at a time.
        self.answering: set[web.RequestHandler] = set()
        self._names = names
        self._started = int(time.time())
        self._keys = ApiKeys(api_keys)
        self._uploads = clients.Uploads()
        # Reading a request takes many times its size, and the allocator keeps each thread's peak for good.
        self._reader = ThreadPoolExecutor(max_workers=1)
        self._metrics = Metrics()
        self._metrics.ready.set_function(lambda: self.model is not None)
        self._metrics.in_flight.set_function(lambda: len(self.answering))

    def application(self) -> web.Application:
        app = web.Application(middlewares=[errors_as_json, self._require_key])
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._report_metrics)
        # vLLM's clients use the first prefix, and KServe's the second.
        for prefix in ("/v1", "/openai/v1"):
            app.router.add_get(f"{prefix}/models", self._list_models)
            app.router.add_get(f"{prefix}/models/{{name:.+}}", self._show_model)
            app.router.add_post(f"{prefix}/completions", partial(self._complete, CompletionRequest))
            app.router.add_post(f"{prefix}/chat/completions", partial(self._complete, ChatRequest))
        return app

    @web.middleware
    async def _require_key(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_PATHS:
            self._keys.check(request.headers)
        return await handler(request)

    async def _health(self, _: web.Request) -> web.Response:
        self._loaded_model()
        return web.json_response({"status": "ok"})

    async def _report_metrics(self, _: web.Request) -> web.Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _list_models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._describe(name) for name in self._names]})

    async def _show_model(self, http: web.Request) -> web.Response:
        return web.json_response(self._describe(self._known_name(http.match_info["name"])))

    def _describe(self, name: str) -> Json:
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "slipway",
            "max_model_len": self._loaded_model().context,
        }

    def _loaded_model(self) -> "Model":
        if self.model is None:
            raise RequestError(503, "The model is still loading.", code="model_not_ready")
        return self.model

    def _known_name(self, name: str | None) -> str:
        if name is not None and name not in self._names:
            message = f"The model `{name[:200]}` does not exist. This server has `{self._names[0]}`."
            raise RequestError(404, message, param="model", code="model_not_found")
        return name or self._names[0]

    async def _complete(
        self, kind: type[ChatRequest | CompletionRequest], http: web.Request
    ) -> web.StreamResponse:
        status = CLIENT_LEFT
        try:
            response, status = await self._answer(kind, http)
        except ConnectionError:
            response = web.Response(status=status)
        except Exception as error:
            response = error_response(error)
            status = response.status
        finally:
            self.answering.discard(http.protocol)
            self._metrics.requests.labels(status).inc()
        return response

    async def _answer(
        self, kind: type[ChatRequest | CompletionRequest], http: web.Request
    ) -> tuple[web.StreamResponse, int]:
        """Return the response, and the status to count it under. A stream may fail after it has sent 200."""
        arrived = time.monotonic()
        body = await self._uploads.read(http)
        # A request counts only once its body has arrived, so that stalled uploads keep nobody out.
        if len(self.answering) >= MAX_REQUESTS:
            raise RequestError(429, f"The server already has {MAX_REQUESTS} requests.", code="server_busy")
        self.answering.add(http.protocol)
        loop = asyncio.get_running_loop()
        request, reply, answer = await loop.run_in_executor(self._reader, self._prepare, kind, body)
        async with aclosing(self._measured(answer, arrived)) as pieces:
            if request.stream:
                return await stream(http, reply, answer, pieces, request.stream_options)
            text = "".join([piece async for piece in pieces])
        return web.json_response(reply.with_text(text, answer.finish_reason) | usage(answer)), 200

    def _prepare(
        self, kind: type[ChatRequest | CompletionRequest], body: bytes
    ) -> tuple[ChatRequest | CompletionRequest, Reply, "Answer"]:
        request = parse_request(body, kind)
        reply = Reply(self._known_name(request.model), chat=kind is ChatRequest, stream=request.stream)
        return request, reply, self._loaded_model().prepare(request)

    async def _measured(self, answer: "Answer", arrived: float) -> AsyncGenerator[str]:
        """The answer's text, piece by piece, while the metrics are updated."""
        self._metrics.prompt_tokens.inc(answer.prompt_tokens)
        async with aclosing(answer.pieces()) as pieces:
            async for piece in pieces:
                self._metrics.generated_tokens.inc()
                if answer.completion_tokens == 1:
                    self._metrics.first_token.observe(time.monotonic() - arrived)
                yield piece
        self._metrics.duration.observe(time.monotonic() - arrived)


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
            error.status, f"{error.reason}. The routes are models, completions, chat/completions."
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
