"""A real gateway inside a test's event loop, with small HTTP servers for pods. All listen on loopback."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from slipway.gateway.limits import CallerLimits
from slipway.gateway.program import GatewayProgram, GatewaySettings
from slipway.gateway.seams import Seams, TokenVerdict
from slipway.traffic.table import TABLE_VERSION, Endpoint, GatewayTable, Listener, Target, Upstream
from tests.harness.daemons import free_port

PATIENCE_SECONDS = 20
VERDICTS = {
    "good-secret": TokenVerdict.ALLOWED,
    "other-secret": TokenVerdict.FORBIDDEN,
    "unjudged-secret": TokenVerdict.UNAVAILABLE,
}


async def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)


def target(name: str = "a", **fields) -> Target:
    return Target(revision=name, deployment=name, service=name, **fields)


async def echo(request: web.BaseRequest) -> web.StreamResponse:
    return web.Response(body=await request.content.read(), content_type=request.content_type)


class StandInPod:
    def __init__(self, name: str, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self.name = name
        self.handle = handle
        self.requests: list[web.BaseRequest] = []
        self.active = 0
        self.most_active = 0
        self.port = free_port()
        self.endpoint = Endpoint(name, "127.0.0.1", {"http": self.port})

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        self.requests.append(request)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            return await self.handle(request)
        finally:
            self.active -= 1


class GatewayRig:
    """It is also the gateway's three seams: the test sets the table and the pods, and nothing is scaled."""

    def __init__(self, stack: AsyncExitStack, limits: CallerLimits, **settings) -> None:
        self._stack = stack
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        admin_port = free_port()
        self.admin_url = f"http://127.0.0.1:{admin_port}"
        defaults = GatewaySettings("gateway-0", "127.0.0.1", admin_port, 0, limits=limits)
        self.program = GatewayProgram(
            Seams(self, self, self), replace(defaults, **settings), self._keep_scaled
        )
        self.state = self.program.state
        self.woken: list[str] = []
        self.stop = asyncio.Event()
        self.running = asyncio.create_task(self.program.run(self.stop))
        self.client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=PATIENCE_SECONDS),
            auto_decompress=False,
        )

    async def follow(self, sink) -> None:
        await asyncio.Event().wait()

    async def review(self, token, rule) -> TokenVerdict:
        return VERDICTS.get(token, TokenVerdict.UNKNOWN_TOKEN)

    async def _keep_scaled(self, view, scaler) -> None:
        view.wake_hooks.append(lambda woken: self.woken.append(woken.deployment))

    async def serve(self, *targets: Target, upstream: dict | None = None, **fields) -> None:
        """Give the gateway a table, and wait until it follows it."""
        fields.setdefault("listeners", (Listener(self.port, "predictor"),))
        fields.setdefault("upstreams", (Upstream("predictor", targets or (target(),), **upstream or {}),))
        # Metrics belong to the process, so each rig's service has a name of its own.
        self.name = f"model-{self.port}"
        self.state.set_table(GatewayTable(version=TABLE_VERSION, namespace="team", name=self.name, **fields))
        await until(lambda: not self.state.table_changed.is_set() and not self.program.unready_reason)

    async def pod(self, handle=echo, service: str = "a", ssl_context=None) -> StandInPod:
        """Start a pod, and add it to a Service."""
        pod = StandInPod(f"{service}-{len(self.state.endpoints(service))}", handle)
        server = web.Server(pod.serve, handler_cancellation=True, auto_decompress=False, max_field_size=2**16)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", pod.port, ssl_context=ssl_context).start()
        self.state.set_endpoints(service, [*self.state.endpoints(service), pod.endpoint])
        return pod

    async def ask(self, path: str = "/predict", method: str = "POST", **options) -> aiohttp.ClientResponse:
        """Return the answer with its body read."""
        response = await self.client.request(method, self.url + path, **options)
        await response.read()
        return response

    async def connect(self, sent: bytes = b"") -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        # This also keeps the writer, which would close the connection if it were collected.
        self._stack.callback(lambda: writer.transport.abort())
        writer.write(sent)
        return reader, writer

    async def metric(self, name: str, **labels: str) -> float:
        async with self.client.get(f"{self.admin_url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        wanted = {"service_name": self.name, **labels}.items()
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"slipway_gateway_{name}" and wanted <= sample.labels.items()
        )

    def is_idle(self) -> bool:
        no_slot_is_taken = not any(pool.in_flight or pool.held for pool in self.state.pools.values())
        return no_slot_is_taken and not any(totals.active for totals in self.state.load().values())


@asynccontextmanager
async def running_gateway(limits: CallerLimits | None = None, **settings) -> AsyncIterator[GatewayRig]:
    """On the way out, this checks that no request has left a slot or a count behind."""
    async with AsyncExitStack() as stack:
        rig = GatewayRig(stack, limits or CallerLimits(), **settings)
        try:
            yield rig
        finally:
            await rig.client.close()
            await stack.aclose()
            try:
                await until(rig.is_idle)
            finally:
                rig.stop.set()
                await asyncio.wait_for(rig.running, PATIENCE_SECONDS)
