"""`python -m slipway.runtime`: listens at once, loads the model, and serves until it is told to stop."""

import asyncio
import gc
import importlib.util
import logging
import os
import signal
import sys
from contextlib import suppress

from aiohttp import web

from slipway.runtime import LoadError, environment
from slipway.runtime.options import Options, parse_options
from slipway.runtime.server import Server

log = logging.getLogger("slipway.runtime")

# How long answers under way may take to finish after SIGTERM. aiohttp spends it at most twice.
GRACE_SECONDS = 2


def check_libraries() -> None:
    if not importlib.util.find_spec("transformers"):
        raise LoadError("the model server needs the `serve` extra: in a clone, pip install '.[serve]'")
    if not importlib.util.find_spec("torch"):
        raise LoadError("the model server needs PyTorch: install the CPU build of `torch`")


def load(server: Server, options: Options) -> None:
    try:
        # Imported here, since it takes seconds, during which /health must already answer.
        from slipway.runtime.model import Model

        model = Model(options)
    except LoadError:
        raise
    except Exception as error:  # The libraries have no common type for a file that they cannot read.
        log.error("loading failed", exc_info=error)
        cause = " ".join(str(error).strip().split("\n\n")[0].split())
        raise LoadError(f"cannot load {options.model}: {type(error).__name__}: {cause}") from error
    # The libraries' objects are here to stay, and each full collection over them would stall every stream.
    gc.freeze()
    server.model = model


async def load_and_watch(server: Server, options: Options) -> str:
    """Returns only when the model cannot be served, with the reason."""
    try:
        await asyncio.to_thread(load, server, options)
    except LoadError as error:
        return str(error)
    assert server.model
    log.info("serving %s on %s port %d", options.names[0], options.host, options.port)
    return f"generation has stopped: {await asyncio.wrap_future(server.model.engine.failure)}"


async def serve(options: Options) -> str | None:
    """Returns why the server failed, or None after a signal to stop."""
    server = Server(options.names)
    runner = web.AppRunner(
        server.application(), handler_cancellation=True, shutdown_timeout=GRACE_SECONDS, access_log=None
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, options.host, options.port).start()
    except OSError as error:
        return f"cannot listen on {options.host} port {options.port}: {error.strerror}"
    log.info("loading %s", options.model)
    work = asyncio.create_task(load_and_watch(server, options))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    failure = None
    with suppress(asyncio.CancelledError):
        failure = await work
    await runner.cleanup()
    return failure


def main() -> None:
    logging.basicConfig(format="%(levelname)s: %(message)s")
    log.setLevel(logging.INFO)
    options = parse_options(sys.argv[1:])
    failure: str | None
    try:
        check_libraries()
        environment.prepare(options.model)
    except LoadError as error:
        failure = str(error)
    else:
        failure = asyncio.new_event_loop().run_until_complete(serve(options))
    if failure:
        log.error("%s", failure)
    # An ordinary exit would wait for the threads that load and generate, which cannot be interrupted.
    os._exit(1 if failure else 0)


if __name__ == "__main__":
    main()
