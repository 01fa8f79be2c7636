"""A workload's log: its end as a live stream, or the whole as a file."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic

from aiohttp import web

from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload
from slipway.ui.access import RequestRefusedError
from slipway.ui.feed import Feed
from slipway.ui.page_context import NAME, PageContext
from slipway.ui.pages.subject import PATH, subject_of
from slipway.ui.sessions import KEY_HEADER, TICKETS, until_sign_out
from slipway.ui.streams import stream

_BATCH_SECONDS = 0.25
# Proxies close a connection that is silent for long.
_HEARTBEAT_SECONDS = 10

routes = web.RouteTableDef()


@routes.get(f"{PATH}/log", name="log")
async def follow(request: web.Request) -> web.StreamResponse:
    context = await PageContext.of(request)
    return await stream(
        request, _batches(context, await subject_of(context), request.query.get("replica", ""))
    )


async def _batches(context: PageContext, workload: Workload, replica: str) -> AsyncGenerator[Json, None]:
    """Yield the new lines a few times a second, and an empty batch now and then if there are none."""
    feed = Feed()
    sent_at = -float("inf")
    reader = asyncio.create_task(context.backend.tail_logs(workload, replica, feed))
    try:
        while not reader.done():
            await asyncio.wait([reader], timeout=_BATCH_SECONDS if feed.begun else 0.02)
            if not feed.begun:
                continue
            batch = feed.take()
            if batch["lines"] or "bars" in batch or monotonic() - sent_at > _HEARTBEAT_SECONDS:
                # A stream must not outlive the login, or the right, that opened it.
                if not await context.view.may_read_logs(workload.metadata.namespace):
                    raise ApiError(403, "you may not read these logs")
                yield batch
                sent_at = monotonic()
        reader.result()
    finally:
        reader.cancel()


@routes.post(f"{PATH}/log.txt")
async def ticket_for_download(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    chunks = context.backend.log_file(await subject_of(context), request.query.get("replica", ""))
    if not await _first_bytes(chunks):
        # The page then saves the lines that it still shows.
        raise RequestRefusedError(410, "there is no log to download: it is empty, or went with its pod")
    return web.Response(text=request.app[TICKETS].issue(request.headers.get(KEY_HEADER, ""), request.path))


async def _first_bytes(chunks: AsyncGenerator[bytes, None]) -> bytes:
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk:
                return chunk
    return b""


@routes.get(f"{PATH}/log.txt", name="download")
async def download(request: web.Request) -> web.StreamResponse:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    replica = request.query.get("replica", "")
    chunks = context.backend.log_file(workload, replica)
    # Before the status is sent, so that a refusal is a page and not a file.
    first = await anext(chunks, b"")
    name = replica if re.fullmatch(NAME, replica) else workload.metadata.name
    disposition = f'attachment; filename="{name}.log"'
    response = web.StreamResponse(
        headers={"Content-Type": "text/plain; charset=utf-8", "Content-Disposition": disposition}
    )
    await response.prepare(request)
    try:
        async with until_sign_out(request):
            await response.write(first)
            async for chunk in chunks:
                await response.write(chunk)
    except (ApiError, UserError, OSError):
        # The browser must report a failed download, and not keep half a log as if it were whole.
        if request.transport:
            request.transport.abort()
    return response
