"""Probes a model's starting pods while requests wait for one.

The kubelet probes once a second at most, and the EndpointSlice can take a second more to say what it found.
"""

import asyncio

from multidict import CIMultiDict

from slipway.gateway.calls import GatewayCall, GatewayError
from slipway.gateway.pod_client import PodClient
from slipway.gateway.state import GatewayState
from slipway.traffic.table import Endpoint, HttpProbe, Target

_INTERVAL_SECONDS = 0.2
# Kubernetes's default for a probe.
_TIMEOUT_SECONDS = 1
# Longer than the kubelet's default period. A pod that it has not found ready by then is probed again.
TRUST_SECONDS = 15


class StartingPodProber:
    """Lets the held requests go to the first pod that passes all of its own probes."""

    def __init__(self, state: GatewayState, client: PodClient) -> None:
        self._state = state
        self._client = client
        # By Deployment.
        self._probing: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._state.wake_hooks.append(lambda target: self._start(target, tasks))
            await asyncio.Event().wait()

    def _start(self, target: Target, tasks: asyncio.TaskGroup) -> None:
        if target.readiness and target.deployment not in self._probing:
            self._probing[target.deployment] = tasks.create_task(self._probe_while_held(target.deployment))

    async def _probe_while_held(self, deployment: str) -> None:
        try:
            while target := self._awaited_target(deployment):
                pods = self._state.starting_endpoints(target.service)
                await asyncio.gather(*(self._admit_if_ready(target, pod) for pod in pods))
                await asyncio.sleep(_INTERVAL_SECONDS)
        finally:
            del self._probing[deployment]

    def _awaited_target(self, deployment: str) -> Target | None:
        pool = self._state.pools.get(deployment)
        if pool and pool.held and not pool.has_pods and pool.target.readiness:
            return pool.target
        return None

    async def _admit_if_ready(self, target: Target, pod: Endpoint) -> None:
        for probe in target.readiness:
            if not await self._passes(probe, pod):
                return
        if self._state.admit(target.service, pod):
            asyncio.get_running_loop().call_later(TRUST_SECONDS, self._state.dismiss, target.service, pod)

    async def _passes(self, probe: HttpProbe, pod: Endpoint) -> bool:
        call = GatewayCall("GET", probe.path, CIMultiDict())
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await self._client.send(call, f"http://{pod.address(probe.port)}", _TIMEOUT_SECONDS)
                await answer.read()
        except (GatewayError, TimeoutError):
            return False
        # The kubelet would follow a redirect, so that is left to it.
        return 200 <= answer.status < 300
