"""Decides who sets a component's number of replicas, and within what bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from slipway.api.kserve import SCALE_TARGET, ComponentState
from slipway.errors import Problem
from slipway.kube.objects import DEPLOYMENT, Deployment, Json
from slipway.serving.inference_service import Component
from slipway.serving.request_scaling import (
    REQUEST_METRICS,
    RESOURCE_METRICS,
    max_replicas,
    metric_of,
    min_replicas,
    resource_target,
    scaling_rule,
)
from slipway.traffic.table import ScalingRule


@dataclass(frozen=True)
class Scaling:
    """How many replicas a component has. Changing only its autoscaler class takes none of them away."""

    component: Component
    # How many it had when its class changed. It keeps them until minReplicas or maxReplicas is edited.
    kept_replicas: int = 0
    # How many class `none` left it with, until an autoscaler or a person first sets another number.
    handed_over_replicas: int = 0
    # How many of its minimum its canaries run in its stead.
    ceded_replicas: int = 0

    @classmethod
    def of(
        cls, component: Component, before: ComponentState, live: Deployment | None, ceded: int = 0
    ) -> "Scaling":
        """`before` is what the last pass stored, and `live` is the Deployment as it is now."""
        if live is None:
            return cls(component, ceded_replicas=ceded)
        old_class = live.metadata.annotations.autoscaler_class
        new_class = component.autoscaler_class
        replicas = live.spec.replicas

        kept = before.kept_replicas if old_class == new_class else replicas
        maximum = max_replicas(component)
        were_bounds_edited = before.written_bounds not in ("", written_bounds(component))
        # With a maxReplicas, an autoscaler starts from the present number by itself.
        needs_keeping = new_class == "none" or (new_class == "hpa" and not maximum)
        if were_bounds_edited or not needs_keeping:
            kept = 0
        elif maximum:
            kept = min(kept, maximum)

        was_set_by_us = old_class == "none" or before.handed_over_replicas == replicas
        handed_over = replicas if was_set_by_us and new_class != "none" else 0
        if before.rests_at_zero and replicas == 0 and scaling_rule(component) is None:
            # An autoscaler takes zero to mean that it is switched off, so we start the first pod.
            handed_over = 1
        return cls(component, kept, handed_over, ceded)

    @property
    def minimum(self) -> int:
        minimum = max(min_replicas(self.component), self.kept_replicas)
        return max(minimum - self.ceded_replicas, min(minimum, 1))

    @property
    def rule(self) -> ScalingRule | None:
        """How the gateway is to scale it, if at all."""
        rule = scaling_rule(self.component)
        return replace(rule, min_replicas=min(self.minimum, rule.max_replicas)) if rule else None

    @property
    def replicas(self) -> int | None:
        """What the Deployment is to say. None leaves the count to others."""
        if self.component.autoscaler_class == "none":
            return self.minimum
        # Applying `replicas` would undo an autoscaler's last decision. But if we stop applying it before
        # anyone else has set it, the API server resets it to 1. So we go on until someone else has.
        return self.handed_over_replicas or None

    def autoscaler(self, deployment: str) -> Json | None:
        """The spec of the HorizontalPodAutoscaler, or None if the component should have none."""
        component = self.component
        options = self.component.options
        is_scaled_on_requests = self.rule is not None and self.rule.metric in REQUEST_METRICS
        if component.autoscaler_class != "hpa" or is_scaled_on_requests:
            return None
        target = {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.kind, "name": deployment}
        minimum = max(self.minimum, 1)
        spec = {
            "scaleTargetRef": target,
            "minReplicas": minimum,
            "maxReplicas": max(max_replicas(component), minimum),
            "metrics": [{"type": "Resource", "resource": metric} for metric in _metrics(component)],
        }
        if options.auto_scaling.behavior:
            spec["behavior"] = options.auto_scaling.behavior
        return spec

    def warnings(self) -> Iterator[Problem]:
        if self.kept_replicas > max(min_replicas(self.component), 1):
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
    can_grow = max_replicas(component) > max(min_replicas(component), 1)
    if component.autoscaler_class != "hpa" or not can_grow or metric_of(component) in REQUEST_METRICS:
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
    metric = metric_of(component)
    percent = annotated_target(component) or resource_target(component) or 80
    # With no metric named, scaleTarget is Knative's count of requests.
    if options.scale_metric in RESOURCE_METRICS and options.scale_target:
        percent = options.scale_target
    name = metric if metric in RESOURCE_METRICS else "cpu"
    return [{"name": name, "target": {"type": "Utilization", "averageUtilization": percent}}]
