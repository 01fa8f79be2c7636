"""`slipway run`, and the summary that closes it."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from slipway.backends.base import Backend
from slipway.backends.states import shown_summary
from slipway.cli.backend import open_cluster, open_local
from slipway.cli.console import show_findings, show_json
from slipway.cli.life import show_detached
from slipway.cli.progress_console import ProgressConsole
from slipway.cli.reports import describe, show_summary
from slipway.cli.request import RequestOptions, prepare_aloud, request_from
from slipway.cli.signals import Interrupter
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome
from slipway.planning.settings import CLUSTER, CONTAINERS, PROCESSES, Settings
from slipway.registry.bundle import Bundle
from slipway.registry.summaries import summarize


@dataclass(frozen=True)
class RunOptions(RequestOptions):
    """The arguments of `slipway run`: what to run, and where."""

    cluster: bool
    detach: bool
    replace: bool
    volume: list[str]
    containers: bool | None


def run(options: RunOptions) -> int:
    if options.cluster and options.volume:
        raise UserError("--volume is for local runs; on a cluster, a job mounts the claim itself")
    if options.cluster and options.containers is not None:
        raise UserError("--containers and --processes are for local runs; a cluster always runs the images")
    if options.names_a_cluster and not options.cluster:
        raise UserError("--context and --kubeconfig have no effect on a local run; add --cluster")
    # The files are read before connecting, so that a bad one is reported even with no cluster in reach.
    bundle = prepare_aloud(request_from(options, cluster=options.cluster))
    here = CONTAINERS if options.containers else PROCESSES
    show_findings(bundle.reference_warnings(Settings(CLUSTER if options.cluster else here)), sys.stderr)
    opening = (
        open_cluster(options)
        if options.cluster
        else open_local(options, _claims(options.volume), options.containers)
    )
    as_json = options.output == "json"
    return asyncio.run(
        run_bundle(bundle, opening, as_json=as_json, replace=options.replace, detach=options.detach)
    )


async def run_bundle(
    bundle: Bundle,
    opening: AbstractAsyncContextManager[Backend],
    *,
    as_json: bool,
    replace: bool = False,
    detach: bool = False,
) -> int:
    """Submit the bundle, follow its workloads, say how they ended, and return the exit code."""
    # JSON on standard output must stand alone.
    console = ProgressConsole(sys.stderr if as_json else sys.stdout)
    async with opening as backend:
        workloads = await backend.submit(bundle, console, replace=replace, detach=detach)
        if detach:
            show_detached(backend, workloads, as_json=as_json)
            return 0
        interrupter = Interrupter(backend, console)
        if backend.runs_in_this_process:
            interrupter.install()
        outcomes = await _follow_all(backend, workloads, console)
    if as_json:
        show_json([_as_json(outcome, backend) for outcome in outcomes])
    else:
        for outcome in outcomes:
            show_summary(outcome)
    return _exit_code(outcomes, interrupter.first_signal)


async def _follow_all(
    backend: Backend, workloads: Sequence[Workload], console: ProgressConsole
) -> list[Outcome]:
    try:
        return await asyncio.gather(*(backend.follow(workload, console) for workload in workloads))
    except asyncio.CancelledError:
        if not backend.runs_in_this_process:
            console.note("no longer following; what was submitted goes on running on the cluster")
        raise
    finally:
        console.end_progress()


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


def _as_json(outcome: Outcome, backend: Backend) -> Json:
    summary = backend.summary(outcome.workload)
    if outcome.abandoned:
        summary = shown_summary(outcome.workload, abandoned=outcome.abandoned)
    return describe(outcome.workload, summary, backend.run_id(outcome.workload)) | {
        "lastLines": outcome.last_lines
    }
