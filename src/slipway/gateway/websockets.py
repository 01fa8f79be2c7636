"""Relays a WebSocket, message by message."""

import asyncio
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, hdrs, web
from multidict import CIMultiDict

from slipway.gateway.limits import MAX_BODY_BYTES

_Socket = ClientWebSocketResponse | web.WebSocketResponse


def asks_for_websocket(request: web.BaseRequest) -> bool:
    if hdrs.UPGRADE not in request.headers or request.method != hdrs.METH_GET:
        return False
    return web.WebSocketResponse().can_prepare(request).ok


async def relay_websocket(
    request: web.BaseRequest, pod: ClientWebSocketResponse, headers: CIMultiDict[str]
) -> web.StreamResponse:
    # Pings pass through, so that each end learns whether the other is alive.
    caller = web.WebSocketResponse(
        protocols=[pod.protocol] if pod.protocol else [],
        autoping=False,
        compress=False,
        max_msg_size=MAX_BODY_BYTES,
    )
    caller.headers.extend(headers)
    await caller.prepare(request)
    # aiohttp cancels this handler when the caller's connection ends, but the pod must still hear the code.
    to_pod = asyncio.create_task(_pass_messages(caller, pod))
    try:
        await _pass_messages(pod, caller)
    finally:
        try:
            await asyncio.wait([to_pod], timeout=1)
        finally:
            to_pod.cancel()
    return caller


async def _pass_messages(source: _Socket, destination: _Socket) -> None:
    code: int = WSCloseCode.INTERNAL_ERROR
    reason = ""
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await destination.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await destination.send_frame(message.data, message.type)
            else:
                if message.type is WSMsgType.CLOSE:
                    code = message.data or WSCloseCode.OK
                    reason = message.extra or ""
                break
    await destination.close(code=code, message=reason.encode())
