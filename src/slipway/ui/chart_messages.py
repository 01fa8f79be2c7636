"""Curves in the form that the page's script draws. However much was logged, a message is small."""

from collections.abc import Sequence

from slipway.backends.comparison import Chart, MeasuredJob, charts_of, restarts_of
from slipway.curves.model import drawable, format_value
from slipway.curves.names import importance
from slipway.kube.objects import Json

_MAX_CHARTS = 9
_MAX_ROWS = 60
# The latest of each curve.
_MAX_STRETCHES = 32


def chart_message(jobs: Sequence[MeasuredJob], words: str) -> Json:
    """Only metrics whose names hold `words` are included."""
    charts = [chart for chart in charts_of(jobs) if words in chart.name]
    last_values = [job.last_values for job in jobs]
    drawn = {chart.name for chart in charts[:_MAX_CHARTS]}
    names = sorted({name for each in last_values for name in each if words in name}, key=importance)
    # A chart shows its last values itself, but runs are compared more easily in a table.
    listed = [name for name in names if len(jobs) > 1 or name not in drawn]
    notes = [f"{job.label}: {note}" if len(jobs) > 1 else note for job in jobs for note in job.reading.notes]
    if len(charts) > _MAX_CHARTS or len(listed) > _MAX_ROWS:
        notes.append(f"{len(drawn)} of {len(names)} metrics are drawn; filter by name to see another")
    progress = jobs[0].reading.progress if len(jobs) == 1 else None
    return {
        "labels": [job.label for job in jobs],
        "charts": [_chart(chart) for chart in charts[:_MAX_CHARTS]],
        "rows": [
            [name, *(format_value(each[name]) if name in each else "" for each in last_values)]
            for name in listed[:_MAX_ROWS]
        ],
        "notes": notes,
        "progress": progress and {"text": str(progress), "fraction": progress.fraction},
        "isPreview": any(job.reading.is_preview for job in jobs),
    }


def _chart(chart: Chart) -> Json:
    runs = [
        {
            "place": place,
            "last": format_value(curve.last),
            "stretches": [
                [list(map(drawable, stretch.positions)), list(map(drawable, stretch.values))]
                for stretch in curve.stretches[-_MAX_STRETCHES:]
            ],
            "restarts": list(restarts_of(curve))[-_MAX_STRETCHES:],
        }
        for place, curve in chart.curves.items()
    ]
    return {"name": chart.name, "axis": chart.axis, "runs": runs}
