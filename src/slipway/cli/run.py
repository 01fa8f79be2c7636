"""`slipway run`, and the summary that closes it."""

import asyncio
import shlex
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from slipway.backends.base import Backend
from slipway.backends.states import shown_summary
from slipway.cli.backend import open_cluster, open_local
from slipway.cli.console import GREEN, RED, Console, paint, printable, show_findings, show_json
from slipway.cli.files import load_valid
from slipway.cli.options import FileOptions
from slipway.cli.reports import describe, show_failures
from slipway.cli.signals import Interrupter
from slipway.errors import UserError
from slipway.kube.durations import duration
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome
from slipway.planning.settings import PROCESSES, Settings
from slipway.registry.bundle import Bundle
from slipway.registry.summaries import summarize


@dataclass(frozen=True)
class RunOptions(FileOptions):
    """The arguments of `slipway run`: where to run the files, and what to change in them."""

    cluster: bool
    command: str | None
    volume: list[str]
    runtime: str | None


def run(options: RunOptions) -> int:
    # The files are read before connecting, so that a bad one is reported even with no cluster in reach.
    bundle, opening = _prepare_for_cluster(options) if options.cluster else _prepare_for_here(options)
    return asyncio.run(_run(bundle, opening, as_json=options.output == "json"))


def _prepare_for_cluster(options: RunOptions) -> tuple[Bundle, AbstractAsyncContextManager[Backend]]:
    if options.command is not None or options.volume:
        raise UserError("--command and --volume are for local runs; edit the file to change it on a cluster")
    bundle = load_valid(options, options.runtime, needs_workload=False)
    show_findings(bundle.reference_warnings(Settings()), sys.stderr)
    return bundle, open_cluster(options)


def _prepare_for_here(options: RunOptions) -> tuple[Bundle, AbstractAsyncContextManager[Backend]]:
    if options.names_a_cluster:
        raise UserError("--context and --kubeconfig have no effect on a local run; add --cluster")
    bundle = load_valid(options, options.runtime)
    show_findings(bundle.reference_warnings(Settings(PROCESSES)), sys.stderr)
    return bundle, open_local(options, _claims(options.volume), _command(options.command))


async def _run(bundle: Bundle, opening: AbstractAsyncContextManager[Backend], *, as_json: bool) -> int:
    # JSON on standard output must stand alone.
    console = Console(sys.stderr if as_json else sys.stdout)
    async with opening as backend:
        workloads = await backend.submit(bundle, console)
        interrupter = Interrupter(backend, console)
        if backend.runs_in_this_process:
            interrupter.install()
        outcomes = await _follow_all(backend, workloads, console)
    if as_json:
        show_json([_as_json(outcome, backend) for outcome in outcomes])
    else:
        for outcome in outcomes:
            _show_summary(outcome)
    return _exit_code(outcomes, interrupter.first_signal)


async def _follow_all(backend: Backend, workloads: Sequence[Workload], console: Console) -> list[Outcome]:
    try:
        return await asyncio.gather(*(backend.follow(workload, console) for workload in workloads))
    except asyncio.CancelledError:
        if not backend.runs_in_this_process:
            console.note("no longer following; what was submitted goes on running on the cluster")
        raise


def _exit_code(outcomes: Sequence[Outcome], signal_number: int | None) -> int:
    if any(outcome.abandoned for outcome in outcomes):
        return 128 + signal_number if signal_number else 1
    return 1 if any(summarize(outcome.workload).failed for outcome in outcomes) else 0


def _claims(volumes: Sequence[str]) -> dict[str, Path]:
    claims = {}
    for volume in volumes:
        claim, _, folder = volume.partition("=")
        if not claim or not folder:
            raise UserError(f"--volume {volume!r}: write it as CLAIM=DIR")
        claims[claim] = Path(folder).expanduser().resolve()
        if claims[claim].exists() and not claims[claim].is_dir():
            raise UserError(f"--volume {volume!r}: {folder} is not a folder")
    return claims


def _command(text: str | None) -> list[str]:
    if text is None:
        return []
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"--command: {str(error).lower()}; quote it as for a shell") from None
    if not words:
        raise UserError("--command is empty; name a program")
    return words


def _as_json(outcome: Outcome, backend: Backend) -> Json:
    summary = shown_summary(
        outcome.workload, abandoned=outcome.abandoned, run_is_over=backend.runs_in_this_process
    )
    return describe(outcome.workload, summary) | {"lastLines": outcome.last_lines}


def _show_summary(outcome: Outcome) -> None:
    """Say how a workload ended. A service that became ready has said so already, and gets no more."""
    workload = outcome.workload
    summary = summarize(workload)
    title = f"{workload.kind} {workload.metadata.name}"
    took = f" after {duration(summary.seconds)}" if summary.seconds is not None else ""
    if outcome.abandoned or summary.failed:
        verdict = outcome.abandoned or f"Failed{took}: {summary.message}"
        print(paint(printable(f"{title} {verdict}"), RED, sys.stdout))
        show_failures(outcome, summary)
    elif summary.finished:
        print(paint(f"{title} Succeeded{took}", GREEN, sys.stdout))
        if not summary.plain_success:
            print(printable(f"It {summary.message}."))
            show_failures(outcome, summary)
