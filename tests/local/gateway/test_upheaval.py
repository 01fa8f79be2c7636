"""Callers leave, pods fail and the table changes, all at once and at random."""

import asyncio
import random
from collections import Counter

import aiohttp
from aiohttp import web

from slipway.gateway import pools
from tests.harness.gateway_rig import target, until

HARD_LIMIT = 3


async def test_no_request_hangs_is_repeated_or_gets_anothers_answer(gateway, monkeypatch, caplog):
    monkeypatch.setattr(pools, "SKIP_SECONDS", 0.01)
    chance = random.Random(1)
    outcomes = Counter()

    async def handle(request):
        body = await request.content.read()
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(3):
            await asyncio.sleep(chance.random() / 200)
            if chance.random() < 0.02:
                request.transport.abort()
                return response
            await response.write(body)
        return response

    async def set_weights(percent):
        old = target("a", weight=100 - percent, hard_limit=HARD_LIMIT)
        await gateway.serve(old, target("b", weight=percent, stable=False, hard_limit=HARD_LIMIT))

    async def disturb():
        while True:
            await asyncio.sleep(0.01)
            await set_weights(chance.choice([0, 10, 50, 100]))
            service = chance.choice("ab")
            ready = chance.sample(pods[service], chance.randint(0, 2))
            gateway.state.set_endpoints(service, [pod.endpoint for pod in ready])
            assert all(pool.in_flight <= 2 * HARD_LIMIT for pool in gateway.state.pools.values())

    async def call(caller):
        for number in range(15):
            path = f"/{caller}/{number}"
            body = path.encode() * chance.choice([1, 20_000])
            try:
                async with asyncio.timeout(
                    chance.random() / 20 if chance.random() < 0.2 else None
                ) as patience:
                    answer = await gateway.client.post(gateway.url + path, data=body)
                    assert await answer.read() == 3 * body
                    outcomes["answered"] += 1
            except aiohttp.ClientPayloadError:
                outcomes["broken"] += 1
            except TimeoutError:
                assert patience.expired()
                outcomes["left"] += 1

    await set_weights(50)
    pods = {service: [await gateway.pod(handle, service) for _ in range(2)] for service in "ab"}
    async with asyncio.TaskGroup() as group:
        disturbing = group.create_task(disturb())
        await asyncio.gather(*map(call, range(20)))
        disturbing.cancel()
    await until(gateway.is_idle)

    paths = [request.path for pod in pods["a"] + pods["b"] for request in pod.requests]
    assert len(paths) == len(set(paths))
    assert outcomes.keys() == {"answered", "broken", "left"}
    assert [record for record in caplog.records if record.name != "aiohttp.server"] == []
