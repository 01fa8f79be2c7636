"""Responses that go on for a while: one JSON value to a line."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import aiohttp
import msgspec
from aiohttp import web

from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.ui.sessions import until_sign_out


async def stream(request: web.Request, messages: AsyncGenerator[Json, None]) -> web.StreamResponse:
    """Send each message as a line. An error goes as the last message, since the status has been sent."""
    # The second header tells nginx, as an ingress, not to hold the lines back.
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"})
    await response.prepare(request)

    async def send(message: Json) -> None:
        await response.write(msgspec.json.encode(message) + b"\n")

    with suppress(ConnectionError):
        try:
            async with aclosing(messages), until_sign_out(request):
                async for message in messages:
                    await send(message)
        except (ApiError, UserError, aiohttp.ClientError, msgspec.DecodeError, OSError) as error:
            await send({"error": str(error) or "the connection was lost"})
    return response
