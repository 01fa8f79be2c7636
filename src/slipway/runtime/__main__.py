"""`python -m slipway.runtime`: listens at once, loads the model, and serves until it is told to stop."""

import asyncio
import gc
import importlib.util
import logging
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from slipway.runtime import LoadError, clients, environment
from slipway.runtime.options import ModelServerOptions, parse_options
from slipway.runtime.server import Server

log = logging.getLogger("slipway.runtime")

# How long answers under way may take to finish after SIGTERM. aiohttp spends it at most twice.
GRACE_SECONDS = 2


def check_libraries() -> None:
    if not importlib.util.find_spec("transformers"):
        raise LoadError("the model server needs the `serve` extra: in a clone, pip install '.[serve]'")
    if not importlib.util.find_spec("torch"):
        raise LoadError("the model server needs PyTorch: install `torch`, in the build for your CPU or GPU")


def load(server: Server, options: ModelServerOptions) -> None:
    try:
        # Imported here, since it takes seconds, during which /health must already answer.
        from slipway.runtime.embedder import Embedder, is_for_embeddings
        from slipway.runtime.model import Model

        model = Embedder(options) if is_for_embeddings(options) else Model(options)
    except LoadError:
        raise
    except Exception as error:  # The libraries have no common type for a file that they cannot read.
        log.error("loading failed", exc_info=error)
        cause = " ".join(str(error).strip().split("\n\n")[0].split())
        raise LoadError(f"cannot load {options.model}: {type(error).__name__}: {cause}") from error
    # The libraries' objects live for good, and each full garbage collection over them would stall streams.
    gc.freeze()
    server.model = model


async def load_and_watch(server: Server, options: ModelServerOptions) -> str:
    """Returns only when the model cannot be served, with the reason."""
    try:
        await asyncio.to_thread(load, server, options)
    except LoadError as error:
        return str(error)
    assert server.model
    log.info("serving %s on %s port %d", options.names[0], options.host, options.port)
    return f"generation has stopped: {await asyncio.wrap_future(server.model.failure)}"


def is_worth_logging(record: logging.LogRecord) -> bool:
    """aiohttp would quote the line of a request that it cannot parse, which may be the one with the key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def allow_open_files() -> None:
    """A shell's usual limit, which is 256 on macOS, would be reached before our own on connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * clients.MAX_CONNECTIONS
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def serve(options: ModelServerOptions) -> str | None:
    """Returns why the server failed, or None after a signal to stop."""
    server = Server(options.names, options.api_keys)
    runner = web.AppRunner(
        server.application(),
        handler_cancellation=True,
        shutdown_timeout=GRACE_SECONDS,
        keepalive_timeout=clients.IDLE_SECONDS,
        access_log=None,
    )
    await runner.setup()
    assert runner.server
    accept = partial(clients.accept, runner.server, server.answering)
    try:
        listener = await asyncio.get_running_loop().create_server(accept, options.host, options.port)
    except OSError as error:
        return f"cannot listen on {options.host} port {options.port}: {error.strerror}"
    log.info("loading %s", options.model)
    work = asyncio.create_task(load_and_watch(server, options))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    failure = None
    with suppress(asyncio.CancelledError):
        failure = await work
    listener.close()
    await runner.cleanup()
    return failure


def main() -> None:
    logging.basicConfig(format="%(levelname)s: %(message)s")
    log.setLevel(logging.INFO)
    logging.getLogger("aiohttp.server").addFilter(is_worth_logging)
    options = parse_options(sys.argv[1:])
    allow_open_files()
    failure: str | None
    try:
        check_libraries()
        environment.prepare(options.model, options.tokenizer)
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
