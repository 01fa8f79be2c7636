"""A Grafana dashboard of the metrics of the operator and of gateways."""

from typing import NamedTuple

from slipway.install.alerts import FAILED_REQUESTS
from slipway.kube.objects import Json

_SOURCE = {"type": "prometheus", "uid": "${source}"}
_GRID = 24


class _Panel(NamedTuple):
    title: str
    # Each expression, by its legend.
    queries: dict[str, str]
    unit: str = "short"
    # For a single figure, the one value that is not shown as trouble.
    healthy: int | None = None


def _rate(series: str, by: str = "") -> str:
    return f"sum {f'by ({by}) ' if by else ''}(rate({series}[$__rate_interval]))"


def _ours(expression: str) -> str:
    """Every program exports the process's metrics; only the operator has this one beside them."""
    return f"{expression} and slipway_leader"


_FIGURES = [
    _Panel("Leaders", {"": "sum(slipway_leader) or vector(0)"}, healthy=1),
    _Panel("Failing watches", {"": "sum(slipway_failing_watches)"}, healthy=0),
    _Panel("Workloads with refused children", {"": "sum(slipway_refused_workloads)"}, healthy=0),
    _Panel(
        "Passes that failed in 15 minutes",
        {"": 'round(sum(increase(slipway_reconciles_total{result="error"}[15m]))) or vector(0)'},
        healthy=0,
    ),
]
_GRAPHS = [
    _Panel("Workloads", {"{{kind}} {{state}}": 'sum by (kind, state) (slipway_workloads{state!=""})'}),
    _Panel(
        "Jobs a minute",
        {
            what: f"60 * {_rate(f'training_operator_jobs_{what}_total')}"
            for what in ("created", "successful", "failed", "restarted")
        },
    ),
    _Panel("Workloads being planned, or waiting", {"workloads": "sum(slipway_queue_depth)"}),
    _Panel("Passes", {"{{result}}": _rate("slipway_reconciles_total", "result")}, "ops"),
    _Panel(
        "Length of a pass",
        {
            "median": f"histogram_quantile(0.5, {_rate('slipway_reconcile_seconds_bucket', 'le')})",
            "p99": f"histogram_quantile(0.99, {_rate('slipway_reconcile_seconds_bucket', 'le')})",
            "oldest under way": "max(slipway_longest_reconcile_seconds)",
        },
        "s",
    ),
    _Panel(
        "Requests to the API server",
        {"{{method}}": _rate("slipway_api_requests_total", "method"), "failed": _rate(FAILED_REQUESTS)},
        "reqps",
    ),
    _Panel(
        "Requests refused or unanswered",
        {"{{code}}": _rate('slipway_api_requests_total{code!~"2.."}', "code")},
        "reqps",
    ),
    _Panel("CPU cores", {"{{instance}}": _ours("rate(process_cpu_seconds_total[$__rate_interval])")}),
    _Panel("Memory", {"{{instance}}": _ours("process_resident_memory_bytes")}, "bytes"),
]
_SERVICE = "namespace, service_name"
_REVISION = f"{_SERVICE}, revision"
_OF_SERVICE = "{{namespace}}/{{service_name}}"
_OF_REVISION = "{{namespace}}/{{revision}}"


def _percentiles(histogram: str) -> dict[str, str]:
    buckets = _rate(f"slipway_gateway_{histogram}_seconds_bucket", f"{_REVISION}, le")
    quantiles = {"median": 0.5, "p99": 0.99}
    return {
        f"{_OF_REVISION} {name}": f"histogram_quantile({each}, {buckets})" for name, each in quantiles.items()
    }


_GATEWAY_GRAPHS = [
    _Panel("Requests to models", {_OF_REVISION: _rate("slipway_gateway_requests_total", _REVISION)}, "reqps"),
    _Panel(
        "Requests to models that were refused or failed",
        {
            f"{_OF_SERVICE} {{{{code}}}}": _rate(
                'slipway_gateway_requests_total{code=~"[45].."}', f"{_SERVICE}, code"
            )
        },
        "reqps",
    ),
    _Panel(
        "Requests in flight, and held",
        {
            f"{_OF_SERVICE} in flight": f"sum by ({_SERVICE}) (slipway_gateway_requests_in_flight)",
            f"{_OF_SERVICE} held": f"sum by ({_SERVICE}) (slipway_gateway_requests_held)",
        },
    ),
    _Panel("Time to the first byte", _percentiles("first_byte"), "s"),
    _Panel("Time to the last byte", _percentiles("request_duration"), "s"),
    _Panel("Time to wake", _percentiles("cold_start"), "s"),
    _Panel(
        "Replicas of models",
        {
            f"{_OF_REVISION} {which}": f"max by ({_REVISION}) (slipway_gateway_{which}_replicas)"
            for which in ("ready", "wanted")
        },
    ),
    _Panel(
        "Lag of gateways", {_OF_SERVICE: f"max by ({_SERVICE}) (slipway_gateway_event_loop_lag_seconds)"}, "s"
    ),
    _Panel(
        "Log events dropped",
        {_OF_SERVICE: _rate("slipway_gateway_log_events_dropped_total", _SERVICE)},
        "ops",
    ),
]


def _panel(panel: _Panel, position: Json) -> Json:
    single = panel.healthy is not None
    defaults: Json = {"unit": panel.unit, "min": 0}
    if single:
        defaults["thresholds"] = {"mode": "absolute", "steps": [{"color": "red", "value": None}]}
        defaults["mappings"] = [{"type": "value", "options": {str(panel.healthy): {"color": "green"}}}]
    targets = [
        {"refId": chr(ord("A") + number), "expr": expression, "legendFormat": legend, "instant": single}
        for number, (legend, expression) in enumerate(panel.queries.items())
    ]
    return {
        "type": "stat" if single else "timeseries",
        "title": panel.title,
        "gridPos": position,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": defaults},
        "targets": targets,
    }


def dashboard() -> Json:
    panels: list[Json] = []
    top = 0
    for group, across, height in ((_FIGURES, 4, 4), (_GRAPHS, 3, 8), (_GATEWAY_GRAPHS, 3, 8)):
        width = _GRID // across
        for number, panel in enumerate(group):
            row, column = divmod(number, across)
            position = {"x": column * width, "y": top + row * height, "w": width, "h": height}
            panels.append({"id": len(panels) + 1} | _panel(panel, position))
        top = position["y"] + height
    source = {"name": "source", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "slipway",
        "title": "Slipway",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "graphTooltip": 1,
        "templating": {"list": [source]},
        "panels": panels,
    }
