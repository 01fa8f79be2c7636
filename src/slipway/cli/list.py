"""`slipway list`: the workloads on a cluster, or this folder's runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slipway.backends.states import message_repeats_state
from slipway.cli.backend import open_backend
from slipway.cli.console import note, show_json, show_table
from slipway.cli.metric_files import describe_values
from slipway.cli.options import CommandOptions
from slipway.cli.reports import describe
from slipway.curves.final_values import brief_values
from slipway.errors import shortened
from slipway.kube.objects import Json, Workload
from slipway.output.age import age
from slipway.planning.summary import Summary
from slipway.submission.differences import differences

_WIDEST_DIFFERENCES = 48


@dataclass(frozen=True)
class ListOptions(CommandOptions):
    """The arguments of `slipway list`: where to look, and how to print what is found."""

    all_namespaces: bool
    local: bool
    output: str


class _Listed(NamedTuple):
    workload: Workload
    summary: Summary
    run_id: str
    differences: list[str]


def list_workloads(options: ListOptions) -> int:
    found = asyncio.run(_find(options))
    if options.output == "json":
        show_json([_as_json(listed) for listed in found])
    elif found:
        _show_table(found, with_namespace=options.all_namespaces)
    else:
        note("nothing has run in this folder" if options.local else "found nothing")
    return 0


async def _find(options: ListOptions) -> list[_Listed]:
    # On a cluster, -A overrides -n. Among a folder's runs, -n still narrows the list.
    all_namespaces = options.all_namespaces and not options.local
    async with open_backend(options, local=options.local) as backend:
        workloads = await backend.list_workloads(all_namespaces=all_namespaces)
        return [
            _Listed(workload, backend.summary(workload), backend.run_id(workload), its_differences)
            for workload, its_differences in zip(workloads, differences(workloads), strict=True)
        ]


def _as_json(listed: _Listed) -> Json:
    return describe(listed.workload, listed.summary, listed.run_id) | {
        "differences": listed.differences,
        "metrics": describe_values(listed.summary.final_metrics),
    }


def _show_table(found: Sequence[_Listed], *, with_namespace: bool) -> None:
    rows = [_cells(listed) for listed in found]
    headings = list(rows[0])
    if not with_namespace:
        headings.remove("NAMESPACE")
    for heading in ("ID", "DIFFERENCES", "METRICS"):
        if not any(row[heading] for row in rows):
            headings.remove(heading)
    show_table([headings, *([row[heading] for heading in headings] for row in rows)])


def _cells(listed: _Listed) -> dict[str, str]:
    metadata = listed.workload.metadata
    return {
        "NAMESPACE": metadata.namespace,
        "NAME": metadata.name,
        "KIND": listed.workload.kind,
        "STATE": listed.summary.state,
        "REPLICAS": listed.summary.replicas,
        "AGE": age(metadata.creation_timestamp),
        "ID": listed.run_id,
        "DIFFERENCES": shortened(" ".join(listed.differences), _WIDEST_DIFFERENCES),
        "METRICS": " ".join(brief_values(listed.summary.final_metrics)),
        "MESSAGE": _address_and_message(listed.summary),
    }


def _address_and_message(summary: Summary) -> str:
    """A service that answers may still have something to say, as when its newest spec was refused."""
    if summary.url and not message_repeats_state(summary):
        return f"{summary.url} ({summary.message})"
    return str(summary.url or summary.message)
