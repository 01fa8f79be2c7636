"""Who sets a component's number of replicas, and within what bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

from slipway.api.kserve import SCALE_METRIC, SCALE_TARGET, ComponentState
from slipway.errors import Problem
from slipway.kube.objects import DEPLOYMENT, Deployment, Json
from slipway.serving.inference_service import Component

RESOURCE_METRICS = ("cpu", "memory")


@dataclass(frozen=True)
class Scaling:
    """A component's replicas. To change only its autoscaler class takes none of them away."""

    component: Component
    # How many it had when its class changed. That stands in for a minReplicas that was never written.
    kept_replicas: int = 0
    # How many class `none` left it with, until an autoscaler or a person first sets another number.
    handed_over_replicas: int = 0

    @classmethod
    def of(cls, component: Component, before: ComponentState, live: Deployment | None) -> "Scaling":
        if live is None:
            return cls(component)
        was = live.metadata.annotations.autoscaler_class
        now = component.autoscaler_class
        replicas = live.spec.replicas

        kept = before.kept_replicas if was == now else replicas
        has_bounds = "minReplicas" in component.written or (now == "hpa" and component.options.max_replicas)
        if has_bounds or now not in ("hpa", "none"):
            kept = 0

        is_ours = was == "none" or before.handed_over_replicas == replicas
        return cls(component, kept, replicas if is_ours and now != "none" else 0)

    @property
    def minimum(self) -> int:
        return max(self.component.options.min_replicas, self.kept_replicas)

    @property
    def replicas(self) -> int | None:
        """What the Deployment is to say. None leaves the count to others."""
        if self.component.autoscaler_class == "none":
            return self.minimum
        # To apply a field is to claim it, which would undo an autoscaler's last decision. But to stop
        # applying one that nobody else has claimed yet resets it, to 1.
        return self.handed_over_replicas or None

    def autoscaler(self) -> Json | None:
        component = self.component
        options = self.component.options
        if component.autoscaler_class != "hpa":
            return None
        target = {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.kind, "name": component.name}
        low = max(self.minimum, 1)
        spec = {
            "scaleTargetRef": target,
            "minReplicas": low,
            "maxReplicas": max(options.max_replicas, low),
            "metrics": [{"type": "Resource", "resource": each} for each in _metrics(component)],
        }
        if options.auto_scaling.behavior:
            spec["behavior"] = options.auto_scaling.behavior
        return spec

    def warnings(self) -> Iterator[Problem]:
        if self.kept_replicas > 1:
            cause = (
                f"is not set, so it keeps the {self.kept_replicas} replicas that it had under its last class"
            )
            yield Problem((*self.component.path, "minReplicas"), cause, "set it", warning=True)


def annotated_target(component: Component) -> int | None:
    """The percentage that the annotation gives, if it gives one."""
    text = component.annotations.get(SCALE_TARGET, "")
    if text.isdecimal() and len(text) <= 3 and 1 <= int(text) <= 100:
        return int(text)
    return None


def check_requests(component: Component, pod: Json) -> Iterator[Problem]:
    """A utilization is a share of what the pod requests, and is unknown if any container requests none."""
    options = component.options
    if component.autoscaler_class != "hpa" or options.max_replicas <= max(options.min_replicas, 1):
        return
    shares = [
        each.get("name")
        for each in _metrics(component)
        if isinstance(each, dict) and _is_utilization(each.get("target"))
    ]
    for resource in (each for each in RESOURCE_METRICS if each in shares):
        lacking = next((each for each in pod["containers"] if not _requests(each, resource)), None)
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
        each.get("resource")
        for each in options.auto_scaling.metrics
        if each and each.get("type") == "Resource"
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
