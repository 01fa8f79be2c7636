"""The guard's two ports, before a real server. tests/e2e/traffic runs the whole of it in a pod."""

import asyncio
import contextlib
import socket
import sys
from dataclasses import dataclass, field

import aiohttp
import pytest
from aiohttp import web

from slipway.gateway import guard, guard_health
from slipway.gateway.front import HttpFront
from slipway.gateway.guard_health import GuardHealth, GuardStoppedError
from slipway.gateway.pod_client import PodClient
from slipway.gateway.seams import TokenVerdict
from slipway.traffic.guard import EXPOSED_EXIT_CODE, GUARD_READY_PATH, GuardRules, RelayedProbe, probe_path
from slipway.traffic.table import AccessRule, Endpoint
from tests.harness.daemons import free_port
from tests.harness.gateway_rig import running_gateway, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a guard reads Linux's /proc")

ACCESS = AccessRule("team", "chat")


@dataclass
class GuardedServer:
    """It is also the guard's reviewer."""

    stack: contextlib.AsyncExitStack
    session: aiohttp.ClientSession
    port: int = field(default_factory=free_port)
    requests: list = field(default_factory=list)
    verdict: TokenVerdict = TokenVerdict.ALLOWED
    down: bool = False

    async def review(self, token, rule):
        return self.verdict

    async def is_down(self):
        return self.down

    async def start_server(self):
        async def answer(request):
            self.requests.append(request)
            if request.path == "/socket":
                websocket = web.WebSocketResponse()
                await websocket.prepare(request)
                async for message in websocket:
                    await websocket.send_str(message.data)
                return websocket
            return web.Response(status=int(request.query.get("status", 200)), text="private")

        runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self.port).start()

    async def start_guard(self, **fields):
        rules = GuardRules(ACCESS, self.port, **fields)
        client = PodClient()
        self.stack.push_async_callback(client.close)
        self.health = GuardHealth(rules, self, client)
        self.url = await self._listen(guard.TokenGate(rules, self, client).handle)
        self.health_url = await self._listen(self.health.handle)

    async def _listen(self, handle):
        front = HttpFront(handle)
        self.stack.push_async_callback(front.drain, 0)
        return f"http://127.0.0.1:{await front.listen('127.0.0.1', 0)}"

    async def check(self, path, method="GET", **options):
        async with self.session.request(method, self.health_url + path, **options) as response:
            return response.status, await response.text()

    async def watch_briefly(self):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.health.watch_until(asyncio.Event()), 0.1)


@pytest.fixture
async def pod():
    limit = aiohttp.ClientTimeout(total=20)
    async with contextlib.AsyncExitStack() as stack, aiohttp.ClientSession(timeout=limit) as session:
        yield GuardedServer(stack, session)


@pytest.mark.parametrize("header", [{"Authorization": "Bearer secret"}, {"X-Slipway-Token": "secret"}])
@pytest.mark.parametrize(("keep_token", "seen"), [(False, []), (True, [("Authorization", "Bearer secret")])])
async def test_only_a_server_that_calls_the_predictor_sees_the_token(pod, header, keep_token, seen):
    await pod.start_server()
    await pod.start_guard(keep_token=keep_token)
    async with pod.session.get(pod.url) as refused, pod.session.get(pod.url, headers=header) as allowed:
        assert (refused.status, allowed.status) == (401, 200)
    (request,) = pod.requests
    assert [item for item in request.headers.items() if "secret" in item[1]] == seen


async def test_a_gateway_passes_over_a_guard_whose_server_has_died(pod):
    await pod.start_guard()
    async with running_gateway() as rig:
        await rig.serve(access=ACCESS)
        dead = Endpoint("dead", "127.0.0.1", {"http": int(pod.url.rpartition(":")[2])})
        rig.state.set_endpoints("a", [dead])
        asking = asyncio.create_task(rig.ask(data=b"once", headers={"Authorization": "Bearer good-secret"}))
        await until(lambda: rig.state.held or asking.done())
        living = await rig.pod()
        answer = await asking
        assert (answer.status, await answer.text(), len(living.requests)) == (200, "once", 1)


async def test_a_websocket_ends_with_its_right(pod, monkeypatch):
    monkeypatch.setattr(guard, "_WEBSOCKET_REVIEW_SECONDS", 0.01)
    await pod.start_server()
    await pod.start_guard()
    async with pod.session.ws_connect(
        f"{pod.url}/socket", headers={"X-Slipway-Token": "secret"}
    ) as websocket:
        await websocket.send_str("hello")
        assert await websocket.receive_str(timeout=20) == "hello"
        pod.verdict = TokenVerdict.FORBIDDEN
        assert (await websocket.receive(timeout=20)).type is aiohttp.WSMsgType.CLOSE


async def test_the_open_port_relays_only_the_probes_statuses_and_the_metrics(pod):
    await pod.start_server()
    probes = (
        RelayedProbe(pod.port, "healthy", headers=(("X-Probe", "1"),)),
        RelayedProbe(pod.port, "/?status=500"),
        RelayedProbe(pod.port),
        RelayedProbe(free_port()),
    )
    await pod.start_guard(probes=probes, metrics=RelayedProbe(pod.port, "/metrics"))

    assert await pod.check(probe_path(0), headers={"X-Callers": "1"}) == (200, "")
    assert [(each.path, set(each.headers)) for each in pod.requests] == [("/healthy", {"Host", "X-Probe"})]
    assert [(await pod.check(probe_path(index)))[0] for index in (1, 2, 3, 4)] == [500, 200, 503, 404]
    assert await pod.check("/metrics") == (200, "private")

    pod.requests.clear()
    others = [("/healthy", "GET"), ("/metrics?x=1", "GET"), ("/metrics/x", "GET"), ("/metrics", "POST")]
    assert [(await pod.check(*each))[0] for each in others] == [404] * 4
    assert pod.requests == []


async def test_it_is_ready_only_once_the_server_listens_and_the_api_server_has_answered(pod):
    await pod.start_guard(loopback_ports=(pod.port,))
    assert "does not listen" in (await pod.check(GUARD_READY_PATH))[1]
    await pod.start_server()
    assert "API server" in (await pod.check(GUARD_READY_PATH))[1]
    async with asyncio.timeout(20):
        while (await pod.check(GUARD_READY_PATH))[0] != 200:
            await pod.watch_briefly()


async def test_it_gives_up_on_an_api_server_that_it_never_reaches(pod, monkeypatch):
    monkeypatch.setattr(guard_health, "API_SERVER_PATIENCE_SECONDS", 0)
    pod.down = True
    await pod.start_guard()
    with pytest.raises(GuardStoppedError, match="cannot reach the API server"):
        await asyncio.wait_for(pod.health.watch_until(asyncio.Event()), 20)


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::")])
async def test_a_declared_port_that_is_open_to_others_stops_it(pod, family, host):
    await pod.start_server()
    with socket.create_server((host, 0), family=family) as second:
        port = second.getsockname()[1]
        await pod.start_guard(loopback_ports=(pod.port, port))
        assert f"port {port} of {host}" in (await pod.check(GUARD_READY_PATH))[1]
        with pytest.raises(GuardStoppedError) as stopped:
            await asyncio.wait_for(pod.health.watch_until(asyncio.Event()), 20)
    assert stopped.value.exit_code == EXPOSED_EXIT_CODE
