"""Reads the body of a caller's request, within the limits on time and memory."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http import HttpProcessingError

from slipway.gateway.calls import GatewayError
from slipway.gateway.limits import MAX_BODY_BYTES, PIECE_BYTES, CallerLimits

_SMALL_BYTES = 4 * PIECE_BYTES


@dataclass
class KeptBytes:
    """The size of all the bodies that one process has in memory."""

    count: int = 0


class CallerBody:
    """A body that had not all arrived with its headers."""

    def __init__(self, request: web.BaseRequest, limits: CallerLimits, kept: KeptBytes) -> None:
        self._request = request
        self._limits = limits
        self._all_kept = kept
        self._kept_count = 0
        self._pieces: list[bytes] = []
        expects_word = request.headers.get(hdrs.EXPECT, "").lower() == "100-continue"
        self._awaits_permission = expects_word and request.version >= HttpVersion11
        # Only time spent waiting for the caller counts, and not time spent held or waiting for the pod.
        self._waited_seconds = 0.0
        self._arrived_bytes = 0
        self._seconds_left = limits.whole_body_seconds

    async def read(self) -> bytes:
        too_large = GatewayError(413, f"the request's body is over {MAX_BODY_BYTES // 2**20} MiB")
        if (self._request.content_length or 0) > MAX_BODY_BYTES:
            raise too_large
        while piece := await self._next_piece():
            self._keep(piece)
            if self._kept_count > MAX_BODY_BYTES:
                raise too_large
            # A few large requests must not be able to shut out all the small ones.
            if self._all_kept.count > self._limits.kept_bytes and self._kept_count > _SMALL_BYTES:
                raise GatewayError(503, "the gateway has too many large requests in memory")
        return self._take_whole()

    async def read_ahead(self, limit: int) -> bytes | None:
        is_small = (self._request.content_length or math.inf) <= _SMALL_BYTES
        while not self._request.content.at_eof():
            # Half of the memory is left for the bodies that must be read whole.
            is_short_of_memory = self._all_kept.count > self._limits.kept_bytes // 2
            if self._kept_count >= limit or (is_short_of_memory and not is_small):
                return None
            self._keep(await self._next_piece())
        return self._take_whole()

    async def pieces(self) -> AsyncIterator[bytes]:
        while self._pieces:
            yield self._pieces.pop(0)
        self.release()
        while piece := await self._next_piece():
            yield piece

    def release(self) -> None:
        self._all_kept.count -= self._kept_count
        self._kept_count = 0
        self._pieces.clear()

    def _keep(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._kept_count += len(piece)
        self._all_kept.count += len(piece)

    def _take_whole(self) -> bytes:
        whole = b"".join(self._pieces)
        self._pieces.clear()
        return whole

    async def _next_piece(self) -> bytes:
        if self._awaits_permission and self._request.transport:
            self._awaits_permission = False
            self._request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        began = time.monotonic()
        allowed_seconds = min(self._limits.body_seconds - self._waited_seconds, self._seconds_left)
        try:
            async with asyncio.timeout(allowed_seconds):
                piece = await self._request.content.readany()
        except TimeoutError:
            raise GatewayError(408, "the request's body arrived too slowly") from None
        except (web.RequestPayloadError, HttpProcessingError, OSError):
            raise GatewayError(400, "the request's body is malformed or incomplete") from None
        waited = time.monotonic() - began
        self._waited_seconds += waited
        self._seconds_left -= waited
        self._arrived_bytes += len(piece)
        if self._arrived_bytes >= PIECE_BYTES:
            self._waited_seconds = 0
            self._arrived_bytes = 0
        return piece
