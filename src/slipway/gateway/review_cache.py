"""Remembers verdicts on tokens, so that few requests wait for the API server."""

import asyncio
import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

from slipway.gateway.seams import Reviewer, TokenVerdict
from slipway.traffic.table import AccessRule

# The API server itself remembers a token for 10 s, and a revoked right must end within a minute.
# A gateway and a guard each ask for themselves, so their caches do not add up.
ALLOWED_SECONDS = 40
# From this age, a yes is renewed while the request goes ahead, so a steady caller never waits for a review.
RENEWAL_SECONDS = 20
REFUSED_SECONDS = 10
# How long a yes lasts while the API server is down.
OUTAGE_SECONDS = 300
# Once the API server is found to be down, a known caller does not wait for it for this long.
_OUTAGE_EVIDENCE_SECONDS = 5
_RETRY_SECONDS = 1
MAX_ENTRIES = 10_000
MAX_REVIEWS_AT_ONCE = 16
# How long a review may wait for its turn.
_QUEUE_SECONDS = 5

# The SHA-256 of a token, and the right that it must have.
_Key = tuple[bytes, AccessRule]


class RemoteReviewer(Reviewer, Protocol):
    """A reviewer that asks a server, which may be down."""

    async def is_down(self) -> bool:
        """Whether the server is failing for everybody. No caller must be able to make this true."""


@dataclass(slots=True)
class _Remembered:
    verdict: TokenVerdict
    asked_at: float
    # When a renewal last gave no verdict, and when the API server was last found to be down.
    failed_at: float = -math.inf
    down_at: float = -math.inf


class CachingReviewer:
    """A reviewer in front of another, for the length of an `async with` block.

    Tokens that have been allowed have a cache and a queue of their own, so that no junk can displace them.
    """

    def __init__(self, reviewer: RemoteReviewer, clock: Callable[[], float] = time.monotonic) -> None:
        self._reviewer = reviewer
        self._clock = clock
        self._allowed: OrderedDict[_Key, _Remembered] = OrderedDict()
        self._refused: OrderedDict[_Key, _Remembered] = OrderedDict()
        self._reviews: dict[_Key, asyncio.Task[TokenVerdict]] = {}
        self._new_tokens = asyncio.Semaphore(MAX_REVIEWS_AT_ONCE)
        self._renewals = asyncio.Semaphore(MAX_REVIEWS_AT_ONCE)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        reviews = list(self._reviews.values())
        for review in reviews:
            review.cancel()
        await asyncio.gather(*reviews, return_exceptions=True)

    async def review(self, token: str, rule: AccessRule) -> TokenVerdict:
        key = hashlib.sha256(token.encode(errors="surrogateescape")).digest(), rule
        now = self._clock()
        if allowed := self._allowed.get(key):
            if now - allowed.asked_at >= RENEWAL_SECONDS and now - allowed.failed_at >= _RETRY_SECONDS:
                self._review_once(key, token)
            if _still_holds(allowed, now):
                return TokenVerdict.ALLOWED
        elif (refused := self._refused.get(key)) and now - refused.asked_at < REFUSED_SECONDS:
            return refused.verdict

        # Others may be waiting for the same review, so a caller who leaves must not cancel it.
        verdict = await asyncio.shield(self._review_once(key, token))
        if verdict is TokenVerdict.UNAVAILABLE and allowed and _still_holds(allowed, self._clock()):
            return TokenVerdict.ALLOWED
        return verdict

    def _review_once(self, key: _Key, token: str) -> asyncio.Task[TokenVerdict]:
        if key not in self._reviews:
            self._reviews[key] = asyncio.create_task(self._review_in_turn(key, token))
        return self._reviews[key]

    async def _review_in_turn(self, key: _Key, token: str) -> TokenVerdict:
        turns = self._renewals if key in self._allowed else self._new_tokens
        try:
            async with asyncio.timeout(_QUEUE_SECONDS) as waiting, turns:
                waiting.reschedule(None)
                return await self._ask(key, token)
        except TimeoutError:
            return TokenVerdict.UNAVAILABLE
        finally:
            del self._reviews[key]

    async def _ask(self, key: _Key, token: str) -> TokenVerdict:
        asked_at = self._clock()
        verdict = await self._reviewer.review(token, key[1])
        allowed = self._allowed.get(key)
        # A review counts against the caller's own share of the API server, so a caller can make one fail.
        # And a server that is starting refuses everybody, until it has read its roles.
        is_doubtful = verdict is TokenVerdict.FORBIDDEN or (allowed and verdict is not TokenVerdict.ALLOWED)
        is_down = is_doubtful and await self._reviewer.is_down()
        if not is_down and verdict is not TokenVerdict.UNAVAILABLE:
            self._remember(key, _Remembered(verdict, asked_at))
            return verdict
        if allowed:
            allowed.failed_at = self._clock()
            if is_down:
                allowed.down_at = allowed.failed_at
        return TokenVerdict.UNAVAILABLE

    def _remember(self, key: _Key, answer: _Remembered) -> None:
        self._allowed.pop(key, None)
        self._refused.pop(key, None)
        cache = self._allowed if answer.verdict is TokenVerdict.ALLOWED else self._refused
        cache[key] = answer
        if len(cache) > MAX_ENTRIES:
            cache.popitem(last=False)


def _still_holds(allowed: _Remembered, now: float) -> bool:
    is_outage = now - allowed.down_at < _OUTAGE_EVIDENCE_SECONDS
    return now - allowed.asked_at < (OUTAGE_SECONDS if is_outage else ALLOWED_SECONDS)
