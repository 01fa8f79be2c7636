"""The comparison of jobs, and the stream of curves that it and a job's own page draw."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from time import monotonic

from aiohttp import web

from slipway.backends.comparison import MAX_COMPARED, MeasuredJob, labels_of
from slipway.backends.curve_query import CurveQuery
from slipway.client.client import ApiError
from slipway.curves.model import JobCurves
from slipway.kube.objects import Json, Workload
from slipway.registry.kinds import KINDS
from slipway.submission.differences import differences_among
from slipway.ui.access import RequestRefusedError
from slipway.ui.chart_messages import chart_message
from slipway.ui.page_context import NAME, PageContext
from slipway.ui.streams import stream

# Between this many and twice as many are drawn of each curve.
_POINTS = 800
_SHORTEST_PAUSE_SECONDS = 0.25
# Proxies close a connection that is silent for long.
_HEARTBEAT_SECONDS = 10
_REFERENCE = re.compile(rf"(?P<kind>\w+)/({NAME})/({NAME})/([\w-]*)")

routes = web.RouteTableDef()


@routes.get("/compare")
async def compare(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workloads = await _chosen_jobs(context)
    runs = zip(
        workloads,
        labels_of(context.backend, workloads),
        map(context.view.summary, workloads),
        differences_among(workloads),
        strict=True,
    )
    return context.render("compare.html", runs=list(runs), workloads=workloads)


# Not a GET, which a browser could take for a page that never finishes loading.
@routes.post("/curves")
async def follow(request: web.Request) -> web.StreamResponse:
    context = await PageContext.of(request)
    words = request.query.get("metric", "").strip().lower()
    return await stream(request, _messages(context, await _chosen_jobs(context), words))


async def _chosen_jobs(context: PageContext) -> list[Workload]:
    references = list(dict.fromkeys(context.request.query.getall("job", ())))
    if not 0 < len(references) <= MAX_COMPARED:
        raise RequestRefusedError(400, f"tick up to {MAX_COMPARED} jobs in the list, to compare them")
    return [await _job_named(context, reference) for reference in references]


async def _messages(
    context: PageContext, workloads: Sequence[Workload], words: str
) -> AsyncGenerator[Json, None]:
    """Yield the charts whenever they have changed, and say when no more can come."""
    labels = labels_of(context.backend, workloads)
    jobs = [
        MeasuredJob(workload, context.view.summary(workload), label, JobCurves())
        for workload, label in zip(workloads, labels, strict=True)
    ]
    has_read = [False for _ in jobs]
    changed = asyncio.Event()

    async def read(place: int) -> None:
        namespace = workloads[place].metadata.namespace
        if not await context.view.may_read_logs(namespace):
            refusal = "you may not read its logs, which its curves come from"
            jobs[place] = jobs[place]._replace(reading=JobCurves(notes=[refusal]))
            has_read[place] = True
            return
        query = CurveQuery(max_points=_POINTS, follow=True)
        async with aclosing(context.backend.curves(workloads[place], query)) as readings:
            async for reading in readings:
                # A stream must not outlive the login, or the right, that opened it.
                if not await context.view.may_read_logs(namespace):
                    raise ApiError(403, "you may not read these logs")
                jobs[place] = jobs[place]._replace(reading=reading)
                has_read[place] = True
                changed.set()
        # If its pods went before they were read, the status that it ended with is all that there is.
        metadata = workloads[place].metadata
        ended = await context.backend.get(workloads[place].kind, namespace, metadata.name, metadata.uid)
        if ended and ended.metadata.uid == metadata.uid:
            jobs[place] = jobs[place]._replace(summary=context.view.summary(ended))

    readers = [asyncio.create_task(read(place)) for place in range(len(jobs))]
    for reader in readers:
        reader.add_done_callback(lambda _: changed.set())
    last_message: Json = {}
    sent_at = monotonic()
    try:
        while True:
            await _wait(changed, _HEARTBEAT_SECONDS)
            ended = [reader.result() for reader in readers if reader.done()]
            message = chart_message(jobs, words) | {"isFinal": len(ended) == len(readers)}
            if all(has_read) and message != last_message:
                last_message = message
                yield message
                sent_at = monotonic()
            elif monotonic() - sent_at >= _HEARTBEAT_SECONDS:
                yield {}
                sent_at = monotonic()
            if message["isFinal"]:
                return
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS if last_message else 0)
    finally:
        for reader in readers:
            reader.cancel()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    event.clear()


async def _job_named(context: PageContext, reference: str) -> Workload:
    """`reference` is KIND/NAMESPACE/NAME/RUN, where RUN is empty on a cluster."""
    found = _REFERENCE.fullmatch(reference)
    if not found or found["kind"] not in KINDS or KINDS[found["kind"]].long_running:
        raise RequestRefusedError(400, "this address does not name a job")
    kind, namespace, name, run = found.groups()
    if workload := await context.backend.get(kind, namespace, name, run):
        return workload
    raise RequestRefusedError(404, f"there is no {kind} {name} in {namespace}; it may have been deleted")
