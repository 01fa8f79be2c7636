"""Hands work to the library's continuous batching or, for a model that cannot be batched, to `generate`."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import transformers
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
    ContinuousBatchingLogitsProcessorList,
)

from slipway.runtime.sampling import Sampler

log = logging.getLogger(__name__)

PAGE_TOKENS = 64
MIN_CACHE_TOKENS = 4096
BATCH_REQUESTS = 32
# A long prompt is read in pieces of this size, so that the other streams keep moving.
BATCH_TOKENS = 256

_ids = itertools.count()

# The library asks for psutil to size the pool into which it offloads a GPU's cache. We have no such pool.
logging.getLogger("ContinuousBatchingLogger").addFilter(
    lambda record: record.funcName != "_compute_num_cpu_sectors"
)


@dataclass
class GenerationTask:
    """What an engine needs to generate the tokens of one request."""

    prompt: list[int]
    max_tokens: int
    end_tokens: list[int]
    sampler: Sampler
    # Called from the engine's thread, with each token or with what went wrong.
    deliver: Callable[[int | Exception], object]
    id: str = field(default_factory=lambda: str(next(_ids)))
    cancelled: bool = False

    def step(self, scores: torch.Tensor) -> None:
        """Choose the next token from the model's scores, and deliver it."""
        self.sampler.choose(scores)
        self.deliver(self.sampler.generated[-1])


class Engine(Protocol):
    """Runs the model in a thread of its own, and delivers each task's tokens as they are made."""

    # Resolves, with the reason, if the engine can generate no more.
    failure: Future[str]

    def start(self, task: GenerationTask) -> None: ...

    def finish(self, task: GenerationTask) -> None:
        """Stops work on a task, whether or not it is complete."""


def start_engine(network: transformers.PreTrainedModel, context: int) -> Engine:
    """A batching engine if the model allows it, and a serial one otherwise."""
    # A model with attention code of its own would ignore the shared cache and write nonsense.
    reason = "it has attention code of its own, or none"
    if network.is_backend_compatible():
        attention = network.config._attn_implementation
        try:
            return BatchingEngine(network, context)
        except Exception as error:  # Each kind of layer that the cache cannot hold fails in its own way.
            network.set_attn_implementation(attention)
            reason = f"{type(error).__name__}: {error}"
    log.warning("this model cannot be batched, so requests take turns (%s)", reason)
    return SerialEngine(network)


class PerTaskSampling(ContinuousBatchingLogitsProcessor):  # type: ignore[misc]
    """Has each request's own Sampler choose its token, within a batch.

    The library's batched sampling has no seed or penalties for each request, and sorts every row.
    """

    ignored_kwargs = ()

    def __init__(self, find_task: Callable[[str], GenerationTask | None]) -> None:
        self.supported_kwargs: dict[str, type] = {}
        self._find_task = find_task
        self._rows: list[GenerationTask | None] = []

    def fill_defaults(self, arguments: torch.Tensor) -> None:
        arguments.zero_()

    def prepare_tensor_args(self, requests_with_new_token: Sequence[Any]) -> torch.Tensor:
        self._rows = [self._find_task(request.state.request_id) for request in requests_with_new_token]
        return torch.zeros(len(self._rows), dtype=torch.int32)

    def __call__(self, scores: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        # Any further rows are padding, for prompts that are still being read.
        for task, row in zip(self._rows, scores, strict=False):
            if task:
                task.step(row)
        return scores


class BatchingEngine:
    """Generates for many requests at once, with the library's continuous batching."""

    def __init__(self, network: transformers.PreTrainedModel, context: int) -> None:
        self.failure: Future[str] = Future()
        self._tasks: dict[str, GenerationTask] = {}
        self._manager = network.init_continuous_batching(
            generation_config=transformers.GenerationConfig(do_sample=False, eos_token_id=-1),
            continuous_batching_config=transformers.ContinuousBatchingConfig(
                page_size=PAGE_TOKENS,
                # Left to itself, the library takes most of the node's memory, whatever the pod's limit.
                num_blocks=math.ceil(max(context, MIN_CACHE_TOKENS) / PAGE_TOKENS) + 2,
                max_batch_tokens=BATCH_TOKENS,
                max_requests_per_batch=BATCH_REQUESTS,
                auto_switch_to_flash=False,
            ),
        )
        sampling = ContinuousBatchingLogitsProcessorList([PerTaskSampling(self._find_task)])
        sampling.tensors_required = 1
        self._manager.logit_processor = sampling
        with torch.inference_mode():
            self._manager.warmup()
            self._manager.start()
        threading.Thread(target=self._report_errors, daemon=True).start()

    def start(self, task: GenerationTask) -> None:
        self._tasks[task.id] = task
        accepted = self._manager.add_request(
            task.prompt, task.id, max_new_tokens=task.max_tokens, eos_token_id=task.end_tokens or -1
        )
        if accepted is None:
            task.deliver(RuntimeError("generation has stopped"))

    def finish(self, task: GenerationTask) -> None:
        del self._tasks[task.id]
        self._manager.cancel_request(task.id)

    def _find_task(self, task_id: str) -> GenerationTask | None:
        task = self._tasks.get(task_id)
        if task is None:
            # Cancellations have a queue of their own, and one that overtakes its request is dropped.
            self._manager.cancel_request(task_id)
        return task

    def _report_errors(self) -> None:
        while (result := self._manager.get_result(timeout=1)) or self._manager.is_running():
            if result and result.error and (task := self._tasks.get(result.request_id)):
                task.deliver(RuntimeError(result.error))
        self.failure.set_result(str(self._manager.background_thread_status.fatal_error))


class SerialEngine:
    """Generates for one request at a time. It is for models that cannot be batched."""

    def __init__(self, network: transformers.PreTrainedModel) -> None:
        self.failure: Future[str] = Future()
        self._network = network
        # The sampler has the model's own settings already, and `generate` would apply them again.
        network.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
        self._thread = ThreadPoolExecutor(max_workers=1)

    def start(self, task: GenerationTask) -> None:
        self._thread.submit(self._generate, task)

    def finish(self, task: GenerationTask) -> None:
        task.cancelled = True

    def _generate(self, task: GenerationTask) -> None:
        def sample(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            task.step(scores[0])
            return scores

        if task.cancelled:
            return
        prompt = torch.tensor([task.prompt])
        try:
            self._network.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=task.max_tokens,
                eos_token_id=task.end_tokens or None,
                logits_processor=[sample],
                stopping_criteria=[lambda *_, **__: torch.tensor([task.cancelled])],
            )
        except Exception as error:
            task.deliver(error)
