"""Sends one call to one address, and gives back the answer as it arrives."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from functools import lru_cache

import aiohttp
from aiohttp import hdrs
from yarl import URL

from slipway.gateway.answer_streams import POD_FAILED, AnswerStream
from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError
from slipway.gateway.headers import end_to_end
from slipway.gateway.limits import MAX_BODY_BYTES, PIECE_BYTES
from slipway.gateway.pod_connections import CONNECT_LIMIT, QUICK_CONNECT_LIMIT, PodConnector, PodRequest

_NOT_ADDED = frozenset((hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT))
# The caller and the pod each have a handshake of their own with the gateway.
_OF_ONE_HANDSHAKE = (
    hdrs.SEC_WEBSOCKET_ACCEPT,
    hdrs.SEC_WEBSOCKET_EXTENSIONS,
    hdrs.SEC_WEBSOCKET_KEY,
    hdrs.SEC_WEBSOCKET_PROTOCOL,
    hdrs.SEC_WEBSOCKET_VERSION,
)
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
        self._loop = asyncio.get_running_loop()
        self._connector = PodConnector()
        self._websockets = aiohttp.ClientSession(
            connector=self._connector,
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_only_upgrade,),
            skip_auto_headers=_NOT_ADDED,
            timeout=CONNECT_LIMIT,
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
            if call.upgrade:
                async with asyncio.timeout(silence_seconds):
                    return await self._upgrade(call, url, tls, server_name)
            request = PodRequest(
                call.method,
                url,
                data=_framed_body(call),
                headers=call.headers,
                skip_auto_headers=_NOT_ADDED,
                loop=self._loop,
                ssl=tls or True,
                server_hostname=server_name,
            )
            connect_limit = QUICK_CONNECT_LIMIT if call.has_other_pods else CONNECT_LIMIT
            response = await self._connector.exchange(request, connect_limit, silence_seconds)
        except _NoUpgradeError as declined:
            response = declined.response
        except _NO_CONNECTION as error:
            raise NotSentError(f"the model could not be reached: {_why_unreachable(error)}") from None
        except TimeoutError:
            raise GatewayError(504, f"the model sent nothing for {silence_seconds:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise _failure(error) from None
        answer = GatewayAnswer(response.status, end_to_end(response.headers))
        if response.content.is_eof():
            answer.body = response.content.read_nowait()
            response.release()
        else:
            stream = AnswerStream(response)
            answer.body = stream
            answer.on_close.append(stream.close)
        return answer

    async def _upgrade(
        self, call: GatewayCall, url: URL, tls: ssl.SSLContext | None, server_name: str | None
    ) -> GatewayAnswer:
        headers = call.headers.copy()
        offered = ",".join(headers.popall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
        for name in _OF_ONE_HANDSHAKE:
            headers.popall(name, None)
        websocket = await self._websockets.ws_connect(
            url,
            headers=headers,
            protocols=[protocol.strip() for protocol in offered.split(",") if protocol.strip()],
            autoping=False,
            max_msg_size=MAX_BODY_BYTES,
            ssl=tls or True,
            server_hostname=server_name,
        )
        connection = websocket._response
        answered = end_to_end(connection.headers)
        for name in _OF_ONE_HANDSHAKE:
            answered.popall(name, None)
        return GatewayAnswer(101, answered, on_close=[connection.close], websocket=websocket)

    async def close(self) -> None:
        await self._websockets.close()


@lru_cache(maxsize=64)
def _url(origin: str, path: str) -> URL:
    scheme, _, authority = origin.partition("://")
    # Given as part of the path, even an empty query is sent as it was written.
    return URL.build(scheme=scheme, authority=authority, path=path, encoded=True)


def _framed_body(call: GatewayCall) -> bytes | AsyncIterator[bytes] | None:
    if not isinstance(call.body, bytes):
        return call.body.pieces()
    if len(call.body) > PIECE_BYTES:
        call.headers[hdrs.CONTENT_LENGTH] = str(len(call.body))
        return _in_pieces(call.body)
    call.headers.popall(hdrs.CONTENT_LENGTH, None)
    return call.body or None


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """Written at once, a large body would be copied whole into the connection's buffer."""
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "the connection timed out; a NetworkPolicy may forbid it"
    if isinstance(error, aiohttp.ClientSSLError):
        return "its certificate is not trusted, or it does not speak TLS"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    return "the connection was refused"


def _failure(error: Exception) -> GatewayError:
    if isinstance(error.__cause__, GatewayError):
        # The caller's body broke off while it was being sent.
        return error.__cause__
    return GatewayError(502, POD_FAILED)


async def _only_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keep a session from repeating a handshake, following a redirect, and dropping the body of a refusal."""
    try:
        response = await send(request)
    except _NO_CONNECTION:
        raise
    except aiohttp.ClientError as error:
        raise _failure(error) from None
    if response.status != 101:
        raise _NoUpgradeError(response)
    return response
