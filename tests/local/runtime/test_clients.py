"""What becomes of a client that stalls. These run in the test's process, where the limits can be smaller."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from aiohttp import test_utils, web

from slipway.runtime import clients
from slipway.runtime.server import Server


@pytest.fixture
async def stall():
    """Sends a server with no model the beginning of a body, and returns the reader of the reply."""
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(test_utils.TestServer(Server(["model"]).application()))

        async def send(size):
            reader, writer = await asyncio.open_connection(server.host, server.port)
            stack.callback(writer.close)
            writer.write(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n")
            writer.write(b" " * size)
            return reader

        yield send


async def test_an_upload_that_stalls_is_given_up(stall, monkeypatch):
    monkeypatch.setattr(clients, "TRANSFER_SECONDS", 0.1)
    reply = await stall(1)
    assert b" 408 " in await asyncio.wait_for(reply.readline(), 20)


async def test_the_oldest_upload_makes_room_when_together_they_hold_too_much(stall, monkeypatch):
    monkeypatch.setattr(clients, "MAX_UPLOADING_BYTES", 10_000)
    oldest = await stall(6000)
    await stall(6000)
    assert b" 408 " in await asyncio.wait_for(oldest.readline(), 20)


async def test_a_stream_that_nobody_reads_is_ended(monkeypatch):
    monkeypatch.setattr(clients, "TRANSFER_SECONDS", 0.1)
    ended = asyncio.Event()

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            while True:
                await clients.write(request, response, bytes(2**16))
        except ConnectionAbortedError:
            ended.set()
        return response

    async with test_utils.RawTestServer(endless) as server:
        _, writer = await asyncio.open_connection(server.host, server.port)
        writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        await asyncio.wait_for(ended.wait(), 20)
        writer.close()
