"""Runs a gateway, from its first table to the end of its last request."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from multidict import CIMultiDict
from prometheus_client import generate_latest

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError, json_answer
from slipway.gateway.front import HttpFront
from slipway.gateway.limits import CallerLimits
from slipway.gateway.listeners import OpenPorts
from slipway.gateway.metrics import measure_loop_lag
from slipway.gateway.pod_client import PodClient
from slipway.gateway.request_path import RequestPath
from slipway.gateway.seams import LoadView, Scaler, Seams
from slipway.gateway.starting_pods import StartingPodProber
from slipway.gateway.state import GatewayState
from slipway.gateway.steps import RequestSteps
from slipway.traffic.table import ADMIN_PORT, SHUTDOWN_DELAY_SECONDS

log = logging.getLogger(__name__)

ScalingLoop = Callable[[LoadView, Scaler], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class GatewaySettings:
    """What a gateway is told when it starts. The defaults are those of a pod."""

    pod_name: str
    # None is every interface.
    host: str | None = None
    admin_port: int = ADMIN_PORT
    shutdown_delay_seconds: float = SHUTDOWN_DELAY_SECONDS
    has_guards: bool = True
    limits: CallerLimits = field(default_factory=CallerLimits)


class GatewayProgram:
    """One replica of a gateway. Make it inside the event loop."""

    def __init__(self, seams: Seams, settings: GatewaySettings, keep_scaled: ScalingLoop) -> None:
        self._seams = seams
        self._settings = settings
        self._keep_scaled = keep_scaled
        self.state = GatewayState(settings.pod_name, settings.limits)
        self._client = PodClient()
        self._steps = RequestSteps(settings.pod_name, self._client)
        path = RequestPath(self.state, seams.reviewer, self._client, self._steps, settings.has_guards)
        self._ports = OpenPorts(self.state, path, settings.host)
        self._is_stopping = False
        self._source_has_ended = False

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set or the table's source ends. A failure of any part ends the gateway."""
        admin = HttpFront(self._answer_admin)
        try:
            await admin.listen(self._settings.host, self._settings.admin_port)
            async with asyncio.TaskGroup() as group:
                # These go on during the drain, because a held request still needs its model to be woken.
                helpers = [
                    group.create_task(self._follow_backends(stop)),
                    group.create_task(self._keep_scaled(self.state, self._seams.scaler)),
                    group.create_task(StartingPodProber(self.state, self._client).run()),
                    group.create_task(self._measure_lag()),
                ]
                opening = group.create_task(self._ports.follow_table())
                await stop.wait()
                await self._shut_down(opening)
                for helper in helpers:
                    helper.cancel()
        finally:
            await admin.drain(0)
            await self._client.close()

    async def _follow_backends(self, stop: asyncio.Event) -> None:
        await self._seams.backends.follow(self.state)
        self._source_has_ended = True
        stop.set()

    async def _measure_lag(self) -> None:
        while self.state.table is None:
            await self.state.table_changed.wait()
        await measure_loop_lag(self.state.table.name)

    async def _shut_down(self, opening: asyncio.Task[None]) -> None:
        log.info("stopping once the requests in progress have been answered")
        self._is_stopping = True
        self._ports.announce_closing()
        # New connections arrive until every node has heard that this pod is going.
        await asyncio.sleep(self._settings.shutdown_delay_seconds)
        opening.cancel()
        # A local run that has gone has taken the model with it, so nothing is worth a long wait.
        await self._ports.drain(1 if self._source_has_ended else None)
        await self._steps.close()

    @property
    def unready_reason(self) -> str:
        if self._is_stopping:
            return "the gateway is stopping"
        return self.state.problem if self._ports.problem is None else self._ports.problem

    async def _answer_admin(self, call: GatewayCall) -> GatewayAnswer:
        match call.path.partition("?")[0]:
            case "/readyz" if self.unready_reason:
                return _text_answer(503, self.unready_reason)
            case "/readyz" | "/healthz":
                return _text_answer(200, "ok")
            case "/metrics":
                headers = CIMultiDict({"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
                return GatewayAnswer(200, headers, generate_latest())
            case "/load":
                return json_answer(200, self.state.load())
        raise GatewayError(404, "this port serves /healthz, /readyz, /metrics and /load")


def _text_answer(status: int, text: str) -> GatewayAnswer:
    return GatewayAnswer(status, CIMultiDict({"Content-Type": "text/plain; charset=utf-8"}), text.encode())
