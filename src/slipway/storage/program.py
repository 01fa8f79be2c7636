"""What the fetching programs share: their signals, their environment and their termination message."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from slipway.storage.errors import FetchError
from slipway.storage.fetch import fetch_all
from slipway.storage.report import say

TERMINATION_LOG = Path("/dev/termination-log")


def run(parse: Callable[[list[str]], Sequence[tuple[str, Path]]]) -> NoReturn:
    """Fetch, and exit. `parse` turns the command's arguments into pairs of a source and its folder."""

    def fetch(arguments: list[str]) -> None:
        if pairs := parse(arguments):
            asyncio.run(fetch_all(pairs))

    run_to_the_end(fetch)


def run_to_the_end(work: Callable[[list[str]], None]) -> NoReturn:
    """Give `work` the command's arguments, and exit. A FetchError becomes the termination message."""
    _prepare_process()
    # obstore's threads may still be ending cancelled requests, and would crash a finalizing interpreter.
    os._exit(_exit_code_of(work))


def _exit_code_of(work: Callable[[list[str]], None]) -> int:
    try:
        work(sys.argv[1:])
    except FetchError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return _fail("stopped before the model was complete; run again to fetch it")
    return 0


def _fail(reason: str) -> int:
    line = say(f"error: {reason}")
    # "r+" does not create the file: only a kubelet that has put it there will read it.
    with contextlib.suppress(OSError), TERMINATION_LOG.open("r+", encoding="utf-8") as log:
        log.write(line)
        log.truncate()
    return 1


def _prepare_process() -> None:
    # Libraries log whole URLs, signatures included.
    logging.disable()
    warnings.simplefilter("ignore")
    # Its telemetry costs a request and writes to the home folder.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The model server may run as another user.
    os.umask(0o022)
    # A container's first process ignores the signals that it has no handler for.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # Secrets often have empty keys, and values that end in a newline. obstore would take both literally.
    for name, value in list(os.environ.items()):
        if not value.strip():
            del os.environ[name]
        elif value != value.strip():
            os.environ[name] = value.strip()


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
