"""Passes connections on to another port, as a Service does: python forwarder.py ADDRESS 80:8080 ...

A target may also be the path of a Unix socket. It is started on a pod's network, and uses only the standard
library.
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial

_CHUNK = 2**16


async def main(address: str, *pairs: str) -> None:
    for pair in pairs:
        port, _, target = pair.partition(":")
        await asyncio.start_server(partial(forward, address, target), address, int(port))
    await asyncio.Event().wait()


async def forward(
    address: str, target: str, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
) -> None:
    with suppress(OSError), closing(to_client):
        if target.isdecimal():
            from_server, to_server = await asyncio.open_connection(address, int(target))
        else:
            from_server, to_server = await asyncio.open_unix_connection(target)
        with closing(to_server):
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK):
        writer.write(chunk)
        await writer.drain()
    # The other direction may still have an answer to carry.
    writer.write_eof()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
