import asyncio
from dataclasses import replace

from slipway.operator.write_limiter import WriteLimiter


async def served(limiter, width, passes):
    """The order in which the writes of these passes, each a name, a namespace and a size, get in."""
    order = []
    inside = []

    async def write(name, slot):
        async with slot.acquire():
            inside.append(name)
            order.append(name)
            assert len(inside) <= width
            await asyncio.sleep(0)
            inside.remove(name)

    places = {name: replace(limiter.slot(namespace), size=size) for name, namespace, size in passes}
    await asyncio.gather(*(write(name, slot) for name, slot in places.items() for _ in range(slot.size)))
    assert len(order) == sum(size for _, _, size in passes)
    return order


async def test_a_small_job_waits_neither_for_a_huge_one_nor_for_a_burst():
    passes = [("huge", "a", 100), *((number, "a", 4) for number in range(100)), ("small", "a", 2)]
    assert (await served(WriteLimiter(2), 2, passes))[:6].count("small") == 2


async def test_a_stream_of_small_jobs_leaves_half_the_turns_to_the_oldest():
    passes = [("huge", "a", 50), *((number, "a", 1) for number in range(200))]
    assert (await served(WriteLimiter(1), 1, passes))[:100].count("huge") == 50


async def test_gangs_of_one_size_become_whole_one_after_another():
    order = await served(WriteLimiter(2), 2, [(number, "a", 4) for number in range(100)])
    assert len(set(order[:200])) <= 52


async def test_a_flood_in_one_namespace_leaves_half_the_turns_to_another():
    passes = [*((number, "flood", 1) for number in range(200)), ("large", "quiet", 20)]
    assert (await served(WriteLimiter(1), 1, passes))[:41].count("large") == 20


async def test_a_cancelled_wait_loses_no_turn():
    limiter = WriteLimiter(1)
    await limiter.enter(limiter.slot("a"))
    waiting, admitted = (asyncio.create_task(limiter.enter(limiter.slot("a"))) for _ in range(2))
    await asyncio.sleep(0)
    waiting.cancel()
    limiter.leave()
    admitted.cancel()
    await asyncio.gather(waiting, admitted, return_exceptions=True)
    assert await asyncio.wait_for(served(limiter, 1, [("next", "a", 3)]), 5) == ["next"] * 3
