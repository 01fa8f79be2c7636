"""A proxy on loopback that passes everything to the real API server, until told to misbehave."""

import asyncio
import ssl
import threading
import time

import aiohttp
from aiohttp import web

from tests.harness.daemons import free_port


class Proxy:
    def __init__(self, plane):
        self._plane, self._port = plane, free_port()
        self.cluster = {"server": f"http://127.0.0.1:{self._port}"}
        # Faults for the next creations of pods: "throttle", or "lose the reply".
        self.faults: list[str] = []
        self.creations: list[float] = []
        self.cut = False
        # Requests with this method to our kinds or to pods wait here, and are counted.
        self.holds, self.held = "", 0
        self.holds_pod_events = False

    def __enter__(self):
        self._loop, self._listening = asyncio.new_event_loop(), threading.Event()
        self._done = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])
        self._thread.start()
        self._listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()
        self._loop.close()

    async def _serve(self):
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as self._session:
            runner = web.ServerRunner(
                web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1
            )
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            self._listening.set()
            await self._done.wait()
            await runner.cleanup()

    async def _forward(self, request):
        about_pods, fault = request.path.endswith("/pods"), None
        if about_pods and request.method == "POST":
            self.creations.append(time.monotonic())
            fault = self.faults.pop(0) if self.faults else None
        if fault == "throttle":
            return web.Response(status=429, headers={"Retry-After": "2"})
        headers = {
            key: request.headers[key] for key in ("Authorization", "Content-Type") if key in request.headers
        }
        response = web.StreamResponse()
        try:
            if self.cut:
                raise aiohttp.ClientError
            url, body = self._plane.url + request.raw_path, await request.read()
            if request.method == self.holds and ("/pods" in request.path or "/pytorchjobs" in request.path):
                self.held += 1
                while self.holds:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            async with self._session.request(request.method, url, headers=headers, data=body) as answer:
                if fault:
                    raise aiohttp.ClientError
                response.set_status(answer.status)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    while self.holds_pod_events and about_pods and "watch" in request.query:  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
                    await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.abort()
        return response
