"""Lets only a few large requests and replies be in memory at once, however many are in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, nullcontext
from io import BytesIO

import aiohttp

# Ordinary objects are far smaller, so they never wait. Nor does the renewal of a Lease.
_LARGE_REQUEST_BYTES = 2**17
_LARGE_REPLY_BYTES = 2**18
_LARGE_REQUESTS = 4
_LARGE_REPLIES = 2


class ReplyTooLargeError(Exception):
    """A reply passed the size at which its reader wanted to give up."""


class LargeBodies:
    """One client's turns for large bodies. A reply that waits for its turn stays with the server."""

    def __init__(self) -> None:
        self._requests = asyncio.Semaphore(_LARGE_REQUESTS)
        self._replies = asyncio.Semaphore(_LARGE_REPLIES)

    def turn_to_send(self, data: bytes | None) -> AbstractAsyncContextManager[None]:
        return self._requests if data and len(data) > _LARGE_REQUEST_BYTES else nullcontext()

    async def read(self, response: aiohttp.ClientResponse, max_bytes: int | None = None) -> bytes:
        """The turn ends on return, so decode the reply before the next `await`. Raises ReplyTooLargeError."""
        # Unlike a bytearray or a list of chunks, it gives up its bytes without a second copy.
        body = BytesIO()
        if await _fill(body, response, _LARGE_REPLY_BYTES):
            return body.getvalue()
        async with self._replies:
            if await _fill(body, response, max_bytes):
                return body.getvalue()
        raise ReplyTooLargeError


async def _fill(body: BytesIO, response: aiohttp.ClientResponse, max_bytes: int | None) -> bool:
    """Read on until the reply has ended, or `body` is longer than `max_bytes`. Return whether it ended."""
    while chunk := await response.content.readany():
        body.write(chunk)
        if max_bytes is not None and body.tell() > max_bytes:
            return False
    return True


async def lines_of(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The whole lines of a watch. aiohttp's own reader refuses a line that is longer than its buffer."""
    unfinished: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)
