"""The entry point: picks the command, and turns errors into messages and exit codes."""

import importlib
import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

from slipway.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    _heed_sigterm_in_a_container()
    if "_ARGCOMPLETE" in os.environ:
        from slipway.cli.completion import complete

        complete(build_parser())
    arguments = build_parser().parse_args(argv)
    # Imported after parsing, so that --help is quick: start-up time is mostly imports.
    from slipway.cli.console import discard, guard_error_output, note, show_findings
    from slipway.errors import RejectedError, UserError

    guard_error_output()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        handler, options = command_for(arguments)
        code = handler(options)
        sys.stdout.flush()
    except RejectedError as error:
        show_findings(error.findings, sys.stderr)
        return 2
    except UserError as error:
        note(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Python would complain again as it flushed on the way out.
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        note(f"error: {error}")
        return 2
    return code


def _heed_sigterm_in_a_container() -> None:
    """A container's first process never gets a signal for which it has no handler.

    A pod that was deleted during the imports would then run on for its whole grace period.
    """
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))


def command_for(arguments: Namespace) -> tuple[Callable[[Any], int], object]:
    """Import the chosen command's function, and build the typed options that it is declared to take."""
    module, _, function = arguments.handler.partition(":")
    handler = getattr(importlib.import_module(f"slipway.cli.{module}"), function)
    options_type = get_type_hints(handler)["options"]
    return handler, options_type.from_arguments(arguments)
