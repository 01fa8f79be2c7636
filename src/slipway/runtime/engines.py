"""Hands work to the library's continuous batching or, for a model that cannot be batched, to `generate`."""

import asyncio
import logging
from concurrent.futures import Future, ThreadPoolExecutor

import torch
import transformers

from slipway.runtime import LoadError
from slipway.runtime.batching import BatchingEngine, cpu_settings, gpu_settings
from slipway.runtime.sampling import choose_tokens
from slipway.runtime.tasks import Engine, GenerationTask

log = logging.getLogger(__name__)


def start_engine(network: transformers.PreTrainedModel, context: int, memory_share: float | None) -> Engine:
    """A batching engine if the model allows it, and a serial one otherwise."""
    # A model with attention code of its own would ignore the shared cache and write nonsense.
    reason = "it has attention code of its own, or none"
    if network.is_backend_compatible():
        attention = network.config._attn_implementation
        settings = cpu_settings(context) if network.device.type == "cpu" else gpu_settings(memory_share)
        try:
            return BatchingEngine(network, context, settings)
        except LoadError:
            raise
        except Exception as error:  # Each kind of layer that the cache cannot hold fails in its own way.
            network.set_attn_implementation(attention)
            reason = f"{type(error).__name__}: {error}"
    log.warning("this model cannot be batched, so requests take turns (%s)", reason)
    return SerialEngine(network)


class SerialEngine:
    """Generates for one request at a time. It is for models that cannot be batched."""

    def __init__(self, network: transformers.PreTrainedModel) -> None:
        self.failure: Future[str] = Future()
        self._network = network
        # The sampler has the model's own settings already, and `generate` would apply them again.
        network.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
        self._thread = ThreadPoolExecutor(max_workers=1)

    def start(self, task: GenerationTask) -> None:
        self._thread.submit(self._generate, task, asyncio.get_running_loop())

    def finish(self, task: GenerationTask) -> None:
        task.cancelled = True

    def _generate(self, task: GenerationTask, loop: asyncio.AbstractEventLoop) -> None:
        def sample(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Rewrite the scores so that the library's greedy search takes our token."""
            ((_, tokens),) = choose_tokens(scores, {0: task.sampler})
            return torch.zeros_like(scores).scatter_(1, tokens[None], 1)

        def deliver(sequence: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            """The library asks after each token whether to stop."""
            loop.call_soon_threadsafe(task.deliver, sequence[0, -1:].tolist())
            return sequence.new_full((1,), task.cancelled, dtype=torch.bool)

        if task.cancelled:
            return
        try:
            prompt = torch.tensor([task.prompt], device=self._network.device)
            self._network.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=task.max_tokens,
                eos_token_id=task.end_tokens or None,
                logits_processor=[] if task.sampler.is_greedy else [sample],
                stopping_criteria=[deliver],
            )
        except Exception as error:
            loop.call_soon_threadsafe(task.deliver, error)
