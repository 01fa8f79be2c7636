"""The HTTP server that callers reach. It turns each request into a call, and sends back the answer."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator
from typing import cast

from aiohttp import HttpVersion11, hdrs, web

from slipway.gateway.answer_streams import AnswerStream
from slipway.gateway.bodies import CallerBody, KeptBytes
from slipway.gateway.calls import CALLER_LEFT, GatewayAnswer, GatewayCall, GatewayError, Send
from slipway.gateway.connections import HEAD_TOO_LARGE, CallerConnection
from slipway.gateway.headers import forwarded
from slipway.gateway.limits import MAX_HEAD_BYTES, CallerLimits
from slipway.gateway.websockets import asks_for_websocket, relay_websocket

BACKLOG = 2048
# A caller who was never told to close may send another request straight after an answer.
QUIET_SECONDS = 1.0

# What aiohttp makes of the bytes that it cannot decode.
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


class HttpFront:
    """Serves one handler. Make it inside the event loop. Fronts with the same `kept` share its limit."""

    def __init__(
        self, handle: Send, limits: CallerLimits | None = None, kept: KeptBytes | None = None
    ) -> None:
        self._handle = handle
        self._limits = limits or CallerLimits()
        self._kept = kept or KeptBytes()
        # Without cancellation, a model would go on generating for a caller who has left.
        self._server = web.Server(self._serve, handler_cancellation=True)
        self._listening: list[asyncio.Server] = []
        self._connections: set[CallerConnection] = set()
        self._next_sweep: asyncio.TimerHandle | None = None
        # While this is set, each answer tells its caller to make a new connection for the next request.
        self.is_closing = False

    async def listen(self, host: str | None, port: int, ssl_context: ssl.SSLContext | None = None) -> int:
        """Return the port, which the system chooses if it is 0. With no host, listen on every interface."""
        listening = await asyncio.get_running_loop().create_server(
            self._connect, host or None, port, ssl=ssl_context, backlog=BACKLOG
        )
        self._listening.append(listening)
        return int(listening.sockets[0].getsockname()[1])

    def stop_listening(self) -> None:
        self.is_closing = True
        while self._listening:
            self._listening.pop().close()

    async def drain(self, seconds: float) -> None:
        """Stop accepting, give the requests in progress this long to end, and close every connection."""
        self.stop_listening()
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline and self._may_be_in_use():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            for connection in list(self._connections):
                connection.abort()

    def _may_be_in_use(self) -> bool:
        lately = time.monotonic() - QUIET_SECONDS
        return any(each.is_busy or each.idle_since > lately for each in self._connections)

    def _connect(self) -> CallerConnection:
        if self._next_sweep is None:
            self._sweep_later()
        return CallerConnection(self._server, self._limits, self._connections)

    def _sweep_later(self) -> None:
        interval = min(1, self._limits.head_seconds / 4, self._limits.unread_seconds / 4)
        self._next_sweep = asyncio.get_running_loop().call_later(interval, self._sweep)

    def _sweep(self) -> None:
        if self._listening or self._connections:
            self._sweep_later()
        else:
            self._next_sweep = None
        now = time.monotonic()
        for connection in list(self._connections):
            connection.enforce_limits(now)
        excess = len(self._connections) - self._limits.connections
        if excess > 0:
            idle = [connection for connection in self._connections if not connection.is_busy]
            for connection in sorted(idle, key=lambda each: each.idle_since)[:excess]:
                connection.abort()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(CallerConnection, request.protocol)
        connection.become_busy(request)
        body: bytes | CallerBody
        if request.content.is_eof():
            body = request.content.read_nowait()
        else:
            body = CallerBody(request, self._limits, self._kept)
        answer = None
        try:
            try:
                answer = await self._handle(_call_for(request, connection, body))
            except GatewayError as error:
                answer = error.answer()
            return await self._send(request, answer)
        finally:
            connection.become_idle()
            if answer is not None:
                answer.close()
            if isinstance(body, CallerBody):
                body.release()

    async def _send(self, request: web.BaseRequest, answer: GatewayAnswer) -> web.StreamResponse:
        if answer.websocket is not None:
            return await relay_websocket(request, answer.websocket, answer.headers)
        response: web.StreamResponse
        if isinstance(answer.body, bytes):
            if request.method != hdrs.METH_HEAD:
                answer.headers.popall(hdrs.CONTENT_LENGTH, None)
            response = web.Response(status=answer.status, headers=answer.headers, body=answer.body)
        else:
            response = web.StreamResponse(status=answer.status, headers=answer.headers)
        # Only the end of the connection can end a stream for HTTP/1.0.
        if self.is_closing or not request.content.is_eof() or request.version < HttpVersion11:
            response.force_close()
        try:
            if isinstance(answer.body, bytes):
                await response.prepare(request)
            else:
                await _stream(request, response, answer, answer.body)
            await response.write_eof()
        except GatewayError as error:
            answer.broken_status = error.status
            _break_off(request)
        except ConnectionError:
            answer.broken_status = CALLER_LEFT
        except asyncio.CancelledError:
            answer.broken_status = CALLER_LEFT
            raise
        return response


def _call_for(
    request: web.BaseRequest, connection: CallerConnection, body: bytes | CallerBody
) -> GatewayCall:
    may_be_too_large = connection.last_head_bytes > MAX_HEAD_BYTES
    if (
        may_be_too_large
        and sum(len(name) + len(value) for name, value in request.raw_headers) > MAX_HEAD_BYTES
    ):
        raise GatewayError(431, HEAD_TOO_LARGE)
    values = "".join(request.headers.values())
    if not values.isascii() and _NOT_UTF_8.search(values):
        # aiohttp would send the header on without those bytes.
        raise GatewayError(400, "a header of the request is not UTF-8")
    path = request.raw_path
    if not path.startswith("/"):
        if request.method == hdrs.METH_CONNECT or "://" not in path:
            raise GatewayError(400, "the request names no path")
        # A request may name a whole URL. Its host has no say in where the request goes.
        path = "/" + request.rel_url.raw_path_qs.removeprefix("/")
    headers = forwarded(request.headers, request.remote or "unknown")
    return GatewayCall(request.method, path, headers, body, upgrade=asks_for_websocket(request))


async def _stream(
    request: web.BaseRequest,
    response: web.StreamResponse,
    answer: GatewayAnswer,
    pieces: AsyncIterator[bytes],
) -> None:
    writer = await response.prepare(request)
    assert writer is not None
    async for piece in pieces:
        is_first = not answer.first_byte_time
        if is_first:
            answer.first_byte_time = time.monotonic()
        await writer.write(piece)
        if is_first and isinstance(pieces, AnswerStream) and hdrs.TRANSFER_ENCODING in response.headers:
            await pieces.pour_into(cast(CallerConnection, request.protocol))


def _break_off(request: web.BaseRequest) -> None:
    """End a stream so that its caller can tell that it is incomplete."""
    connection = cast(CallerConnection, request.protocol)
    if request.version < HttpVersion11:
        connection.reset()
    else:
        # The last chunk is missing. Unlike a reset, this lets the caller read all that came before.
        connection.force_close()
