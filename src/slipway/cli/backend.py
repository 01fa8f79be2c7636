"""Opens the backend that a command's flags ask for. The command then works through `Backend` alone."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from slipway.backends.base import Backend
from slipway.backends.local import LocalBackend
from slipway.backends.names import NoSuchWorkloadError
from slipway.cli.console import note
from slipway.cli.options import CommandOptions
from slipway.errors import UserError
from slipway.local.store import FOLDER

if TYPE_CHECKING:
    from slipway.backends.cluster import ClusterBackend


def open_local(
    options: CommandOptions, claims: Mapping[str, Path] | None = None, containers: bool | None = None
) -> LocalBackend:
    """Return the backend for the current folder."""
    if options.names_a_cluster:
        raise UserError("--local shows this folder's runs, and needs no --kubeconfig or --context")
    return LocalBackend(
        Path.cwd(), options.namespace or "", claims=claims, containers=containers, on_damaged_run=note
    )


@asynccontextmanager
async def open_cluster(options: CommandOptions) -> AsyncIterator["ClusterBackend"]:
    """Connect to the kubeconfig's cluster. An ApiError that ends the block becomes a UserError."""
    # Imported late: these take longer to import than a local command takes to run.
    from slipway.backends.cluster import ClusterBackend
    from slipway.client.client import ApiError, connect
    from slipway.client.credentials import Login

    try:
        async with connect(Login(options.kubeconfig, options.context)) as client:
            yield ClusterBackend(client, options.namespace or client.credentials.namespace)
    except ApiError as error:
        if error.status == 401:
            raise UserError("the cluster does not accept your credentials; log in again") from None
        raise UserError(str(error)) from None


@asynccontextmanager
async def open_backend(options: CommandOptions, *, local: bool) -> AsyncIterator[Backend]:
    """For the commands that read the cluster, or this folder's runs if they are given --local."""
    local = local or knows_no_cluster(options)
    is_about_a_workload = False
    try:
        async with open_local(options) if local else open_cluster(options) as backend:
            try:
                yield backend
            except UserError as error:
                is_about_a_workload = not isinstance(error, NoSuchWorkloadError)
                raise
    except UserError as error:
        # The flag is easily forgotten after a local run.
        if not local and not is_about_a_workload and _has_local_runs():
            raise UserError(f"{error} (for this folder's runs, add --local)") from None
        raise


def knows_no_cluster(options: CommandOptions) -> bool:
    """With no kubeconfig at all, only this folder's runs can be meant."""
    from slipway.client.credentials import Login

    return Login(options.kubeconfig, options.context).knows_no_cluster


def _has_local_runs() -> bool:
    return Path(FOLDER).is_dir()
