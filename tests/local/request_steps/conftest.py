"""The gateway's steps between its real server and its real client, with servers of the test's own behind."""

from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from slipway.gateway.front import HttpFront
from slipway.gateway.pod_client import PodClient
from slipway.gateway.steps import RequestSteps
from slipway.traffic.table import TABLE_VERSION, GatewayTable, Upstream


class Loopback:
    def __init__(self, stack: AsyncExitStack, session: aiohttp.ClientSession) -> None:
        self._stack = stack
        self.session = session

    async def server(self, handler) -> str:
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    async def gateway(self, model: str = "", *, port: int = 0, access=None, **fields) -> str:
        """`fields` are those of its one Upstream."""
        client = PodClient()
        self._stack.push_async_callback(client.close)
        steps = RequestSteps("gateway-pod", client)
        self._stack.push_async_callback(steps.close)
        table = GatewayTable(version=TABLE_VERSION, namespace="team", name="iris", access=access)
        send = steps.wrap(table, Upstream("predictor", **fields), lambda call: client.send(call, model, 60))
        front = HttpFront(send)
        self._stack.push_async_callback(front.drain, 0)
        return f"http://127.0.0.1:{await front.listen('127.0.0.1', port)}"

    async def post(self, url: str, body: object, **headers: str) -> tuple[int, object]:
        async with self.session.post(url, json=body, headers=headers) as answer:
            return answer.status, await answer.json(content_type=None)


@pytest.fixture
async def loopback(monkeypatch):
    monkeypatch.setattr("slipway.gateway.request_logger._FLUSH_SECONDS", 0.01)
    async with AsyncExitStack() as stack:
        connector = aiohttp.TCPConnector(limit=0)
        session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=60))
        yield Loopback(stack, await stack.enter_async_context(session))
