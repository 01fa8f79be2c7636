"""Holds `:predict` requests for a moment, and sends them to the model together."""

import asyncio
import uuid
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from multidict import CIMultiDict

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError, Send
from slipway.traffic.batches import (
    STATUSES_OF_BAD_INPUT,
    Batch,
    BatchFormatError,
    BatchRule,
    PredictRequest,
    is_batched,
    joined_body,
    joined_headers,
    split_answer,
)
from slipway.traffic.table import REVISION_HEADER, TOKEN_HEADER

# Of the model's answer. The others describe the batch, and not one caller's part of it.
_KEPT_HEADERS = ("Content-Type", "Retry-After", "WWW-Authenticate", REVISION_HEADER)


@dataclass
class _WaitingCaller:
    call: GatewayCall
    request: PredictRequest
    # It is cancelled when the caller leaves.
    answer: asyncio.Future[GatewayAnswer]


@dataclass
class _OpenBatch:
    batch: Batch
    timer: asyncio.TimerHandle
    callers: list[_WaitingCaller] = field(default_factory=list)


class Batcher:
    """The batches of one component."""

    def __init__(self, rule: BatchRule, send: Send, *, tokens_are_checked: bool) -> None:
        self._rule = rule
        self._send = send
        # If the model checks tokens itself, a caller without one must not travel on another's.
        self._separating_headers = [REVISION_HEADER]
        if not tokens_are_checked:
            self._separating_headers += ["Authorization", TOKEN_HEADER]
        self._open: dict[Hashable, _OpenBatch] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, call: GatewayCall) -> GatewayAnswer:
        # The gateway decompresses nothing, so it cannot join a compressed body to others.
        if not is_batched(call.method, call.path.partition("?")[0]) or "Content-Encoding" in call.headers:
            return await self._send(call)
        try:
            request = PredictRequest.read(await call.read())
        except BatchFormatError as error:
            raise GatewayError(400, str(error)) from error
        caller = _WaitingCaller(call, request, asyncio.get_running_loop().create_future())
        self._join(caller)
        return await caller.answer

    def _join(self, caller: _WaitingCaller) -> None:
        call = caller.call
        headers = tuple(tuple(call.headers.getall(name, ())) for name in self._separating_headers)
        key = (call.path, call.port_name, caller.request.options, headers)
        if key in self._open and not self._open[key].batch.has_room_for(caller.request):
            self._close(key)
        if key not in self._open:
            timer = asyncio.get_running_loop().call_later(self._rule.max_latency_ms / 1000, self._close, key)
            self._open[key] = _OpenBatch(Batch(self._rule), timer)
        open_batch = self._open[key]
        open_batch.batch.add(caller.request)
        open_batch.callers.append(caller)
        if open_batch.batch.is_full:
            self._close(key)

    def _close(self, key: Hashable) -> None:
        closed = self._open.pop(key)
        closed.timer.cancel()
        self._start(closed.callers)

    def _start(self, callers: Sequence[_WaitingCaller]) -> None:
        """Send the requests of those who still wait. The work is given up if all of them leave."""
        waiting = [caller for caller in callers if not caller.answer.done()]
        if not waiting:
            return
        task = asyncio.create_task(self._answer(waiting))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

        def cancel_if_abandoned(answer: asyncio.Future[GatewayAnswer]) -> None:
            if answer.cancelled() and all(caller.answer.cancelled() for caller in waiting):
                task.cancel()

        for caller in waiting:
            caller.answer.add_done_callback(cancel_if_abandoned)

    async def _answer(self, callers: Sequence[_WaitingCaller]) -> None:
        try:
            answer = await self._send(_joined_call(callers))
            body = await answer.read()
            if answer.status in STATUSES_OF_BAD_INPUT and len(callers) > 1:
                # One caller's bad instance must not fail the others, nor be quoted to them in the error.
                for caller in callers:
                    self._start([caller])
                return
            answers = _own_answers(callers, answer, body)
        except Exception as error:
            # Whatever went wrong, no caller may be left waiting.
            for caller in callers:
                if not caller.answer.done():
                    caller.answer.set_exception(error)
            return
        for caller, own in zip(callers, answers, strict=True):
            if not caller.answer.done():
                caller.answer.set_result(own)


def _joined_call(callers: Sequence[_WaitingCaller]) -> GatewayCall:
    headers = joined_headers([list(caller.call.headers.items()) for caller in callers])
    body = joined_body([caller.request for caller in callers])
    return replace(callers[0].call, headers=CIMultiDict(headers), body=body)


def _own_answers(
    callers: Sequence[_WaitingCaller], answer: GatewayAnswer, body: bytes
) -> list[GatewayAnswer]:
    bodies = [body for _ in callers]
    if answer.status == 200:
        try:
            bodies = split_answer(body, [caller.request for caller in callers], str(uuid.uuid4()))
        except BatchFormatError as error:
            raise GatewayError(502, str(error)) from error
    elif answer.status < 300:
        raise GatewayError(502, f"the model answered a batch with {answer.status}, and not with 200")
    headers = {name: answer.headers[name] for name in _KEPT_HEADERS if name in answer.headers}
    return [GatewayAnswer(answer.status, CIMultiDict(headers), own) for own in bodies]
