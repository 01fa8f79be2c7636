"""One caller's connection: aiohttp's own, with time limits, and errors that quote nothing it was sent."""

import asyncio
import logging
import socket
import struct
import time
import traceback
from collections.abc import Callable
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http_exceptions import LineTooLong

from slipway.gateway.calls import GatewayError
from slipway.gateway.limits import MAX_HEAD_BYTES, MAX_HEADER_BYTES, PIECE_BYTES, CallerLimits

log = logging.getLogger(__name__)

HEAD_TOO_LARGE = f"the request's headers are over {MAX_HEAD_BYTES // 2**10} KiB, or one is over half of that"
# The count of a head's bytes may include the beginning of its body, so a lower one proves nothing.
_ENDLESS_HEAD_BYTES = MAX_HEAD_BYTES + 3 * PIECE_BYTES


def log_failure(what: str, error: BaseException) -> None:
    """Log where an error arose, but not its text, which may quote a header that holds a token."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s: %s\n%s", what, type(error).__name__, frames)


class CallerConnection(web.RequestHandler):
    """Its owner calls `enforce_limits` regularly, which costs less than a timer for every request."""

    def __init__(self, server: web.Server, limits: CallerLimits, siblings: set["CallerConnection"]) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=limits.idle_seconds,
            max_field_size=MAX_HEADER_BYTES,
            max_line_size=MAX_HEADER_BYTES,
            read_bufsize=PIECE_BYTES,
        )
        self._limits = limits
        self._siblings = siblings
        self._body: StreamReader | None = None
        self.is_busy = False
        self.idle_since = time.monotonic()
        # What has arrived of the next request before its handler began, and when the first of it came.
        self.head_bytes = 0
        self._head_began = 0.0
        self.last_head_bytes = 0
        # Called when a caller who lagged behind can take more.
        self.on_room: Callable[[], None] | None = None
        self._unsent_bytes = 0
        self._unsent_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # aiohttp forgets a transport that it has closed, but it stays open until the caller has read all.
        self._socket = cast(asyncio.Transport, transport)
        self._siblings.add(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._siblings.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._upgraded and (self._body is None or self._body.is_eof()):
            if not self.head_bytes:
                self._head_began = time.monotonic()
            elif self.head_bytes > _ENDLESS_HEAD_BYTES and not self._messages:
                self.reset()
                return
            self.head_bytes += len(data)
        super().data_received(data)
        self._fail_a_broken_body()

    def become_busy(self, request: web.BaseRequest) -> None:
        self.is_busy = True
        self._body = request.content
        self.last_head_bytes = self.head_bytes
        self.head_bytes = 0
        self._fail_a_broken_body()

    def _fail_a_broken_body(self) -> None:
        """aiohttp queues its complaint about a broken chunk behind the request that waits for that chunk."""
        if self._messages and self._body is not None and not self._body.is_eof():
            self._body.set_exception(web.RequestPayloadError())

    def become_idle(self) -> None:
        self.is_busy = False
        # aiohttp goes on reading a body that was refused, so that its sender gets to see the answer.
        if self._body is not None and self._body.is_eof():
            self._body = None
        self.idle_since = time.monotonic()
        self.head_bytes = 0

    def can_take_more(self) -> bool:
        return not self._paused and not self._socket.is_closing()

    def write_chunk(self, piece: bytes) -> None:
        self._socket.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.on_room is not None:
            # The transport is in the middle of writing, and must not be given more from here.
            self._loop.call_soon(self._use_room)

    def _use_room(self) -> None:
        if self.on_room is not None:
            self.on_room()

    def enforce_limits(self, now: float) -> None:
        unsent = self._socket.get_write_buffer_size()
        if unsent == 0 or unsent != self._unsent_bytes:
            self._unsent_bytes = unsent
            self._unsent_since = now
        elif now - self._unsent_since > self._limits.unread_seconds:
            self.reset()
        if self.head_bytes and not self.is_busy and now - self._head_began > self._limits.head_seconds:
            self.reset()

    def abort(self) -> None:
        self._socket.abort()

    def reset(self) -> None:
        """End the connection in a way that no caller can take for the end of an answer."""
        if not self._socket.is_closing():
            no_lingering = struct.pack("ii", 1, 0)
            self._socket.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_lingering
            )
        self._socket.abort()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if isinstance(exc, LineTooLong):
            error = GatewayError(431, HEAD_TOO_LARGE)
        elif status == 400:
            error = GatewayError(400, "the request is not valid HTTP/1.1")
        else:
            self.log_exception(exc_info=exc)
            error = GatewayError(500, "the gateway failed; its log says where")
        if request.writer.output_size:
            self.reset()
            raise ConnectionError("part of an answer has been sent")
        answer = error.answer()
        response = web.Response(status=answer.status, headers=answer.headers, body=answer.body)
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        if isinstance(error := kw.get("exc_info"), BaseException):
            log_failure("a request failed", error)
