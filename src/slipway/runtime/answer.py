"""One request's answer: tokens come from the engine's thread, and text goes to the client."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence

from slipway.runtime.protocol import RequestError
from slipway.runtime.sampling import Sampler
from slipway.runtime.stops import StopFilter
from slipway.runtime.tasks import Engine, GenerationTask


class Answer:
    """The text that is being generated for one request, with its token counts and the reason it ended."""

    def __init__(
        self,
        engine: Engine,
        prompt: list[int],
        sampler: Sampler,
        *,
        max_tokens: int,
        end_tokens: list[int],
        stops: Sequence[str],
        decode: Callable[[int], str | None],
        trim_start: bool,
    ) -> None:
        self.prompt_tokens = len(prompt)
        self.completion_tokens = 0
        self.finish_reason: str | None = None
        self._engine = engine
        self._decode = decode
        self._trim_start = trim_start
        self._stops = StopFilter(stops)
        self._arrivals: asyncio.Queue[list[int] | Exception] = asyncio.Queue()
        self._task = GenerationTask(prompt, max_tokens, end_tokens, sampler, self._arrivals.put_nowait)

    async def pieces(self) -> AsyncGenerator[str]:
        """Yields text, perhaps empty, as tokens arrive. Closing the generator stops the generation."""
        self._engine.start(self._task)
        try:
            while not self.finish_reason:
                arrival = await self._arrivals.get()
                if isinstance(arrival, Exception):
                    raise RequestError(500, f"Generation failed: {arrival}") from arrival
                yield "".join(self._read(token) for token in arrival if not self.finish_reason)
        finally:
            self._engine.finish(self._task)

    def _read(self, token: int) -> str:
        """Count the token, and return the text that may now be sent."""
        self.completion_tokens += 1
        ended = token in self._task.end_tokens
        text = ""
        if not ended:
            text = self._decode(token) or ""
        if self._trim_start:
            text = text.lstrip()
            self._trim_start = not text
        text = self._stops.feed(text)
        if ended or self._stops.stopped:
            self.finish_reason = "stop"
        elif self.completion_tokens == self._task.max_tokens:
            self.finish_reason = "length"
        return text + self._stops.held if self.finish_reason else text
