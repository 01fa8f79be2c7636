"""The commands' dealings with a cluster. Importing this costs what a local run must not pay."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from slipway.backends import query
from slipway.backends.follow import Follower
from slipway.backends.submit import submit
from slipway.cli.console import Console, show_findings
from slipway.cli.files import load_valid
from slipway.cli.names import Name
from slipway.client.client import ApiError, Client, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.store import FOLDER
from slipway.output.watcher import Outcome
from slipway.planning.settings import Settings

T = TypeVar("T")


def _with_client(arguments: Namespace, action: Callable[[Client, str], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with connect(Login(arguments.kubeconfig, arguments.context)) as client:
            return await action(client, arguments.namespace or client.credentials.namespace)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise UserError(
            "the cluster does not accept your credentials; log in again"
            if error.status == 401
            else str(error)
        ) from None


def _look_up(arguments: Namespace, action: Callable[[Client, str], Awaitable[T]]) -> T:
    """For the commands that have `--local`, which is easily forgotten after a local run."""
    try:
        return _with_client(arguments, action)
    except UserError as error:
        if Path(FOLDER).is_dir():
            raise UserError(f"{error} (for this folder's runs, add --local)") from None
        raise


def run_on_cluster(arguments: Namespace, console: Console) -> list[Outcome]:
    # Before connecting, so that a bad file is reported even with no cluster in reach.
    bundle = load_valid(arguments, needs_workload=False)
    show_findings(bundle.reference_warnings(Settings()), sys.stderr)

    async def action(client: Client, namespace: str) -> list[Outcome]:
        documents = [*bundle.others, *(document for document, _ in bundle.workloads)]
        workloads = await submit(client, documents, namespace, console.note)
        try:
            return await asyncio.gather(*(Follower(client, each, console).run() for each in workloads))
        except asyncio.CancelledError:
            console.note("no longer following; what was submitted goes on running on the cluster")
            raise

    return _with_client(arguments, action)


def list_workloads(arguments: Namespace) -> list[Workload]:
    return _look_up(
        arguments,
        lambda client, namespace: query.list_workloads(
            client, None if arguments.all_namespaces else namespace
        ),
    )


def logs(arguments: Namespace, name: Name, console: Console) -> None:
    async def action(client: Client, namespace: str) -> None:
        workload = name.pick(await query.list_workloads(client, namespace), f"in namespace {namespace}")
        if arguments.follow:
            await Follower(client, workload, console, until_ready=False).run()
        else:
            await query.print_logs(client, workload, console)

    _look_up(arguments, action)


def outcome(arguments: Namespace, name: Name) -> Outcome:
    async def action(client: Client, namespace: str) -> Outcome:
        workload = name.pick(await query.list_workloads(client, namespace), f"in namespace {namespace}")
        return await query.outcome_of(client, workload)

    return _look_up(arguments, action)
