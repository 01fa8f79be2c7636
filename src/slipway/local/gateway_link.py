"""The Unix socket over which a local run fills its gateway's seams."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec

from slipway.local.control import socket_folder
from slipway.traffic.local_link import ResizeOrder, RunState, as_line


class GatewayLink:
    """Keeps a gateway told of the run, even across a restart of its process, and hears its orders."""

    def __init__(self, scratch: Path, resize: Callable[[ResizeOrder], None]) -> None:
        self._resize = resize
        self._last_line = b""
        self._writers: set[asyncio.StreamWriter] = set()
        self._cleanup = ExitStack()
        self.path = os.path.join(self._cleanup.enter_context(socket_folder(scratch)), "gateway")
        listener = self._cleanup.enter_context(socket.create_server(self.path, family=socket.AF_UNIX))
        self._serving = asyncio.create_task(self._serve(listener))

    def tell(self, state: RunState) -> None:
        line = as_line(state)
        if line != self._last_line:
            self._last_line = line
            for writer in self._writers:
                writer.write(line)

    async def close(self) -> None:
        with self._cleanup:
            for writer in self._writers:
                writer.close()
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self, listener: socket.socket) -> None:
        with closing(await asyncio.start_unix_server(self._converse, sock=listener)):
            await asyncio.Event().wait()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        writer.write(self._last_line)
        with suppress(ConnectionError), closing(writer):
            async for line in reader:
                self._resize(msgspec.json.decode(line, type=ResizeOrder))
        self._writers.discard(writer)
