"""One request's answer: tokens come from the engine's thread, and text goes to the client."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence

from slipway.runtime.engines import Engine, GenerationTask
from slipway.runtime.protocol import RequestError
from slipway.runtime.sampling import Sampler
from slipway.runtime.stops import StopFilter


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
        self._arrivals: asyncio.Queue[int | Exception] = asyncio.Queue()
        self._task = GenerationTask(prompt, max_tokens, end_tokens, sampler, self._deliver)

    async def pieces(self) -> AsyncGenerator[str]:
        """Yields text, perhaps empty, for each token. Closing the generator stops the generation."""
        self._loop = asyncio.get_running_loop()
        self._engine.start(self._task)
        try:
            while not self.finish_reason:
                token = await self._arrivals.get()
                if isinstance(token, Exception):
                    raise RequestError(500, f"Generation failed: {token}") from token
                yield self._read(token)
        finally:
            self._engine.finish(self._task)

    def _deliver(self, arrival: int | Exception) -> None:
        self._loop.call_soon_threadsafe(self._arrivals.put_nowait, arrival)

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
