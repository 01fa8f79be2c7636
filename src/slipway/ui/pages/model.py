"""The page of one served model."""

from aiohttp import web

from slipway.ui.page_context import PageContext
from slipway.ui.pages.chat import ways_to_ask
from slipway.ui.pages.subject import MODEL_PATH, subject_of
from slipway.ui.pages.workload import common_values

routes = web.RouteTableDef()


@routes.get(MODEL_PATH)
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    detail = await context.view.detail(workload)
    return context.render(
        "model.html",
        **await common_values(context, workload, detail),
        asking=await ways_to_ask(context, workload, detail.summary),
    )
