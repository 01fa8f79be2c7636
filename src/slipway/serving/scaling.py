"""Decides who sets a component's number of replicas, and within what bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

from slipway.api.kserve import SCALE_METRIC, SCALE_TARGET, ComponentState
from slipway.errors import Problem
from slipway.kube.objects import DEPLOYMENT, Deployment, Json
from slipway.serving.inference_service import Component

RESOURCE_METRICS = ("cpu", "memory")


@dataclass(frozen=True)
class Scaling:
    """How many replicas a component has. Changing only its autoscaler class takes none of them away."""

    component: Component
    # How many it had when its class changed. It keeps them until minReplicas or maxReplicas is edited.
    kept_replicas: int = 0
    # How many class `none` left it with, until an autoscaler or a person first sets another number.
    handed_over_replicas: int = 0

    @classmethod
    def of(cls, component: Component, before: ComponentState, live: Deployment | None) -> "Scaling":
        """`before` is what the last pass stored, and `live` is the Deployment as it is now."""
        if live is None:
            return cls(component)
        old_class = live.metadata.annotations.autoscaler_class
        new_class = component.autoscaler_class
        replicas = live.spec.replicas

        kept = before.kept_replicas if old_class == new_class else replicas
        maximum = component.options.max_replicas
        were_bounds_edited = before.written_bounds not in ("", written_bounds(component))
        # With a maxReplicas, an autoscaler starts from the present number by itself.
        needs_keeping = new_class == "none" or (new_class == "hpa" and not maximum)
        if were_bounds_edited or not needs_keeping:
            kept = 0
        elif maximum:
            kept = min(kept, maximum)

        was_set_by_us = old_class == "none" or before.handed_over_replicas == replicas
        return cls(component, kept, replicas if was_set_by_us and new_class != "none" else 0)

    @property
    def minimum(self) -> int:
        return max(self.component.options.min_replicas, self.kept_replicas)

    @property
    def replicas(self) -> int | None:
        """What the Deployment is to say. None leaves the count to others."""
        if self.component.autoscaler_class == "none":
            return self.minimum
        # Applying `replicas` would undo an autoscaler's last decision. But if we stop applying it before
        # anyone else has set it, the API server resets it to 1. So we go on until someone else has.
        return self.handed_over_replicas or None

    def autoscaler(self) -> Json | None:
        """The spec of the HorizontalPodAutoscaler, or None if the component should have none."""
        component = self.component
        options = self.component.options
        if component.autoscaler_class != "hpa":
            return None
        target = {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.kind, "name": component.name}
        minimum = max(self.minimum, 1)
        spec = {
            "scaleTargetRef": target,
            "minReplicas": minimum,
            "maxReplicas": max(options.max_replicas, minimum),
            "metrics": [{"type": "Resource", "resource": metric} for metric in _metrics(component)],
        }
        if options.auto_scaling.behavior:
            spec["behavior"] = options.auto_scaling.behavior
        return spec

    def warnings(self) -> Iterator[Problem]:
        if self.kept_replicas > max(self.component.options.min_replicas, 1):
            cause = f"it keeps the {self.kept_replicas} replicas that it had under its last autoscaler class"
            remedy = "edit minReplicas or maxReplicas to choose another number"
            yield Problem((*self.component.path, "minReplicas"), cause, remedy, warning=True)


def written_bounds(component: Component) -> str:
    """minReplicas and maxReplicas as the user wrote them, as in "1-4". Status keeps it, to see an edit."""
    return f"{component.written.get('minReplicas', '')}-{component.written.get('maxReplicas', '')}"


def annotated_target(component: Component) -> int | None:
    """The percentage that the annotation gives, if it gives one."""
    text = component.annotations.get(SCALE_TARGET, "")
    if text.isdecimal() and len(text) <= 3 and 1 <= int(text) <= 100:
        return int(text)
    return None


def check_requests(component: Component, pod: Json) -> Iterator[Problem]:
    """Warn if the autoscaler cannot work.

    Utilization is a share of what the pod requests, so it is unknown if any container requests nothing.
    """
    options = component.options
    if component.autoscaler_class != "hpa" or options.max_replicas <= max(options.min_replicas, 1):
        return
    measured = [
        metric.get("name")
        for metric in _metrics(component)
        if isinstance(metric, dict) and _is_utilization(metric.get("target"))
    ]
    for resource in RESOURCE_METRICS:
        if resource not in measured:
            continue
        lacking = next(
            (container for container in pod["containers"] if not _requests(container, resource)), None
        )
        if lacking and not _requests(pod, resource):
            yield Problem(
                (*component.path, "maxReplicas"),
                f"the autoscaler cannot add replicas, since the container {lacking['name']} requests no"
                f" {resource}, unless the namespace has a default for it",
                f"set its resources.requests.{resource}",
                warning=True,
            )


def _is_utilization(target: object) -> bool:
    return isinstance(target, dict) and target.get("type") == "Utilization"


def _requests(holder: Json, resource: str) -> bool:
    # A limit is also the request, where there is no other.
    resources = holder.get("resources", {})
    return resource in resources.get("requests", {}) or resource in resources.get("limits", {})


def _metrics(component: Component) -> list[Json | None]:
    options = component.options
    written = [
        entry.get("resource")
        for entry in options.auto_scaling.metrics
        if entry and entry.get("type") == "Resource"
    ]
    if written:
        return written
    metric = options.scale_metric or component.annotations.get(SCALE_METRIC)
    percent = annotated_target(component) or 80
    # With no metric named, scaleTarget is Knative's count of requests.
    if options.scale_metric in RESOURCE_METRICS and options.scale_target:
        percent = options.scale_target
    name = metric if metric in RESOURCE_METRICS else "cpu"
    return [{"name": name, "target": {"type": "Utilization", "averageUtilization": percent}}]
