"""Reports a component's requests and answers to a sink. No request ever waits for the sink."""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime

import aiohttp
from prometheus_client import Counter

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError, Send
from slipway.traffic.log_events import (
    MAX_LOGGED_ANSWER_BYTES,
    LogEvent,
    LogRule,
    answer_event,
    is_logged,
    is_usable_id,
    request_event,
    shared_attributes,
    timestamp,
)

MAX_QUEUED_BYTES = 32 * 2**20
_MAX_SENDERS = 16
_SEND_SECONDS = 10
# Before each try. A sink that restarts loses nothing.
_PAUSES_SECONDS = (0, 0.5, 2, 8)
_FLUSH_SECONDS = 5

_log = logging.getLogger(__name__)
_SENT = Counter("slipway_gateway_log_events_sent", "Events that a logger's sink took.", ["service_name"])
_DROPPED = Counter(
    "slipway_gateway_log_events_dropped",
    "Events that never reached a logger's sink.",
    ["service_name", "reason"],
)


class EventSink:
    """The events on their way to one URL. When too many wait, new ones are dropped and counted."""

    def __init__(self, url: str, service_name: str) -> None:
        self._url = url
        self._sent = _SENT.labels(service_name)
        self._overflowed = _DROPPED.labels(service_name, "queue_full")
        self._undelivered = _DROPPED.labels(service_name, "sink_failed")
        self._queue: deque[LogEvent] = deque()
        # Of the events in the queue, and those being sent.
        self._size = 0
        self._senders: set[asyncio.Task[None]] = set()
        self._sender_count = 0
        self._session: aiohttp.ClientSession | None = None
        self._reported: set[str] = set()

    def put(self, event: LogEvent) -> None:
        if self._size + event.size > MAX_QUEUED_BYTES:
            self._overflowed.inc()
            self._report("the queue is full")
            return
        self._size += event.size
        self._queue.append(event)
        if self._sender_count < _MAX_SENDERS:
            self._sender_count += 1
            sender = asyncio.create_task(self._send_queued())
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)

    async def close(self) -> None:
        if self._senders:
            _, unfinished = await asyncio.wait(self._senders, timeout=_FLUSH_SECONDS)
            if unfinished:
                _log.warning("%d log events were not delivered", len(self._queue) + len(unfinished))
            for sender in unfinished:
                sender.cancel()
        if self._session:
            await self._session.close()

    async def _send_queued(self) -> None:
        try:
            while self._queue:
                event = self._queue.popleft()
                if failure := await self._deliver(event):
                    self._undelivered.inc()
                    self._report(failure)
                else:
                    self._sent.inc()
                self._size -= event.size
                if not self._size and not failure:
                    self._reported.clear()
        finally:
            self._sender_count -= 1

    async def _deliver(self, event: LogEvent) -> str:
        """Return why the sink did not take the event, or nothing if it did."""
        failure = ""
        for pause in _PAUSES_SECONDS:
            await asyncio.sleep(pause)
            try:
                status = await self._post(event)
            except (aiohttp.ClientError, TimeoutError) as error:
                # The error's text may quote the URL, which may hold a password.
                failure = f"the sink does not answer ({type(error).__name__})"
                continue
            except ValueError:
                return "a caller's header cannot be sent on"
            if status < 300:
                return ""
            failure = f"the sink answers {status}"
            if status < 500 and status != 429:
                break
        return failure

    async def _post(self, event: LogEvent) -> int:
        if self._session is None:
            timeout = aiohttp.ClientTimeout(total=_SEND_SECONDS)
            self._session = aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())
        headers = event.headers | {"Ce-Recordedtime": timestamp(datetime.now(UTC))}
        sending = self._session.post(self._url, data=event.body, headers=headers, allow_redirects=False)
        async with sending as response:
            # Only a connection whose answer has been read is used again.
            while await response.content.readany():
                pass
            return response.status

    def _report(self, cause: str) -> None:
        """Say each cause once, until the sink has caught up again."""
        if cause not in self._reported:
            self._reported.add(cause)
            _log.warning("the logger is dropping events: %s", cause)


class RequestLogger:
    """The step that copies each request, and its answer as it passes."""

    def __init__(self, rule: LogRule, pod_name: str, sink: EventSink, send: Send) -> None:
        self._rule = rule
        self._pod_name = pod_name
        self._sink = sink
        self._send = send

    async def send(self, call: GatewayCall) -> GatewayAnswer:
        if not is_logged(call.method):
            return await self._send(call)
        event_id = call.headers.get("Ce-Id", "")
        if not is_usable_id(event_id):
            event_id = str(uuid.uuid4())
        shared = shared_attributes(self._rule, event_id, self._pod_name, call.headers.items())
        if self._rule.logs_requests:
            arrival = datetime.now(UTC)
            self._sink.put(request_event(shared, call.headers.items(), await call.read(), arrival))
        if not self._rule.logs_answers:
            return await self._send(call)
        try:
            answer = await self._send(call)
        except GatewayError as error:
            self._copy(shared, error.answer())
            raise
        self._copy(shared, answer)
        return answer

    def _copy(self, shared: Mapping[str, str], answer: GatewayAnswer) -> None:
        copy = _AnswerCopy()

        def report() -> None:
            headers = answer.headers.items()
            now = datetime.now(UTC)
            body = bytes(copy.kept)
            self._sink.put(answer_event(shared, answer.status, headers, body, now, is_cut=copy.is_cut))

        if isinstance(answer.body, bytes):
            copy.add(answer.body)
            copy.has_ended = True
            report()
        else:
            answer.body = copy.passing(answer.body)
            answer.on_close.append(report)


class _AnswerCopy:
    def __init__(self) -> None:
        self.kept = bytearray()
        self.has_ended = False
        self._size = 0

    @property
    def is_cut(self) -> bool:
        """The answer was too long, or broke off, or its caller left."""
        return self._size > len(self.kept) or not self.has_ended

    def add(self, piece: bytes) -> None:
        self.kept += piece[: MAX_LOGGED_ANSWER_BYTES - len(self.kept)]
        self._size += len(piece)

    async def passing(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            self.add(piece)
            yield piece
        self.has_ended = True
