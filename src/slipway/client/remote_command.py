"""Runs a command in a container, over the API server's WebSocket protocol, as `kubectl exec` does.

Each message begins with one byte, the number of its stream.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import aiohttp
import msgspec

from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import POD, Json

# The first version in which standard input can be closed. Kubernetes 1.30 and later speak it.
_PROTOCOL = "v5.channel.k8s.io"
_STDIN = b"\x00"
_STDOUT = b"\x01"
_STDERR = b"\x02"
_STATUS = b"\x03"
_RESIZE = b"\x04"
_CLOSE = b"\xff"
# Load balancers drop a connection that has been idle for a minute or so.
_PING_SECONDS = 15

Sink = Callable[[bytes], Awaitable[None]]


class ContainerAddress(NamedTuple):
    """One container of one pod."""

    namespace: str
    pod: str
    container: str


class NotStartedError(Exception):
    """The container runtime could not run the command, as when there is no such program."""


class RemoteCommand:
    """A command that has been started in a container."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def write(self, data: bytes) -> None:
        await self._send(_STDIN + data)

    async def close_input(self) -> None:
        await self._send(_CLOSE + _STDIN)

    async def resize(self, columns: int, lines: int) -> None:
        await self._send(_RESIZE + msgspec.json.encode({"Width": columns, "Height": lines}))

    async def _send(self, message: bytes) -> None:
        # A command may end without reading its input. `wait` reports a connection that was lost.
        with suppress(ConnectionError):
            await self._socket.send_bytes(message)

    async def wait(self, on_output: Sink, on_error_output: Sink) -> int:
        """Pass on its output, and return its exit code. A slow sink holds the command back."""
        status = b""
        async for message in self._socket:
            if message.type is not aiohttp.WSMsgType.BINARY:
                continue
            stream = message.data[:1]
            data = message.data[1:]
            if stream == _STDOUT and data:
                await on_output(data)
            elif stream == _STDERR and data:
                await on_error_output(data)
            elif stream == _STATUS:
                status += data
        return _exit_code(status)

    async def keep_alive(self) -> None:
        # No answer is demanded, since the server gives none while the command leaves its input unread.
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await self._socket.ping()


def _exit_code(encoded_status: bytes) -> int:
    try:
        status = msgspec.json.decode(encoded_status, type=Json)
    except msgspec.DecodeError:
        raise ApiError(0, "the connection to the container was lost before the command ended") from None
    if status.get("status") == "Success":
        return 0
    for cause in (status.get("details") or {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise NotStartedError(status.get("message", ""))


@asynccontextmanager
async def remote_command(
    client: Client,
    address: ContainerAddress,
    command: Sequence[str],
    *,
    with_input: bool = False,
    terminal: bool = False,
) -> AsyncIterator[RemoteCommand]:
    # A terminal has one stream for both kinds of output.
    streams = {"stdin": with_input, "stdout": True, "stderr": not terminal, "tty": terminal}
    query = [("container", address.container), *(("command", word) for word in command)]
    query += [(name, "true") for name, wanted in streams.items() if wanted]
    path = path_of(POD, address.namespace, address.pod, "exec")
    async with await client.open_websocket(path, query, _PROTOCOL) as socket:
        running = RemoteCommand(socket)
        pinging = asyncio.create_task(running.keep_alive())
        try:
            yield running
        finally:
            pinging.cancel()
