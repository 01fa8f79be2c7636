"""Memory follows what is kept of objects, and not their size on the wire."""

import asyncio
import tracemalloc
from contextlib import contextmanager

import pytest

from slipway.backends.pods import pods_that_use
from slipway.client.client import connect
from slipway.client.credentials import Login
from slipway.client.informer import Informer
from slipway.kube.objects import CONFIG_MAP, POD, Child, Json, RelatedObject
from tests.harness.waiting import eventually

LARGE = 500_000
COUNT = 48
# A third of what the large objects take together.
ALLOWED = LARGE * COUNT // 3


@contextmanager
def peak_below(allowed):
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < allowed


@pytest.fixture
async def client(team, monkeypatch):
    # Scaled down with the objects, so that the test stays quick.
    monkeypatch.setattr("slipway.client.paging.MAX_PAGE_BYTES", 2**21)
    monkeypatch.setattr("slipway.client.paging._WANTED_PAGE_BYTES", 2**20)
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        yield client


async def test_a_burst_and_a_list_of_mixed_sizes_hold_little_and_lose_nothing(team, client):
    # In the order of a list: small ones, so that the limit grows, then large ones, then both in turn.
    sizes = [10] * 110 + [LARGE] * (COUNT // 2) + [10, LARGE] * (COUNT // 2)
    names = [f"map-{number:03}" for number in range(len(sizes))]

    def new_cache():
        selector = {"labelSelector": "mixed"}
        return Informer(client, CONFIG_MAP, RelatedObject, lambda *_: None, team.namespace, selector)

    watched = new_cache()
    watching = asyncio.create_task(watched.run())
    await asyncio.wait_for(watched.synced.wait(), 60)
    with peak_below(2 * ALLOWED):
        for name, size in zip(names, sizes, strict=True):
            # As some tools do, it has a copy of itself in an annotation.
            half = "x" * (size // 2)
            metadata = {"name": name, "namespace": team.namespace, "labels": {"mixed": ""}}
            manifest = {"metadata": metadata | {"annotations": {"copy": half}}, "data": {"key": half}}
            await client.create(CONFIG_MAP, manifest, RelatedObject)
        await asyncio.to_thread(eventually, lambda: len(watched.objects) == len(names), 120)
    watching.cancel()

    listed = new_cache()
    with peak_below(ALLOWED):
        await listed._list()
    assert sorted(name for _, name in listed.objects) == names
    assert listed.objects == watched.objects

    before = dict(listed.objects)
    await listed._list()
    assert all(listed.objects[key] is stored for key, stored in before.items())


async def test_large_pods_are_created_a_few_at_a_time_and_searched_without_being_held(team, client):
    def pod(number) -> Json:
        container = {"name": "main", "image": "image:1", "env": [{"name": "BULK", "value": "x" * LARGE}]}
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": f"claim-{number % 2}"}}
        metadata = {"name": f"pod-{number}", "namespace": team.namespace}
        return {"metadata": metadata, "spec": {"containers": [container], "volumes": [volume]}}

    creations = [client.create(POD, pod(number), Child) for number in range(COUNT)]

    with peak_below(2 * ALLOWED):
        await asyncio.gather(*creations)
    with peak_below(ALLOWED):
        users = await pods_that_use(client, team.namespace, ["claim-0"])
    assert len(users) == COUNT // 2
