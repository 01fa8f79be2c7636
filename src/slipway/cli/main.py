"""The entry point: picks the command, and turns errors into messages and exit codes."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence

from slipway.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    # Only now, and only what this command needs: start-up time is mostly imports.
    from slipway.cli.console import discard, guard_error_output, note, show_findings
    from slipway.errors import RejectedError, UserError

    guard_error_output()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    module, _, function = arguments.handler.partition(":")
    try:
        code: int = getattr(importlib.import_module(f"slipway.cli.{module}"), function)(arguments)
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
