"""Joins a TCP connection to a port of a pod, over the API server's WebSocket protocol.

Each message begins with one byte, the number of its stream.
"""

import asyncio

import aiohttp

from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import POD

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\x00"
_CHUNK_BYTES = 2**16
# Load balancers drop a connection that has been idle for a minute or so.
_PING_SECONDS = 15


async def relay(
    client: Client,
    namespace: str,
    pod: str,
    port: int,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Carry bytes both ways, until either end closes."""
    path = path_of(POD, namespace, pod, "portforward")
    async with await client.open_websocket(path, [("ports", str(port))], _PROTOCOL) as socket:
        directions = [
            asyncio.create_task(_send(reader, socket)),
            asyncio.create_task(_receive(socket, writer)),
        ]
        try:
            ended, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*ended)
        finally:
            for direction in directions:
                direction.cancel()


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while not reader.at_eof():
        try:
            async with asyncio.timeout(_PING_SECONDS):
                data = await reader.read(_CHUNK_BYTES)
        except TimeoutError:
            await socket.ping()
        else:
            await socket.send_bytes(_DATA + data)


async def _receive(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    begun = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY:
            return
        stream = message.data[:1]
        if stream not in begun:
            # The first message of each stream only repeats the port's number.
            begun.add(stream)
        elif stream == _DATA:
            writer.write(message.data[1:])
            await writer.drain()
        else:
            raise ApiError(0, message.data[1:].decode(errors="replace"))
