"""Who is let in, and as whom the dashboard then acts."""

import hashlib
import re
import secrets
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from slipway.client.client import ApiError, Client
from slipway.client.credentials import Credentials, Login
from slipway.ui.backend import Backend
from slipway.ui.on_cluster import OnCluster
from slipway.ui.sessions import KEY_HEADER, SESSION, Session, offered_key

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_BEARER = re.compile(r"[A-Za-z0-9._~+/:=-]+")
_MOST_CALLERS = 64
_MOST_SESSIONS = 1000


class RequestRefusedError(Exception):
    """The request is answered with this alone."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoKeyError(RequestRefusedError):
    """The request has no key, which the browser that sent it may well hold."""


class Access(Protocol):
    async def admit(self, request: web.Request) -> Backend: ...


def check_origin(request: web.Request) -> None:
    """Another site may link to a page, and nothing more. Another port of this host is another site."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        follows_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        ours = site in ("same-origin", "none") or follows_link
    else:
        # Browsers leave that header out over plain HTTP, except on loopback.
        origin = headers.get("Origin")
        hosts = (request.host, headers.get("X-Forwarded-Host"))
        ours = origin is None or origin.partition("://")[2] in hosts
    if not ours:
        raise RequestRefusedError(403, "this request came from another site")


def cookie_name(request: web.Request) -> str:
    """Cookies know no ports, and several dashboards may answer at one host."""
    port = request.host.rpartition(":")[2]
    return f"slipway-{port}" if port.isascii() and port.isdecimal() else "slipway"


def is_local_path(text: str) -> bool:
    return bool(re.fullmatch(r"/(?![/\\])[!-~]*", text)) and not urlsplit(text).netloc


class LinkHolder:
    """Admits whoever has opened the printed link, and acts as the user who started the dashboard."""

    def __init__(self, backend: Backend) -> None:
        # It is in the printed link, and is the key that the pages keep.
        self.token = secrets.token_urlsafe(32)
        # The link that starts a browser shows in the list of processes, so that one works only once.
        self.single_use_token: str | None = secrets.token_urlsafe(32)
        self._backend = backend

    def opens_link(self, request: web.Request) -> bool:
        _check_loopback(request)
        if request.method != "GET" or request.path != "/":
            return False
        offered = request.query.get("token", "")
        if _same(offered, self.single_use_token):
            self.single_use_token = None
            return True
        return _same(offered, self.token)

    async def admit(self, request: web.Request) -> Backend:
        _check_loopback(request)
        refusal = "open the link that `slipway ui` printed; it makes a new one at each start"
        _check_key(request, self.token, refusal)
        return self._backend


def _check_loopback(request: web.Request) -> None:
    # A page whose own name has been pointed at 127.0.0.1 would count as the same origin.
    if not _LOOPBACK.fullmatch(request.host):
        raise RequestRefusedError(403, "this dashboard answers only at 127.0.0.1 and localhost")


def _check_key(request: web.Request, key: str, refusal: str) -> None:
    offered = offered_key(request)
    if offered is None:
        raise NoKeyError(401, refusal)
    if not _same(offered, key):
        raise RequestRefusedError(401, refusal)


def _same(offered: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(_digest(offered), _digest(secret))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


@dataclass(frozen=True)
class _Borrowed(Login):
    credentials: Credentials | None = None

    async def load(self) -> Credentials:
        assert self.credentials
        return self.credentials


class Callers:
    """Admits whomever the cluster knows, and acts with that caller's token and with nothing else."""

    def __init__(self, server: Credentials, session: aiohttp.ClientSession) -> None:
        self._server = server
        self._http = session
        self._known: OrderedDict[bytes, OnCluster] = OrderedDict()
        # By the cookie's value, oldest first.
        self._sessions: OrderedDict[str, Session] = OrderedDict()

    async def sign_in(self, request: web.Request, token: str) -> str:
        """Return the value for the cookie."""
        await self.acting_with(token)
        cookie = secrets.token_urlsafe(32)
        self._sessions[cookie] = Session(token, request.headers.get(KEY_HEADER))
        # The browser is about to lose its old cookie, and could never sign out of that session.
        self.sign_out(request)
        if len(self._sessions) > _MOST_SESSIONS:
            self._end(next(iter(self._sessions)))
        return cookie

    def sign_out(self, request: web.Request) -> None:
        with suppress(RequestRefusedError):
            self._session_of(request)
            self._end(request.cookies[cookie_name(request)])

    async def admit(self, request: web.Request) -> Backend:
        if token := passed_token(request):
            return await self.acting_with(token)
        request[SESSION] = self._session_of(request)
        return await self.acting_with(request[SESSION].token)

    def _session_of(self, request: web.Request) -> Session:
        refusal = "sign in with your token for this cluster"
        session = self._sessions.get(request.cookies.get(cookie_name(request), ""))
        if session is None:
            raise RequestRefusedError(401, refusal)
        if session.key is not None:
            _check_key(request, session.key, refusal)
        return session

    def _end(self, cookie: str) -> None:
        session = self._sessions.pop(cookie)
        session.end()
        still_used = any(other.token == session.token for other in self._sessions.values())
        # Its watches would go on with the token.
        if not still_used and (backend := self._known.pop(_digest(session.token), None)):
            backend.close()

    async def acting_with(self, token: str) -> Backend:
        if not _BEARER.fullmatch(token):
            raise RequestRefusedError(401, "that is not a token: it has spaces or other stray characters")
        key = _digest(token)
        backend = self._known.get(key) or self._backend_for(token)
        try:
            await backend.user()
        except ApiError as error:
            if error.status != 401:
                raise
            self._known.pop(key, backend).close()
            raise RequestRefusedError(
                401, "the cluster does not accept this token; it may have expired"
            ) from None
        # Only now, so that wrong tokens cannot push out the watches of right ones.
        backend = self._known.setdefault(key, backend)
        self._known.move_to_end(key)
        if len(self._known) > _MOST_CALLERS:
            self._known.popitem(last=False)[1].close()
        return backend

    def close(self) -> None:
        for backend in self._known.values():
            backend.close()

    def _backend_for(self, token: str) -> OnCluster:
        credentials = replace(self._server, authorization=f"Bearer {token}", namespace="")
        return OnCluster(Client(_Borrowed(credentials=credentials), credentials, self._http))


CALLERS = web.AppKey("callers", Callers)


def passed_token(request: web.Request) -> str:
    """As an OIDC proxy passes it, or OpenShift's OAuth proxy."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return (
        token.strip() if scheme.lower() == "bearer" else request.headers.get("X-Forwarded-Access-Token", "")
    )
