"""aiohttp's client without its session: the pool of connections, one request and one response.

A session sends a GET, PUT or DELETE a second time if its connection breaks, and drops a repeated header
whose name is in another letter case. Its cookies, redirects and tracing also cost time on every request.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler

from slipway.gateway.calls import GatewayError
from slipway.gateway.limits import MAX_HEADER_BYTES, PIECE_BYTES

# A pod that is slower than this to accept is passed over, if there is another.
QUICK_CONNECT_SECONDS = 1
# Otherwise there must be time for a burst of connections, of which a full backlog drops the first attempts.
CONNECT_SECONDS = 8
# Below servers' own limits, such as Gunicorn's 2 s, so that none closes a connection as it is used again.
POOLED_SECONDS = 1.5
CONNECT_LIMIT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
QUICK_CONNECT_LIMIT = aiohttp.ClientTimeout(connect=QUICK_CONNECT_SECONDS)

_SWEEP_SECONDS = 0.25


class PodRequest(aiohttp.ClientRequest):
    """A request that gets no Accept, Accept-Encoding or User-Agent that its caller did not send."""

    def update_auto_headers(self, skip_auto_headers: Any) -> None:
        self._skip_auto_headers = skip_auto_headers


class PodProtocol(ResponseHandler):
    """One connection to a pod. It notes when it last heard anything, which costs less than a timer."""

    silence_seconds = 0.0
    heard_at = 0.0
    # Called when what has just arrived has been parsed.
    on_data: Callable[[], None] | None = None

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)
        if data and self.on_data is not None:
            self.on_data()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this after every piece that is read, and would run its parser on nothing each time.
        if self._reading_paused:
            super().resume_reading(resume_parser)

    def check_silence(self, now: float) -> None:
        # Reading is paused while the caller lags behind, which is no silence of the pod's.
        if now - self.heard_at > self.silence_seconds and not self._reading_paused:
            silent = GatewayError(504, f"the model sent nothing for {self.silence_seconds:g} s")
            self.set_exception(silent)
            if self._payload is not None and not self._payload.is_eof():
                self._payload.set_exception(silent)


class PodConnector(aiohttp.TCPConnector):
    """A pool with no limit on its size."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=POOLED_SECONDS)
        new_protocol: Callable[..., ResponseHandler] = PodProtocol
        self._factory = partial(new_protocol, loop=self._loop)
        self._in_use: set[PodProtocol] = set()
        self._next_sweep: asyncio.TimerHandle | None = None

    async def exchange(
        self, request: PodRequest, connect_limit: aiohttp.ClientTimeout, silence_seconds: float
    ) -> aiohttp.ClientResponse:
        """Send the request once, and return when the answer's headers have arrived."""
        try:
            connection = await self.connect(request, [], connect_limit)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None
        protocol = cast(PodProtocol, connection.protocol)
        self._watch(protocol, silence_seconds)
        connection.add_callback(partial(self._forget, protocol))
        response = None
        try:
            protocol.set_response_params(
                skip_payload=request.method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_bufsize=PIECE_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )
            response = await request.send(connection)
            return await response.start(connection)
        except BaseException:
            # Closing would wait to send the rest of the request, to a server that may never read it.
            if connection.transport is not None:
                connection.transport.abort()
            if response is not None:
                response.close()
            connection.close()
            raise

    def _watch(self, protocol: PodProtocol, silence_seconds: float) -> None:
        protocol.silence_seconds = silence_seconds
        protocol.heard_at = time.monotonic()
        self._in_use.add(protocol)
        if self._next_sweep is None:
            self._next_sweep = self._loop.call_later(_SWEEP_SECONDS, self._sweep)

    def _forget(self, protocol: PodProtocol) -> None:
        protocol.on_data = None
        self._in_use.discard(protocol)

    def _sweep(self) -> None:
        self._next_sweep = self._loop.call_later(_SWEEP_SECONDS, self._sweep) if self._in_use else None
        now = time.monotonic()
        for protocol in self._in_use:
            protocol.check_silence(now)
