"""How long a verdict on a token lasts, on a clock of the test's own."""

import asyncio

import pytest

from slipway.gateway import review_cache
from slipway.gateway.review_cache import CachingReviewer
from slipway.gateway.seams import TokenVerdict
from slipway.traffic.table import AccessRule

RULE = AccessRule("team", "chat")
ALLOWED = TokenVerdict.ALLOWED
FORBIDDEN = TokenVerdict.FORBIDDEN
UNAVAILABLE = TokenVerdict.UNAVAILABLE
# How long the API server itself goes on accepting a deleted account's token.
SERVER_CACHE_SECONDS = 10


class Judge:
    """Allows the token `good` until it is told otherwise. It is asked through `cache`."""

    def __init__(self):
        self.now = 0
        self.verdict = ALLOWED
        self.down = False
        self.asked = []
        self.junk_may_pass = asyncio.Event()
        self.junk_may_pass.set()
        self.cache = CachingReviewer(self, lambda: self.now)

    async def review(self, token, rule):
        self.asked.append(token)
        if token == "good":
            return self.verdict if rule == RULE else FORBIDDEN
        await self.junk_may_pass.wait()
        return TokenVerdict.UNKNOWN_TOKEN

    async def is_down(self):
        return self.down

    async def at(self, now, token="good"):
        self.now = now
        verdict = await self.cache.review(token, RULE)
        # Lets a renewal run.
        await asyncio.sleep(0)
        return verdict


@pytest.fixture
async def judge():
    judge = Judge()
    async with judge.cache:
        yield judge


async def test_a_crowd_costs_one_review_and_a_steady_caller_one_every_twenty_seconds(judge):
    assert set(await asyncio.gather(*(judge.at(0) for _ in range(100)))) == {ALLOWED}
    assert {await judge.at(second) for second in range(100)} == {ALLOWED}
    assert len(judge.asked) == 5


@pytest.mark.parametrize("pause", [1, 19, 39, 49])
@pytest.mark.parametrize("answer", [FORBIDDEN, TokenVerdict.UNKNOWN_TOKEN, UNAVAILABLE])
async def test_a_revoked_right_ends_within_a_minute_even_if_the_caller_makes_reviews_fail(
    judge, pause, answer
):
    await judge.at(0)
    judge.verdict = answer
    last_allowed = max([second for second in range(0, 400, pause) if await judge.at(second) is ALLOWED])
    assert last_allowed + SERVER_CACHE_SECONDS < 60


@pytest.mark.parametrize("answer", [UNAVAILABLE, FORBIDDEN])
async def test_a_yes_lasts_five_minutes_while_the_server_is_down_or_starting(judge, answer):
    await judge.at(0)
    judge.verdict = answer
    judge.down = True
    assert [await judge.at(second) for second in (100, 299, 300)] == [ALLOWED, ALLOWED, UNAVAILABLE]


async def test_an_outage_that_has_ended_lengthens_nothing(judge):
    await judge.at(0)
    judge.verdict = FORBIDDEN
    judge.down = True
    await judge.at(50)
    judge.down = False
    assert await judge.at(70) is FORBIDDEN


async def test_a_starting_servers_no_is_neither_passed_on_nor_kept(judge):
    judge.verdict = FORBIDDEN
    judge.down = True
    assert await judge.at(0) is UNAVAILABLE
    judge.verdict = ALLOWED
    assert await judge.at(1) is ALLOWED


async def test_a_no_lasts_ten_seconds(judge):
    judge.verdict = FORBIDDEN
    await judge.at(0)
    judge.verdict = ALLOWED
    assert [await judge.at(9), await judge.at(10)] == [FORBIDDEN, ALLOWED]


async def test_a_yes_is_for_one_right(judge):
    await judge.at(0)
    assert await judge.cache.review("good", AccessRule("team", "other")) is FORBIDDEN


async def test_junk_neither_delays_nor_displaces_a_known_caller(judge, monkeypatch):
    monkeypatch.setattr(review_cache, "MAX_ENTRIES", 10)
    await judge.at(0)
    judge.junk_may_pass.clear()
    junk = asyncio.gather(*(judge.cache.review(f"junk-{number}", RULE) for number in range(100)))
    assert await asyncio.wait_for(judge.at(50), 1) is ALLOWED
    assert len(judge.asked) == 2 + review_cache.MAX_REVIEWS_AT_ONCE

    judge.junk_may_pass.set()
    await junk
    assert await judge.at(51) is ALLOWED
    assert judge.asked.count("good") == 2


async def test_a_caller_who_leaves_does_not_end_anothers_review(judge):
    judge.junk_may_pass.clear()
    first, second = (asyncio.create_task(judge.at(0, "junk")) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    judge.junk_may_pass.set()
    assert await second is TokenVerdict.UNKNOWN_TOKEN
