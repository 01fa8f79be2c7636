"""The body of a pod's answer, on its way to the caller."""

from collections.abc import AsyncIterator
from typing import cast

import aiohttp
from aiohttp.http import HttpProcessingError

from slipway.gateway.calls import GatewayError
from slipway.gateway.connections import CallerConnection
from slipway.gateway.pod_connections import PodProtocol

POD_FAILED = "the model's server closed the connection, or sent no valid answer"

# aiohttp raises RuntimeError if it is asked to wait on a connection that has ended.
_BROKEN = (aiohttp.ClientError, HttpProcessingError, RuntimeError)


class AnswerStream(AsyncIterator[bytes]):
    """Yields the pieces as they arrive, and raises GatewayError if the pod fails or falls silent."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self._content = response.content

    async def __anext__(self) -> bytes:
        try:
            piece = await self._content.readany()
        except _BROKEN:
            raise GatewayError(502, POD_FAILED) from None
        if not piece:
            raise StopAsyncIteration
        return piece

    async def pour_into(self, caller: CallerConnection) -> None:
        """Until the pod has sent all, write each piece as a chunk from the callback that receives it.

        Waking a task for every token of every stream would be much of the gateway's work. What a slow caller
        has not taken by the end is left for the iterator.
        """
        content = self._content
        connection = self._response.connection
        if connection is None or content.is_eof():
            return

        def pour() -> None:
            # What is not taken fills aiohttp's buffer, and then aiohttp stops reading from the pod.
            while caller.can_take_more() and content.exception() is None:
                piece = content.read_nowait()
                if not piece:
                    return
                caller.write_chunk(piece)

        cast(PodProtocol, connection.protocol).on_data = pour
        caller.on_room = pour
        try:
            pour()
            if content.exception() is None:
                await content.wait_eof()
        except _BROKEN:
            raise GatewayError(502, POD_FAILED) from None
        finally:
            caller.on_room = None

    def close(self) -> None:
        # If the answer was complete, its connection is back in the pool already, and stays open.
        connection = self._response.connection
        if connection is not None and connection.transport is not None and not self._content.is_eof():
            connection.transport.abort()
        self._response.close()
