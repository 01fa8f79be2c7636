"""A browser opens an address without the key. It is answered with a script that asks again, with the key."""

from aiohttp import web

from slipway.ui.page_context import render


def page(request: web.Request, message: str) -> web.Response:
    if request.match_info.route.name == "download":
        return render("download.html", 401, context=None)
    return render("unlock.html", 401, key="", message=message)


def welcome(key: str) -> web.Response:
    """Answer the link that `slipway ui` prints, with a script that stores the key in the browser."""
    return render("unlock.html", key=key, message="the link is right")
