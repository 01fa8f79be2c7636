"""The page that deploys a model. It creates an InferenceService, and never replaces one."""

from aiohttp import web

from slipway.api.kserve import INFERENCE_SERVICE
from slipway.client.client import ApiError
from slipway.kube.objects import Workload
from slipway.kube.rules import check_label_name
from slipway.ui.model_fields import new_service
from slipway.ui.page_context import Form, PageContext, read_form
from slipway.ui.pages.model_form import fill
from slipway.ui.pages.tokens import allow_callers_if_permitted

routes = web.RouteTableDef()


@routes.get("/deploy")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    start = {"namespace": await context.form_namespace(), "runtime": request.query.get("runtime", "")}
    return await _answer(context, Form(start | {"replicas": "1", "count": "1", "intent": "preview"}))


@routes.post("/deploy")
async def deploy(request: web.Request) -> web.Response:
    return await _answer(await PageContext.of(request), await read_form(request))


async def _answer(context: PageContext, form: Form) -> web.Response:
    previewing = form["intent"] == "preview"
    misnamed = any(check_label_name(form["namespace"], ()))
    namespace = await context.form_namespace() if misnamed else form["namespace"]
    form.check_namespace()
    form.require("name")
    filled = await fill(context, form, new_service(form["name"], form["namespace"]), namespace, is_new=True)
    if not previewing and not form.errors:
        try:
            workload = await context.cluster.client.create(INFERENCE_SERVICE, filled.manifest, Workload)
        except ApiError as error:
            form.mark_refusal(error)
        else:
            if form["auth"]:
                await allow_callers_if_permitted(context, workload)
            raise web.HTTPSeeOther(context.link_to(workload.kind, form["namespace"], form["name"]))
    if previewing:
        # A preview shows no error for a field that is still empty.
        form.errors = {name: error for name, error in form.errors.items() if form[name]}
    return context.render("deploy.html", 200 if previewing else 422, **filled.shown)
