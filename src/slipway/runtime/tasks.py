"""What passes between an answer and the engine that generates it."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from slipway.runtime.sampling import Sampler

_ids = itertools.count()


@dataclass
class GenerationTask:
    """What an engine needs to generate the tokens of one request."""

    prompt: list[int]
    max_tokens: int
    end_tokens: list[int]
    sampler: Sampler
    # Called in the event loop, with the next tokens or with what went wrong.
    deliver: Callable[[list[int] | Exception], object]
    id: str = field(default_factory=lambda: str(next(_ids)))
    # The rest is the engine's to use.
    delivered: int = 0
    next_delivery_at: float = 0
    cancelled: bool = False


class Engine(Protocol):
    """Runs the model in a thread of its own, and delivers each task's tokens as they are made."""

    # Resolves, with the reason, if the engine can generate no more.
    failure: Future[str]

    def start(self, task: GenerationTask) -> None:
        """Call this in the event loop."""

    def finish(self, task: GenerationTask) -> None:
        """Stops work on a task, whether or not it is complete."""
