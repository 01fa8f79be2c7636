"""Keeps each Deployment at the size that its load asks for, and wakes one that a request finds at zero."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping

import aiohttp

from slipway.gateway.peers import PeerReader, ReplicaLoad
from slipway.gateway.seams import DeploymentScale, LoadView, Scaler, SeamError
from slipway.traffic.autoscaling import ReplicaChooser, leads, replicas_on_waking
from slipway.traffic.load import LoadTotals
from slipway.traffic.table import ScalingRule, Target

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
# Held requests outlast an outage of the API server that is shorter than this. Then they get a 503.
WAKE_PATIENCE_SECONDS = 10.0
# While the ready pods are as many as we want, the size is read this seldom, so an idle model costs little.
_REREAD_SECONDS = 60
# Each change to a Deployment's status makes the version that we read a stale one.
_MAX_CONFLICTS = 5
# Callers may be strangers, so the API server's own words go only to the log.
_CANNOT_WAKE = "the model cannot be woken, because the API server is down or refuses; see the gateway's log"


class _ScaledDeployment:
    """One Deployment that has a rule: its autoscaler, and what is known of its size."""

    def __init__(self, target: Target, rule: ScalingRule, view: LoadView, scaler: Scaler) -> None:
        self.target = target
        self.rule = rule
        self._view = view
        self._scaler = scaler
        self._chooser = ReplicaChooser(time.monotonic())
        self._replicas = 0
        self._read_at = -math.inf
        self._woken_at = -math.inf
        self._failing_since: float | None = None
        self._waking: asyncio.Task[None] | None = None
        self._resizing: asyncio.Task[None] | None = None

    def wake(self, tasks: asyncio.TaskGroup) -> None:
        now = time.monotonic()
        # A crowd of requests costs one write, and then a read each second.
        is_awake = self._replicas > 0 and now - self._woken_at < TICK_SECONDS
        if not is_awake and not _is_running(self._waking):
            self._woken_at = now
            self._waking = tasks.create_task(self._set(lambda size: size or replicas_on_waking(self.rule)))

    def tick(self, tasks: asyncio.TaskGroup, loads: Mapping[str, LoadTotals | None], is_lead: bool) -> None:
        now = time.monotonic()
        ready = len(self._view.endpoints(self.target.service))
        self._chooser.observe(self.rule, now, ready, loads)
        wanted = self._choose(self._replicas if is_lead else ready)
        self._view.report_wanted(self.target, wanted)

        own = loads[self._view.pod_name]
        is_settled = wanted == ready and ready == self._replicas and now - self._read_at < _REREAD_SECONDS
        is_failing = self._failing_since is not None
        if is_lead and (is_failing or not is_settled):
            self._resize(tasks, self._choose)
        elif ready == 0 and own and own.active:
            # The first try may have failed, or the lead may have put the model to sleep since.
            self.wake(tasks)
        elif is_failing:
            self._resize(tasks, lambda size: size)

    def _resize(self, tasks: asyncio.TaskGroup, choose: Callable[[int], int]) -> None:
        if not _is_running(self._resizing):
            self._resizing = tasks.create_task(self._set(choose))

    def _choose(self, current: int) -> int:
        return self._chooser.choose(self.rule, current)

    async def _set(self, choose: Callable[[int], int]) -> None:
        try:
            for _ in range(_MAX_CONFLICTS):
                if await self._try_to_set(choose):
                    break
        except SeamError as error:
            self._note_failure(error)
        else:
            if self._failing_since is not None:
                self._view.report_wake_problem(self.target, "")
            self._failing_since = None

    async def _try_to_set(self, choose: Callable[[int], int]) -> bool:
        deployment = self.target.deployment
        scale = await self._scaler.read(deployment)
        self._replicas = scale.replicas
        self._read_at = time.monotonic()
        wanted = choose(scale.replicas)
        if wanted == scale.replicas:
            return True
        if not await self._scaler.write(deployment, DeploymentScale(wanted, scale.resource_version)):
            return False
        self._replicas = wanted
        self._view.report_wanted(self.target, wanted)
        log.info("resized %s from %d to %d", deployment, scale.replicas, wanted)
        return True

    def _note_failure(self, error: SeamError) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            log.warning("cannot resize %s: %s", self.target.deployment, error)
        if now - self._failing_since >= WAKE_PATIENCE_SECONDS:
            self._view.report_wake_problem(self.target, _CANNOT_WAKE)


class _ScalingLoop:
    def __init__(self, view: LoadView, scaler: Scaler, peers: PeerReader, tasks: asyncio.TaskGroup) -> None:
        self._view = view
        self._scaler = scaler
        self._peers = peers
        self._tasks = tasks
        self._deployments: dict[str, _ScaledDeployment] = {}

    def wake(self, target: Target) -> None:
        if deployment := self._follow(target):
            deployment.wake(self._tasks)

    async def tick(self) -> None:
        view = self._view
        table = view.table
        if table is None or not any(target.scaling for target in table.targets):
            self._deployments = {}
            return
        loads = await self._peers.read(view.endpoints(table.peers_service))
        loads[view.pod_name] = view.load()

        # The table may have changed while the peers were asked.
        table = view.table or table
        is_lead = leads(view.pod_name, (peer.pod for peer in view.endpoints(table.peers_service)))
        followed = filter(None, [self._follow(target) for target in table.targets])
        self._deployments = {deployment.target.deployment: deployment for deployment in followed}
        for name, deployment in self._deployments.items():
            deployment.tick(self._tasks, _totals_for(name, loads), is_lead)

    def _follow(self, target: Target) -> _ScaledDeployment | None:
        """Return the target's Deployment, brought up to date with the table, unless we may not resize it."""
        if target.scaling is None:
            return None
        deployment = self._deployments.get(target.deployment)
        if deployment is None:
            deployment = _ScaledDeployment(target, target.scaling, self._view, self._scaler)
            self._deployments[target.deployment] = deployment
        deployment.target = target
        deployment.rule = target.scaling
        return deployment


async def keep_scaled(view: LoadView, scaler: Scaler) -> None:
    """Run until cancelled."""
    async with (
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False) as session,
        asyncio.TaskGroup() as tasks,
    ):
        loop = _ScalingLoop(view, scaler, PeerReader(session, view.pod_name), tasks)
        view.wake_hooks.append(loop.wake)
        try:
            while True:
                await loop.tick()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            view.wake_hooks.remove(loop.wake)


def _totals_for(deployment: str, loads: Mapping[str, ReplicaLoad | None]) -> dict[str, LoadTotals | None]:
    return {
        replica: None if load is None else load.get(deployment, LoadTotals())
        for replica, load in loads.items()
    }


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
