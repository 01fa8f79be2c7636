"""`slipway serve`: a model's folder, file or URI becomes an InferenceService, here or on a cluster."""

import asyncio
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from slipway.backends.names import Name
from slipway.cli.backend import open_cluster, open_local
from slipway.cli.console import note, show_objects
from slipway.cli.files import as_submitted
from slipway.cli.options import CommandOptions
from slipway.cli.request import show_warnings_and_notes
from slipway.cli.run import run_bundle
from slipway.errors import UserError
from slipway.local.services import listen_on_loopback
from slipway.registry.bundle import Bundle
from slipway.submission.service import ServeRequest, prepare_service
from slipway.submission.variables import parse_assignments


@dataclass(frozen=True)
class ServeOptions(CommandOptions):
    """The arguments of `slipway serve`: which model to serve, how, and where."""

    source: str
    # Those after `--`.
    words: list[str]
    name: str | None
    port: int | None
    format: str | None
    runtime: str | None
    env: list[str]
    gpus: int | None
    cpu: str | None
    memory: str | None
    auth: bool
    cluster: bool
    stage: str | None
    detach: bool
    replace: bool
    containers: bool | None
    dry_run: bool
    output: str


def serve(options: ServeOptions) -> int:
    _check_flags(options)
    bundle = prepare_service(_request(options))
    show_warnings_and_notes(bundle)
    if options.dry_run:
        show_objects(as_submitted(bundle), options.output)
        return 0
    if not (options.cluster and options.port):
        return _run(bundle, options)
    # First of all, so that a port which is taken leaves nothing on the cluster.
    with listen_on_loopback(options.port) as listener:
        if code := _run(bundle, options):
            return code
        # To be interrupted is how this is meant to end.
        with suppress(KeyboardInterrupt):
            asyncio.run(_forward(bundle, listener, options))
    return 0


def _check_flags(options: ServeOptions) -> None:
    if options.names_a_cluster and not options.cluster:
        raise UserError("--context and --kubeconfig have no effect on a local run; add --cluster")
    if options.cluster and options.containers is not None:
        raise UserError("--containers and --processes are for local runs; a cluster always runs the images")
    if options.cluster and options.port and options.detach:
        raise UserError("--port leads to a cluster only while this command runs; leave it or --detach out")


def _request(options: ServeOptions) -> ServeRequest:
    return ServeRequest(
        folder=Path.cwd(),
        source=options.source,
        args=options.words,
        cluster=options.cluster,
        namespace=options.namespace,
        name=options.name,
        format=options.format,
        runtime=options.runtime,
        port=options.port,
        env=parse_assignments(options.env),
        gpus=options.gpus,
        cpu=options.cpu,
        memory=options.memory,
        stage=options.stage,
        auth=options.auth,
    )


def _run(bundle: Bundle, options: ServeOptions) -> int:
    opening = open_cluster(options) if options.cluster else open_local(options, None, options.containers)
    as_json = options.output == "json"
    return asyncio.run(
        run_bundle(bundle, opening, as_json=as_json, replace=options.replace, detach=options.detach)
    )


async def _forward(bundle: Bundle, listener: socket.socket, options: ServeOptions) -> None:
    ((_, submitted),) = bundle.workloads
    name = submitted.metadata.name
    async with open_cluster(options) as backend:
        workload = await backend.find(Name(submitted.kind, name))
        scheme = urlsplit(workload.status["address"]["url"]).scheme
        note(f"{scheme}://127.0.0.1:{options.port} leads to {name} until Ctrl-C, which leaves it running")
        await backend.forward(workload, listener, note)
