"""Answers that are good for a few seconds, since every open page asks the same again and again."""

from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")


class _Answer(NamedTuple):
    value: Any
    expires: float


class TtlCache:
    """Remembers each answer for the number of seconds that its caller chooses."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, _Answer] = {}

    async def get(self, key: Hashable, seconds: float, ask: Callable[[], Awaitable[T]]) -> T:
        """Return the remembered answer, or else `ask` and remember that. An error is not remembered."""
        known = self._answers.get(key)
        if known and monotonic() < known.expires:
            return cast(T, known.value)
        answer = await ask()
        self.put(key, seconds, answer)
        return answer

    def put(self, key: Hashable, seconds: float, answer: object) -> None:
        now = monotonic()
        self._answers = {other: entry for other, entry in self._answers.items() if now < entry.expires}
        self._answers[key] = _Answer(answer, now + seconds)

    def known(self, key: Hashable) -> Any:
        """Return the remembered answer, or None, without asking."""
        answer = self._answers.get(key)
        return answer.value if answer and monotonic() < answer.expires else None

    def shorten(self, key: Hashable, seconds: float) -> None:
        """Forget an answer after `seconds` at the latest."""
        if known := self._answers.get(key):
            self._answers[key] = _Answer(known.value, min(known.expires, monotonic() + seconds))
