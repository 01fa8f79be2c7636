"""What a model's page shows of its requests. The figures are the gateway's, and asking wakes no model."""

import asyncio
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from slipway.client.client import ApiError
from slipway.kube.objects import Resource, Workload
from slipway.ui.page_context import PageContext
from slipway.ui.request_counts import (
    HISTORY_SECONDS,
    RECENT_SECONDS,
    RequestFigures,
    TrafficHistory,
    TrafficInterval,
    figures_of,
    from_callers,
    read_metrics,
    summed,
    total_of,
)

_POD_PROXY = Resource("v1", "Pod", "pods/proxy")
_READ_SECONDS = 2
_SECONDS_BETWEEN_READS = 1
_CHART_WIDTH = 200
_CHART_HEIGHT = 40


class TrafficCard(NamedTuple):
    """The figures on a model's page. If there are none, `obstacle` says why."""

    obstacle: str = ""
    figures: RequestFigures | None = None
    # What `figures` cover: so many of the last seconds, or with 0, the gateway's whole life.
    seconds: float = 0
    # Requests a second. None until there have been two readings.
    rate: float | None = None
    in_flight: int = 0
    held: int = 0
    by_revision: Mapping[str, RequestFigures] = {}
    ready_replicas: Mapping[str, int] = {}
    # The points of an SVG polyline, by the figure that it draws.
    charts: Mapping[str, str] = {}


async def traffic_of(context: PageContext, workload: Workload, replicas: int) -> TrafficCard:
    view = context.view
    if not context.local and not await view.may("get", _POD_PROXY, workload.metadata.namespace):
        return TrafficCard("you may not read its gateway's figures, which takes the role edit")
    key = ("traffic", workload.metadata.uid)
    history: TrafficHistory = view.cache.known(key) or TrafficHistory()
    view.cache.put(key, HISTORY_SECONDS, history)
    if monotonic() - history.read_at >= _SECONDS_BETWEEN_READS:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                texts = await context.backend.gateway_metrics(workload)
            history.add(monotonic(), {name: read_metrics(text) for name, text in texts.items()}, replicas)
        except (ApiError, TimeoutError, ValueError):
            # One slow answer need not blank the card.
            if monotonic() - history.read_at > 5 * _READ_SECONDS:
                return TrafficCard("its gateway does not answer the dashboard")
    if not history.latest:
        return TrafficCard("its gateway is not running")
    return _card(history)


def _card(history: TrafficHistory) -> TrafficCard:
    whole_life = summed(history.latest.values())
    components = {key.component for key in whole_life}
    recent = history.recent()
    seconds = sum(interval.seconds for interval in recent)
    growth = summed(interval.growth for interval in recent)
    requests = total_of(from_callers(growth, components), "requests_total")
    shown = growth if requests else whole_life
    now = from_callers(whole_life, components)
    revisions = {key.revision for key in whole_life}
    return TrafficCard(
        figures=figures_of(from_callers(shown, components)),
        seconds=min(seconds, RECENT_SECONDS) if requests else 0,
        rate=requests / seconds if recent else None,
        in_flight=total_of(now, "requests_in_flight"),
        held=total_of(now, "requests_held"),
        by_revision={
            name: figures_of({key: value for key, value in shown.items() if key.revision == name})
            for name in revisions
        },
        # Every replica of the gateway sees the same pods.
        ready_replicas={
            key.revision: round(value)
            for key, value in next(iter(history.latest.values())).items()
            if key.metric == "ready_replicas"
        },
        charts=_charts(list(history.intervals), components),
    )


def _charts(intervals: Sequence[TrafficInterval], components: set[str]) -> dict[str, str]:
    figures = [figures_of(from_callers(interval.growth, components)) for interval in intervals]
    pairs = list(zip(intervals, figures, strict=True))
    series = {
        "rate": [(interval.end, each.requests / interval.seconds) for interval, each in pairs],
        "failed": [(interval.end, each.failed / interval.seconds) for interval, each in pairs],
        "latency": [(interval.end, each.median) for interval, each in pairs if each.median is not None],
        "replicas": [(interval.end, float(interval.replicas)) for interval in intervals],
    }
    if len(intervals) < 2:
        return {}
    return {name: _polyline(points, intervals[0].end, intervals[-1].end) for name, points in series.items()}


def _polyline(points: Sequence[tuple[float, float]], start: float, end: float) -> str:
    highest = max((value for _, value in points), default=0) or 1
    return " ".join(
        f"{_CHART_WIDTH * (time - start) / (end - start):.1f},{_CHART_HEIGHT * (1 - value / highest):.1f}"
        for time, value in points
    )
