"""Answers that are good for a few seconds, since every open page asks the same again and again."""

from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Any, TypeVar, cast

T = TypeVar("T")


class TtlCache:
    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    async def recall(self, key: Hashable, seconds: float, ask: Callable[[], Awaitable[T]]) -> T:
        """An error is not remembered."""
        if (known := self._answers.get(key)) and monotonic() < known[0]:
            return cast(T, known[1])
        answer = await ask()
        now = monotonic()
        self._answers = {key: each for key, each in self._answers.items() if now < each[0]}
        self._answers[key] = now + seconds, answer
        return answer

    def shorten(self, key: Hashable, seconds: float) -> None:
        if known := self._answers.get(key):
            self._answers[key] = min(known[0], monotonic() + seconds), known[1]
