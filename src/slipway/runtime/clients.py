"""Limits what slow or stalled clients can hold. The oldest is dropped, so a new client always gets in."""

import asyncio
from collections.abc import Container

from aiohttp import web

from slipway.runtime.protocol import MAX_BODY_BYTES, RequestError

MAX_CONNECTIONS = 512
MAX_UPLOADING_BYTES = 32 * MAX_BODY_BYTES
# For a request's headers, and between requests. It is longer than nginx keeps a connection to reuse it.
IDLE_SECONDS = 75
# For a whole body to arrive, and for a client to take the next part of a stream.
TRANSFER_SECONDS = 30


def accept(server: web.Server, answering: Container[web.RequestHandler]) -> web.RequestHandler:
    """Return the handler for a new connection, and close an old one if there are too many."""
    # Deferred, because the server has yet to count the connections that were accepted along with this one.
    asyncio.get_running_loop().call_soon(_make_room_for_one, server, answering)
    return server()


def _make_room_for_one(server: web.Server, answering: Container[web.RequestHandler]) -> None:
    connections = [connection for connection in server.connections if not _is_closing(connection)]
    excess = len(connections) + 1 - MAX_CONNECTIONS
    if excess > 0:
        waiting = [connection for connection in connections if connection not in answering]
        for connection in waiting[:excess]:
            disconnect(connection)


def _is_closing(connection: web.RequestHandler) -> bool:
    return connection.transport is None or connection.transport.is_closing()


def disconnect(connection: web.RequestHandler) -> None:
    # An orderly close would wait for the client to read what is left.
    if connection.transport:
        connection.transport.abort()


async def write(http: web.Request, response: web.StreamResponse, data: bytes) -> None:
    """Send part of a stream, and disconnect a client that does not take it in time."""
    try:
        async with asyncio.timeout(TRANSFER_SECONDS):
            await response.write(data)
    except TimeoutError:
        disconnect(http.protocol)
        raise ConnectionAbortedError("the client has stopped reading") from None


class Uploads:
    """The request bodies that are still arriving."""

    def __init__(self) -> None:
        # Oldest first.
        self._sizes: dict[asyncio.Timeout, int] = {}

    async def read(self, http: web.Request) -> bytes:
        body = bytearray()
        deadline = asyncio.timeout(TRANSFER_SECONDS)
        try:
            async with deadline:
                async for chunk in http.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        message = f"The body is larger than {MAX_BODY_BYTES} bytes."
                        raise RequestError(413, message, code="request_too_large")
                    self._sizes[deadline] = len(body)
                    self._make_room()
            return bytes(body)
        except TimeoutError:
            raise RequestError(408, "The body did not arrive in time.", code="request_timeout") from None
        finally:
            self._sizes.pop(deadline, None)
            # An error's traceback keeps this frame until the next garbage collection.
            body.clear()

    def _make_room(self) -> None:
        """While the bodies take too much memory, make the oldest time out."""
        while sum(self._sizes.values()) > MAX_UPLOADING_BYTES:
            oldest = next(iter(self._sizes))
            del self._sizes[oldest]
            if not oldest.expired():
                oldest.reschedule(asyncio.get_running_loop().time())
