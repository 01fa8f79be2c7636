"""The lists of jobs and of models."""

import math
from collections import Counter

from aiohttp import web

from slipway.backends.comparison import MAX_COMPARED
from slipway.curves.final_values import brief_values
from slipway.registry.kinds import KINDS
from slipway.ui.page_context import PageContext

PAGE = 100

routes = web.RouteTableDef()


@routes.get("/")
async def jobs(request: web.Request) -> web.Response:
    return await _list(await PageContext.of(request), is_service=False)


@routes.get("/models")
async def models(request: web.Request) -> web.Response:
    return await _list(await PageContext.of(request), is_service=True)


async def _list(context: PageContext, *, is_service: bool) -> web.Response:
    kinds = [name for name, kind in KINDS.items() if kind.long_running == is_service]
    listing = await context.view.listing(kinds, context.namespace)
    state, words, page = (context.request.query.get(key, "").strip() for key in ("state", "q", "page"))
    matches = [row for row in listing.rows if words.lower() in f"{row.name} {row.kind.lower()}"]
    counts = Counter[str](row.summary.state for row in matches)
    if state:
        counts.setdefault(state, 0)
    rows = [row for row in matches if state in ("", row.summary.state)]
    rows.sort(key=lambda row: (-row.created.timestamp() if row.created else 0, row.name))
    pages = max(math.ceil(len(rows) / PAGE), 1)
    wanted = int(page) if page.isdecimal() and len(page) < 9 else 1
    number = max(1, min(wanted, pages))
    shown = rows[(number - 1) * PAGE : number * PAGE]
    return context.render(
        "list.html",
        is_service=is_service,
        rows=shown,
        has_values=any(row.summary.final_metrics for row in shown),
        brief_values=brief_values,
        max_compared=MAX_COMPARED,
        total=len(listing.rows),
        withheld=listing.withheld,
        counts=sorted(counts.items()),
        state=state,
        words=words,
        page=number,
        pages=pages,
        may_create=await _may_create(context, kinds),
    )


async def _may_create(context: PageContext, kinds: list[str]) -> bool:
    if not context.namespace:
        # The form asks for a namespace, so the right cannot be checked yet.
        return not context.local
    for kind in kinds:
        if await context.view.may("create", KINDS[kind].resource, context.namespace):
            return True
    return False
