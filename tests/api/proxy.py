"""A proxy on loopback that passes everything to the real API server, until told to misbehave."""

import asyncio
import ssl
import threading
import time
from collections import Counter

import aiohttp
from aiohttp import web

from tests.harness.daemons import free_port


class Proxy:
    """Runs in a thread for the length of a `with` block. A test sets its attributes to cause faults."""

    def __init__(self, plane):
        self._plane = plane
        self._port = free_port()
        self.cluster = {"server": f"http://127.0.0.1:{self._port}"}
        # Faults for the next creations of pods: "throttle", or "lose the reply".
        self.faults: list[str] = []
        self.creations: list[float] = []
        # Asked for each request. It may also say "fail", or "succeed, but say otherwise".
        self.weather = lambda: None
        self.inflicted = Counter()
        # Every request for these plurals fails.
        self.broken: tuple[str, ...] = ()
        # Requests with this method to our kinds or to pods wait here, and are counted.
        self.holds = ""
        self.held = 0
        self.holds_pod_events = False
        # Called as each write arrives, and again when the server has answered it.
        self.at_each_step = lambda: None
        # Callers are known by their tokens. Writes to a Lease are not counted as writes.
        self.callers = set()
        self.lease_holder = None
        self.first_write_of_term = None
        self.last_write = 0.0
        # Writes by one caller while another was the last to take or renew the Lease.
        self.usurpations = []
        self._watches = {}
        self._hung = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._listening = threading.Event()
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
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0)) as self._session:
            runner = web.ServerRunner(
                web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1
            )
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            self._listening.set()
            await self._done.wait()
            await runner.cleanup()

    def hang_watches(self, plural):
        """The open watches of kinds whose names end so stay open, and say no more. Returns how many."""
        self._hung |= (found := {task for task, path in list(self._watches.items()) if path.endswith(plural)})
        return len(found)

    def drop_watches(self):
        for task in list(self._watches):
            self._loop.call_soon_threadsafe(task.cancel)

    async def _forward(self, request):
        response = web.StreamResponse()
        task = asyncio.current_task()
        if "watch" in request.query:
            self._watches[task] = request.path
        try:
            return await self._relay(request, response)
        except (aiohttp.ClientError, ConnectionError, asyncio.CancelledError):
            if request.transport:
                request.transport.abort()
            return response
        finally:
            self._watches.pop(task, None)
            self._hung.discard(task)

    async def _relay(self, request, response):
        body = await request.read()
        caller = request.headers.get("Authorization", "").removeprefix("Bearer ")
        about_pods = request.path.endswith("/pods")
        about_lease = "/leases" in request.path
        writes = request.method != "GET"
        fault = self.weather()
        self.callers.add(caller)
        if writes and not about_lease:
            self._note_write(request, caller)
        if about_pods and request.method == "POST":
            self.creations.append(time.monotonic())
            fault = self.faults.pop(0) if self.faults else fault
        self.inflicted[fault] += 1
        if fault == "throttle":
            return web.Response(status=429, headers={"Retry-After": "2"})
        if fault == "fail" or request.path.endswith(self.broken):
            return web.Response(status=500)
        if request.method == self.holds and ("/pods" in request.path or "/pytorchjobs" in request.path):
            self.held += 1
            while self.holds:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        headers = _only(request.headers, "Authorization", "Content-Type")
        url = self._plane.url + request.raw_path
        async with self._session.request(request.method, url, headers=headers, data=body) as answer:
            if writes and not about_lease:
                self.at_each_step()
            elif writes and answer.ok and caller != self.lease_holder:
                self.first_write_of_term = None
                self.lease_holder = caller
            if fault == "succeed, but say otherwise":
                return web.Response(status=500)
            if fault == "lose the reply":
                raise aiohttp.ClientError
            response.set_status(answer.status)
            response.headers.update(_only(answer.headers, "Retry-After"))
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                while self._is_held(asyncio.current_task()):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                await response.write(chunk)
            while asyncio.current_task() in self._hung:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return response

    def _is_held(self, task):
        return task in self._hung or (self.holds_pod_events and self._watches.get(task, "").endswith("/pods"))

    def _note_write(self, request, caller):
        self.last_write = time.monotonic()
        if self.lease_holder in (None, caller):
            self.first_write_of_term = self.first_write_of_term or self.last_write
        else:
            self.usurpations.append(f"{request.method} {request.path}")
        self.at_each_step()


def _only(headers, *names):
    return {name: headers[name] for name in names if name in headers}
