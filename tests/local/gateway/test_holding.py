"""Which pod gets a request, and what happens to one that has to wait."""

import asyncio
from collections import Counter

from aiohttp import web

from slipway.gateway.limits import CallerLimits
from slipway.traffic.table import Endpoint, Listener, ScalingRule
from tests.harness.daemons import free_port
from tests.harness.gateway_rig import running_gateway, target, until

SLEEPS = ScalingRule(min_replicas=0)


def gated(gate: asyncio.Semaphore):
    async def handle(request):
        await gate.acquire()
        return web.Response()

    return handle


async def send_in_order(gateway, count):
    """Send requests for /0, /1 and so on, each once the one before it has arrived."""
    asking = []
    for number in range(count):
        asking.append(asyncio.create_task(gateway.ask(f"/{number}")))
        await until(lambda: sum(totals.active for totals in gateway.state.load().values()) == len(asking))
    return asking


async def revisions_of(gateway, count, **options):
    return Counter([(await gateway.ask(**options)).headers["X-Slipway-Revision"] for _ in range(count)])


async def test_requests_to_a_sleeping_model_wake_it_and_are_all_answered(gateway):
    await gateway.serve(target(scaling=SLEEPS))
    asking = [asyncio.create_task(gateway.ask(data=str(number))) for number in range(100)]
    await until(lambda: gateway.state.held == 100)
    assert set(gateway.woken) == {"a"}
    assert await gateway.metric("requests_held") == 100
    await gateway.pod()
    assert [await answer.text() for answer in await asyncio.gather(*asking)] == list(map(str, range(100)))
    assert await gateway.metric("cold_start_seconds_count") == 1
    assert await gateway.metric("requests_total", code="200", component="predictor", revision="a") == 100
    assert await gateway.metric("first_byte_seconds_count") == 100


async def test_health_checks_neither_wake_a_model_nor_count_as_its_load(gateway):
    await gateway.serve(target(scaling=SLEEPS), upstream={"health_paths": ("/probe",)})
    for path in ("/health", "/v2/health/ready", "/probe?full=1", f"/v1/models/{gateway.name}"):
        assert (await (await gateway.ask(path, "GET")).json())["ready"]
    assert await (await gateway.ask("/metrics", "GET")).read() == b""
    await gateway.serve(target(scaling=SLEEPS, cause="ImagePullBackOff"))
    assert (await gateway.ask("/health", "GET")).status == 503
    await gateway.serve(target())
    assert (await gateway.ask("/health", "GET")).status == 503
    pod = await gateway.pod()
    assert (await gateway.ask("/health", "GET")).status == 200
    assert len(pod.requests) == 1
    assert not gateway.woken
    assert gateway.state.load()["a"].requests == 0


async def test_under_a_hard_limit_requests_are_served_in_the_order_that_they_came(gateway):
    gate = asyncio.Semaphore(0)
    await gateway.serve(target(hard_limit=1))
    pod = await gateway.pod(gated(gate))
    asking = await send_in_order(gateway, 8)
    asking.pop(3).cancel()
    await until(lambda: gateway.state.held == 6)
    # A pod that is unready for a moment still has its request.
    gateway.state.set_endpoints("a", [])
    await asyncio.sleep(0)
    gateway.state.set_endpoints("a", [pod.endpoint])
    for _ in asking:
        gate.release()
    await asyncio.gather(*asking)
    assert [request.path for request in pod.requests] == ["/0", "/1", "/2", "/4", "/5", "/6", "/7"]
    assert pod.most_active == 1


async def test_an_idle_tcp_connection_takes_no_slot(gateway):
    http_port = free_port()
    listeners = (Listener(gateway.port, "predictor", protocol="TCP"), Listener(http_port, "predictor"))
    await gateway.serve(target(hard_limit=1), listeners=listeners)
    await gateway.pod()
    for _ in range(2):
        await gateway.connect()
    await until(lambda: gateway.state.pools["a"].in_flight == 2)
    async with gateway.client.post(f"http://127.0.0.1:{http_port}") as answer:
        assert answer.status == 200


async def test_a_replica_uses_only_its_share_of_the_slots_until_its_peer_goes(gateway):
    gate = asyncio.Semaphore(0)
    await gateway.serve(target(hard_limit=4), peers_service="peers")
    gateway.state.set_endpoints("peers", [Endpoint(f"gateway-{n}", "127.0.0.1", {}) for n in range(2)])
    pod = await gateway.pod(gated(gate))
    asking = await send_in_order(gateway, 5)
    assert gateway.state.held == 3
    gateway.state.set_endpoints("peers", [])
    await until(lambda: pod.active == 4)
    for _ in asking:
        gate.release()
    await asyncio.gather(*asking)


async def test_a_new_pod_gets_the_requests_until_it_has_as_many_as_the_old(gateway):
    gate = asyncio.Semaphore(0)
    await gateway.serve()
    old = await gateway.pod(gated(gate))
    asking = await send_in_order(gateway, 5)
    new = await gateway.pod(gated(gate))
    asking += [asyncio.create_task(gateway.ask()) for _ in range(7)]
    await until(lambda: old.active + new.active == 12)
    assert new.active == 6
    for _ in asking:
        gate.release()
    await asyncio.gather(*asking)


async def test_a_wait_ends_with_a_full_queue_a_time_limit_or_the_reason_that_no_pod_starts():
    async with running_gateway(CallerLimits(held_requests=2)) as gateway:
        await gateway.serve(target(scaling=SLEEPS))
        asking = await send_in_order(gateway, 2)
        third = await gateway.ask()
        assert (third.status, third.headers["Retry-After"]) == (503, "5")

        await gateway.serve(target(scaling=SLEEPS, cause="the image was not found"))
        for answer in await asyncio.gather(*asking):
            assert answer.status == 503
            assert (await answer.json())["error"][
                "message"
            ] == "the model cannot start: the image was not found"

        await gateway.serve(target(scaling=SLEEPS), upstream={"hold_seconds": 0.05})
        assert (await gateway.ask()).status == 504


async def test_a_canary_gets_exactly_its_share_and_can_be_asked_for_by_name(gateway):
    await gateway.serve(target("a", weight=90, tags=("prev",)), target("b", weight=10, stable=False))
    await gateway.pod(service="a")
    assert await revisions_of(gateway, 10) == {"a": 10}
    await gateway.pod(service="b")
    assert await revisions_of(gateway, 100) == {"a": 90, "b": 10}
    assert await revisions_of(gateway, 10, headers={"X-Slipway-Revision": "prev"}) == {"a": 10}
    assert await revisions_of(gateway, 3, headers={"X-Slipway-Revision": "b"}) == {"b": 3}
    assert (await gateway.ask(headers={"X-Slipway-Revision": "c"})).status == 404

    gateway.state.set_endpoints("b", [Endpoint("crashed", "127.0.0.1", {"http": free_port()})])
    assert await revisions_of(gateway, 20) == {"a": 20}


async def test_a_health_check_of_one_revision_is_never_answered_by_another(gateway):
    await gateway.serve(target("a", weight=90), target("b", weight=10, stable=False))
    stable = await gateway.pod(service="a")
    for revision, status in (("b", 503), ("misspelt", 404)):
        answer = await gateway.ask("/health", "GET", headers={"X-Slipway-Revision": revision})
        assert answer.status == status
    assert not stable.requests


async def test_a_sleeping_canary_is_woken_while_the_stable_revision_answers_for_it(gateway):
    await gateway.serve(target("a", weight=50), target("b", weight=50, stable=False, scaling=SLEEPS))
    await gateway.pod(service="a")
    assert await revisions_of(gateway, 2) == {"a": 2}
    assert gateway.woken == ["b"]
    assert gateway.state.load()["b"].requests == 1


async def test_held_requests_move_when_their_revision_loses_its_traffic(gateway):
    await gateway.serve(target("a"))
    await gateway.pod(service="b")
    asking = await send_in_order(gateway, 3)
    await gateway.serve(target("a", weight=0), target("b"))
    assert {answer.headers["X-Slipway-Revision"] for answer in await asyncio.gather(*asking)} == {"b"}
    await gateway.serve(target("b"))
    assert await gateway.metric("ready_replicas") == 1


async def test_each_conversation_stays_on_one_pod_and_different_ones_spread_out(gateway):
    await gateway.serve(upstream={"balance": "prefix"})
    pods = [await gateway.pod() for _ in range(3)]
    for turns in range(1, 5):
        for topic in "abc":
            messages = [{"role": "system", "content": topic * 1000}]
            messages += [{"role": "user", "content": f"question {turn} " * 30} for turn in range(turns)]
            body = {"messages": messages, "model": "m"}
            assert await (await gateway.ask(f"/v1/chat/completions?{topic}", json=body)).json() == body
    topics = ["".join(request.query_string for request in pod.requests) for pod in pods]
    assert sorted(topics) == ["aaaa", "bbbb", "cccc"]
