"""The scaling loop inside real gateways, with quick ticks and a Deployment that is only a number."""

import asyncio
import contextlib

import pytest

from slipway.gateway import scaling_loop
from slipway.gateway.seams import DeploymentScale, SeamError
from slipway.traffic.table import Endpoint, ScalingRule
from tests.harness.gateway_rig import echo, running_gateway, target, until

RULE = ScalingRule(min_replicas=0, max_replicas=9, target=2, utilization_percent=100, window_seconds=0.3)


class Size:
    """A Scaler for one Deployment."""

    def __init__(self, replicas):
        self.replicas = replicas
        self.version = 0
        self.reads = 0
        self.writes = []
        self.conflicts = 0
        self.is_down = False

    async def read(self, deployment):
        if self.is_down:
            raise SeamError("nobody answers")
        self.reads += 1
        return DeploymentScale(self.replicas, str(self.version))

    async def write(self, deployment, scale):
        if self.conflicts:
            self.conflicts -= 1
            self.version += 1
        if scale.resource_version != str(self.version):
            return False
        self.replicas = scale.replicas
        self.version += 1
        self.writes.append(scale.replicas)
        return True


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(scaling_loop, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(scaling_loop, "WAKE_PATIENCE_SECONDS", 0.1)


@contextlib.asynccontextmanager
async def scaled_gateway(size, name="gateway-0"):
    async with running_gateway(pod_name=name) as rig:
        await rig.serve(target(scaling=RULE), peers_service="peers")
        loop = asyncio.create_task(scaling_loop.keep_scaled(rig.state, size))
        try:
            yield rig
        finally:
            loop.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await loop


def as_peer(rig):
    return Endpoint(rig.state.pod_name, "127.0.0.1", {"admin": int(rig.admin_url.rpartition(":")[2])})


async def test_a_request_wakes_the_model_without_waiting_for_a_tick_even_after_conflicts(monkeypatch):
    monkeypatch.setattr(scaling_loop, "TICK_SECONDS", 3600)
    size = Size(0)
    size.conflicts = 2
    async with scaled_gateway(size) as rig:
        await until(lambda: size.reads)
        crowd = asyncio.gather(*(rig.ask() for _ in range(20)))
        await until(lambda: size.replicas and rig.state.held == 20)
        await rig.pod()
        assert {answer.status for answer in await crowd} == {200}
    assert size.writes == [1]


async def test_an_idle_model_sleeps_and_then_costs_no_requests():
    size = Size(1)
    async with scaled_gateway(size) as rig:
        await rig.pod()
        await until(lambda: size.replicas == 0)
        rig.state.set_endpoints("a", [])
        reads = size.reads
        await asyncio.sleep(10 * scaling_loop.TICK_SECONDS)
        assert (size.writes, size.reads) == ([0], reads)


async def test_a_model_that_cannot_be_woken_gives_503_until_it_can(caplog):
    size = Size(0)
    size.is_down = True
    async with scaled_gateway(size) as rig:
        refused = await rig.ask()
        assert (refused.status, "cannot be woken" in await refused.text()) == (503, True)
        assert "nobody answers" in caplog.text

        size.is_down = False
        await until(lambda: not rig.state.pools["a"].wake_problem)
        asking = asyncio.create_task(rig.ask())
        await until(lambda: size.replicas and rig.state.held)
        await rig.pod()
        assert (await asking).status == 200


async def test_any_replica_wakes_but_only_the_lead_resizes_and_it_counts_one_that_is_draining():
    leads_view = Size(0)
    followers_view = Size(0)
    may_answer = asyncio.Event()

    async def slow_echo(request):
        await may_answer.wait()
        return await echo(request)

    async with scaled_gateway(leads_view) as lead, scaled_gateway(followers_view, "gateway-1") as follower:
        for rig in (lead, follower):
            rig.state.set_endpoints("peers", [as_peer(lead), as_peer(follower)])
        streams = asyncio.gather(*(follower.ask() for _ in range(6)))
        await until(lambda: followers_view.replicas)
        pod = await follower.pod(slow_echo)
        lead.state.set_endpoints("a", [pod.endpoint])
        await until(lambda: leads_view.replicas >= 3)

        lead.state.set_endpoints("peers", [as_peer(lead)])
        await asyncio.sleep(3 * RULE.window_seconds)
        assert leads_view.replicas >= 3
        may_answer.set()
        await streams
        await until(lambda: leads_view.replicas == 0)
    assert followers_view.writes == [1]
