"""The guard's second port, which needs no token: its own readiness, and the server's probes and metrics."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import Sequence

from aiohttp import hdrs
from multidict import CIMultiDict

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError
from slipway.gateway.listening_sockets import ListeningSocket, listening_sockets
from slipway.gateway.pod_client import PodClient
from slipway.gateway.review_cache import RemoteReviewer
from slipway.traffic.guard import EXPOSED_EXIT_CODE, GUARD_READY_PATH, GuardRules, RelayedProbe, probe_path

LOOPBACK = "127.0.0.1"
# A guard that has not reached the API server by then exits, which is its only way to put a cause in status.
API_SERVER_PATIENCE_SECONDS = 60
_CHECK_SECONDS = 1
# The kubelet and Prometheus give up sooner, which ends the relayed request too.
_RELAY_SECONDS = 60


class GuardStoppedError(Exception):
    """The guard cannot do its job. The message becomes its container's termination message."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class GuardHealth:
    """Decides whether the pod is protected, and answers the calls that reach the health port."""

    def __init__(self, rules: GuardRules, reviewer: RemoteReviewer, client: PodClient) -> None:
        self._rules = rules
        self._reviewer = reviewer
        self._client = client
        self._probes = {probe_path(index): probe for index, probe in enumerate(rules.probes)}
        self._has_reached_api_server = False
        self._sockets: Sequence[ListeningSocket] = ()
        # Like the kubelet, the relay checks no certificate.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        self._tls.verify_mode = ssl.CERT_NONE

    async def watch_until(self, stop: asyncio.Event) -> None:
        """Raise GuardStoppedError as soon as there is a way round the guard, or it can check no token."""
        deadline = time.monotonic() + API_SERVER_PATIENCE_SECONDS
        while not stop.is_set():
            await self._read_sockets()
            if exposure := self._exposure():
                raise GuardStoppedError(exposure, EXPOSED_EXIT_CODE)
            if not self._has_reached_api_server:
                self._has_reached_api_server = not await self._reviewer.is_down()
            if not self._has_reached_api_server and time.monotonic() > deadline:
                raise GuardStoppedError(
                    "cannot reach the API server, which checks the tokens; "
                    "if the namespace denies egress, let the model's pods reach it"
                )
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _CHECK_SECONDS)

    async def handle(self, call: GatewayCall) -> GatewayAnswer:
        metrics = self._rules.metrics
        if call.method == hdrs.METH_GET:
            if call.path == GUARD_READY_PATH:
                return await self._answer_readiness()
            if call.path in self._probes:
                return await self._answer_probe(self._probes[call.path])
            if metrics and call.path == metrics.path:
                return await self._relay(metrics)
        raise GatewayError(404, "this port serves only probes and metrics")

    async def _read_sockets(self) -> None:
        # The kernel goes through every connection of the machine, and no stream should wait for that.
        self._sockets = await asyncio.to_thread(listening_sockets)

    def _server_listens(self) -> bool:
        return any(each.port == self._rules.port for each in self._sockets)

    def _exposure(self) -> str:
        for each in self._sockets:
            if each.port in self._rules.loopback_ports and not each.address.is_loopback:
                return (
                    f"the server listens on port {each.port} of {each.address}, where it can be reached "
                    f"without a token; make it listen on {LOOPBACK}, by the flag or variable that "
                    "the annotation slipway.dev/listen-on names"
                )
        return ""

    async def _answer_readiness(self) -> GatewayAnswer:
        if not self._server_listens():
            # A waking model must not wait for the next check.
            await self._read_sockets()
        # Until the server listens, nobody knows where it will.
        if not self._server_listens():
            raise GatewayError(503, f"the server does not listen on port {self._rules.port} yet")
        if exposure := self._exposure():
            raise GatewayError(503, exposure)
        if not self._has_reached_api_server:
            raise GatewayError(503, "the API server, which checks the tokens, has not answered yet")
        return GatewayAnswer(200, CIMultiDict())

    async def _answer_probe(self, probe: RelayedProbe) -> GatewayAnswer:
        if not probe.path:
            return await _try_to_connect(probe.port)
        answer = await self._relay(probe)
        await answer.read()
        # A probe may fetch anything, so its body stays here. The kubelet takes a redirect for a success.
        return GatewayAnswer(200 if answer.status < 400 else answer.status, CIMultiDict())

    async def _relay(self, probe: RelayedProbe) -> GatewayAnswer:
        """Nothing of the caller's request is sent on, since it had no token."""
        path = "/" + probe.path.removeprefix("/")
        call = GatewayCall(hdrs.METH_GET, path, CIMultiDict(probe.headers))
        if probe.https:
            return await self._client.send(
                call, f"https://{LOOPBACK}:{probe.port}", _RELAY_SECONDS, self._tls
            )
        return await self._client.send(call, f"http://{LOOPBACK}:{probe.port}", _RELAY_SECONDS)


async def _try_to_connect(port: int) -> GatewayAnswer:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        raise GatewayError(503, f"the server takes no connection on port {port}") from None
    writer.close()
    return GatewayAnswer(200, CIMultiDict())
