"""Reads from a component's fields and Knative's annotations whether the gateway scales it, and how."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from slipway.api.annotations import seconds_in
from slipway.api.kserve import KNATIVE_SCALING, SCALE_METRIC, SCALE_TARGET
from slipway.errors import FieldPath, Problem, closest, quoted
from slipway.serving.inference_service import Component
from slipway.traffic.table import ScalingRule

RESOURCE_METRICS = ("cpu", "memory")
REQUEST_METRICS = ("concurrency", "rps")
_DEFAULT_TARGETS = {"concurrency": 100, "rps": 200}
_MAX_REPLICAS = 2**31 - 1
_HOUR = 3600


class _Setting(NamedTuple):
    """The values that one of Knative's annotations allows."""

    form: Literal["count", "number", "time"]
    least: float
    most: float


_SETTINGS = {
    "min-scale": _Setting("count", 0, _MAX_REPLICAS),
    "max-scale": _Setting("count", 0, _MAX_REPLICAS),
    "initial-scale": _Setting("count", 0, _MAX_REPLICAS),
    "activation-scale": _Setting("count", 1, _MAX_REPLICAS),
    "target": _Setting("number", 0.01, _MAX_REPLICAS),
    "target-utilization-percentage": _Setting("number", 1, 100),
    "window": _Setting("time", 6, _HOUR),
    "panic-window-percentage": _Setting("number", 1, 100),
    "panic-threshold-percentage": _Setting("number", 110, 1000),
    "scale-down-delay": _Setting("time", 0, _HOUR),
    "scale-to-zero-pod-retention-period": _Setting("time", 0, _HOUR),
}
_BOUNDS = ("min-scale", "max-scale")
_FORMS = {"count": "a whole number", "number": "a number", "time": "a time such as 90s or 5m,"}


def _name_of(key: str) -> str:
    """Knative also takes each name in camel case, as in minScale."""
    return re.sub("[A-Z]", lambda letter: f"-{letter[0].lower()}", key.removeprefix(KNATIVE_SCALING))


def _written(component: Component) -> dict[str, str]:
    annotations = component.annotations.items()
    return {_name_of(key): value for key, value in annotations if key.startswith(KNATIVE_SCALING)}


def _parse(text: str, setting: _Setting) -> float | None:
    value: float | None = None
    if setting.form == "time":
        value = 0 if re.fullmatch("0[hms]?", text) else seconds_in(text)
    elif re.fullmatch(r"[0-9]{1,10}" if setting.form == "count" else r"[0-9]{1,10}(\.[0-9]{1,10})?", text):
        value = float(text)
    return value if value is not None and setting.least <= value <= setting.most else None


def _annotated(component: Component, name: str, default: float) -> float:
    value = _parse(_written(component).get(name, "").strip(), _SETTINGS[name])
    return default if value is None else value


def min_replicas(component: Component) -> int:
    if "minReplicas" in component.written:
        return component.options.min_replicas
    return int(_annotated(component, "min-scale", component.options.min_replicas))


def max_replicas(component: Component) -> int:
    """Zero if none is given."""
    return component.options.max_replicas or int(_annotated(component, "max-scale", 0))


def metric_of(component: Component) -> str:
    """What the number of replicas is to follow: a resource, or requests."""
    options = component.options
    if any(entry and entry.get("type") == "Resource" for entry in options.auto_scaling.metrics):
        return "cpu"
    named = (options.scale_metric, _written(component).get("metric"), component.annotations.get(SCALE_METRIC))
    if metric := next((each for each in named if each in (*RESOURCE_METRICS, *REQUEST_METRICS)), None):
        return metric
    # Manifests that were written for Knative leave its default metric unsaid.
    counts_requests = (
        options.scale_target
        or options.container_concurrency
        or "target" in _written(component)
        or min_replicas(component) == 0
    )
    return "concurrency" if counts_requests and SCALE_TARGET not in component.annotations else "cpu"


def resource_target(component: Component) -> int | None:
    """The percentage that Knative's annotations give for cpu, if they give one."""
    if _written(component).get("metric") != "cpu":
        return None
    return int(_annotated(component, "target", 0)) or None


def scaling_rule(component: Component) -> ScalingRule | None:
    """How the gateway is to scale the component. None if it is to leave that to others."""
    minimum = min_replicas(component)
    maximum = max(max_replicas(component), minimum, 1)
    metric = metric_of(component)
    follows_requests = metric in REQUEST_METRICS
    if component.autoscaler_class != "hpa" or minimum == maximum or (minimum and not follows_requests):
        return None
    options = component.options
    limit = options.container_concurrency if metric == "concurrency" else None
    target = options.scale_target or _annotated(component, "target", limit or _DEFAULT_TARGETS.get(metric, 1))
    usual = ScalingRule()
    metrics: dict[str, Literal["concurrency", "rps"]] = {"concurrency": "concurrency", "rps": "rps"}
    return ScalingRule(
        min_replicas=minimum,
        max_replicas=maximum,
        initial_replicas=min(max(int(_annotated(component, "initial-scale", 1)), 1), maximum),
        activation_replicas=min(int(_annotated(component, "activation-scale", 1)), maximum),
        metric=metrics[metric] if follows_requests else "activity",
        target=min(target, limit or target),
        utilization_percent=_annotated(component, "target-utilization-percentage", usual.utilization_percent),
        window_seconds=_annotated(component, "window", usual.window_seconds),
        panic_window_percent=_annotated(component, "panic-window-percentage", usual.panic_window_percent),
        panic_threshold_percent=_annotated(
            component, "panic-threshold-percentage", usual.panic_threshold_percent
        ),
        scale_down_delay_seconds=_annotated(component, "scale-down-delay", 0),
        retention_seconds=_annotated(component, "scale-to-zero-pod-retention-period", 0),
    )


def check_knative_annotations(component: Component) -> Iterator[Problem]:
    """Warn of each that has no effect. A default stands in for a bad value, so none stops a model."""
    for key, value in component.annotations.items():
        if key.startswith(KNATIVE_SCALING) and (found := _fault(component, _name_of(key), value)):
            holder: FieldPath = component.path if key in component.options.annotations else ("metadata",)
            yield Problem((*holder, "annotations", key), *found, warning=True)


def _fault(component: Component, name: str, value: str) -> tuple[str, str] | None:
    """The cause and the remedy."""
    if name == "metric":
        if value in (*RESOURCE_METRICS, *REQUEST_METRICS):
            return None
        return f"{quoted(value)} has no effect", "write concurrency, rps, cpu or memory"
    setting = _SETTINGS.get(name)
    if setting is None:
        if match := closest(name, [*_SETTINGS, "metric"], cutoff=0.85):
            return "has no effect", f"did you mean {KNATIVE_SCALING + match!r}?"
        return "has no effect without Knative", "remove it"
    if _parse(value.strip(), setting) is None:
        unit = "s" if setting.form == "time" else ""
        limits = f"from {setting.least:g}{unit} to {setting.most:.0f}{unit}"
        return f"{quoted(value)} has no effect", f"write {_FORMS[setting.form]} {limits}"
    is_for_the_autoscaler = name in _BOUNDS or (name == "target" and resource_target(component))
    if not is_for_the_autoscaler and scaling_rule(component) is None:
        remedy = "set minReplicas to 0, or scaleMetric to concurrency with a higher maxReplicas"
        return f"has no effect, since the {component.role} is not scaled on requests", remedy
    return None
