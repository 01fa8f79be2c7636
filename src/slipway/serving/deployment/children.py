"""Builds one Deployment of a component, with its autoscaler."""

from dataclasses import dataclass

from msgspec.structs import replace

from slipway.api.kserve import ComponentState, PortChange, ServicePort
from slipway.errors import BlockedError, Problem
from slipway.kube.merging import merge
from slipway.kube.objects import AUTOSCALER, DEPLOYMENT, GUARD_LABEL, SCALED_OBJECT, Json, Resource
from slipway.planning.plan import DesiredChild
from slipway.serving import keda
from slipway.serving.deployment import port_change
from slipway.serving.deployment.revisions import TemplateChange, is_edit
from slipway.serving.deployment.templates import ChosenTemplate, SlotTemplates
from slipway.serving.guard.sidecar import scheme_of
from slipway.serving.inference_service import Component
from slipway.serving.ports import service_ports
from slipway.serving.scaling import Scaling, written_bounds
from slipway.serving.status import health
from slipway.traffic.table import ScalingRule


@dataclass(frozen=True)
class Slot:
    """One Deployment of a component, which holds one revision, and what was learned in planning it."""

    name: str
    # The Deployment, and then any autoscaler.
    children: list[DesiredChild]
    template: Json
    # Of a Service that leads to its pods.
    selector: dict[str, str]
    ports: tuple[ServicePort, ...]
    health: health.ComponentHealth
    change: TemplateChange
    # To be stored in status, for the next pass.
    state: ComponentState
    # How the gateway is to scale it, if at all.
    rule: ScalingRule | None
    warnings: list[Problem]


def build_slot(
    templates: SlotTemplates,
    name: str,
    chosen: ChosenTemplate,
    *,
    is_parked: bool = False,
    ceded_replicas: int = 0,
    is_in_a_split: bool = False,
    needed_pods: int = 1,
) -> Slot:
    """A parked Deployment keeps its template and has no pods.

    `ceded_replicas` are those that canaries run in its stead. It gets a share once `needed_pods` are ready.
    """
    served = templates.served
    component = served.component
    observed = templates.observed
    before = templates.before(name)
    live = templates.live(name)
    pods = health.pods_of(name, observed)
    template = chosen.template

    selector = templates.selector(name)
    scaling = Scaling.of(component, before, live, ceded_replicas)
    rule = None if is_parked else scaling.rule
    replicas = 0 if is_parked else scaling.replicas
    has_no_autoscaler = not observed.backend.has_control_plane and rule is None
    if replicas is None and has_no_autoscaler and served.needs_gateway:
        replicas = max(scaling.minimum, 1)
    spec: Json = {
        "selector": {"matchLabels": selector},
        "strategy": _strategy(component),
        "template": template,
    }
    if replicas is not None:
        spec["replicas"] = replicas
    if templates.scheme:
        # Pods with no guard leave the Service at once. They then serve nobody, yet can still be dialled, so
        # they do not wait for their successors.
        selector = selector | {GUARD_LABEL: templates.scheme}
        schemes = {pod.metadata.labels.guard for pod in pods}
        if live and schemes | {scheme_of(live.template)} != {templates.scheme}:
            spec["strategy"] = {"type": "Recreate"}

    # If the port changes, the Service stays on the old pods until the new ones can take over.
    ports = service_ports(template["spec"], served.name, served.port)
    step = None
    if live and spec["strategy"]["type"] == "RollingUpdate":
        running = service_ports(live.template["spec"], served.name, served.port)
        target = PortChange(ports, (chosen.revision,))
        step = port_change.next_step(before.port_change, live, running, pods, target, observed.now)
    if step and port_change.has_ready_pods(step, pods):
        ports = step.ports
        selector = selector | port_change.selector_during(step, pods)
        spec |= port_change.deployment_fields_during(step, chosen.revision, observed.now)

    specs = {DEPLOYMENT: spec}
    if observed.backend.has_control_plane and not is_parked:
        specs |= _autoscalers(templates, name, scaling)
    labels = {**served.labels, **templates.selector(name)}
    children = [
        templates.server.child(resource, name, each, labels, served.annotations)
        for resource, each in specs.items()
    ]

    can_sleep = rule is not None and rule.min_replicas == 0
    was_ready = (
        (rule is not None or is_in_a_split)
        and not is_parked
        and _was_ready(templates, name, chosen, needed_pods)
    )
    goal = health.DeploymentGoal(
        name,
        component.path,
        children[0].digest,
        chosen.revision,
        template["spec"],
        replicas,
        can_sleep and was_ready,
    )
    is_at_zero = live is not None and live.spec.replicas == 0
    state = replace(
        chosen.state,
        kept_replicas=scaling.kept_replicas,
        written_bounds=written_bounds(component),
        handed_over_replicas=scaling.handed_over_replicas,
        port_change=step,
        was_ready=was_ready,
        rests_at_zero=can_sleep or is_parked or (before.rests_at_zero and is_at_zero),
    )
    return Slot(
        name=name,
        children=children,
        template=template,
        selector=selector,
        ports=ports,
        health=health.assess(goal, observed),
        change=chosen.change,
        state=state,
        rule=rule,
        warnings=list(scaling.warnings()),
    )


def _was_ready(templates: SlotTemplates, name: str, chosen: ChosenTemplate, needed_pods: int) -> bool:
    """Whether the Deployment has answered with this revision alone, now or at any time since it got it."""
    live = templates.live(name)
    if live is None or live.revision != chosen.revision:
        return False
    before = templates.before(name)
    if before.was_ready and not is_edit(before, chosen.state):
        return True
    revisions = [pod.revision for pod in health.pods_of(name, templates.observed) if pod.ready]
    # Ready goes by the Deployment's own count, which lags behind its pods.
    counts = (len(revisions), live.spec.replicas, health.available_replicas(name, templates.observed))
    return set(revisions) == {chosen.revision} and min(counts) >= needed_pods


def _autoscalers(templates: SlotTemplates, name: str, scaling: Scaling) -> dict[Resource, Json]:
    component = templates.served.component
    if spec := scaling.autoscaler(name):
        return {AUTOSCALER: spec}
    if component.autoscaler_class != "keda" or not (spec := keda.scaled_object(component, name)):
        return {}
    if not templates.observed.lookup.has_resource(SCALED_OBJECT):
        raise BlockedError(
            (*component.path, "autoScaling"),
            "autoscaler class keda needs KEDA, and this cluster has no ScaledObject kind",
            "install KEDA, or scale on requests with `scaleMetric: concurrency`",
            "KedaNotInstalled",
        )
    return {SCALED_OBJECT: spec}


def _strategy(component: Component) -> Json:
    strategy = {"type": "RollingUpdate"} | (component.options.deployment_strategy or {})
    if strategy["type"] != "RollingUpdate":
        return strategy
    # These are the API server's defaults. If it filled them in, they would block a later change to Recreate.
    return merge({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}, strategy)
