"""A caller who is slow, or sends too much or nonsense, is refused or cut off, and delays nobody else."""

import asyncio
import json
import logging
from contextlib import suppress

import pytest
from aiohttp import web

from slipway.gateway.limits import CallerLimits
from tests.harness.gateway_rig import echo, running_gateway, target, until

HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer good-secret\r\n"
MANY_HEADERS = b"".join(b"X-%d: 1\r\n" % number for number in range(200))
LARGE_HEADERS = b"".join(b"X-%d: %s\r\n" % (number, b"a" * 30_000) for number in range(3))
MALFORMED = {
    "no HTTP": (b"\x16\x03\x01 good-secret\r\n\r\n", 400),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "a tunnel": (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "a broken header": (HEAD + b"X-Slipway-Token: good-secret\x00\r\n\r\n", 400),
    "a header that is not UTF-8": (HEAD + b"X-Name: good-secret\xe9\r\n\r\n", 400),
    "a path that is not UTF-8": (b"GET /caf\xe9 HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "two lengths": (HEAD + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    "a negative length": (HEAD + b"Content-Length: -1\r\n\r\n", 400),
    "a broken chunk": (HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    "many headers": (HEAD + MANY_HEADERS + b"\r\n", 400),
    "a long header": (HEAD + b"X-Slipway-Token: " + b"good-secret" * 4000 + b"\r\n\r\n", 431),
    "large headers": (HEAD + LARGE_HEADERS + b"\r\n", 431),
    "a large prompt": (HEAD + b"Content-Length: 16777217\r\nExpect: 100-continue\r\n\r\n", 413),
}


async def error_from(reader) -> dict:
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    length = int(head.partition("Content-Length: ")[2].split()[0])
    error = json.loads(await reader.readexactly(length))["error"]
    assert int(head.split()[1]) == error["code"]
    return error


async def until_closed(reader) -> None:
    with suppress(ConnectionResetError):
        await reader.read()


@pytest.mark.parametrize("case", MALFORMED)
async def test_a_malformed_request_is_refused_in_json_and_its_token_is_never_repeated(gateway, caplog, case):
    caplog.set_level(logging.DEBUG)
    sent, status = MALFORMED[case]
    await gateway.serve(upstream={"balance": "prefix"})
    pod = await gateway.pod()
    reader, _ = await gateway.connect(sent)
    error = await error_from(reader)
    assert error["code"] == status
    assert "secret" not in error["message"] + caplog.text
    assert not pod.requests
    assert (await gateway.ask()).status == 200


async def test_a_chunk_that_breaks_later_is_refused_at_once(gateway):
    await gateway.serve()
    reader, writer = await gateway.connect(
        HEAD + b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
    )
    await reader.readuntil(b"100 Continue\r\n\r\n")
    writer.write(b"zz\r\n")
    assert (await asyncio.wait_for(error_from(reader), 10))["code"] == 400


async def test_headers_that_never_end_are_not_kept_in_memory(gateway):
    await gateway.serve()
    reader, _ = await gateway.connect(HEAD + LARGE_HEADERS * 35)
    await asyncio.wait_for(until_closed(reader), 10)


async def test_a_url_in_the_request_line_does_not_choose_where_the_request_goes(gateway):
    await gateway.serve()
    pod = await gateway.pod()
    other = await gateway.pod(service="other")
    reader, _ = await gateway.connect(
        f"GET http://127.0.0.1:{other.port}/a?b HTTP/1.1\r\nHost: a\r\n\r\n".encode()
    )
    assert b"200" in await reader.readline()
    assert [request.raw_path for request in pod.requests] == ["/a?b"]
    assert not other.requests


async def test_a_fault_of_the_gateways_own_is_a_500_that_logs_no_token(gateway, caplog, monkeypatch):
    def fail(listener, path):
        raise ValueError(path)

    await gateway.serve()
    monkeypatch.setattr("slipway.gateway.request_path.route", fail)
    assert (await gateway.ask("/?token=good-secret")).status == 500
    assert "ValueError" in caplog.text
    assert "good-secret" not in caplog.text


async def test_callers_who_drip_are_cut_off_and_never_hold_the_only_slot():
    async def drip(sent):
        reader, writer = await gateway.connect(sent)
        while not writer.is_closing():
            writer.write(b"a")
            with suppress(TimeoutError, ConnectionError, asyncio.IncompleteReadError):
                return (await asyncio.wait_for(error_from(reader), 0.1))["code"]
        return "closed"

    async with running_gateway(CallerLimits(head_seconds=1, body_seconds=1)) as gateway:
        await gateway.serve(target(hard_limit=1))
        pod = await gateway.pod()
        starts = [
            HEAD + b"X-Slow: ",
            HEAD + b"Content-Length: 1000\r\n\r\n",
            HEAD + b"Content-Length: 1000000\r\n\r\n" + bytes(500_000),
        ]
        dripping = asyncio.gather(*map(drip, starts * 10))
        answered = 0
        while not dripping.done():
            assert (await gateway.ask()).status == 200
            answered += 1
            await asyncio.sleep(0.05)
        assert await dripping == ["closed", 408, 408] * 10
        assert len(pod.requests) == answered


async def test_a_body_that_stalls_on_its_way_to_the_pod_is_the_callers_fault():
    async with running_gateway(CallerLimits(body_seconds=0.3)) as gateway:
        await gateway.serve()
        pod = await gateway.pod()
        reader, _ = await gateway.connect(HEAD + b"Content-Length: 1000000\r\n\r\n" + bytes(500_000))
        assert (await error_from(reader))["code"] == 408
        await until(lambda: pod.requests and not pod.active)


async def test_a_caller_who_never_reads_slows_only_its_own_answer_and_is_cut_off():
    written = 0

    async def handle(request):
        nonlocal written
        if request.path != "/v1/completions":
            return await echo(request)
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(bytes(2**16))
            written += 2**16

    async with running_gateway(CallerLimits(unread_seconds=0.5)) as gateway:
        await gateway.serve()
        pod = await gateway.pod(handle)
        await gateway.connect(HEAD + b"\r\n")
        await until(lambda: written)
        assert await (await gateway.ask(data=b"hi")).read() == b"hi"
        await until(lambda: not pod.active)
        # No more was made than the system's own buffers hold.
        assert written < 64 * 2**20
        assert await gateway.metric("requests_total", code="499") == 1


async def test_bodies_that_must_be_kept_are_bounded_one_by_one_and_together():
    async def mebibytes(count):
        for _ in range(count):
            yield bytes(2**20)

    async with running_gateway(CallerLimits(kept_bytes=20 * 2**20)) as gateway:
        await gateway.serve(upstream={"balance": "prefix"})
        assert (await gateway.ask("/v1/completions", data=mebibytes(17))).status == 413
        held = asyncio.create_task(gateway.ask("/v1/completions", data=mebibytes(12)))
        await until(lambda: gateway.state.held)
        assert (await gateway.ask("/v1/completions", data=mebibytes(12))).status == 503
        await gateway.pod()
        assert (await held).status == 200
        await until(gateway.is_idle)
        assert (await gateway.ask("/v1/completions", data=mebibytes(16))).status == 200


async def test_a_small_body_is_read_even_when_memory_is_used_up():
    async with running_gateway(CallerLimits(kept_bytes=0)) as gateway:
        await gateway.serve(upstream={"balance": "prefix"})
        await gateway.pod()
        assert (await gateway.ask("/v1/completions", data=bytes(100_000), expect100=True)).status == 200


async def test_idle_connections_make_way_when_there_are_too_many():
    async with running_gateway(CallerLimits(connections=5, unread_seconds=0.4)) as gateway:
        await gateway.serve()
        held = asyncio.create_task(gateway.ask())
        await until(lambda: gateway.state.held)
        readers = [(await gateway.connect())[0] for _ in range(10)]
        await asyncio.gather(*map(until_closed, readers[:6]))
        await gateway.pod()
        assert (await held).status == 200
        assert not readers[-1].at_eof()
