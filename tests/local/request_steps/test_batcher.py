import asyncio
import random
from collections import Counter

import pytest
from aiohttp import web

from slipway.traffic.batches import BatchRule
from slipway.traffic.table import AccessRule

PREDICT = "/v1/models/iris:predict"
# Longer than any test, so that only a full batch is sent.
NEVER = 600_000


class Doubler:
    """A model that remembers its batches. It refuses a batch with a string in it, and quotes the string."""

    def __init__(self) -> None:
        self.batches = []
        self.tokens = []

    async def __call__(self, request):
        body = await request.json()
        self.batches.append(body)
        self.tokens.append(request.headers.get("Authorization"))
        if words := [each for each in body["instances"] if isinstance(each, str)]:
            return web.json_response({"error": f"not a number: {words}"}, status=500)
        # Later batches overtake earlier ones.
        await asyncio.sleep(len(self.batches) % 3 / 100)
        return web.json_response({"predictions": [2 * each for each in body["instances"]]})


async def test_each_of_200_concurrent_callers_gets_its_own_slice(loopback):
    model = Doubler()
    url = await loopback.gateway(await loopback.server(model), batcher=BatchRule(32, 200))
    sizes = random.Random(0).choices(range(1, 8), k=199)
    inputs = [[100 * caller + each for each in range(size)] for caller, size in enumerate([40, *sizes])]

    answers = await asyncio.gather(*(loopback.post(url + PREDICT, {"instances": each}) for each in inputs))

    assert [body["predictions"] for _, body in answers] == [[2 * n for n in each] for each in inputs]
    batch_sizes = sorted(len(batch["instances"]) for batch in model.batches)
    assert batch_sizes[-1] == 40
    assert batch_sizes[-2] <= 32
    assert sum(batch_sizes) == sum(map(len, inputs))
    assert len(Counter(body["batchId"] for _, body in answers)) == len(model.batches) < 100


async def test_batches_are_sent_in_parallel(loopback):
    both_have_arrived = asyncio.Barrier(2)

    async def model(request):
        await both_have_arrived.wait()
        return web.json_response({"predictions": [0]})

    url = await loopback.gateway(await loopback.server(model), batcher=BatchRule(1, NEVER))
    answers = await asyncio.gather(*(loopback.post(url + PREDICT, {"instances": [1]}) for _ in range(2)))
    assert [status for status, _ in answers] == [200, 200]


async def test_only_requests_with_equal_paths_keys_and_unchecked_tokens_share_a_batch(loopback):
    model = Doubler()
    url = await loopback.gateway(await loopback.server(model), batcher=BatchRule(2, NEVER))
    kinds = [
        (PREDICT, {}, {}),
        ("/v1/models/other:predict", {}, {}),
        (PREDICT, {"parameters": {"top": 3}}, {}),
        (PREDICT, {}, {"Authorization": "Bearer key"}),
    ]
    await asyncio.gather(
        *(
            loopback.post(url + path, {"instances": [number], **keys}, **headers)
            for number, (path, keys, headers) in 2 * list(enumerate(kinds))
        )
    )
    seen = sorted(zip(model.batches, model.tokens, strict=True), key=lambda pair: pair[0]["instances"])
    assert seen == [
        ({"instances": [0, 0]}, None),
        ({"instances": [1, 1]}, None),
        ({"instances": [2, 2], "parameters": {"top": 3}}, None),
        ({"instances": [3, 3]}, "Bearer key"),
    ]


async def test_callers_whose_tokens_were_checked_share_a_batch(loopback):
    model = Doubler()
    address = await loopback.server(model)
    url = await loopback.gateway(address, batcher=BatchRule(2, NEVER), access=AccessRule("team", "iris"))
    await asyncio.gather(*(loopback.post(url + PREDICT, {"instances": [1]}, Authorization=t) for t in "ab"))
    assert model.tokens in (["a"], ["b"])


async def test_a_bad_instance_fails_only_its_own_caller(loopback):
    url = await loopback.gateway(await loopback.server(Doubler()), batcher=BatchRule(3, NEVER))
    good, bad, other = await asyncio.gather(
        *(loopback.post(url + PREDICT, {"instances": [each]}) for each in (1, "private", 3))
    )
    assert [good[1]["predictions"], other[1]["predictions"]] == [[2], [6]]
    assert bad == (500, {"error": "not a number: ['private']"})


@pytest.mark.parametrize(
    ("status", "body", "expected", "said"),
    [
        (503, {"error": "busy"}, 503, "busy"),
        (200, {"predictions": [1]}, 502, "1 predictions for 2 instances"),
        (200, {"outputs": [1, 2]}, 502, "`predictions`"),
    ],
)
async def test_a_failed_batch_is_an_error_for_each_caller(loopback, status, body, expected, said):
    async def model(request):
        return web.json_response(body, status=status)

    url = await loopback.gateway(await loopback.server(model), batcher=BatchRule(2, NEVER))
    answers = await asyncio.gather(*(loopback.post(url + PREDICT, {"instances": [1]}) for _ in range(2)))
    assert [(code, said in str(text)) for code, text in answers] == [(expected, True), (expected, True)]


async def test_other_paths_pass_through_and_a_body_without_instances_is_refused(loopback):
    url = await loopback.gateway(await loopback.server(Doubler()), batcher=BatchRule(32, NEVER))
    assert await loopback.post(f"{url}/v1/models/iris:explain", {"instances": [1]}) == (
        200,
        {"predictions": [2]},
    )
    assert (await loopback.post(url + PREDICT, {"inputs": [1]}))[0] == 400


async def test_the_model_is_released_when_every_caller_has_left(loopback):
    has_begun = asyncio.Event()
    has_stopped = asyncio.Event()

    async def model(request):
        has_begun.set()
        try:
            await asyncio.sleep(600)
        finally:
            has_stopped.set()

    url = await loopback.gateway(await loopback.server(model), batcher=BatchRule(2, NEVER))
    callers = asyncio.gather(*(loopback.post(url + PREDICT, {"instances": [1]}) for _ in range(2)))
    await asyncio.wait_for(has_begun.wait(), 30)
    callers.cancel()
    await asyncio.wait_for(has_stopped.wait(), 30)
    with pytest.raises(asyncio.CancelledError):
        await callers
