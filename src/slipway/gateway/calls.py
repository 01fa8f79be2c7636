"""A request and its answer, as they pass from step to step inside the gateway."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from aiohttp import ClientWebSocketResponse
from multidict import CIMultiDict

from slipway.gateway.limits import MAX_BODY_BYTES

# The status under which a request is counted if its caller left before the end of the answer.
CALLER_LEFT = 499

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    500: "server_error",
    502: "upstream_error",
    503: "unavailable_error",
    504: "timeout_error",
}


class ArrivingBody(Protocol):
    """The body of a request that the caller may still be sending. Each method may raise GatewayError."""

    async def read(self) -> bytes:
        """Return all of it. It counts against the gateway's limits until the request has been answered."""

    async def read_ahead(self, limit: int) -> bytes | None:
        """Wait for about this many bytes of it, and return it if that was all."""

    def pieces(self) -> AsyncIterator[bytes]:
        """Yield it as it arrives, with no limit on its size."""


@dataclass(slots=True)
class GatewayCall:
    """A request that has passed the token check and been routed."""

    method: str
    # With its query, and encoded as the caller wrote it.
    path: str
    # Without hop-by-hop headers. Content-Length is set again when a body of bytes is sent.
    headers: CIMultiDict[str]
    body: bytes | ArrivingBody = b""
    # The name of the pods' port.
    port_name: str = "http"
    # Whether the caller asks to switch to the WebSocket protocol. Such a call skips the steps.
    upgrade: bool = False
    # The revision that was chosen for it, once one has been.
    revision: str = ""
    # Whether it is better to try another pod than to wait for one that is slow to accept.
    has_other_pods: bool = False

    async def read(self) -> bytes:
        """Return the whole body, which can still be sent afterwards."""
        if not isinstance(self.body, bytes):
            self.body = await self.body.read()
        return self.body


@dataclass(slots=True)
class GatewayAnswer:
    """An answer whose headers are known. Whoever does not pass it on must `read` or `close` it."""

    status: int
    headers: CIMultiDict[str]
    # An iterator raises GatewayError if the pod fails or falls silent. A step may wrap it to see it pass.
    body: bytes | AsyncIterator[bytes] = b""
    # Called once, when the answer has been sent or given up. They free the connection and the pod's slot.
    on_close: list[Callable[[], None]] = field(default_factory=list)
    # The pod's end of a WebSocket, if the status is 101.
    websocket: ClientWebSocketResponse | None = None
    # Set while the answer is sent: when a stream's first piece came, and what stands for it if it broke off.
    first_byte_time: float = 0
    broken_status: int = 0

    async def read(self, limit: int = MAX_BODY_BYTES) -> bytes:
        """Return the whole body, and close the answer. It can still be passed on."""
        try:
            if not isinstance(self.body, bytes):
                whole = bytearray()
                async for piece in self.body:
                    whole += piece
                    if len(whole) > limit:
                        raise GatewayError(502, f"the model's answer is over {limit // 2**20} MiB")
                self.body = bytes(whole)
            return self.body
        finally:
            self.close()

    def close(self) -> None:
        while self.on_close:
            self.on_close.pop()()


# Takes a call the rest of its way. It is cancelled when the caller leaves, and may raise GatewayError.
Send = Callable[[GatewayCall], Awaitable[GatewayAnswer]]


class GatewayError(Exception):
    """A request that the gateway answers itself, with an error in the shape of OpenAI's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def answer(self) -> GatewayAnswer:
        kind = _ERROR_TYPES.get(self.status, "invalid_request_error")
        error = {"message": str(self), "type": kind, "code": self.status}
        answer = json_answer(self.status, {"error": error})
        if self.status == 401:
            answer.headers["WWW-Authenticate"] = "Bearer"
        if self.status == 503:
            answer.headers["Retry-After"] = "5"
        return answer


def json_answer(status: int, value: object) -> GatewayAnswer:
    return GatewayAnswer(
        status, CIMultiDict({"Content-Type": "application/json"}), msgspec.json.encode(value)
    )
