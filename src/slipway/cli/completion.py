"""Shell completion: `slipway completion` prints a script, which runs `slipway` again at each Tab."""

import argparse
from dataclasses import dataclass
from typing import Any

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter

from slipway.cli.options import CommandOptions

# The metavars of the arguments that are paths.
_PATHS = ("COMMAND", "DIR", "FILE", "PATH", "SOURCE")


@dataclass(frozen=True)
class CompletionOptions(CommandOptions):
    """The argument of `slipway completion`."""

    shell: str


def completion(options: CompletionOptions) -> int:
    # With its defaults, bash would offer files wherever we have nothing to offer.
    print(argcomplete.shellcode(["slipway"], use_defaults=False, shell=options.shell))
    return 0


def complete(parser: argparse.ArgumentParser) -> None:
    """Answer the shell that asks for completions, and exit."""
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_ByMetavar())


class _ByMetavar(BaseCompleter):
    """Goes by what --help calls an argument, so that a new command is completed with no more said."""

    def __call__(
        self, *, prefix: str, action: argparse.Action, parsed_args: argparse.Namespace, **context: Any
    ) -> Any:
        metavar = str(action.metavar)
        if metavar in ("NAME", "NAME:PATH") and not action.option_strings:
            # Imported late, so that commands and flags are completed at once.
            from slipway.cli.name_completion import workload_names

            ending = metavar.removeprefix("NAME").removesuffix("PATH")
            return {name + ending: about for name, about in workload_names(prefix, parsed_args).items()}
        if metavar in _PATHS:
            return FilesCompleter()(prefix=prefix, action=action, parsed_args=parsed_args, **context)
        return []
