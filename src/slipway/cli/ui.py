"""`slipway ui`."""

import asyncio
import logging
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path

from slipway.cli.console import note
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.ui.page_context import Preferences
from slipway.ui.server import ServerOptions, serve


def ui(arguments: Namespace) -> int:
    if arguments.local and (arguments.kubeconfig or arguments.context):
        raise UserError("--local shows this folder's runs, and needs no --kubeconfig or --context")
    options = ServerOptions(
        Login(arguments.kubeconfig, arguments.context),
        Preferences(arguments.namespace or "", arguments.profile_namespace),
        arguments.port,
        Path.cwd() if arguments.local else None,
        arguments.shared,
    )

    def announce(link: str, link_for_browser: str) -> None:
        print(link, flush=True)
        who = "each caller signs in with a token" if arguments.shared else "whoever has this link acts as you"
        note(f"the dashboard is running; {who}. Ctrl-C stops it")
        if not (arguments.no_browser or arguments.shared):
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[link_for_browser], daemon=True).start()

    # The pages tell of a lost connection. Each watch would tell of it again, every few seconds.
    logging.getLogger("slipway.client").setLevel(logging.ERROR)
    asyncio.run(serve(options, announce))
    return 0
