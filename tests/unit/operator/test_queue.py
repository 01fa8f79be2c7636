import asyncio
from itertools import count, pairwise

import pytest

from slipway.operator.queue import Requeue, WorkQueue


async def test_wake_ups_merge_and_one_in_mid_pass_is_not_lost():
    begun = asyncio.Queue()
    release = asyncio.Event()
    passes = []

    async def work(key):
        passes.append("begin")
        begun.put_nowait(key)
        await release.wait()
        passes.append("end")
        return Requeue()

    queue = WorkQueue(work)
    queue.wake("a")
    running = asyncio.create_task(queue.run())
    await begun.get()
    for _ in range(5):
        queue.wake("a")
    release.set()
    for _ in range(50):
        await asyncio.sleep(0)
    running.cancel()
    assert (passes, len(queue)) == (["begin", "end", "begin", "end"], 0)


async def test_a_wake_up_is_harmless_while_a_pass_that_raised_brings_the_queue_down():
    async def work(key):
        raise LookupError

    queue = WorkQueue(work)
    running = asyncio.create_task(queue.run())
    keys = count()
    while not running.done():
        queue.wake(next(keys))
        await asyncio.sleep(0)
    with pytest.raises(ExceptionGroup) as raised:
        running.result()
    assert raised.group_contains(LookupError)


async def test_failures_back_off_until_one_pass_succeeds(monkeypatch):
    loop = asyncio.get_running_loop()
    delays = []
    done = asyncio.Event()
    answers = iter([*[Requeue(failed=True)] * 9, Requeue(7), Requeue(failed=True), Requeue(0.1, failed=True)])

    def at_once(delay, *call):
        delays.append(delay)
        return loop.call_soon(*call)

    async def work(key):
        if answer := next(answers, None):
            return answer
        done.set()
        return Requeue()

    monkeypatch.setattr(loop, "call_later", at_once)
    queue = WorkQueue(work)
    queue.wake("a")
    running = asyncio.create_task(queue.run())
    await done.wait()
    running.cancel()
    assert delays == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 7, 0.25, 0.1]


async def test_a_rest_gathers_the_wake_ups_that_come_during_it(monkeypatch):
    passes = []
    rests = []
    rested = asyncio.Event()
    sleep = asyncio.sleep

    async def rest(seconds):
        rests.append(seconds)
        await rested.wait()

    async def work(key):
        passes.append(key)
        return Requeue(cooldown=0.1)

    monkeypatch.setattr(asyncio, "sleep", rest)
    queue = WorkQueue(work)
    running = asyncio.create_task(queue.run())
    for _ in range(20):
        queue.wake("a")
        await sleep(0)
    assert (passes, rests, len(queue), queue.longest_pass) == (["a"], [0.1], 1, 0)
    rested.set()
    for _ in range(20):
        await sleep(0)
    running.cancel()
    assert passes == ["a", "a"]


async def test_many_keys_start_in_order_and_leave_turns_to_other_tasks():
    passes = []
    done_between_turns = [0]

    async def work(key):
        passes.append(key)
        return Requeue()

    queue = WorkQueue(work)
    running = asyncio.create_task(queue.run())
    waking = asyncio.create_task(queue.wake_all(range(1_000)))
    while done_between_turns[-1] < 1_000:
        await asyncio.sleep(0)
        done_between_turns.append(len(passes))
    running.cancel()
    await waking
    assert passes == list(range(1_000))
    assert max(after - before for before, after in pairwise(done_between_turns)) <= 8
