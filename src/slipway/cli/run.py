"""`slipway run`, and the summary that closes it."""

import asyncio
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from slipway.cli.console import GREEN, RED, Console, paint, printable, show_findings, show_json
from slipway.cli.files import load_valid
from slipway.cli.reports import describe, show_failures
from slipway.errors import UserError
from slipway.kube.durations import duration
from slipway.output.watcher import Outcome
from slipway.planning.settings import PROCESSES, Settings
from slipway.planning.summary import State
from slipway.registry.kinds import KINDS


def run(arguments: Namespace) -> int:
    # JSON on standard output must stand alone.
    console = Console(sys.stderr if arguments.output == "json" else sys.stdout)
    if arguments.cluster:
        if arguments.command is not None or arguments.volume:
            raise UserError(
                "--command and --volume are for local runs; edit the file to change it on a cluster"
            )
        from slipway.cli.remote import run_on_cluster

        outcomes = run_on_cluster(arguments, console)
        interrupted_by = None
    else:
        if arguments.context or arguments.kubeconfig:
            raise UserError("--context and --kubeconfig have no effect on a local run; add --cluster")
        from slipway.local.session import LocalSession

        bundle = load_valid(arguments)
        show_findings(bundle.reference_warnings(Settings(PROCESSES)), sys.stderr)
        session = LocalSession(bundle, console, _claims(arguments.volume), _command(arguments.command))
        console.on_closed = partial(session.interrupt, signal.SIGPIPE)
        outcomes = asyncio.run(session.run())
        interrupted_by = session.signal

    if arguments.output == "json":
        show_json([_as_json(outcome, local=not arguments.cluster) for outcome in outcomes])
    else:
        for outcome in outcomes:
            _show_summary(outcome)
    if interrupted_by and any(outcome.abandoned for outcome in outcomes):
        return 128 + interrupted_by
    return int(
        any(each.abandoned or KINDS[each.workload.kind].summarize(each.workload).failed for each in outcomes)
    )


def _claims(options: Sequence[str]) -> dict[str, Path]:
    claims = {}
    for option in options:
        claim, _, folder = option.partition("=")
        if not claim or not folder:
            raise UserError(f"--volume {option!r}: write it as CLAIM=DIR")
        claims[claim] = Path(folder).expanduser().resolve()
        if claims[claim].exists() and not claims[claim].is_dir():
            raise UserError(f"--volume {option!r}: {folder} is not a folder")
    return claims


def _command(text: str | None) -> list[str]:
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise UserError(f"--command: {str(error).lower()}; quote it as for a shell") from None
    if text is not None and not words:
        raise UserError("--command is empty; name a program")
    return words


def _as_json(outcome: Outcome, *, local: bool) -> dict[str, object]:
    summary = KINDS[outcome.workload.kind].summarize(outcome.workload)
    if outcome.abandoned:
        summary = summary._replace(state=State.INTERRUPTED, message=outcome.abandoned, url="")
    elif local:
        from slipway.backends.history import after_the_run

        summary = after_the_run(summary)
    return describe(outcome.workload, summary) | {"lastLines": outcome.last_lines}


def _show_summary(outcome: Outcome) -> None:
    workload = outcome.workload
    summary = KINDS[workload.kind].summarize(workload)
    title = f"{workload.kind} {workload.metadata.name}"
    took = f" after {duration(summary.seconds)}" if summary.seconds is not None else ""
    if not outcome.abandoned and not summary.failed:
        # A service has said that it is ready, and has no more to say.
        if summary.finished:
            print(paint(f"{title} Succeeded{took}", GREEN, sys.stdout))
            if not summary.plain_success:
                print(printable(f"It {summary.message}."))
                show_failures(outcome)
        return
    verdict = outcome.abandoned or f"Failed{took}: {summary.message}"
    print(paint(printable(f"{title} {verdict}"), RED, sys.stdout))
    show_failures(outcome)
