"""The grammar of `run` and `render`. It imports almost nothing, so that --help is quick."""

import argparse
import os
from collections.abc import Iterable
from typing import Any, NoReturn

from slipway.cli.life_arguments import add_start_flags

FILES_HELP = "YAML or JSON: a file, a folder of them, or - for standard input"
_SCRIPT_SUFFIXES = (".py", ".sh")
_USAGE = "%(prog)s [flags] -- COMMAND [ARGUMENT ...]\n       %(prog)s [flags] FILE [FILE ...]"


class CommandParser(argparse.ArgumentParser):
    """The parser of one command. If it has the default `words`, that gets all that follows the first `--`.

    argparse would drop the `--`, and mix those words with the files.
    """

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        given = list(args or ())
        if self.get_default("words") is None or "--" not in given:
            parsed, unknown = super().parse_known_args(given, namespace)
            self._check_for_a_forgotten_separator(parsed)
        else:
            separator = given.index("--")
            parsed, unknown = super().parse_known_args(given[:separator], namespace)
            parsed.words = given[separator + 1 :]
        if unknown:
            self._refuse_unknown(unknown)
        return parsed, unknown

    def _check_for_a_forgotten_separator(self, parsed: argparse.Namespace) -> None:
        if self.get_default("words") is None or not getattr(parsed, "files", None):
            return
        import shutil

        first = parsed.files[0]
        is_a_program = not os.path.exists(first) and shutil.which(first)
        if is_a_program or first.endswith(_SCRIPT_SUFFIXES):
            example = f"{self.prog} [flags] -- python train.py"
            self._refuse(f"{first!r} is not a manifest; put -- before a command, as in `{example}`")

    def _refuse_unknown(self, unknown: list[str]) -> NoReturn:
        """Left to the parser of `slipway` itself, this would show the usage of no command."""
        from slipway.errors import closest

        flag = unknown[0].partition("=")[0]
        near = closest(flag, self._option_string_actions, cutoff=0.8) if flag.startswith("--") else None
        remedy = f"did you mean {near}?" if near else f"see `{self.prog} --help`"
        self._refuse(f"unrecognized arguments: {' '.join(unknown)}; {remedy}")

    def _refuse(self, message: str) -> NoReturn:
        self.exit(2, f"slipway: error: {message}\n")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cluster", action="store_true", help="submit to the kubeconfig's cluster and follow")
    add_start_flags(parser)
    add("--volume", action="append", default=[], metavar="CLAIM=DIR", help="use a folder for a claim")
    add_engine_arguments(parser)
    add_request_arguments(parser)


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the two flags that set `containers`, which is None if neither is given."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--containers", action="store_const", const=True, help="run the images here, with podman or docker")
    add(
        "--processes",
        action="store_const",
        const=False,
        dest="containers",
        help="use no image here, even for a container that has no command",
    )


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare what becomes a RunRequest."""
    parser.usage = _USAGE
    parser.set_defaults(words=[])
    files = parser.add_argument("files", nargs="+", default=[], metavar="FILE", help=FILES_HELP)
    files.required = False
    parser.add_argument(
        "--runtime",
        metavar="NAME",
        help="a command's training runtime (default torch-distributed), or the one to serve every model with",
    )
    _add_overrides(parser.add_argument_group("for a command, and for the main containers in files"))
    _add_job_flags(parser.add_argument_group("only for a command"))


def _add_overrides(group: Any) -> None:
    add = group.add_argument
    add("--name", help="default: the folder's name, or the one in the file")
    add("--image", help="default: the runtime's, or the one in the file")
    add("--command", help="supply or replace the command; split as by a shell")
    add("-e", "--env", action="append", default=[], metavar="KEY=VALUE", help="set a variable")
    add("--env-file", action="append", default=[], metavar="FILE", help="set variables, through a Secret")
    add("--workdir", metavar="DIR", help="start in this folder, or on a cluster in a copy (for a command: .)")
    add("--pip", metavar="FILE", help="first install these requirements, apart from your own environment")
    add("--stage", metavar="URI", help="send the folder through this bucket; needed past 8 MiB")


def _add_job_flags(group: Any) -> None:
    add = group.add_argument
    add("--nodes", type=int, metavar="N", help="how many pods run it (default 1)")
    add("--gpus", type=int, metavar="N", help="for each node")
    add("--cpu", metavar="CORES", help="for each node, such as 4 or 500m")
    add("--memory", metavar="SIZE", help="for each node, such as 16Gi")
    add("--retries", type=int, metavar="N", help="restart all nodes this often after a failure (default 0)")
    add(
        "--mount",
        action="append",
        default=[],
        metavar="CLAIM:PATH",
        help="mount a claim, as for checkpoints; a relative path is within the folder",
    )
    add("--queue", metavar="NAME", help="wait in this queue of Kueue's")
