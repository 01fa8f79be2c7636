"""Startup, readiness and liveness probes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from slipway.kube.objects import Json
from slipway.local.process import Launch, Process

# Until a probe first passes we try this often, while failures still count by its own period.
_EAGER_SECONDS = 0.25


@dataclass(frozen=True)
class Prober:
    """Runs the probes of one container, as the kubelet would."""

    # Whether a `tcpSocket` or `httpGet` probe passes.
    answers: Callable[[Json], Awaitable[bool]]
    # From the command of an `exec` probe, to how to run it.
    launch_of: Callable[[list[str]], Launch]
    # The seconds that are added to the time limit of an `exec` probe.
    exec_allowance: int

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
        if "exec" in probe:
            seconds = (probe.get("timeoutSeconds") or 1) + self.exec_allowance
            process = await Process.start(self.launch_of(probe["exec"].get("command") or [""]))
            timer = asyncio.get_running_loop().call_later(seconds, process.kill)
            code = await process.wait(lambda line: None)
            timer.cancel()
            return code == 0
        if "tcpSocket" not in probe and "httpGet" not in probe:
            return True
        try:
            return await self.answers(probe)
        except (OSError, OverflowError, ValueError):
            return False


def port_number(container: Json, probe: Json) -> int:
    """The port of a probe, which may be given by its name. Raises ValueError if no port has that name."""
    written = (probe.get("tcpSocket") or probe["httpGet"])["port"]
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
    return int(ports.get(written, written))


def url_of(request: Json, host: str, port: int) -> str:
    """The address that an `httpGet` probe asks for."""
    scheme = (request.get("scheme") or "HTTP").lower()
    return f"{scheme}://{host}:{port}/{request.get('path', '').removeprefix('/')}"


async def answers_at(host: str, port: int, probe: Json) -> bool:
    """Try a `tcpSocket` or `httpGet` probe from this process. It may also fail by raising OSError."""
    seconds = probe.get("timeoutSeconds") or 1
    if "httpGet" in probe:
        return await _get(probe["httpGet"], host, port, seconds)
    _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), seconds)
    writer.close()
    return True


async def _get(request: Json, host: str, port: int, seconds: float) -> bool:
    # Imported late: most jobs have no probe, and this takes as long as the rest of the start.
    import aiohttp

    headers = [(header["name"], header["value"]) for header in request.get("httpHeaders", ())]
    try:
        async with (
            asyncio.timeout(seconds),
            aiohttp.ClientSession() as session,
            session.get(
                url_of(request, host, port), headers=headers, ssl=False, allow_redirects=False
            ) as reply,
        ):
            return reply.ok
    except aiohttp.ClientError:
        return False
