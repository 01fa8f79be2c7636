"""Chooses each next token as one request asked, whatever other requests share its batch."""

import secrets
from collections.abc import Sequence

import torch
import transformers

from slipway.runtime.protocol import Request

# Dividing by less than this overflows, and the outcome is the likeliest token anyway.
LOWEST_TEMPERATURE = 1e-4


class Sampler:
    """Holds one request's temperature, penalties and random state, and the tokens chosen so far."""

    def __init__(
        self, request: Request, defaults: transformers.GenerationConfig, prompt: Sequence[int]
    ) -> None:
        def setting(name: str, fallback: float) -> float:
            values = (getattr(request, name), getattr(defaults, name))
            return next((float(value) for value in values if value is not None), fallback)

        self.generated: list[int] = []
        self._request = request
        self._prompt = prompt
        self._bias = {token: bias for token, bias in request.logit_bias.items() if bias}
        self._processors = transformers.LogitsProcessorList()
        if (penalty := setting("repetition_penalty", 1)) != 1:
            self._processors.append(transformers.RepetitionPenaltyLogitsProcessor(penalty))

        self._random = None
        asks_for_sampling = any(
            value is not None for value in (request.temperature, request.top_p, request.top_k)
        )
        if (asks_for_sampling or defaults.do_sample) and (
            temperature := setting("temperature", 1)
        ) >= LOWEST_TEMPERATURE:
            seed = secrets.randbits(63) if request.seed is None else request.seed
            self._random = torch.Generator().manual_seed(seed)
            self._processors.append(transformers.TemperatureLogitsWarper(temperature))
            if (top_k := int(min(setting("top_k", 0), 2**31))) > 0:
                self._processors.append(transformers.TopKLogitsWarper(top_k))
            if (top_p := setting("top_p", 1)) < 1:
                self._processors.append(transformers.TopPLogitsWarper(top_p))

    def choose(self, scores: torch.Tensor) -> None:
        """Picks a token, and rewrites `scores` so that the library's greedy search takes that one."""
        if self._bias:
            scores[list(self._bias)] += torch.tensor(list(self._bias.values()))
        if self.generated and (self._request.frequency_penalty or self._request.presence_penalty):
            seen, times = torch.tensor(self.generated).unique(return_counts=True)
            scores[seen] -= times * self._request.frequency_penalty + self._request.presence_penalty
        shaped = scores
        if self._processors:
            shaped = self._processors(torch.tensor([[*self._prompt, *self.generated]]), scores[None])[0]
        if self._random:
            # Scores can overflow, above all in float16. That must not raise in the thread that all share.
            chances = shaped.softmax(-1).nan_to_num(1.0)
            token = int(torch.multinomial(chances, 1, generator=self._random))
        else:
            token = int(shaped.argmax())
        self.generated.append(token)
        scores.zero_()[token] = 1
