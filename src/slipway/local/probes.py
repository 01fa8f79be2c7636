"""Startup, readiness and liveness probes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from slipway.kube.objects import Json
from slipway.local.ports import LOOPBACK
from slipway.local.process import Launch, Process

# Until a probe first passes we try this often, while failures still count by its own period.
_EAGER_SECONDS = 0.25


@dataclass(frozen=True)
class Prober:
    """Runs the probes of one container, as the kubelet would."""

    # From a port's name or number in the manifest, to its number on this machine.
    port_of: Callable[[int | str], int]
    # From the command of an `exec` probe, to how to run it.
    launch_of: Callable[[list[str]], Launch]

    async def verdicts(self, probe: Json, *, eager: bool) -> AsyncIterator[bool]:
        """Yield a verdict whenever the probe has passed, or failed, often enough in a row."""
        period = probe.get("periodSeconds") or 10
        now = asyncio.get_running_loop().time
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        passes = 0
        failures = 0
        due = now()
        while True:
            if await self._passes(probe):
                passes += 1
                failures = 0
                eager = False
                if passes >= (probe.get("successThreshold") or 1):
                    yield True
            elif not eager or now() >= due:
                passes = 0
                failures += 1
                due = now() + period
                if failures >= (probe.get("failureThreshold") or 3):
                    yield False
            await asyncio.sleep(_EAGER_SECONDS if eager and "exec" not in probe else period)

    async def _passes(self, probe: Json) -> bool:
        seconds = probe.get("timeoutSeconds") or 1
        if "exec" in probe:
            process = await Process.start(self.launch_of(probe["exec"].get("command") or [""]))
            timer = asyncio.get_running_loop().call_later(seconds, process.kill)
            code = await process.wait(lambda line: None)
            timer.cancel()
            return code == 0
        try:
            async with asyncio.timeout(seconds):
                if "tcpSocket" in probe:
                    _, writer = await asyncio.open_connection(
                        LOOPBACK, self.port_of(probe["tcpSocket"]["port"])
                    )
                    writer.close()
                return "httpGet" not in probe or await self._get(probe["httpGet"])
        except (OSError, OverflowError, ValueError):
            return False

    async def _get(self, request: Json) -> bool:
        # Imported late: most jobs have no probe, and this takes as long as the rest of the start.
        import aiohttp

        scheme = (request.get("scheme") or "HTTP").lower()
        path = request.get("path", "").removeprefix("/")
        url = f"{scheme}://{LOOPBACK}:{self.port_of(request['port'])}/{path}"
        headers = [(header["name"], header["value"]) for header in request.get("httpHeaders", ())]
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.get(url, headers=headers, ssl=False, allow_redirects=False) as response,
            ):
                return response.ok
        except aiohttp.ClientError:
            return False
