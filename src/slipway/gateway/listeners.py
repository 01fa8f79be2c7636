"""Keeps the ports that the table names open, and no others."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from slipway.gateway.bodies import KeptBytes
from slipway.gateway.certificates import server_context
from slipway.gateway.front import HttpFront
from slipway.gateway.request_path import RequestPath
from slipway.gateway.state import GatewayState
from slipway.gateway.tcp_front import TcpFront
from slipway.traffic.table import GatewayTable, TlsFiles

log = logging.getLogger(__name__)

# A port's number, protocol and certificate. Any other change of a listener needs no new socket.
_Opening = tuple[int, str, TlsFiles | None]


class OpenPorts:
    """The gateway's listeners."""

    def __init__(self, state: GatewayState, path: RequestPath, host: str | None) -> None:
        self._state = state
        self._path = path
        self._host = host
        self._kept = KeptBytes()
        self._fronts: dict[_Opening, HttpFront | TcpFront] = {}
        self._draining: set[asyncio.Task[None]] = set()
        # Why not every port is open. It is None until the first table has been followed.
        self.problem: str | None = None

    async def follow_table(self) -> None:
        while True:
            # A port that is taken, or a certificate that is not mounted yet, is tried again.
            with suppress(TimeoutError):
                async with asyncio.timeout(1 if self.problem else None):
                    await self._state.table_changed.wait()
            self._state.table_changed.clear()
            assert self._state.table is not None
            await self._match(self._state.table)

    async def _match(self, table: GatewayTable) -> None:
        wanted = [(each.port, each.protocol, table.tls if each.tls else None) for each in table.listeners]
        for opening, front in list(self._fronts.items()):
            if table.access and isinstance(front, TcpFront):
                front.cut()
            if opening not in wanted:
                self._retire(opening)
        problem = ""
        for opening in wanted:
            try:
                if opening not in self._fronts:
                    self._fronts[opening] = await self._open(*opening)
            except OSError as error:
                problem = f"port {opening[0]} cannot be opened: {error}"
        if problem and problem != self.problem:
            log.error("%s", problem)
        self.problem = problem

    async def _open(self, port: int, protocol: str, tls: TlsFiles | None) -> HttpFront | TcpFront:
        if protocol == "TCP":
            relay = TcpFront(self._state, port)
            await relay.listen(self._host)
            return relay
        front = HttpFront(partial(self._path.handle, port), self._state.limits, self._kept)
        await front.listen(self._host, port, server_context(tls) if tls else None)
        return front

    def _retire(self, opening: _Opening) -> None:
        front = self._fronts.pop(opening)
        front.stop_listening()
        seconds = max((upstream.timeout_seconds for upstream in self._state.upstreams.values()), default=0)
        draining = asyncio.create_task(front.drain(seconds))
        self._draining.add(draining)
        draining.add_done_callback(self._draining.discard)

    def announce_closing(self) -> None:
        for front in self._fronts.values():
            if isinstance(front, HttpFront):
                front.is_closing = True

    async def drain(self, seconds: float | None) -> None:
        """Close every port, and wait for the requests in progress. With None, the table gives the limit."""
        for opening in list(self._fronts):
            self._retire(opening)
        if self._draining:
            await asyncio.wait(self._draining, timeout=seconds)
        for draining in self._draining:
            draining.cancel()
        await asyncio.gather(*self._draining, return_exceptions=True)
