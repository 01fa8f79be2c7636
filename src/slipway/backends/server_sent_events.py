"""Reads a stream of server-sent events, the format in which OpenAI's routes stream an answer."""

import re
from collections.abc import AsyncIterable, AsyncIterator

from slipway.client.client import ApiError

# The server may be anyone's, so it must not be able to fill our memory.
MAX_EVENT_BYTES = 2**20
_LINE_END = re.compile(rb"\r\n|\r|\n")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


async def event_data(chunks: AsyncIterable[bytes]) -> AsyncIterator[str]:
    """Yield the data of each event. Comments and the other fields (event, id, retry) are skipped."""
    data = bytearray()
    async for line in _lines(chunks):
        field, _, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
        if field == b"data":
            data += value.removeprefix(b" ") + b"\n"
            _check_size(data)
        elif not line and data:
            yield data[:-1].decode(errors="replace")
            data.clear()
    # The standard drops an event that no empty line ends. It may be the server's account of why it stopped.
    if data:
        yield data[:-1].decode(errors="replace")


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    unfinished = b""
    after_carriage_return = False
    async for chunk in chunks:
        if not chunk:
            continue
        # A CRLF that falls across two chunks ends one line, not two.
        new = chunk.removeprefix(b"\n") if after_carriage_return else chunk
        after_carriage_return = chunk.endswith(b"\r")
        pieces = _LINE_END.split(new)
        pieces[0] = unfinished + pieces[0]
        unfinished = pieces.pop()
        for line in pieces:
            yield line
        _check_size(unfinished)
    if unfinished:
        yield unfinished


def _check_size(held: bytes | bytearray) -> None:
    if len(held) > MAX_EVENT_BYTES:
        raise ApiError(502, f"it sent an event of more than {MAX_EVENT_BYTES // 2**20} MiB")
