"""Sends one call to one address, and gives back the answer as it arrives."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator
from functools import lru_cache

import aiohttp
from aiohttp import hdrs
from multidict import CIMultiDict
from yarl import URL

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError
from slipway.gateway.headers import end_to_end
from slipway.gateway.limits import MAX_BODY_BYTES, MAX_HEADER_BYTES, PIECE_BYTES

CONNECT_SECONDS = 1
# Below any server's own limit, so that no request is sent on a connection that the server is closing.
POOLED_SECONDS = 2

_NOT_ADDED = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT)
_NO_CONNECTION = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class NotSentError(GatewayError):
    """No connection could be made, so no byte of the request was sent and another pod may be tried."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message)


class _NoUpgradeError(Exception):
    """A pod answered a WebSocket's handshake as an ordinary request."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response


class PodClient:
    """A pool of connections. Make it inside the event loop."""

    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=POOLED_SECONDS)
        self._session = self._new_session(())
        self._upgrading_session = self._new_session((_only_upgrade, _send_once))

    def _new_session(self, middlewares: tuple[aiohttp.ClientMiddlewareType, ...]) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=MAX_HEADER_BYTES,
            middlewares=middlewares,
            read_bufsize=PIECE_BYTES,
            skip_auto_headers=_NOT_ADDED,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )

    async def send(
        self,
        call: GatewayCall,
        origin: str,
        silence_seconds: float,
        tls: ssl.SSLContext | None = None,
        server_name: str | None = None,
    ) -> GatewayAnswer:
        """`origin` is a URL with no path, such as http://10.0.0.7:8080."""
        url = _url(origin, call.path)
        try:
            async with asyncio.timeout(silence_seconds):
                if call.upgrade:
                    return await self._upgrade(call, url, tls, server_name)
                response = await self._session.request(
                    call.method,
                    url,
                    headers=call.headers,
                    data=_framed_body(call),
                    allow_redirects=False,
                    ssl=tls or True,
                    server_hostname=server_name,
                    middlewares=None if call.method == hdrs.METH_POST else (_send_once,),
                )
        except _NoUpgradeError as declined:
            response = declined.response
        except _NO_CONNECTION as error:
            raise NotSentError(f"the model could not be reached: {_why_unreachable(error)}") from None
        except TimeoutError:
            raise GatewayError(504, f"the model did not answer within {silence_seconds:g} s") from None
        except aiohttp.ClientError as error:
            raise _failure(error) from None
        answer = GatewayAnswer(response.status, end_to_end(response.headers))
        if response.content.is_eof():
            answer.body = response.content.read_nowait()
            response.release()
        else:
            stream = _AnswerStream(response, silence_seconds)
            answer.body = stream.pieces()
            answer.on_close.append(stream.close)
        return answer

    async def _upgrade(
        self, call: GatewayCall, url: URL, tls: ssl.SSLContext | None, server_name: str | None
    ) -> GatewayAnswer:
        headers = call.headers.copy()
        offered = ",".join(headers.popall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
        for name in (hdrs.SEC_WEBSOCKET_EXTENSIONS, hdrs.SEC_WEBSOCKET_KEY, hdrs.SEC_WEBSOCKET_VERSION):
            headers.popall(name, None)
        websocket = await self._upgrading_session.ws_connect(
            url,
            headers=headers,
            protocols=[protocol.strip() for protocol in offered.split(",") if protocol.strip()],
            autoping=False,
            max_msg_size=MAX_BODY_BYTES,
            ssl=tls or True,
            server_hostname=server_name,
        )
        connection = websocket._response
        return GatewayAnswer(101, CIMultiDict(), on_close=[connection.close], websocket=websocket)

    async def close(self) -> None:
        await self._session.close()
        await self._upgrading_session.close()
        await self._connector.close()


class _AnswerStream:
    """The rest of a pod's answer. One timer bounds all its silences, since one for each is costly."""

    def __init__(self, response: aiohttp.ClientResponse, silence_seconds: float) -> None:
        self._response = response
        self._silence_seconds = silence_seconds
        self._waiting_since = math.inf
        self._timer = asyncio.get_running_loop().call_later(silence_seconds, self._check_silence)

    async def pieces(self) -> AsyncIterator[bytes]:
        content = self._response.content
        try:
            while True:
                self._waiting_since = time.monotonic()
                piece = await content.readany()
                # Waiting for the caller to read is no silence of the pod's.
                self._waiting_since = math.inf
                if not piece:
                    return
                yield piece
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, RuntimeError) as error:
            raise _failure(error) from None

    def _check_silence(self) -> None:
        left = self._silence_seconds - max(0, time.monotonic() - self._waiting_since)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_silence)
        else:
            silent = GatewayError(504, f"the model was silent for {self._silence_seconds:g} s")
            self._response.content.set_exception(silent)

    def close(self) -> None:
        self._timer.cancel()
        # If the answer was complete, its connection is back in the pool already, and stays open.
        self._response.close()


@lru_cache(maxsize=64)
def _url(origin: str, path: str) -> URL:
    scheme, _, authority = origin.partition("://")
    # Given as part of the path, even an empty query is sent as it was written.
    return URL.build(scheme=scheme, authority=authority, path=path, encoded=True)


def _framed_body(call: GatewayCall) -> bytes | AsyncIterator[bytes] | None:
    if not isinstance(call.body, bytes):
        return call.body.pieces()
    call.headers.popall(hdrs.CONTENT_LENGTH, None)
    return call.body or None


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"no connection within {CONNECT_SECONDS} s; a NetworkPolicy may forbid it"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its certificate is not trusted, or it does not speak TLS"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    return "the connection was refused"


def _failure(error: Exception) -> GatewayError:
    if isinstance(error.__cause__, GatewayError):
        # The caller's body broke off while it was being sent.
        return error.__cause__
    return GatewayError(502, "the model's server closed the connection, or sent no valid answer")


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from repeating a GET, PUT or DELETE whose connection failed after it was sent."""
    try:
        return await send(request)
    except _NO_CONNECTION:
        raise
    except aiohttp.ClientError as error:
        raise _failure(error) from None


async def _only_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep aiohttp from following a redirect, and from dropping the body of a refusal."""
    response = await send(request)
    if response.status != 101:
        raise _NoUpgradeError(response)
    return response
