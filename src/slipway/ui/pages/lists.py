"""The lists of jobs and of models."""

import math
from collections import Counter

from aiohttp import web

from slipway.registry.kinds import KINDS
from slipway.ui.page_context import PageContext

PAGE = 100

routes = web.RouteTableDef()


@routes.get("/")
async def jobs(request: web.Request) -> web.Response:
    return await _list(await PageContext.of(request), serves=False)


@routes.get("/models")
async def models(request: web.Request) -> web.Response:
    return await _list(await PageContext.of(request), serves=True)


async def _list(visit: PageContext, *, serves: bool) -> web.Response:
    kinds = [name for name, kind in KINDS.items() if kind.long_running == serves]
    listing = await visit.backend.listing(kinds, visit.namespace)
    state, words, page = (visit.request.query.get(key, "").strip() for key in ("state", "q", "page"))
    matches = [row for row in listing.rows if words.lower() in f"{row.name} {row.kind.lower()}"]
    counts = Counter[str](row.summary.state for row in matches)
    if state:
        counts.setdefault(state, 0)
    rows = [row for row in matches if state in ("", row.summary.state)]
    rows.sort(key=lambda row: (-row.created.timestamp() if row.created else 0, row.name))
    pages = max(math.ceil(len(rows) / PAGE), 1)
    number = max(1, min(int(page) if page.isdecimal() and len(page) < 9 else 1, pages))
    return visit.render(
        "list.html",
        serves=serves,
        rows=rows[(number - 1) * PAGE : number * PAGE],
        total=len(listing.rows),
        withheld=listing.withheld,
        counts=sorted(counts.items()),
        state=state,
        words=words,
        page=number,
        pages=pages,
        may_create=await _may_create(visit, kinds),
    )


async def _may_create(visit: PageContext, kinds: list[str]) -> bool:
    if not visit.namespace:
        # The form asks for one, and it may be any.
        return not visit.local
    for kind in kinds:
        if await visit.backend.may("create", KINDS[kind].resource, visit.namespace):
            return True
    return False
