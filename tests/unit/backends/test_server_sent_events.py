import pytest

from slipway.backends.server_sent_events import MAX_EVENT_BYTES, event_data
from slipway.client.client import ApiError

STREAMS = {
    "LF": (b"data: a\n\ndata: b\n\n", ["a", "b"]),
    "CRLF": (b"data: a\r\ndata: b\r\n\r\n", ["a\nb"]),
    "CR": (b"data: a\r\rdata: b\r\rdata: c\r\r", ["a", "b", "c"]),
    "only one space is dropped": (b"data:a\n\ndata:  b\n\n", ["a", " b"]),
    "comments and other fields": (b": ping\n\nevent: x\nid: 1\ndata: a\n\n", ["a"]),
    "a byte order mark": (b"\xef\xbb\xbfdata: a\n\n", ["a"]),
    "a character of several bytes": ("data: é\u2028\n\n".encode(), ["é\u2028"]),
    "no empty line at the end": (b"data: a\n\ndata: b", ["a", "b"]),
}


async def events(stream, size):
    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    return [data async for data in event_data(chunks())]


@pytest.mark.parametrize(("stream", "expected"), STREAMS.values(), ids=STREAMS)
async def test_events_are_the_same_wherever_the_chunks_are_cut(stream, expected):
    for size in range(1, len(stream) + 1):
        assert await events(stream, size) == expected


async def test_a_long_event_arrives_whole():
    assert await events(b"data: " + b"x" * 200_000 + b"\n\n", 4096) == ["x" * 200_000]


@pytest.mark.parametrize("piece", [b"x" * 1000, b"data: " + b"x" * 1000 + b"\n"], ids=["line", "event"])
async def test_what_never_ends_is_refused(piece):
    with pytest.raises(ApiError, match="more than 1 MiB"):
        await events(piece * (MAX_EVENT_BYTES // 1000 + 1), 65536)
