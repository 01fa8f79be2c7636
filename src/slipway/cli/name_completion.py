"""Completes the names of workloads, from the backend that the command being typed would use."""

import asyncio
import os
import sys
from argparse import Namespace
from contextlib import suppress

from slipway.backends.names import Name, only_services
from slipway.cli.backend import open_backend
from slipway.cli.options import CommandOptions

# The shell is frozen meanwhile. A cloud's credential plugin needs about a second.
_PATIENCE_SECONDS = 1.5


def workload_names(prefix: str, typed: Namespace) -> dict[str, str]:
    """Each name, with a description for the shells that show one. None if the cluster does not answer."""
    # A credential plugin must not ask for a password where nobody can see the question.
    sys.stdin = open(os.devnull)  # noqa: SIM115
    names: dict[str, str] = {}
    # Whatever is wrong, the command itself will say so.
    with suppress(Exception):
        # Unlike asyncio.run, this does not wait for a DNS lookup that hangs.
        search = asyncio.wait_for(_find_names(names, prefix, typed), _PATIENCE_SECONDS)
        asyncio.new_event_loop().run_until_complete(search)
    return names


async def _find_names(names: dict[str, str], prefix: str, typed: Namespace) -> None:
    """Add to `names` as they are found, so that those of this folder outlast a cluster's silence."""
    options = CommandOptions.from_arguments(typed)
    kind = Name.parse(prefix).kind
    written_kind, slash, _ = prefix.rpartition("/")
    is_local = [getattr(typed, "local", False)]
    is_chat = typed.handler == "chat:chat"
    if is_chat and not (typed.local or typed.cluster or options.names_a_cluster):
        is_local = [True, False]
    for local in is_local:
        async with open_backend(options, local=local) as backend:
            workloads = await backend.list_workloads(kind)
            if is_chat:
                workloads = only_services(workloads)
            for workload in workloads:
                description = f"{workload.kind}, {backend.summary(workload).state}"
                names[f"{written_kind}{slash}{workload.metadata.name}"] = description
