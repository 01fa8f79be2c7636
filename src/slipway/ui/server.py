"""The dashboard's web server: its routes, the guards before them, and its life."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from slipway.backends.local import LocalBackend
from slipway.client.client import ApiError, Client, open_session
from slipway.client.credentials import Credentials, Login
from slipway.errors import UserError
from slipway.registry.kinds import KINDS
from slipway.ui.access import (
    CALLERS,
    Access,
    Callers,
    LinkHolder,
    NoKeyError,
    RequestRefusedError,
    check_origin,
)
from slipway.ui.cluster_view import ClusterView
from slipway.ui.folder_view import FolderView
from slipway.ui.page_context import (
    PREFERENCES,
    STATIC_FOLDER,
    STATIC_PATH,
    VIEW,
    PageContext,
    Preferences,
    render,
)
from slipway.ui.pages import (
    chat,
    connections,
    curves,
    deploy,
    edit,
    lists,
    logs,
    model,
    platform,
    runtimes,
    sign_in,
    submit,
    tokens,
    unlock,
    workload,
)
from slipway.ui.sessions import TICKETS, Tickets

LARGEST_REQUEST = 4 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Routes that tell nothing of the cluster.
_PUBLIC = ("static", "health", "login", "logout")
_TITLES = {401: "Not signed in", 403: "Not allowed", 404: "Not found", 503: "The cluster does not answer"}
_ACCESS = web.AppKey[Access]("access")


@dataclass(frozen=True)
class ServerOptions:
    """What the dashboard shows, with whose login, and to whom."""

    login: Login
    preferences: Preferences
    port: int = 0
    # Whose runs to show, instead of a cluster.
    folder: Path | None = None
    # For everyone who has a token for the cluster.
    shared: bool = False


class Links(NamedTuple):
    """The addresses at which a running dashboard is opened."""

    to_print: str
    # A browser's arguments show in the list of processes, so the token in this one works only once.
    for_browser: str


@dataclass(frozen=True)
class _SameCluster(Login):
    """The kubeconfig is read again when a login expires, and its current context may have changed by then."""

    server: str = ""

    async def load(self) -> Credentials:
        credentials = await super().load()
        if credentials.server != self.server:
            raise UserError(f"the kubeconfig now names another cluster than {self.server}; change it back")
        return credentials


@asynccontextmanager
async def serve(options: ServerOptions) -> AsyncIterator[Links]:
    """Run the dashboard for as long as the `async with` block lasts."""
    async with AsyncExitStack() as stack:
        access = await _access(options, stack)
        logging.getLogger("aiohttp.server").addFilter(_is_worth_logging)
        runner = web.AppRunner(
            _application(access, options.preferences),
            # The link's token would be in it.
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.5,
            # A proxy passes tokens and cookies that are longer than the default.
            max_field_size=32 * 1024,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        host = None if options.shared and options.login.in_pod else "127.0.0.1"
        try:
            await web.TCPSite(runner, host, options.port).start()
        except OSError as error:
            raise UserError(
                f"cannot listen on port {options.port}: {error.strerror}; try another --port"
            ) from None
        link = f"http://127.0.0.1:{runner.addresses[0][1]}/"
        if isinstance(access, LinkHolder):
            yield Links(f"{link}?token={access.token}", f"{link}?token={access.single_use_token}")
        else:
            yield Links(link, link)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop aiohttp's report of a request that it cannot parse, which quotes a line that may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _access(options: ServerOptions, stack: AsyncExitStack) -> Access:
    if options.folder:
        # The pages leave out damaged runs in silence. `slipway list --local` names them.
        backend = await stack.enter_async_context(LocalBackend(options.folder))
        return LinkHolder(FolderView(backend))
    kubeconfig = options.login.kubeconfig
    context = options.login.context
    try:
        credentials = await Login(kubeconfig, context, anonymous=options.shared).load()
    except UserError as error:
        raise UserError(f"{error}. With no cluster, `slipway ui --local` shows this folder's runs") from None
    session = await stack.enter_async_context(open_session(credentials, in_pod=options.login.in_pod))
    if options.shared:
        callers = Callers(credentials, session)
        stack.callback(callers.close)
        return callers
    cluster = ClusterView(
        Client(_SameCluster(kubeconfig, context, server=credentials.server), credentials, session)
    )
    stack.callback(cluster.close)
    stack.callback(asyncio.create_task(_start_listing(cluster, options.preferences)).cancel)
    return LinkHolder(cluster)


async def _start_listing(cluster: ClusterView, preferences: Preferences) -> None:
    """Start the watches while the browser starts. The first page will meet any error again, and report it."""
    with suppress(ApiError, UserError):
        await cluster.listing(list(KINDS), await preferences.starting_namespace(cluster))


def _application(access: Access, preferences: Preferences) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=LARGEST_REQUEST)
    app[_ACCESS] = access
    app[PREFERENCES] = preferences
    app[TICKETS] = Tickets()
    app.on_response_prepare.append(_add_headers)
    app.router.add_static(STATIC_PATH, STATIC_FOLDER, name="static")
    app.router.add_get("/healthz", _health, name="health")
    of_jobs = (lists, workload, curves, logs, submit)
    of_models = (model, chat, deploy, edit, tokens, runtimes, connections)
    for part in (*of_jobs, *of_models, platform):
        app.add_routes(part.routes)
    if isinstance(access, Callers):
        app[CALLERS] = access
        app.add_routes(sign_in.routes)
    return app


async def _health(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = (
        "max-age=31536000, immutable" if request.match_info.route.name == "static" else "no-store"
    )


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Admit or refuse each request, and turn the errors that a page raises into an answer."""
    try:
        check_origin(request)
        access = request.app[_ACCESS]
        if request.match_info.route.name not in _PUBLIC:
            if isinstance(access, LinkHolder) and access.opens_link(request):
                return unlock.welcome(access.token)
            request[VIEW] = await access.admit(request)
        return await handler(request)
    except NoKeyError as error:
        # A log's stream is no page, and would never finish loading.
        if request.method == "GET" and request.match_info.route.name != "log":
            return unlock.page(request, str(error))
        status = error.status
        message = str(error)
    except RequestRefusedError as error:
        status = error.status
        message = str(error)
    except ApiError as error:
        status = error.status if 400 <= error.status < 500 else 503
        message = str(error)
        if status == 401:
            message = "the cluster no longer accepts your login; log in again, as you do for kubectl"
    except UserError as error:
        status = 401
        message = str(error)
    except web.HTTPRequestEntityTooLarge:
        status = 413
        message = f"that is more than the limit of {LARGEST_REQUEST // 2**20} MiB"
    except web.HTTPClientError as error:
        status = error.status
        message = "there is no such page"
    except FileNotFoundError as error:
        status = 404
        message = f"{error.filename} is gone"
    return await _refusal(request, status, message)


async def _refusal(request: web.Request, status: int, message: str) -> web.Response:
    if "X-Requested-With" in request.headers:
        # The page that asked stays as it is, and shows this above itself.
        return web.Response(
            status=status, body=message.encode(errors="replace"), content_type="text/plain", charset="utf-8"
        )
    if status == 401 and CALLERS in request.app:
        return sign_in.page(request, message)
    context = PageContext(request, request[VIEW]) if VIEW in request else None
    if context and status in (403, 404):
        with suppress(ApiError, UserError, RequestRefusedError):
            context = await PageContext.of(request)
    title = _TITLES.get(status, "That did not work")
    return render(
        "refusal.html",
        status,
        context=context,
        title=title,
        code=status,
        message=message,
        again=request.method == "GET",
    )
