"""`slipway ui`: runs the dashboard until it is stopped."""

import asyncio
import logging
import signal
import threading
import webbrowser
from dataclasses import dataclass
from pathlib import Path

from slipway.cli.console import note
from slipway.cli.options import CommandOptions
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.ui.page_context import Preferences
from slipway.ui.server import ServerOptions, serve


@dataclass(frozen=True)
class UiOptions(CommandOptions):
    """The arguments of `slipway ui`: what the dashboard shows, and who may open it."""

    no_browser: bool
    port: int
    profile_namespace: str
    local: bool
    shared: bool


def ui(options: UiOptions) -> int:
    if options.local and options.names_a_cluster:
        raise UserError("--local shows this folder's runs, and needs no --kubeconfig or --context")
    # The pages report a lost connection. Otherwise each watch would log it again, every few seconds.
    logging.getLogger("slipway.client").setLevel(logging.ERROR)
    asyncio.run(_serve_until_signal(options))
    return 0


async def _serve_until_signal(options: UiOptions) -> None:
    login = Login(options.kubeconfig, options.context)
    is_local = options.local or (login.knows_no_cluster and not options.shared)
    server_options = ServerOptions(
        login=login,
        preferences=Preferences(options.namespace or "", options.profile_namespace),
        port=options.port,
        folder=Path.cwd() if is_local else None,
        shared=options.shared,
    )
    async with serve(server_options) as links:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        print(links.to_print, flush=True)
        who = "each caller signs in with a token" if options.shared else "whoever has this link acts as you"
        note(f"the dashboard is running; {who}. Ctrl-C stops it")
        if not (options.no_browser or options.shared):
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[links.for_browser], daemon=True).start()
        await stop.wait()
