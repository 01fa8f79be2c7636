"""Curves as JSON and as CSV."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

from slipway.backends.comparison import MeasuredJob
from slipway.cli.console import printable
from slipway.curves.model import Curve, JobCurves, Progress
from slipway.kube.objects import Json

COLUMNS = ("job", "replica", "metric", "attempt", "axis", "position", "value")
# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


def describe_progress(progress: Progress | None) -> Json | None:
    if progress is None:
        return None
    return {
        "text": progress.text,
        "fraction": progress.fraction,
        "secondsLeft": progress.seconds_left,
        "scope": progress.scope,
    }


def describe_values(values: Mapping[str, float]) -> Json:
    """JSON has no NaN and no infinity, so those are the texts "nan", "inf" and "-inf"."""
    return {name: value if math.isfinite(value) else str(value) for name, value in values.items()}


def describe_curve(curve: Curve) -> Json:
    stretches = [
        {"attempt": stretch.attempt, "positions": list(stretch.positions), "values": list(stretch.values)}
        for stretch in curve.stretches
    ]
    return {"name": curve.name, "replica": curve.replica, "axis": curve.axis, "stretches": stretches}


def rows_of(label: str, reading: JobCurves) -> Iterator[tuple[str, str, str, int, str, float, float]]:
    """One for each value, with the fields of `COLUMNS`."""
    for curve in reading.curves:
        for stretch in curve.stretches:
            for position, value in zip(stretch.positions, stretch.values, strict=True):
                yield label, curve.replica, curve.name, stretch.attempt, curve.axis.value, position, value


def write_csv(jobs: Sequence[MeasuredJob], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    for job in jobs:
        curves = [
            curve._replace(name=_as_text(curve.name), replica=_as_text(curve.replica))
            for curve in job.reading.curves
        ]
        writer.writerows(rows_of(_as_text(job.label), JobCurves(curves)))


def _as_text(cell: str) -> str:
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
