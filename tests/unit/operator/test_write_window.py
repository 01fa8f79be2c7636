import asyncio
import random
import statistics
from collections import deque

import pytest

from slipway.operator.write_window import WriteWindow


def sizes(seconds_at, seed=0):
    """The window after each of 1,000 replies, where `seconds_at` gives a write's time by those in flight."""
    noise = random.Random(seed)
    window = WriteWindow(1_000, concurrency=32)
    in_flight = deque()
    seen = []
    for _ in range(1_000):
        while len(in_flight) < window.size:
            in_flight.append(seconds_at(min(window.size, 32)) * noise.lognormvariate(0, 0.3))
        window.note_reply(in_flight.popleft())
        seen.append(window.size)
    return seen


@pytest.mark.parametrize("seed", range(5))
def test_a_server_that_is_busy_gets_no_long_queue(seed):
    assert 5 <= statistics.mean(sizes(lambda in_flight: 0.002 * in_flight, seed)) <= 10


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("seconds", [0.005, 1])
def test_a_server_that_only_waits_gets_all_that_the_limiter_admits(seconds, seed):
    assert min(sizes(lambda _: seconds, seed)[150:]) >= 32


def test_a_larger_server_is_kept_busy():
    assert 16 <= statistics.median(sizes(lambda in_flight: 0.004 * max(in_flight / 16, 1))) <= 30


def test_a_batch_that_fits_in_one_round_goes_at_once():
    assert WriteWindow(32, concurrency=32).size == 32


async def test_the_writes_in_flight_follow_the_window_and_none_is_left_out():
    window = WriteWindow(600, concurrency=8)
    remaining = deque(range(600))
    in_flight = set()
    counts = []

    async def write_next():
        number = remaining.popleft()
        in_flight.add(number)
        counts.append(len(in_flight))
        await asyncio.sleep(0)
        in_flight.remove(number)
        window.note_reply(1 if number < 300 else 10)

    await asyncio.wait_for(window.keep_full(lambda: bool(remaining), write_next), 10)
    assert len(counts) == 600
    assert [max(counts[:15]), max(counts), max(counts[400:])] == [5, 16, 5]
