"""How a browser shows that it was let in.

A browser sends a host's cookies to every port of it, so any other server on 127.0.0.1 would get ours. Local
storage belongs to one port. The pages therefore keep a key there, and their script sends it in a header.
"""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import NamedTuple

from aiohttp import web

from slipway.errors import UserError

KEY_HEADER = "X-Slipway-Key"
_TICKET_SECONDS = 60
_MOST_TICKETS = 1000
_SIGNED_OUT = "you have signed out"


class Session:
    """One sign-in to a shared dashboard. The token stays here, and never goes back to the browser."""

    def __init__(self, token: str, key: str | None) -> None:
        self.token = token
        # None for a program that signed in without one. Unlike a browser, it shows its cookie to nobody else.
        self.key = key
        self._ended = False
        self._streams: set[asyncio.Timeout] = set()

    def end(self) -> None:
        self._ended = True
        for deadline in self._streams:
            deadline.reschedule(asyncio.get_running_loop().time())

    @asynccontextmanager
    async def until_ended(self) -> AsyncIterator[None]:
        """Interrupts its block with a UserError when the session ends."""
        if self._ended:
            raise UserError(_SIGNED_OUT)
        # A timeout with no deadline, which `end` fires.
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._streams.add(deadline)
                yield
        except TimeoutError:
            if deadline.expired():
                raise UserError(_SIGNED_OUT) from None
            raise
        finally:
            self._streams.discard(deadline)


class _Ticket(NamedTuple):
    key: str
    path: str
    expires: float


class Tickets:
    """A download cannot carry a header. A ticket in its address stands for the key, once and for one path."""

    def __init__(self) -> None:
        self._issued: OrderedDict[str, _Ticket] = OrderedDict()

    def issue(self, key: str, path: str) -> str:
        name = secrets.token_urlsafe(32)
        self._issued[name] = _Ticket(key, path, monotonic() + _TICKET_SECONDS)
        if len(self._issued) > _MOST_TICKETS:
            self._issued.popitem(last=False)
        return name

    def redeem(self, name: str, path: str) -> str | None:
        ticket = self._issued.pop(name, None)
        if ticket and ticket.path == path and monotonic() < ticket.expires:
            return ticket.key
        return None


SESSION = web.RequestKey("session", Session)
TICKETS = web.AppKey("tickets", Tickets)


def offered_key(request: web.Request) -> str | None:
    if KEY_HEADER in request.headers:
        return request.headers[KEY_HEADER]
    if request.method == "GET":
        return request.app[TICKETS].redeem(request.query.get("ticket", ""), request.path)
    return None


@asynccontextmanager
async def until_sign_out(request: web.Request) -> AsyncIterator[None]:
    """End a long response when its user signs out. A request is otherwise checked only as it begins."""
    if SESSION in request:
        async with request[SESSION].until_ended():
            yield
    else:
        yield
