"""Chooses each next token as one request asked, whatever other requests share its batch.

Everything here stays on the model's device. Nothing reads a tensor's value, which would make the CPU wait
for a GPU, and requests with the same settings share each operation.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
import transformers

from slipway.runtime.protocol import Request

# Dividing by less than this overflows, and the outcome is the likeliest token anyway.
LOWEST_TEMPERATURE = 1e-4


class SamplingSettings(NamedTuple):
    """How scores become a token. The defaults take the likeliest one."""

    is_biased: bool = False
    frequency_penalty: float = 0
    presence_penalty: float = 0
    repetition_penalty: float = 1
    # None means that nothing is drawn at random.
    temperature: float | None = None
    top_k: int = 0
    top_p: float = 1

    @property
    def has_penalties(self) -> bool:
        return bool(self.frequency_penalty or self.presence_penalty or self.repetition_penalty != 1)


def settings_of(request: Request, defaults: transformers.GenerationConfig) -> SamplingSettings:
    def setting(name: str, fallback: float) -> float:
        values = (getattr(request, name), getattr(defaults, name))
        return next((float(value) for value in values if value is not None), fallback)

    settings = SamplingSettings(
        is_biased=any(request.logit_bias.values()),
        frequency_penalty=request.frequency_penalty,
        presence_penalty=request.presence_penalty,
        repetition_penalty=setting("repetition_penalty", 1),
    )
    is_asked_for = any(value is not None for value in (request.temperature, request.top_p, request.top_k))
    temperature = setting("temperature", 1)
    if not (is_asked_for or defaults.do_sample) or temperature < LOWEST_TEMPERATURE:
        return settings
    top_k = int(min(setting("top_k", 0), 2**31))
    return settings._replace(temperature=temperature, top_k=top_k, top_p=setting("top_p", 1))


class Sampler:
    """One request's settings, its random state, and what its penalties need to remember."""

    def __init__(
        self, request: Request, defaults: transformers.GenerationConfig, prompt: Sequence[int]
    ) -> None:
        self.settings = settings_of(request, defaults)
        self.is_greedy = self.settings == SamplingSettings()
        self.random: torch.Generator | None = None
        self._request = request
        self._prompt = prompt
        self._is_ready = False

    def get_ready(self, scores: torch.Tensor) -> None:
        """Make tensors like one row of scores. A request that is still waiting holds none of them."""
        if self._is_ready:
            return
        self._is_ready = True
        device = scores.device
        if self.settings.is_biased:
            bias = self._request.logit_bias
            self.bias = torch.zeros_like(scores)
            self.bias.scatter_(
                0, send(list(bias), device), send(list(bias.values()), device).to(scores.dtype)
            )
        if self.settings.has_penalties:
            self.times_generated = torch.zeros_like(scores)
            self.in_prompt = torch.zeros_like(scores, dtype=torch.bool)
            self.in_prompt.scatter_(0, send(self._prompt, device), True)
        if self._request.seed is not None:
            self.random = torch.Generator(device).manual_seed(self._request.seed)


def send(values: Sequence[float], device: torch.device) -> torch.Tensor:
    """A blocking copy would first wait for all the work that the GPU has queued."""
    return torch.tensor(values).to(device, non_blocking=True)


def choose_tokens(
    scores: torch.Tensor, samplers: Mapping[int, Sampler]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield some rows' numbers and their tokens, until each row that has a sampler has a token."""
    groups: dict[SamplingSettings, list[int]] = defaultdict(list)
    for row, sampler in samplers.items():
        sampler.get_ready(scores[row])
        groups[sampler.settings].append(row)
    for settings, rows in groups.items():
        numbers = send(rows, scores.device)
        group = [samplers[row] for row in rows]
        shaped = _with_penalties(scores.index_select(0, numbers), settings, group)
        if settings.temperature is not None:
            shaped = _race(_chances(shaped, settings), group)
        tokens = shaped.argmax(-1)
        if settings.has_penalties:
            for sampler, token in zip(group, tokens.split(1), strict=True):
                sampler.times_generated.scatter_(0, token, 1, reduce="add")
        yield numbers, tokens


def _with_penalties(scores: torch.Tensor, settings: SamplingSettings, group: list[Sampler]) -> torch.Tensor:
    if settings.is_biased:
        scores = scores + torch.stack([sampler.bias for sampler in group])
    if not settings.has_penalties:
        return scores
    times = torch.stack([sampler.times_generated for sampler in group])
    is_generated = times > 0
    if settings.frequency_penalty or settings.presence_penalty:
        scores = scores - times * settings.frequency_penalty - is_generated * settings.presence_penalty
    if (penalty := settings.repetition_penalty) != 1:
        is_seen = is_generated | torch.stack([sampler.in_prompt for sampler in group])
        scores = torch.where(is_seen, torch.where(scores < 0, scores * penalty, scores / penalty), scores)
    return scores


def _chances(scores: torch.Tensor, settings: SamplingSettings) -> torch.Tensor:
    scores = scores / settings.temperature
    if settings.top_k > 0:
        scores = transformers.TopKLogitsWarper(settings.top_k)(None, scores)
    if settings.top_p < 1:
        scores = transformers.TopPLogitsWarper(settings.top_p)(None, scores)
    # Scores can overflow, above all in float16.
    return scores.softmax(-1).nan_to_num(1.0)


def _race(chances: torch.Tensor, group: list[Sampler]) -> torch.Tensor:
    """Each token is the largest of its row as often as its chance says.

    This is how `torch.multinomial` draws, but that has one generator for all rows.
    """
    waits = torch.empty_like(chances)
    if not all(sampler.random for sampler in group):
        waits.exponential_()
    for row, sampler in enumerate(group):
        if sampler.random:
            waits[row].exponential_(generator=sampler.random)
    return chances / waits.clamp_min_(torch.finfo(waits.dtype).tiny)
