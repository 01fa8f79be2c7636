"""What passes through the gateway, and what it does when a pod fails."""

import asyncio
import gzip
import json
import os
import socket
import ssl

import aiohttp
import pytest
import trustme
from aiohttp import web
from multidict import CIMultiDict

from slipway.gateway import pools
from slipway.traffic.table import AccessRule, Endpoint, Listener, PathRoute, TlsFiles, Upstream
from tests.harness.daemons import free_port
from tests.harness.gateway_rig import echo, running_gateway, target, until


def streaming(pieces: asyncio.Queue):
    """A pod that sends what the test puts in the queue. None ends the stream, and "die" kills it."""

    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while piece := await pieces.get():
            if piece == "die":
                request.transport.abort()
                break
            await response.write(piece)
        return response

    return handle


async def test_a_request_and_its_answer_pass_unchanged_apart_from_hop_by_hop_headers(gateway):
    packed = gzip.compress(b"tensor")

    async def handle(request):
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Location", "/elsewhere")]
        headers += [("Content-Encoding", "gzip"), ("Connection", "X-Private"), ("X-Private", "1")]
        return web.Response(status=307, headers=CIMultiDict(headers), body=await request.content.read())

    await gateway.serve()
    pod = await gateway.pod(handle)
    head = (
        "POST //v1/../a%2Fb%7e:predict?x=%20+&x HTTP/1.1\r\nHost: model.example\r\nX-Tag: 1\r\nx-tag: 2\r\n"
        "Connection: X-Hop, close\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nX-Forwarded-For: 192.0.2.7\r\n"
        f"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n{len(packed):x}\r\n"
    )
    for _ in range(2):
        reader, _ = await gateway.connect(head.encode() + packed + b"\r\n0\r\n\r\n")
        answer = await reader.read()

    assert len(pod.requests) == 2
    sent = pod.requests[-1].headers.copy()
    assert pod.requests[-1].raw_path == "//v1/../a%2Fb%7e:predict?x=%20+&x"
    assert sent.pop("X-Request-Id") != pod.requests[0].headers["X-Request-Id"]
    assert sorted((name.lower(), value) for name, value in sent.items()) == [
        ("content-encoding", "gzip"),
        ("content-length", str(len(packed))),
        ("host", "model.example"),
        ("x-forwarded-for", "192.0.2.7, 127.0.0.1"),
        ("x-tag", "1"),
        ("x-tag", "2"),
    ]
    assert answer.startswith(b"HTTP/1.1 307")
    assert answer.endswith(b"\r\n\r\n" + packed)
    assert b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n" in answer
    assert b"X-Slipway-Revision: a\r\n" in answer
    assert b"X-Private" not in answer


async def test_an_offer_of_http_2_is_declined_and_pipelined_requests_are_answered_in_order(gateway):
    await gateway.serve()
    pod = await gateway.pod()
    # Java's own client makes this offer with every request.
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    head = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n"
    reader, writer = await gateway.connect(head + offer + b"\r\none")
    await until(lambda: pod.requests)
    writer.write(head + b"\r\ntwo" + head + b"\r\nsix")
    for body in (b"one", b"two", b"six"):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        assert await reader.readexactly(3) == body
    assert not {"Upgrade", "HTTP2-Settings"} & set(pod.requests[0].headers)


async def test_answers_that_have_no_body_keep_the_connection_usable(gateway):
    async def handle(request):
        return web.Response(status=int(request.path[1:]), body=b"12345")

    await gateway.serve()
    await gateway.pod(handle)
    assert (await gateway.ask("/200", "HEAD")).content_length == 5
    assert (await gateway.ask("/204")).status == 204
    assert (await gateway.ask("/304", "GET")).status == 304
    assert await (await gateway.ask("/200")).read() == b"12345"


async def test_a_body_larger_than_any_limit_is_streamed(gateway):
    await gateway.serve()
    await gateway.pod()
    body = os.urandom(2**20) * 20

    async def pieces():
        yield body

    for options in ({"expect100": True, "headers": {"Content-Length": str(len(body))}}, {}):
        assert await (await gateway.ask(data=pieces(), **options)).read() == body


@pytest.mark.parametrize("piece_bytes", [7, 300_000])
async def test_a_caller_who_lags_gets_every_byte_in_order_and_the_lag_is_no_silence(gateway, piece_bytes):
    body = os.urandom(min(16 * 2**20, 20_000 * piece_bytes))

    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for start in range(0, len(body), piece_bytes):
            await response.write(body[start : start + piece_bytes])
        return response

    await gateway.serve(upstream={"timeout_seconds": 1})
    await gateway.pod(handle)
    response = await gateway.client.post(gateway.url)
    await asyncio.sleep(1.5 if piece_bytes > 7 else 0)
    assert await response.read() == body
    assert await (await gateway.ask()).read() == body


async def test_each_piece_is_passed_on_at_once_and_a_caller_who_leaves_stops_the_pod(gateway):
    pieces = asyncio.Queue()
    await gateway.serve()
    pod = await gateway.pod(streaming(pieces))
    response = await gateway.client.post(gateway.url)
    for piece in (b"data: one\n\n", b"data: two\n\n"):
        pieces.put_nowait(piece)
        assert await response.content.readany() == piece
    assert gateway.state.load()["a"].active == 1
    assert await gateway.metric("requests_in_flight") == 1
    response.close()
    await until(lambda: pod.active == 0)
    assert await gateway.metric("requests_total", code="499", revision="a") == 1


@pytest.mark.parametrize(("ending", "code"), [("die", "502"), ("fall silent", "504")])
async def test_a_stream_that_breaks_does_not_end_cleanly(gateway, ending, code):
    pieces = asyncio.Queue()
    await gateway.serve(upstream={"timeout_seconds": 0.5})
    await gateway.pod(streaming(pieces))
    response = await gateway.client.post(gateway.url)
    pieces.put_nowait(b"half")
    assert await response.content.readany() == b"half"
    if ending == "die":
        pieces.put_nowait("die")
    with pytest.raises(aiohttp.ClientPayloadError):
        await response.read()
    assert await gateway.metric("requests_total", code=code) == 1


async def test_a_broken_stream_is_a_reset_for_a_caller_who_speaks_http_1_0(gateway):
    pieces = asyncio.Queue()
    await gateway.serve()
    await gateway.pod(streaming(pieces))
    reader, _ = await gateway.connect(b"GET /stream HTTP/1.0\r\n\r\n")
    pieces.put_nowait(b"half")
    await reader.readuntil(b"half")
    pieces.put_nowait("die")
    with pytest.raises(ConnectionResetError):
        await reader.read()


async def test_the_time_limit_bounds_the_wait_for_headers_but_not_a_whole_stream(gateway):
    async def handle(request):
        if request.path == "/never":
            await asyncio.Event().wait()
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(24):
            await response.write(b".")
            await asyncio.sleep(0.05)
        return response

    await gateway.serve(upstream={"timeout_seconds": 1})
    await gateway.pod(handle)
    never, long = await asyncio.gather(gateway.ask("/never"), gateway.ask("/long"))
    error = {"message": "the model sent nothing for 1 s", "type": "timeout_error", "code": 504}
    assert (never.status, await never.json()) == (504, {"error": error})
    assert len(await long.read()) == 24


@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
async def test_a_request_that_reached_a_pod_is_never_sent_again(gateway, method):
    async def handle(request):
        if request.path == "/fatal":
            request.transport.abort()
        return web.Response()

    await gateway.serve()
    both = [await gateway.pod(handle), await gateway.pod(handle)]
    await asyncio.gather(gateway.ask(), gateway.ask())
    reader, _ = await gateway.connect(f"{method} /fatal HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    assert b"502" in await reader.readline()
    assert [request.path for pod in both for request in pod.requests].count("/fatal") == 1


async def test_a_pod_that_refuses_connections_is_passed_over(gateway, monkeypatch):
    await gateway.serve()
    gone = [Endpoint(f"gone-{number}", "127.0.0.1", {"http": free_port()}) for number in range(3)]
    gateway.state.set_endpoints("a", gone)
    await gateway.pod()
    body = os.urandom(300_000)
    for answer in await asyncio.gather(*(gateway.ask(data=body) for _ in range(8))):
        assert await answer.read() == body

    monkeypatch.setattr(pools, "SKIP_SECONDS", 0.01)
    gateway.state.set_endpoints("a", [Endpoint("last", "127.0.0.1", {"http": free_port()})])
    answer = await gateway.ask()
    assert answer.status == 502
    assert "refused" in await answer.text()


@pytest.mark.slow
async def test_a_pod_that_is_slow_to_accept_is_waited_for_only_if_there_is_no_other(gateway):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as slow:
        # This fills the backlog, so the system ignores further attempts until the server begins to accept.
        _, filler = await asyncio.open_connection(*slow.getsockname())
        endpoint = Endpoint("slow", "127.0.0.1", {"http": slow.getsockname()[1]})
        await gateway.serve(target("a"), target("b", weight=0), upstream={"hold_seconds": 0.01})
        gateway.state.set_endpoints("a", [endpoint])
        gateway.state.set_endpoints("b", [endpoint])
        alone = asyncio.create_task(gateway.ask(data=b"hi"))
        other = await gateway.pod(service="b")
        await asyncio.gather(*(gateway.ask(headers={"X-Slipway-Revision": "b"}) for _ in range(20)))
        assert len(other.requests) == 20
        assert not alone.done()
        async with await asyncio.get_running_loop().create_server(web.Server(echo), sock=slow):
            assert await (await alone).read() == b"hi"
            filler.close()
            gateway.stop.set()
            await gateway.running


async def test_paths_lead_to_other_components_and_lose_their_prefixes(gateway):
    routes = (PathRoute(suffix=":explain", upstream="explainer"), PathRoute("/team/m", remove_prefix=True))
    await gateway.serve(
        listeners=(Listener(gateway.port, "predictor", routes=routes),),
        upstreams=(Upstream("predictor", (target("a"),)), Upstream("explainer", (target("b"),))),
    )
    predictor = await gateway.pod()
    explainer = await gateway.pod(service="b")
    for path in ("/v1/models/m:explain?a=1", "/team/m/v1/completions?a=1", "/team/more"):
        await gateway.ask(path)
    assert [request.raw_path for request in explainer.requests] == ["/v1/models/m:explain?a=1"]
    assert [request.raw_path for request in predictor.requests] == ["/v1/completions?a=1", "/team/more"]


async def test_a_websocket_is_relayed_and_counts_while_it_is_open(gateway):
    codes = []

    async def handle(request):
        if request.path == "/moved":
            return web.Response(status=302, headers={"Location": "/talk"}, text="not here")
        peer = web.WebSocketResponse(protocols=["realtime"])
        peer.headers["Set-Cookie"] = "session=1"
        await peer.prepare(request)
        async for message in peer:
            if message.data == "bye":
                await peer.close(code=4001, message=b"done")
            else:
                await (peer.send_str if isinstance(message.data, str) else peer.send_bytes)(message.data)
        codes.append(peer.close_code)
        return peer

    await gateway.serve()
    await gateway.pod(handle)
    async with gateway.client.ws_connect(f"{gateway.url}/talk", protocols=["other", "realtime"]) as talk:
        assert talk.protocol == "realtime"
        handshake = talk._response.headers
        assert (handshake["Set-Cookie"], handshake["X-Slipway-Revision"]) == ("session=1", "a")
        assert len(handshake.getall("Sec-WebSocket-Accept")) == 1
        await talk.send_str("héllo")
        await talk.send_bytes(bytes(200_000))
        assert await talk.receive_str() == "héllo"
        assert await talk.receive_bytes() == bytes(200_000)
        assert gateway.state.load()["a"].active == 1
        await talk.send_str("bye")
        assert (await talk.receive())[1:] == (4001, "done")
    await until(gateway.is_idle)
    talk = await gateway.client.ws_connect(f"{gateway.url}/talk")
    await talk.close(code=4002)
    await until(lambda: 4002 in codes)

    handshake = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    reader, _ = await gateway.connect(f"GET /moved HTTP/1.1\r\nHost: a\r\n{handshake}{key}\r\n".encode())
    assert (await reader.readuntil(b"not here")).startswith(b"HTTP/1.1 302")


async def test_a_tcp_port_wakes_the_model_relays_both_ways_and_closes_once_tokens_are_needed(gateway):
    async def reverse(reader, writer):
        writer.write((await reader.read())[::-1])
        writer.close()

    listeners = (Listener(gateway.port, "predictor", "grpc", "TCP"),)
    await gateway.serve(listeners=listeners)
    data = os.urandom(2**20)
    reader, writer = await gateway.connect(data)
    writer.write_eof()
    await until(lambda: gateway.woken)
    async with await asyncio.start_server(reverse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        gateway.state.set_endpoints("a", [Endpoint("a-0", "127.0.0.1", {"grpc": port})])
        assert await reader.read() == data[::-1]
        await until(gateway.is_idle)

        older, _ = await gateway.connect()
        await until(lambda: gateway.state.pools["a"].in_flight)
        await gateway.serve(listeners=listeners, access=AccessRule("team", "m"))
        newer, _ = await gateway.connect()
        assert await older.read() + await newer.read() == b""
    assert gateway.state.load()["a"].requests == 2


@pytest.mark.parametrize("has_guards", [True, False])
async def test_tokens_are_checked_before_anything_else(has_guards):
    async with running_gateway(has_guards=has_guards) as gateway:
        await gateway.serve(access=AccessRule("team", "m"))
        for value, status in {
            "": 401,
            "Bearer ": 401,
            "Basic good-secret": 401,
            "Bearer junk-secret": 401,
            "Bearer good-secret é": 401,
            "Bearer other-secret": 403,
            "Bearer unjudged-secret": 503,
        }.items():
            for method, path in (("POST", "/predict"), ("GET", "/health")):
                answer = await gateway.ask(path, method, headers={"Authorization": value} if value else {})
                assert answer.status == status
                assert "secret" not in await answer.text()
        assert not gateway.woken
        assert gateway.state.load()["a"].requests == 0

        pod = await gateway.pod()
        for headers in ({"Authorization": "bearer  good-secret"}, {"X-Slipway-Token": "good-secret"}):
            assert (await gateway.ask(headers=headers)).status == 200
            assert ("good-secret" in str(pod.requests[-1].headers)) == has_guards


async def test_tls_is_spoken_on_both_sides_and_a_renewed_certificate_is_used(gateway, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    files = TlsFiles(*(str(tmp_path / name) for name in ("tls.crt", "tls.key", "ca.crt")))

    def install(authority):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(files.certificate)
        issued.private_key_pem.write_to_path(files.key)

    async def ask_trusting(authority):
        context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        async with gateway.client.post(
            f"https://127.0.0.1:{gateway.port}", data=b"hi", ssl=context
        ) as answer:
            return await answer.read()

    install(old)
    old.cert_pem.write_to_path(files.authority)
    pod_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    old.issue_cert("m.team.svc").configure_cert(pod_context)
    await gateway.pod(ssl_context=pod_context)
    table = {"listeners": (Listener(gateway.port, "predictor", tls=True),), "tls": files}
    await gateway.serve(upstream={"tls_server_name": "m.team.svc"}, **table)
    assert await ask_trusting(old) == b"hi"
    install(new)
    assert await ask_trusting(new) == b"hi"

    await gateway.serve(upstream={"tls_server_name": "other.team.svc", "hold_seconds": 0.1}, **table)
    assert "not trusted" in json.loads(await ask_trusting(new))["error"]["message"]


@pytest.mark.parametrize("has_issuer", [True, False])
async def test_a_pod_whose_certificate_was_renewed_first_is_trusted_through_the_issuer(
    gateway, tmp_path, has_issuer
):
    authority = trustme.CA()
    own, renewed = authority.issue_cert("m.team.svc"), authority.issue_cert("m.team.svc")
    files = TlsFiles(str(tmp_path / "tls.crt"), issuer=str(tmp_path / "ca.crt"))
    own.cert_chain_pems[0].write_to_path(files.certificate)
    if has_issuer:
        authority.cert_pem.write_to_path(files.issuer)
    pod_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (renewed if has_issuer else own).configure_cert(pod_context)
    await gateway.pod(ssl_context=pod_context)
    await gateway.serve(upstream={"tls_server_name": "m.team.svc", "hold_seconds": 5}, tls=files)
    assert (await gateway.ask()).status == 200


async def test_readiness_names_what_is_missing_and_ports_follow_the_table(gateway):
    async def readiness():
        async with gateway.client.get(f"{gateway.admin_url}/readyz") as response:
            return response.status, await response.text()

    await until(lambda: gateway.state.wake_hooks)
    gateway.state.set_problem("the API server does not answer")
    assert await readiness() == (503, "the API server does not answer")
    with socket.create_server(("127.0.0.1", gateway.port)):
        serving = asyncio.create_task(gateway.serve())
        await until(lambda: "cannot be opened" in gateway.program.unready_reason)
    await serving
    assert await readiness() == (200, "ok")
    await gateway.serve(listeners=())
    with pytest.raises(ConnectionRefusedError):
        await gateway.connect()


async def test_a_gateway_that_is_told_to_stop_goes_on_accepting_and_then_finishes_its_streams():
    pieces = asyncio.Queue()

    async def handle(request):
        return await streaming(pieces)(request) if request.path == "/stream" else web.Response()

    async def is_refused():
        try:
            await gateway.connect()
        except ConnectionError:
            return True

    async with running_gateway(shutdown_delay_seconds=1) as gateway:
        await gateway.serve()
        await gateway.pod(handle)
        stream = await gateway.client.post(f"{gateway.url}/stream")
        gateway.stop.set()
        await until(lambda: gateway.program.unready_reason)
        assert (await gateway.ask()).headers["Connection"] == "close"
        while not await is_refused():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        async with gateway.client.get(f"{gateway.admin_url}/load") as load:
            assert (await load.json())["a"]["active"] == 1
        pieces.put_nowait(b"the end")
        pieces.put_nowait(None)
        assert await stream.read() == b"the end"
        # The stream's headers were sent too early to say that its connection would close.
        assert (await gateway.ask()).status == 200
