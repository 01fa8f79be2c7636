"""Generates for many requests at once, with the library's continuous batching."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
import transformers
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
    ContinuousBatchingLogitsProcessorList,
)
from transformers.generation.continuous_batching.utils import stream_context

from slipway.runtime import LoadError
from slipway.runtime.sampling import Sampler, choose_tokens
from slipway.runtime.tasks import GenerationTask

PAGE_TOKENS = 64
MIN_CACHE_TOKENS = 4096
# Tokens that come faster than this are sent together, which no reader notices. Sending each alone would
# keep the interpreter from the thread that feeds a GPU.
DELIVERY_SECONDS = {"cpu": 0.0, "cuda": 0.02}

# The library asks for psutil to size the pool into which it offloads a GPU's cache. We have no such pool.
logging.getLogger("ContinuousBatchingLogger").addFilter(
    lambda record: record.funcName != "_compute_num_cpu_sectors"
)


def cpu_settings(context: int) -> transformers.ContinuousBatchingConfig:
    return transformers.ContinuousBatchingConfig(
        page_size=PAGE_TOKENS,
        # Left to itself, the library takes most of the node's memory, whatever the pod's limit.
        num_blocks=math.ceil(max(context, MIN_CACHE_TOKENS) / PAGE_TOKENS) + 2,
        # A long prompt is read in pieces of this size, so that the other streams keep moving.
        max_batch_tokens=256,
        max_requests_per_batch=32,
        auto_switch_to_flash=False,
    )


def gpu_settings(memory_share: float | None) -> transformers.ContinuousBatchingConfig:
    """The library sizes the cache. With FlashAttention, it also replays CUDA graphs and overlaps steps."""
    return transformers.ContinuousBatchingConfig(
        max_batch_tokens=2048, max_requests_per_batch=128, max_memory_percent=memory_share
    )


class PerTaskSampling(ContinuousBatchingLogitsProcessor):  # type: ignore[misc]
    """Has each request's own Sampler choose its token, within a batch.

    The library's sampling has no seed or penalties for each request, and sorts every row. Ours cannot be
    part of the library's step, since a CUDA graph replays a step without running its Python. So the step
    only keeps its scores and takes the likeliest tokens, and `correct` replaces those that need it.
    """

    ignored_kwargs = ()

    def __init__(self, find_task: Callable[[str], GenerationTask | None], max_rows: int) -> None:
        self.supported_kwargs: dict[str, type] = {}
        self._find_task = find_task
        self._max_rows = max_rows
        # By row, for the batch that is being prepared or computed.
        self._samplers: dict[int, Sampler] = {}
        # A graph writes to the address that it was recorded with, so this is never replaced.
        self._scores: torch.Tensor | None = None

    def fill_defaults(self, arguments: torch.Tensor) -> None:
        arguments.zero_()

    def prepare_tensor_args(self, requests_with_new_token: Sequence[Any]) -> torch.Tensor:
        tasks = (self._find_task(request.state.request_id) for request in requests_with_new_token)
        self._samplers = {
            row: task.sampler for row, task in enumerate(tasks) if task and not task.sampler.is_greedy
        }
        return torch.empty(0, dtype=torch.int32)

    def __call__(self, scores: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        if self._scores is None:
            self._scores = scores.new_empty(self._max_rows, scores.shape[1])
        self._scores[: len(scores)].copy_(scores)
        return scores

    def correct(self, buffers: Any) -> None:
        """Queue the choices behind the step, so that they are made before its tokens are read."""
        if self._samplers:
            with stream_context(buffers.compute_stream):
                chosen = buffers.output_ids[0]
                for rows, tokens in choose_tokens(self._scores, self._samplers):
                    chosen.index_copy_(0, rows, tokens.to(chosen.dtype))


class BatchingEngine:
    """The `Engine` for a model that the library can batch."""

    def __init__(
        self,
        network: transformers.PreTrainedModel,
        context: int,
        settings: transformers.ContinuousBatchingConfig,
    ) -> None:
        self.failure: Future[str] = Future()
        self._tasks: dict[str, GenerationTask] = {}
        self._delivery_seconds = DELIVERY_SECONDS[network.device.type]
        self._manager = network.init_continuous_batching(
            generation_config=transformers.GenerationConfig(do_sample=False, eos_token_id=-1),
            continuous_batching_config=settings,
        )
        sampling = PerTaskSampling(self._find_task, settings.max_requests_per_batch)
        self._manager.logit_processor = ContinuousBatchingLogitsProcessorList([sampling])
        self._manager.logit_processor.tensors_required = 1
        with torch.inference_mode():
            self._manager.warmup()
            processor = self._manager.batch_processor
            if not processor.cache.can_hold_request(context):
                raise LoadError(
                    f"beside the model, the GPU has memory for {processor.cache.max_single_request_tokens}"
                    f" tokens, but the context is {context}: lower --max-model-len"
                )
            _correct_each_step(processor.model_runner, sampling)
            self._manager.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, task: GenerationTask) -> None:
        self._tasks[task.id] = task
        # The library then wakes the event loop once for a whole batch.
        self._manager.register_result_handler(task.id, partial(_deliver, task, self._delivery_seconds))
        accepted = self._manager.add_request(
            task.prompt,
            task.id,
            max_new_tokens=task.max_tokens,
            streaming=True,
            eos_token_id=task.end_tokens or -1,
        )
        if accepted is None:
            task.deliver(RuntimeError("generation has stopped"))

    def finish(self, task: GenerationTask) -> None:
        del self._tasks[task.id]
        self._manager.cancel_request(task.id)
        # The library forgets a handler only when its request runs to the end.
        self._manager.output_router.result_handlers.pop(task.id, None)

    def _find_task(self, task_id: str) -> GenerationTask | None:
        task = self._tasks.get(task_id)
        if task is None:
            # Cancellations have a queue of their own, and one that overtakes its request is dropped.
            self._manager.cancel_request(task_id)
        return task

    def _watch(self) -> None:
        """Drop the last results of finished tasks, until the library's thread ends."""
        while self._manager.get_result(timeout=1) or self._manager.is_running():
            pass
        self.failure.set_result(str(self._manager.background_thread_status.fatal_error))


def _correct_each_step(runner: Any, sampling: PerTaskSampling) -> None:
    """The library has no hook between computing a batch and fetching its tokens."""
    compute = runner.compute_batch

    def compute_and_correct(network: torch.nn.Module, batch: object) -> None:
        compute(network, batch)
        sampling.correct(runner.inputs_and_outputs)

    runner.compute_batch = compute_and_correct


def _deliver(task: GenerationTask, seconds: float, result: Any) -> None:
    """Each of the library's results holds all the tokens so far."""
    if result.error:
        task.deliver(RuntimeError(result.error))
        return
    now = time.monotonic()
    if now >= task.next_delivery_at or result.is_finished():
        task.deliver(result.generated_tokens[task.delivered :])
        task.delivered = len(result.generated_tokens)
        task.next_delivery_at = now + seconds
