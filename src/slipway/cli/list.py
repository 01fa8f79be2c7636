"""`slipway list`: the workloads on a cluster, or this folder's runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from slipway.backends.states import message_repeats_state
from slipway.cli.backend import open_backend
from slipway.cli.console import note, show_json, show_table
from slipway.cli.options import CommandOptions
from slipway.cli.reports import describe
from slipway.kube.objects import Workload
from slipway.output.age import age
from slipway.planning.summary import Summary


@dataclass(frozen=True)
class ListOptions(CommandOptions):
    """The arguments of `slipway list`: where to look, and how to print what is found."""

    all_namespaces: bool
    local: bool
    output: str


def list_workloads(options: ListOptions) -> int:
    found = asyncio.run(_summaries(options))
    if options.output == "json":
        show_json([describe(workload, summary, run_id) for workload, summary, run_id in found])
    elif found:
        _show_table(found, with_namespace=options.all_namespaces)
    else:
        note("nothing has run in this folder" if options.local else "found nothing")
    return 0


async def _summaries(options: ListOptions) -> list[tuple[Workload, Summary, str]]:
    # On a cluster, -A overrides -n. Among a folder's runs, -n still narrows the list.
    all_namespaces = options.all_namespaces and not options.local
    async with open_backend(options, local=options.local) as backend:
        workloads = await backend.list_workloads(all_namespaces=all_namespaces)
        return [(workload, backend.summary(workload), backend.run_id(workload)) for workload in workloads]


def _show_table(found: Sequence[tuple[Workload, Summary, str]], *, with_namespace: bool) -> None:
    rows = [["NAMESPACE", "NAME", "KIND", "STATE", "REPLICAS", "AGE", "ID", "MESSAGE"]]
    for workload, summary, run_id in found:
        metadata = workload.metadata
        rows.append(
            [
                metadata.namespace,
                metadata.name,
                workload.kind,
                summary.state,
                summary.replicas,
                age(metadata.creation_timestamp),
                run_id,
                _address_and_message(summary),
            ]
        )
    if not any(run_id for _, _, run_id in found):
        rows = [[*row[:-2], row[-1]] for row in rows]
    show_table(rows if with_namespace else [row[1:] for row in rows])


def _address_and_message(summary: Summary) -> str:
    """A service that answers may still have something to say, as when its newest spec was refused."""
    if summary.url and not message_repeats_state(summary):
        return f"{summary.url} ({summary.message})"
    return str(summary.url or summary.message)
