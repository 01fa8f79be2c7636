"""Relays a port that does not speak HTTP/1.1, such as gRPC's. Each connection counts as one request."""

import asyncio
import socket
import time
from contextlib import suppress

from slipway.gateway.calls import GatewayError
from slipway.gateway.front import BACKLOG
from slipway.gateway.limits import PIECE_BYTES
from slipway.gateway.placement import PodClaim
from slipway.gateway.pod_client import NotSentError
from slipway.gateway.pod_connections import CONNECT_SECONDS, QUICK_CONNECT_SECONDS
from slipway.gateway.pools import PodNeed
from slipway.gateway.state import GatewayState

_Ends = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class TcpFront:
    """Serves one TCP listener of the table."""

    def __init__(self, state: GatewayState, port: int) -> None:
        self._state = state
        self._port = port
        self._listening: asyncio.Server | None = None
        self._relays: set[asyncio.Task[None]] = set()

    async def listen(self, host: str | None) -> None:
        self._listening = await asyncio.start_server(self._accept, host, self._port, backlog=BACKLOG)

    def stop_listening(self) -> None:
        if self._listening:
            self._listening.close()

    async def drain(self, seconds: float) -> None:
        self.stop_listening()
        try:
            if self._relays:
                await asyncio.wait(self._relays, timeout=seconds)
        finally:
            self.cut()

    def cut(self) -> None:
        for relay in self._relays:
            relay.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._serve((reader, writer)))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, caller: _Ends) -> None:
        table = self._state.table
        assert table is not None
        listener = next((each for each in table.listeners if each.port == self._port), None)
        # No token can be checked here.
        if listener is None or table.access or len(self._relays) > self._state.limits.connections:
            return
        began = time.monotonic()
        claim = PodClaim(self._state, listener.upstream, PodNeed(listener.port_name, slots=0))
        code = 200
        connected_time = None
        try:
            pod = await _connect(claim, listener.port_name)
            connected_time = time.monotonic()
            await self._join(caller, pod)
        except GatewayError as error:
            code = error.status
        finally:
            now = time.monotonic()
            if series := self._state.series.get((listener.upstream, claim.revision)):
                series.record(code, (connected_time or now) - began, now - began)
            claim.release()

    async def _join(self, caller: _Ends, pod: _Ends) -> None:
        try:
            # A connection that breaks is the ordinary end of a relay.
            with suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as directions:
                    to_pod = directions.create_task(self._copy(caller[0], pod[1]))
                    await self._copy(pod[0], caller[1])
                    # A caller who never closes its end must not keep the model awake.
                    await asyncio.wait([to_pod], timeout=self._state.limits.unread_seconds)
                    to_pod.cancel()
        finally:
            pod[1].transport.abort()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A quiet connection is kept for good, so the system must notice a peer that has vanished.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # `drain` then waits until everything has been sent, and closing can lose nothing.
        writer.transport.set_write_buffer_limits(0)
        while piece := await reader.read(PIECE_BYTES):
            writer.write(piece)
            async with asyncio.timeout(self._state.limits.unread_seconds):
                await writer.drain()
        writer.write_eof()


async def _connect(claim: PodClaim, port_name: str) -> _Ends:
    while True:
        pod = await claim.pod()
        try:
            async with asyncio.timeout(QUICK_CONNECT_SECONDS if claim.has_other_pods else CONNECT_SECONDS):
                return await asyncio.open_connection(pod.host, pod.ports[port_name])
        except OSError:
            claim.retry_after(NotSentError("the model could not be reached"))
