"""Builds the Deployment, Service and autoscaler of one component."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import ComponentState, PortChange, ServicePort, ServiceStatus
from slipway.errors import Problem
from slipway.kube.merging import merge
from slipway.kube.objects import AUTOSCALER, DEPLOYMENT, SERVICE, Deployment, Json, Resource
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild, stamp
from slipway.serving.deployment import metadata, port_change, revisions
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.pod.build import ComponentPod
from slipway.serving.ports import service_ports
from slipway.serving.scaling import Scaling, written_bounds
from slipway.serving.status import health


@dataclass(frozen=True)
class ComponentChildren:
    """The objects that a predictor or a transformer should have, and what was learned in making them."""

    pod: ComponentPod
    deployment: DesiredChild
    service: DesiredChild
    autoscaler: DesiredChild | None
    service_ports: tuple[ServicePort, ...]
    goal: health.DeploymentGoal
    change: TemplateChange
    # To be stored in status, for the next pass.
    state: ComponentState
    warnings: list[Problem]

    @property
    def component(self) -> Component:
        return self.pod.component


def build_children(
    service: InferenceService,
    pod: ComponentPod,
    observed: Observed,
    old: ServiceStatus,
    looked_up: Mapping[str, str],
) -> ComponentChildren:
    """`looked_up` holds, by kind, a digest of the other objects that were read to build the pods."""
    component = pod.component
    before = old.slipway.components.get(component.name, ComponentState())
    live = _live_deployment(component, observed)
    live_pods = health.pods_of(component.name, observed)

    # The Deployment gets the new template, unless it has a reason to keep its own.
    template = _pod_template(service, pod)
    revision = stamp(template)
    state = ComponentState(revision, revisions.inputs_of(service, pod, looked_up))
    change = TemplateChange.NONE
    if live:
        change = _template_change(service, old, state, template, live)
        if change is TemplateChange.UPGRADE and health.cannot_start(component.name, observed):
            # No working pod would be lost, and the new release may be what mends it.
            change = TemplateChange.NONE
        if change is TemplateChange.UPGRADE:
            state = replace(state, kept_template=revisions.digest_of(live.template))
        must_wait = port_change.must_finish_first(before.port_change, live_pods, observed.now)
        if change is TemplateChange.UPGRADE or must_wait:
            template = live.template
            revision = live.revision

    selector = metadata.selector_of(component)
    scaling = Scaling.of(component, before, live)
    spec: Json = {
        "selector": {"matchLabels": selector},
        "strategy": _strategy(component),
        "template": template,
    }
    if scaling.replicas is not None:
        spec["replicas"] = scaling.replicas

    # If the port changes, the Service stays on the old pods until the new ones can take over.
    ports = service_ports(template["spec"], component.name)
    step = None
    if live and spec["strategy"]["type"] == "RollingUpdate":
        target = PortChange(ports, (revision,))
        step = port_change.next_step(before.port_change, live, live_pods, target, observed.now)
    if step and port_change.has_ready_pods(step, live_pods):
        ports = step.ports
        selector = selector | port_change.selector_during(step, live_pods)
        spec |= port_change.deployment_fields_during(step, revision, observed.now)

    deployment = _child(service, pod, DEPLOYMENT, spec)
    service_spec = {"selector": selector, "ports": msgspec.to_builtins(list(ports))}
    autoscaler_spec = scaling.autoscaler()
    return ComponentChildren(
        pod=pod,
        deployment=deployment,
        service=_child(service, pod, SERVICE, service_spec),
        autoscaler=_child(service, pod, AUTOSCALER, autoscaler_spec) if autoscaler_spec else None,
        service_ports=ports,
        goal=health.DeploymentGoal(
            component, deployment.digest, revision, template["spec"], scaling.replicas
        ),
        change=change,
        state=replace(
            state,
            kept_replicas=scaling.kept_replicas,
            written_bounds=written_bounds(component),
            handed_over_replicas=scaling.handed_over_replicas,
            port_change=step,
        ),
        warnings=list(scaling.warnings()),
    )


def _pod_template(service: InferenceService, pod: ComponentPod) -> Json:
    labels = metadata.for_pods(metadata.labels_of(service, pod))
    annotations = metadata.pod_annotations_of(service, pod)
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod.spec}


def _template_change(
    service: InferenceService, old: ServiceStatus, state: ComponentState, template: Json, live: Deployment
) -> TemplateChange:
    before = old.slipway.components.get(live.metadata.name)
    if before and before.revision:
        return revisions.change_since(before, state, live)
    return revisions.change_without_record(service, old, template, live)


def _child(service: InferenceService, pod: ComponentPod, resource: Resource, spec: Json) -> DesiredChild:
    manifest = service.workload.child(resource, pod.component.name, metadata.labels_of(service, pod), spec)
    manifest["metadata"]["annotations"] = metadata.annotations_of(service, pod)
    return DesiredChild.kept_current(resource, manifest)


def _live_deployment(component: Component, observed: Observed) -> Deployment | None:
    """Locally a Deployment has no spec to read, and is never updated."""
    found = observed.children.get(DEPLOYMENT, {}).get(component.name)
    return found if isinstance(found, Deployment) else None


def _strategy(component: Component) -> Json:
    strategy = {"type": "RollingUpdate"} | (component.options.deployment_strategy or {})
    if strategy["type"] != "RollingUpdate":
        return strategy
    # These are the API server's defaults. If it filled them in, they would block a later change to Recreate.
    return merge({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}, strategy)
