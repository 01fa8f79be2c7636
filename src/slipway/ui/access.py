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
from slipway.ui.cluster_view import ClusterView
from slipway.ui.sessions import KEY_HEADER, SESSION, Session, offered_key
from slipway.ui.view import View

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_BEARER = re.compile(r"[A-Za-z0-9._~+/:=-]+")
_MOST_CALLERS = 64
_MOST_SESSIONS = 1000


class RequestRefusedError(Exception):
    """Ends a request. The answer is a page with this status and this message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NoKeyError(RequestRefusedError):
    """The request has no key. The browser may hold one all the same, and is told to ask again with it."""


class Access(Protocol):
    """The rule for who may use the dashboard: `LinkHolder` on a laptop, `Callers` when it is shared."""

    async def admit(self, request: web.Request) -> View:
        """Return the view of whoever sent the request, or raise RequestRefusedError."""


def check_origin(request: web.Request) -> None:
    """Refuse a request from another site, unless it follows a link. Another port counts as another site."""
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
    """The name holds the port, since a host's ports share their cookies and each may have a dashboard."""
    port = request.host.rpartition(":")[2]
    return f"slipway-{port}" if port.isascii() and port.isdecimal() else "slipway"


def is_local_path(text: str) -> bool:
    return bool(re.fullmatch(r"/(?![/\\])[!-~]*", text)) and not urlsplit(text).netloc


class LinkHolder:
    """Admits whoever has opened the printed link, and acts as the user who started the dashboard."""

    def __init__(self, view: View) -> None:
        # It is in the printed link, and is the key that the pages keep.
        self.token = secrets.token_urlsafe(32)
        # The link that starts a browser shows in the list of processes, so that one works only once.
        self.single_use_token: str | None = secrets.token_urlsafe(32)
        self._view = view

    def opens_link(self, request: web.Request) -> bool:
        _check_loopback(request)
        if request.method != "GET" or request.path != "/":
            return False
        offered = request.query.get("token", "")
        if _same(offered, self.single_use_token):
            self.single_use_token = None
            return True
        return _same(offered, self.token)

    async def admit(self, request: web.Request) -> View:
        _check_loopback(request)
        refusal = "open the link that `slipway ui` printed; it makes a new one at each start"
        _check_key(request, self.token, refusal)
        return self._view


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
    """A login that always gives a caller's token, and never reads the dashboard's own kubeconfig."""

    credentials: Credentials | None = None

    async def load(self) -> Credentials:
        assert self.credentials
        return self.credentials


class Callers:
    """Admits whomever the cluster knows, and acts with that caller's token and with nothing else."""

    def __init__(self, server: Credentials, session: aiohttp.ClientSession) -> None:
        self._server = server
        self._http = session
        self._known: OrderedDict[bytes, ClusterView] = OrderedDict()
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

    async def admit(self, request: web.Request) -> View:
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
        if not still_used and (view := self._known.pop(_digest(session.token), None)):
            view.close()

    async def acting_with(self, token: str) -> View:
        if not _BEARER.fullmatch(token):
            raise RequestRefusedError(401, "that is not a token: it has spaces or other stray characters")
        key = _digest(token)
        view = self._known.get(key) or self._view_for(token)
        try:
            await view.user()
        except ApiError as error:
            if error.status != 401:
                raise
            self._known.pop(key, view).close()
            raise RequestRefusedError(
                401, "the cluster does not accept this token; it may have expired"
            ) from None
        # It is kept only once the token is accepted, so that wrong tokens cannot push out right ones.
        view = self._known.setdefault(key, view)
        self._known.move_to_end(key)
        if len(self._known) > _MOST_CALLERS:
            self._known.popitem(last=False)[1].close()
        return view

    def close(self) -> None:
        for view in self._known.values():
            view.close()

    def _view_for(self, token: str) -> ClusterView:
        credentials = replace(self._server, authorization=f"Bearer {token}", namespace="")
        return ClusterView(Client(_Borrowed(credentials=credentials), credentials, self._http))


CALLERS = web.AppKey("callers", Callers)


def passed_token(request: web.Request) -> str:
    """Return the token that an OIDC proxy, or OpenShift's OAuth proxy, has put in a header, if any."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return (
        token.strip() if scheme.lower() == "bearer" else request.headers.get("X-Forwarded-Access-Token", "")
    )
