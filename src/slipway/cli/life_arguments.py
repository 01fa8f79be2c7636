"""The grammar of the commands that lead a job's life. It imports almost nothing, so that --help is quick."""

import argparse
import re
from collections.abc import Callable

_NAME = "NAME, KIND/NAME, or the ID of a local run"


def add_start_flags(parser: argparse.ArgumentParser) -> None:
    """Declare the flags that every command which starts a workload has."""
    add = parser.add_argument
    add("-d", "--detach", action="store_true", help="start it and return; it outlives this terminal")
    add("--replace", action="store_true", help="first remove what has its name, and keep that one's claims")


def add_life_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    wait = command("wait", "life:wait", "wait until jobs end, or services are ready")
    wait.epilog = "Exit codes: 0 success, 1 one failed or was stopped, 2 bad input, 124 the time ran out."
    stop = command("stop", "life:stop", "suspend jobs or stop services; end local runs", results="")
    resume = command("resume", "life:resume", "start again what was stopped", results="")
    delete = command("delete", "life:delete", "delete jobs or services, and keep their claims", results="")
    for parser in (wait, stop, resume, delete):
        parser.add_argument("names", nargs="+", metavar="NAME", help=_NAME)
    for parser in (wait, stop, delete):
        parser.add_argument(
            "--timeout", type=_duration, metavar="TIME", help="such as 90, 30s or 1h30m (default: no limit)"
        )

    execute = command("exec", "inside:execute", "run a command inside a replica", results="")
    execute.usage = "%(prog)s NAME [-r REPLICA] [-c CONTAINER] [--local] -- COMMAND..."
    execute.add_argument("name", metavar="NAME", help=_NAME)
    # Any other nargs would drop a second `--` from the command.
    execute.add_argument(
        "command", nargs=argparse.PARSER, metavar="COMMAND", help="the program and its arguments"
    )
    copy = command("cp", "inside:copy", "copy a file or folder from a replica, or from its claim", results="")
    copy.add_argument("source", metavar="NAME:PATH", help="PATH/. stands for the contents of a folder")
    copy.add_argument("folder", metavar="DIR", help="the folder to put it in, which is created if need be")
    for parser in (execute, copy):
        parser.add_argument("-r", "--replica", default="", help="such as worker-1 (default: the first)")
        parser.add_argument("-c", "--container", default="", help="default: the one that runs the program")
    for parser in (wait, stop, resume, delete, execute, copy):
        parser.add_argument(
            "--local", action="store_true", help="among this folder's runs, not on the cluster"
        )

    prune = command("prune", "life:prune", "delete this folder's older runs from .slipway/", results="")
    prune.add_argument("--all", dest="newest", action="store_true", help="the newest run of each name too")
    prune.add_argument("--models", action="store_true", help="the downloaded models too")
    for parser in (delete, prune):
        parser.add_argument(
            "--claim",
            dest="claims",
            action="append",
            default=[],
            metavar="CLAIM",
            help="delete this claim too, with all that it holds",
        )
        parser.add_argument("--dry-run", action="store_true", help="say what would go, and delete nothing")


def _duration(text: str) -> float:
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
    number = r"[0-9]{1,9}(?:\.[0-9]+)?"
    if not re.fullmatch(f"{number}|({number}(ms|s|m|h))+", text.strip()):
        raise argparse.ArgumentTypeError("write a time such as 90, 30s or 1h30m")
    seconds = sum(float(value) * units[unit] for value, unit in re.findall(f"({number})(ms|s|m|h|)", text))
    if not seconds:
        raise argparse.ArgumentTypeError(
            "must be more than 0; `slipway list` shows the state without waiting"
        )
    return seconds
