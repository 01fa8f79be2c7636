"""Finds a pod for one request or connection: picks the revision, holds, and passes over a lost pod."""

import asyncio
import time

from slipway.gateway.calls import GatewayError
from slipway.gateway.pod_client import NotSentError
from slipway.gateway.pools import PodNeed, PooledPod, TargetPool
from slipway.gateway.state import GatewayState
from slipway.traffic.splitting import may_sleep, named_target, stable_target, why_no_pod_will_come
from slipway.traffic.table import Endpoint, Target, Upstream

MAX_RETRIES = 3


def requested_target(upstream: Upstream, name: str) -> Target:
    """The revision that a caller has asked for. No other may answer in its place."""
    target = named_target(upstream.targets, name)
    if target is None:
        revisions = ", ".join(each.revision for each in upstream.targets)
        raise GatewayError(404, f"no revision has that name or tag; there are {revisions}")
    return target


class PodClaim:
    """One request's claim on a pod. It counts as load from `pod` until `release`, which must be called."""

    def __init__(self, state: GatewayState, upstream: str, need: PodNeed, revision: str = "") -> None:
        self._state = state
        self._upstream = upstream
        self._need = need
        self._wanted = revision
        self._pool: TargetPool | None = None
        self._pod: PooledPod | None = None
        self._failures: list[NotSentError] = []
        self._hold_deadline: float | None = None

    @property
    def revision(self) -> str:
        return self._pool.target.revision if self._pool else ""

    @property
    def has_other_pods(self) -> bool:
        """After one failure this is False, since the slowness may be the gateway's own."""
        return not self._failures and self._pool is not None and self._pool.pod_count > 1

    async def pod(self) -> Endpoint:
        while self._pod is None:
            upstream = self._state.upstreams.get(self._upstream)
            if upstream is None or not upstream.targets:
                raise GatewayError(503, f"the {self._upstream} has no revision to answer with")
            pool = self._choose_pool(upstream)
            self._count_in(pool)
            self._pod = pool.take(self._need) or await self._hold(upstream, pool)
        return self._pod.endpoint

    def retry_after(self, error: NotSentError) -> None:
        """Give up a pod that could not be reached, and raise the error if enough others have been tried."""
        assert self._pool is not None
        assert self._pod is not None
        self._pool.skip(self._pod)
        self._pool.give_back(self._pod, self._need)
        self._pod = None
        self._failures.append(error)
        if len(self._failures) > MAX_RETRIES:
            raise error

    def release(self) -> None:
        if self._pool is not None:
            if self._pod is not None:
                self._pool.give_back(self._pod, self._need)
                self._pod = None
            self._pool.load.end(time.monotonic())
            self._pool = None

    def _choose_pool(self, upstream: Upstream) -> TargetPool:
        pools = self._state.pools
        if self._wanted:
            return pools[requested_target(upstream, self._wanted).deployment]
        # A request takes a second turn only if its first target has gone, or the shares would be off.
        if self._pool and self._pool.target.weight and self._pool.target in upstream.targets:
            target = self._pool.target
        else:
            target = self._state.rotations[upstream.name].next()
        pool = pools[target.deployment]
        if target.stable or pool.reachable_pods(self._need.port_name):
            return pool
        stable_pool = pools[stable_target(upstream.targets).deployment]
        if stable_pool is pool or (stable_pool.target.cause and not stable_pool.has_pods):
            return pool
        if may_sleep(target) and not pool.has_pods:
            # The canary is woken for its later turns. Without a request to its name, it would sleep again.
            self._count_in(pool)
            self._state.wake(pool)
        return stable_pool

    def _count_in(self, pool: TargetPool) -> None:
        if pool is not self._pool:
            self.release()
            self._pool = pool
            pool.load.begin(time.monotonic())

    async def _hold(self, upstream: Upstream, pool: TargetPool) -> PooledPod | None:
        if not pool.has_pods:
            # Even a model that could not start is woken, since its cause may have been mended.
            self._state.wake(pool)
            if reason := why_no_pod_will_come(pool.target) or pool.wake_problem:
                raise GatewayError(503, reason)
        if self._hold_deadline is None:
            if self._state.held >= self._state.limits.held_requests:
                raise GatewayError(503, f"{self._state.held} requests are waiting for the model already")
            self._hold_deadline = time.monotonic() + upstream.hold_seconds
        try:
            async with asyncio.timeout(self._hold_deadline - time.monotonic()):
                return await pool.wait(self._need, is_retry=bool(self._failures))
        except TimeoutError:
            if self._failures and pool.has_pods and not pool.reachable_pods(self._need.port_name):
                raise GatewayError(502, str(self._failures[-1])) from None
            lack = "had room" if pool.has_pods else "became ready"
            raise GatewayError(
                504, f"no pod of the model {lack} within {upstream.hold_seconds:g} s"
            ) from None
