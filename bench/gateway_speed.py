"""What the gateway adds to a request and to a streamed chunk, beside a direct call, Traefik and nginx.

Each proxy has one thread, pools its connections and logs nothing. The model is a stand-in that answers
at once. The gateway is the real `slipway gateway`, with its limits, load counters, scaling loop and metrics.
CPU time is the proxy's own, user and kernel. Each round takes the proxies in a rotating order, and a ratio is
the median of the rounds' ratios. The program exits with 1 if a goal is missed.
"""

import argparse
import asyncio
import json
import os
import platform
import resource
import socket
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import aiohttp
import psutil
import uvloop
from aiohttp import web

from slipway.traffic.local_link import RunState, as_line
from slipway.traffic.table import (
    TABLE_VERSION,
    Endpoint,
    GatewayTable,
    Listener,
    ScalingRule,
    Target,
    Upstream,
)
from tests.harness import isolation
from tests.harness.daemons import Daemons, free_port
from tests.harness.nginx import nginx_program, proxy_settings
from tests.harness.object_stores import accepts_connections
from tests.harness.traefik import traefik_program

REQUEST = b'{"instances": [[6.8, 2.8, 4.8, 1.4], [6.0, 3.4, 4.5, 1.6]]}'
ANSWER = b'{"predictions": [1, 1]}'
EVENT = b'data: {"id":"chat-1","object":"chat.completion.chunk","choices":[{"delta":{"content":" a"}}]}\n\n'
JSON = {"Content-Type": "application/json"}
CONNECTIONS, REQUESTS_EACH = 32, 100
STREAMS, EVENTS_EACH, EVENT_SECONDS = 250, 100, 0.025
OPEN_STREAMS = 1000


@dataclass
class Route:
    """One way to the model, and what was measured on it."""

    port: int
    pid: int | None = None
    latencies_ms: list[float] = field(default_factory=list)
    request_us: list[float] = field(default_factory=list)
    chunk_us: list[float] = field(default_factory=list)
    memory_mib: float = 0

    def cpu_seconds(self) -> float:
        """From the scheduler's counters, which are finer than the ticks that psutil reads."""
        total = 0
        for thread in os.listdir(f"/proc/{self.pid}/task"):
            with open(f"/proc/{self.pid}/task/{thread}/schedstat") as counters:
                total += int(counters.read().split()[0])
        return total / 1e9


async def stand_in_model(request: web.BaseRequest) -> web.StreamResponse:
    await request.read()
    if request.path != "/stream":
        return web.Response(body=ANSWER, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(EVENTS_EACH):
        await response.write(EVENT)
        await asyncio.sleep(float(request.query["pause"]))
    return response


async def serve_model(port: int) -> None:
    server = web.Server(stand_in_model, handler_cancellation=True, access_log=None)
    listening = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=2048)
    await listening.serve_forever()


def start_gateway(daemons: Daemons, stack: ExitStack, model_port: int) -> Route:
    """This program takes the place of a local run."""
    port = free_port()
    path = daemons.folder / "gateway.socket"
    listening = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
    listening.settimeout(120)
    pid = daemons.start("gateway", "slipway", "gateway", "--socket", path, "--admin-port", free_port())
    target = Target("model-00001", "model", "model-pods", scaling=ScalingRule())
    table = GatewayTable(
        version=TABLE_VERSION,
        namespace="bench",
        name="model",
        listeners=(Listener(port, "predictor"),),
        upstreams=(Upstream("predictor", (target,)),),
    )
    pods = {target.service: [Endpoint("model-0", "127.0.0.1", {"http": model_port})]}
    stack.enter_context(listening.accept()[0]).sendall(as_line(RunState(table, pods, {"model": 1})))
    return Route(port, pid)


def start_traefik(daemons: Daemons, model_port: int) -> Route:
    port = free_port()
    routes = {
        "routers": {"model": {"rule": "PathPrefix(`/`)", "service": "model"}},
        "services": {"model": {"loadBalancer": {"servers": [{"url": f"http://127.0.0.1:{model_port}"}]}}},
    }
    (daemons.folder / "routes.yaml").write_text(json.dumps({"http": routes}))
    pid = daemons.start(
        "traefik",
        traefik_program(),
        f"--entrypoints.web.address=127.0.0.1:{port}",
        "--providers.file.filename=routes.yaml",
        "--serverstransport.maxidleconnsperhost=1024",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        # With more threads it spends CPU time on looking for work, which would flatter the gateway.
        env=os.environ | {"GOMAXPROCS": "1"},
    )
    return Route(port, pid)


def start_nginx(daemons: Daemons, model_port: int) -> Route:
    port = free_port()
    settings = daemons.folder / "nginx.conf"
    settings.write_text(proxy_settings(daemons.folder, port, model_port))
    return Route(port, daemons.start("nginx", nginx_program(), "-e", "stderr", "-c", settings))


async def predict(client: aiohttp.ClientSession, route: Route, count: int) -> None:
    for _ in range(count):
        url = f"http://127.0.0.1:{route.port}/v1/models/model:predict"
        async with client.post(url, data=REQUEST, headers=JSON) as response:
            assert await response.read() == ANSWER


async def open_stream(client: aiohttp.ClientSession, route: Route, pause: float) -> aiohttp.ClientResponse:
    url = f"http://127.0.0.1:{route.port}/stream?pause={pause}"
    return await client.post(url, data=REQUEST, headers=JSON, raise_for_status=True)


async def cpu_microseconds(route: Route, each: Callable[[], Awaitable[None]], callers: int) -> float:
    before = route.cpu_seconds()
    await asyncio.gather(*(each() for _ in range(callers)))
    return (route.cpu_seconds() - before) * 1e6 / callers


async def measure_cpu(client: aiohttp.ClientSession, route: Route) -> None:
    async def stream() -> None:
        async with await open_stream(client, route, EVENT_SECONDS) as response:
            assert await response.read() == EVENT * EVENTS_EACH

    await asyncio.gather(*(predict(client, route, 10) for _ in range(CONNECTIONS)))
    spent = await cpu_microseconds(route, lambda: predict(client, route, REQUESTS_EACH), CONNECTIONS)
    route.request_us.append(spent / REQUESTS_EACH)
    route.chunk_us.append(await cpu_microseconds(route, stream, STREAMS) / EVENTS_EACH)


async def measure_latency(client: aiohttp.ClientSession, route: Route) -> None:
    await predict(client, route, 20)
    for _ in range(300):
        began = time.perf_counter()
        await predict(client, route, 1)
        route.latencies_ms.append((time.perf_counter() - began) * 1000)


async def measure_memory(client: aiohttp.ClientSession, route: Route) -> None:
    streams = await asyncio.gather(*(open_stream(client, route, 1) for _ in range(OPEN_STREAMS)))
    for response in streams:
        assert await response.content.readexactly(3 * len(EVENT)) == 3 * EVENT
    route.memory_mib = psutil.Process(route.pid).memory_info().rss / 2**20
    for response in streams:
        response.close()


async def measure(routes: dict[str, Route], rounds: int) -> None:
    ordered = list(routes.values())
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        for turn in range(rounds):
            first = turn % len(ordered)
            for route in ordered[first:] + ordered[:first]:
                await measure_latency(client, route)
                if route.pid:
                    await measure_cpu(client, route)
        for route in ordered:
            if route.pid:
                await measure_memory(client, route)


def report(routes: dict[str, Route]) -> bool:
    median = statistics.median
    print(f"  {'':8} {'latency':>10} {'CPU/request':>12} {'CPU/chunk':>10} {OPEN_STREAMS:>6} streams")
    for name, route in routes.items():
        line = f"  {name:8} {median(route.latencies_ms):7.2f} ms"
        if route.pid:
            line += f" {median(route.request_us):9.0f} µs {median(route.chunk_us):7.1f} µs"
            line += f" {route.memory_mib:10.0f} MiB"
        print(line)

    def ratio(ours: list[float], theirs: list[float]) -> float:
        return median(one / other for one, other in zip(ours, theirs, strict=True))

    gateway, traefik = routes["gateway"], routes["Traefik"]
    goals = {
        "ms added at the median": (median(gateway.latencies_ms) - median(routes["direct"].latencies_ms), 0.5),
        "times Traefik's CPU for a request": (ratio(gateway.request_us, traefik.request_us), 2.5),
        "times Traefik's CPU for a chunk": (ratio(gateway.chunk_us, traefik.chunk_us), 1.5),
        f"MiB with {OPEN_STREAMS} open streams": (gateway.memory_mib, 100),
    }
    for meaning, (value, goal) in goals.items():
        print(f"  {value:.2f} {meaning}; goal {goal} {'met' if value <= goal else 'MISSED'}")
    return all(value <= goal for value, goal in goals.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model-port", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.model_port:
        uvloop.run(serve_model(options.model_port))
    traefik_program()
    nginx_program()
    isolation.isolate_environment()
    isolation.isolate_network()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"Python {platform.python_version()}, {options.rounds} rounds, {machine}", flush=True)
    with Daemons() as daemons, ExitStack() as stack:
        model_port = free_port()
        # The model runs in a scratch folder, from which this module could not be imported.
        paths = os.pathsep.join(sys.path)
        model = (sys.executable, "-m", "bench.gateway_speed", "--model-port", model_port)
        daemons.start("model", *model, env=os.environ | {"PYTHONPATH": paths})
        routes = {
            "direct": Route(model_port),
            "gateway": start_gateway(daemons, stack, model_port),
            "Traefik": start_traefik(daemons, model_port),
            "nginx": start_nginx(daemons, model_port),
        }
        ports = [route.port for route in routes.values()]
        daemons.wait_until(
            lambda: all(accepts_connections("127.0.0.1", port) for port in ports), "the proxies"
        )
        uvloop.run(measure(routes, options.rounds))
    sys.exit(0 if report(routes) else 1)


if __name__ == "__main__":
    main()
