"""Tokens for the callers of a protected model. One is shown once, and is kept nowhere."""

import json
from base64 import urlsafe_b64decode
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from slipway.backends.callers import NoTokenError
from slipway.client.client import ApiError, path_of
from slipway.kube.objects import ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Json, Workload
from slipway.submission.callers import account_of
from slipway.ui.access import RequestRefusedError
from slipway.ui.chat_errors import NO_ACCOUNT
from slipway.ui.page_context import Form, PageContext, read_form
from slipway.ui.pages.subject import MODEL_PATH, page_of, require_same, subject_of

_DAY = 24 * 3600
_LIFETIMES = {"1 hour": 3600, "1 day": _DAY, "30 days": 30 * _DAY, "90 days": 90 * _DAY, "1 year": 365 * _DAY}

routes = web.RouteTableDef()


async def allow_callers_if_permitted(context: PageContext, workload: Workload) -> bool:
    """Kubernetes's role `edit` may make an account, but may not give it a right. Then nothing is made."""
    namespace = workload.metadata.namespace
    for resource in (SERVICE_ACCOUNT, ROLE, ROLE_BINDING):
        if not await context.view.may("create", resource, namespace):
            return False
    # The model is protected all the same, and its page tells what is missing.
    with suppress(ApiError):
        await context.backend.allow_callers(workload)
        return True
    return False


@routes.get(f"{MODEL_PATH}/tokens")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    return await _page(context, await subject_of(context), Form({"lifetime": "30 days"}))


@routes.post(f"{MODEL_PATH}/tokens")
async def create(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    backend = context.cluster.backend
    workload = await subject_of(context)
    form = await read_form(request)
    require_same(workload, form)
    token = ""
    if form["lifetime"] in _LIFETIMES:
        await allow_callers_if_permitted(context, workload)
        try:
            token = await backend.caller_token(workload, _LIFETIMES[form["lifetime"]])
        except NoTokenError as error:
            form.mark("", NO_ACCOUNT if error.lacks_account else str(error))
    else:
        form.mark("lifetime", "choose one from the list")
    return await _page(context, workload, form, token)


@routes.post(f"{MODEL_PATH}/tokens/revoke")
async def revoke(request: web.Request) -> web.Response:
    """A token holds its account's UID, so an account that is made anew honours none of the old ones."""
    context = await PageContext.of(request)
    client = context.cluster.client
    workload = await subject_of(context)
    require_same(workload, await read_form(request))
    namespace = workload.metadata.namespace
    path = path_of(SERVICE_ACCOUNT, namespace, account_of(workload))
    if account := await client.get(path, Json):
        if not await context.view.may("create", SERVICE_ACCOUNT, namespace):
            raise RequestRefusedError(403, "you may not make the account anew; nothing was changed")
        kept = ("name", "namespace", "labels", "annotations", "ownerReferences")
        metadata = {key: value for key, value in account["metadata"].items() if key in kept}
        await client.delete(path, account["metadata"]["uid"])
        await client.create(SERVICE_ACCOUNT, account | {"metadata": metadata}, Json)
    raise web.HTTPSeeOther(page_of(context, workload, "/tokens", revoked="yes"))


async def _page(context: PageContext, workload: Workload, form: Form, token: str = "") -> web.Response:
    namespace = workload.metadata.namespace
    return context.render(
        "tokens.html",
        422 if form.errors else 200,
        workload=workload,
        form=form,
        lifetimes=_LIFETIMES,
        account=account_of(workload),
        token=token,
        expires=_expiry_of(token) if token else None,
        revoked=context.request.method == "GET" and "revoked" in context.request.query,
        may_revoke=await context.cluster.may("delete", SERVICE_ACCOUNT, namespace, account_of(workload)),
    )


def _expiry_of(token: str) -> datetime:
    """An API server may give a shorter life than it is asked for, so the token's own claim is read."""
    claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
    return datetime.fromtimestamp(claims["exp"], UTC)
