"""`slipway list` and `slipway logs`, for a cluster or for this folder's runs."""

import sys
import time
from argparse import Namespace
from pathlib import Path

from slipway.backends.history import summarize_run
from slipway.cli.console import Console, note, show_json, show_table
from slipway.cli.names import Name
from slipway.cli.reports import describe
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload
from slipway.local.store import Run, Store
from slipway.output.age import age
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize


def list_workloads(arguments: Namespace) -> int:
    if arguments.local:
        entries = [describe(each, summarize_run(run, each)) for run, each in local_runs(arguments)]
    else:
        from slipway.cli import remote

        entries = [describe(workload, summarize(workload)) for workload in remote.list_workloads(arguments)]
    if arguments.output == "json":
        show_json(entries)
    elif entries:
        columns = ["name", "kind", "state", "replicas", "age", "message"]
        if arguments.all_namespaces:
            columns.insert(0, "namespace")
        rows = [
            entry | {"age": age(entry["created"]), "message": _address_and_message(entry)}
            for entry in entries
        ]
        show_table(
            [[column.upper() for column in columns], *([row[column] for column in columns] for row in rows)]
        )
    else:
        note("nothing has run in this folder" if arguments.local else "found nothing")
    return 0


def logs(arguments: Namespace) -> int:
    name = Name.parse(arguments.name)
    console = Console(sys.stdout)
    if not arguments.local:
        from slipway.cli import remote

        remote.logs(arguments, name, console)
        return 0
    run, _ = local_run(arguments, name)
    if error := run.log_error():
        raise UserError(f"cannot read the log of {name.name} in {run.folder}: {error}")
    offset = 0
    while True:
        more_to_come = arguments.follow and run.is_live()
        for end, source, text in run.lines(offset):
            offset = end
            console.line(source, text)
        if not more_to_come:
            return 0
        time.sleep(0.2)


def local_run(arguments: Namespace, name: Name) -> tuple[Run, Workload]:
    runs = local_runs(arguments)
    chosen = name.pick([workload for _, workload in runs], "among this folder's runs")
    return next(each for each in runs if each[1] is chosen)


def local_runs(arguments: Namespace) -> list[tuple[Run, Workload]]:
    if arguments.context or arguments.kubeconfig:
        raise UserError("--local shows this folder's runs, and needs no --kubeconfig or --context")
    return [
        (run, workload)
        for run, workload in Store(Path.cwd()).runs(note)
        if workload.kind in KINDS and arguments.namespace in (None, "", workload.metadata.namespace)
    ]


def _address_and_message(entry: Json) -> str:
    """A service that answers may still have something to say, as when its newest spec was refused."""
    if entry["url"] and entry["message"] != "ready":
        return f"{entry['url']} ({entry['message']})"
    return str(entry["url"] or entry["message"])
