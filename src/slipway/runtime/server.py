"""The HTTP routes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, cast

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from slipway.runtime import clients
from slipway.runtime.embedding_protocol import EmbeddingRequest, embeddings_reply
from slipway.runtime.keys import ApiKeys
from slipway.runtime.metrics import Metrics
from slipway.runtime.protocol import (
    ChatRequest,
    CompletionRequest,
    RequestError,
    parse_request,
)
from slipway.runtime.replies import Json, Reply
from slipway.runtime.responses import error_response, errors_as_json, stream, usage

if TYPE_CHECKING:
    from slipway.runtime.answer import Answer
    from slipway.runtime.embedder import Embedder
    from slipway.runtime.model import Model

MAX_REQUESTS = 256
CLIENT_LEFT = 499
# The kubelet and Prometheus have no key.
OPEN_PATHS = ("/health", "/metrics")
_OTHER_ROUTES = {
    "embed": "This is an embedding model, which writes no text. Use /v1/embeddings.",
    "generate": "This model makes text, not embeddings. Use /v1/chat/completions or /v1/completions.",
}

# From a request and its body, to the response and the status to count it under. A stream may fail after 200.
_Responder = Callable[[web.Request, bytes], Awaitable[tuple[web.StreamResponse, int]]]


class Server:
    """OpenAI's routes, /health and /metrics. It answers before `model` is set, with 503 where it must."""

    def __init__(self, names: Sequence[str], api_keys: Sequence[str] = ()) -> None:
        self.model: Model | Embedder | None = None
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
        responders: dict[str, _Responder] = {
            "completions": partial(self._answer, CompletionRequest),
            "chat/completions": partial(self._answer, ChatRequest),
            "embeddings": self._embed,
        }
        # vLLM's clients use the first prefix, and KServe's the second.
        for prefix in ("/v1", "/openai/v1"):
            app.router.add_get(f"{prefix}/models", self._list_models)
            app.router.add_get(f"{prefix}/models/{{name:.+}}", self._show_model)
            for route, respond in responders.items():
                app.router.add_post(f"{prefix}/{route}", partial(self._counted, respond))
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
            "task": self._loaded_model().task,
        }

    def _loaded_model(self) -> "Model | Embedder":
        if self.model is None:
            raise RequestError(503, "The model is still loading.", code="model_not_ready")
        return self.model

    def _model_for(self, task: str) -> "Model | Embedder":
        model = self._loaded_model()
        if model.task != task:
            raise RequestError(400, _OTHER_ROUTES[model.task], param="model", code="wrong_route")
        return model

    def _known_name(self, name: str | None) -> str:
        if name is not None and name not in self._names:
            message = f"The model `{name[:200]}` does not exist. This server has `{self._names[0]}`."
            raise RequestError(404, message, param="model", code="model_not_found")
        return name or self._names[0]

    async def _counted(self, respond: _Responder, http: web.Request) -> web.StreamResponse:
        status = CLIENT_LEFT
        try:
            response, status = await respond(http, await self._admit(http))
        except ConnectionError:
            response = web.Response(status=status)
        except Exception as error:
            response = error_response(error)
            status = response.status
        finally:
            self.answering.discard(http.protocol)
            self._metrics.requests.labels(status).inc()
        return response

    async def _admit(self, http: web.Request) -> bytes:
        body = await self._uploads.read(http)
        # A request counts only once its body has arrived, so that stalled uploads keep nobody out.
        if len(self.answering) >= MAX_REQUESTS:
            raise RequestError(429, f"The server already has {MAX_REQUESTS} requests.", code="server_busy")
        self.answering.add(http.protocol)
        return body

    async def _embed(self, http: web.Request, body: bytes) -> tuple[web.StreamResponse, int]:
        arrived = time.monotonic()
        in_a_thread = partial(asyncio.get_running_loop().run_in_executor, self._reader)
        request = await in_a_thread(parse_request, body, EmbeddingRequest)
        name = self._known_name(request.model)
        model = cast("Embedder", self._model_for("embed"))
        inputs = await in_a_thread(model.prepare, request)
        tokens = sum(map(len, inputs))
        self._metrics.prompt_tokens.inc(tokens)
        vectors = await model.embed(inputs, request.dimensions)
        reply = await in_a_thread(lambda: embeddings_reply(name, request, vectors.tolist(), tokens))
        self._metrics.duration.observe(time.monotonic() - arrived)
        return web.Response(body=reply, content_type="application/json"), 200

    async def _answer(
        self, kind: type[ChatRequest | CompletionRequest], http: web.Request, body: bytes
    ) -> tuple[web.StreamResponse, int]:
        arrived = time.monotonic()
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
        return request, reply, cast("Model", self._model_for("generate")).prepare(request)

    async def _measured(self, answer: "Answer", arrived: float) -> AsyncGenerator[str]:
        """The answer's text, piece by piece, while the metrics are updated."""
        self._metrics.prompt_tokens.inc(answer.prompt_tokens)
        counted = 0
        async with aclosing(answer.pieces()) as pieces:
            async for piece in pieces:
                if not counted:
                    self._metrics.first_token.observe(time.monotonic() - arrived)
                self._metrics.generated_tokens.inc(answer.completion_tokens - counted)
                counted = answer.completion_tokens
                yield piece
        self._metrics.duration.observe(time.monotonic() - arrived)
