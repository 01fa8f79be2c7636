"""Signing in to a shared dashboard with a pasted token."""

from aiohttp import web

from slipway.ui.access import CALLERS, RequestRefusedError, cookie_name, is_local_path, passed_token
from slipway.ui.page_context import Form, read_form, render

_LONGEST_TOKEN = 16_000
# Anyone may send this form, so it gets far less room than the others.
_LARGEST_FORM = 64 * 1024
_TOO_LONG = f"a token may have {_LONGEST_TOKEN} characters at most"

routes = web.RouteTableDef()


def page(request: web.Request, why: str) -> web.Response:
    """Answer a request that was refused with the sign-in form, unless a proxy does the signing in."""
    if passed_token(request):
        message = f"{why}. Reload, to sign in again at the proxy"
        return render(
            "refusal.html", 401, context=None, title="Not signed in", code=401, message=message, again=True
        )
    form = Form({"next": request.raw_path if request.method == "GET" else "/"})
    if cookie_name(request) in request.cookies:
        form.mark("token", why)
    return render("sign_in.html", 401, context=None, form=form)


@routes.post("/sign-in", name="login")
async def sign_in(request: web.Request) -> web.Response:
    try:
        form = await read_form(request.clone(client_max_size=_LARGEST_FORM))
    except web.HTTPRequestEntityTooLarge:
        return render("sign_in.html", 422, context=None, form=Form({}, {"token": _TOO_LONG}))
    token = form["token"].removeprefix("Bearer ")
    form.require("token")
    if len(token) > _LONGEST_TOKEN:
        form.mark("token", _TOO_LONG)
    if not form.errors:
        try:
            session = await request.app[CALLERS].sign_in(request, token)
        except RequestRefusedError as error:
            form.mark("token", str(error))
    if form.errors:
        return render("sign_in.html", 422, context=None, form=form)
    welcome = web.HTTPSeeOther(form["next"] if is_local_path(form["next"]) else "/")
    secure = request.headers.get("Origin", "").startswith("https://")
    welcome.set_cookie(cookie_name(request), session, httponly=True, samesite="Lax", secure=secure)
    raise welcome


@routes.post("/sign-out", name="logout")
async def sign_out(request: web.Request) -> web.Response:
    request.app[CALLERS].sign_out(request)
    farewell = web.HTTPSeeOther("/")
    farewell.del_cookie(cookie_name(request))
    raise farewell
