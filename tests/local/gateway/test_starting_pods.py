"""Held requests go to a starting pod once it passes its own probes, and no sooner."""

import asyncio

from aiohttp import web

from slipway.gateway import starting_pods
from slipway.traffic.table import HttpProbe, ScalingRule
from tests.harness.gateway_rig import target, until


async def starting_pod(gateway, statuses, probed=True):
    """`statuses` gives the answer to each probe's path, and may be changed later."""

    async def handle(request):
        return web.Response(status=statuses.get(request.path, 200))

    pod = await gateway.pod(handle)
    gateway.state.set_endpoints("a", [], [pod.endpoint])
    probes = tuple(HttpProbe(pod.port, path) for path in statuses) if probed else ()
    await gateway.serve(target(scaling=ScalingRule(min_replicas=0), readiness=probes))
    return pod


def paths(pod):
    return [request.path for request in pod.requests]


async def test_a_held_request_waits_for_every_probe_and_not_for_the_endpoint_slice(gateway):
    statuses = {"/started": 200, "/ready": 503}
    pod = await starting_pod(gateway, statuses)
    asking = asyncio.create_task(gateway.ask())
    await until(lambda: paths(pod).count("/ready") >= 2)
    statuses["/ready"] = 302
    await until(lambda: paths(pod).count("/ready") >= 4)
    assert gateway.state.held == 1
    assert "/predict" not in paths(pod)

    statuses["/ready"] = 200
    assert (await asking).status == 200
    assert paths(pod)[-2:] == ["/ready", "/predict"]

    gateway.state.set_endpoints("a", [pod.endpoint])
    assert gateway.state.endpoints("a") == [pod.endpoint]
    gateway.state.set_endpoints("a", [], [pod.endpoint])
    assert not gateway.state.endpoints("a")


async def test_a_pod_that_kubernetes_never_finds_ready_must_pass_again(gateway, monkeypatch):
    monkeypatch.setattr(starting_pods, "TRUST_SECONDS", 0.05)
    statuses = {"/ready": 200}
    pod = await starting_pod(gateway, statuses)
    assert (await gateway.ask()).status == 200
    await until(lambda: not gateway.state.endpoints("a"))
    statuses["/ready"] = 503
    asking = asyncio.create_task(gateway.ask())
    await until(lambda: paths(pod).count("/ready") >= 3)
    assert paths(pod).count("/predict") == 1
    statuses["/ready"] = 200
    assert (await asking).status == 200


async def test_a_pod_that_ends_while_it_is_probed_gets_no_request(gateway):
    pod = await starting_pod(gateway, {"/ready": 200})

    async def end_and_answer(request):
        gateway.state.set_endpoints("a", [], [])
        return web.Response()

    pod.handle = end_and_answer
    await gateway.serve(gateway.state.pools["a"].target, upstream={"hold_seconds": 0.5})
    assert (await gateway.ask()).status == 504
    assert "/predict" not in paths(pod)


async def test_without_probes_to_repeat_a_starting_pod_is_left_alone(gateway):
    pod = await starting_pod(gateway, {}, probed=False)
    await gateway.serve(gateway.state.pools["a"].target, upstream={"hold_seconds": 0.3})
    assert (await gateway.ask()).status == 504
    assert not pod.requests
