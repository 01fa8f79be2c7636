"""`slipway metrics`: the curves of one job, or of several side by side."""

import asyncio
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from slipway.backends.comparison import MAX_COMPARED, MeasuredJob, charts_of, labels_of
from slipway.backends.curve_query import CurveQuery, read_curves
from slipway.backends.names import Name
from slipway.cli.backend import open_backend
from slipway.cli.charts import chart_lines
from slipway.cli.console import note, printable, show_table
from slipway.cli.escapes import printable_json
from slipway.cli.metric_files import describe_curve, describe_progress, describe_values, write_csv
from slipway.cli.options import CommandOptions
from slipway.curves.model import format_value
from slipway.curves.names import importance
from slipway.errors import UserError, shortened
from slipway.kube.objects import Json
from slipway.submission.differences import differences_among

_POINTS_TO_DRAW = 600
_MAX_CHARTS = 4
_WIDEST_CHART = 120
_WIDEST_DIFFERENCES = 60


@dataclass(frozen=True)
class MetricsOptions(CommandOptions):
    """The arguments of `slipway metrics`: whose curves, which of them, and in what form."""

    names: list[str]
    metric: list[str]
    replica: str
    local: bool
    output: str


def metrics(options: MetricsOptions) -> int:
    if options.output == "text" and len(options.names) > MAX_COMPARED:
        raise UserError(f"at most {MAX_COMPARED} jobs can be drawn together; -o csv takes any number")
    wanted = [name.strip().lower() for name in options.metric]
    jobs, run_ids = asyncio.run(_measure(options, wanted))
    for job in jobs:
        for text in job.reading.notes:
            note(f"{job.label}: {text}")
    found = {name for job in jobs for name in job.last_values}
    if missing := [name for name in wanted if name not in found]:
        raise UserError(f"found no metric {missing[0]!r}; without --metric, all are listed")
    if options.output == "json":
        described = list(map(_describe, jobs, run_ids, differences_among([job.workload for job in jobs])))
        # On one line, since a line for each value would be millions.
        print(printable_json(msgspec.json.encode(described).decode()))
    elif options.output == "csv":
        write_csv(jobs, sys.stdout)
    else:
        _draw(jobs, wanted)
    return 0


async def _measure(options: MetricsOptions, wanted: Sequence[str]) -> tuple[list[MeasuredJob], list[str]]:
    names = list(map(Name.parse, options.names))
    query = CurveQuery(options.replica, wanted, _POINTS_TO_DRAW if options.output == "text" else None)
    async with open_backend(options, local=options.local) as backend:
        found = [await backend.find(name) for name in names]
        workloads = list({workload.metadata.uid: workload for workload in found}.values())
        jobs = [
            MeasuredJob(
                workload, backend.summary(workload), label, await read_curves(backend, workload, query)
            )
            for workload, label in zip(workloads, labels_of(backend, workloads), strict=True)
        ]
        return jobs, list(map(backend.run_id, workloads))


def _describe(job: MeasuredJob, run_id: str, differences: Sequence[str]) -> Json:
    return {
        "kind": job.workload.kind,
        "namespace": job.workload.metadata.namespace,
        "name": job.workload.metadata.name,
        "id": run_id,
        "state": job.summary.state,
        "differences": differences,
        "progress": describe_progress(job.reading.progress),
        "metrics": describe_values(job.last_values),
        "curves": list(map(describe_curve, job.reading.curves)),
        "notes": job.reading.notes,
    }


def _draw(jobs: Sequence[MeasuredJob], wanted: Sequence[str]) -> None:
    labels = [job.label for job in jobs]
    width = min(shutil.get_terminal_size().columns, _WIDEST_CHART)
    charts = charts_of(jobs)
    drawn = charts if wanted else charts[:_MAX_CHARTS]
    for chart in drawn:
        print("\n".join(chart_lines(chart, labels, width)), end="\n\n")
    _show_last_values(jobs, wanted)
    for job in jobs:
        if job.reading.progress:
            print(printable(f"{job.label} is at {job.reading.progress}"))
    sys.stdout.flush()
    if len(drawn) < len(charts):
        note(f"{len(drawn)} of {len(charts)} curves are drawn; --metric NAME draws another")


def _show_last_values(jobs: Sequence[MeasuredJob], wanted: Sequence[str]) -> None:
    values = [job.last_values for job in jobs]
    names = sorted(set(wanted) or {name for each in values for name in each}, key=importance)
    if not names:
        note("found no metrics; print them as in `step=10 loss=0.25`, or as lines of JSON")
        return
    rows = [["METRIC", *(job.label for job in jobs)]]
    rows += [[name, *(format_value(each[name]) if name in each else "" for each in values)] for name in names]
    differences = differences_among([job.workload for job in jobs])
    if any(differences):
        rows.append(["(settings)", *(shortened(" ".join(each), _WIDEST_DIFFERENCES) for each in differences)])
    show_table(rows)
