"""The Deployment, Service and autoscaler of one component."""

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
from slipway.serving.scaling import Scaling
from slipway.serving.status import health


@dataclass(frozen=True)
class ComponentChildren:
    """What one component should have, given what it has now."""

    pod: ComponentPod
    deployment: DesiredChild
    service: DesiredChild
    autoscaler: DesiredChild | None
    # The Service's.
    ports: tuple[ServicePort, ...]
    goal: health.DeploymentGoal
    change: TemplateChange
    state: ComponentState
    warnings: list[Problem]


def render(
    service: InferenceService,
    pod: ComponentPod,
    observed: Observed,
    old: ServiceStatus,
    looked_up: Mapping[str, str],
) -> ComponentChildren:
    component = pod.component
    labels = metadata.labels_of(service, pod)
    annotations = metadata.annotations_of(service, pod)

    def wanted(resource: Resource, spec: Json) -> DesiredChild:
        manifest = service.workload.child(resource, component.name, labels, spec)
        manifest["metadata"]["annotations"] = annotations
        return DesiredChild.kept_current(resource, manifest)

    template = {
        "metadata": {
            "labels": metadata.for_pods(labels),
            "annotations": metadata.pod_annotations_of(service, pod),
        },
        "spec": pod.spec,
    }
    revision = stamp(template)
    state = ComponentState(revision, revisions.inputs_of(service, pod, looked_up))
    before = old.slipway.components.get(component.name, ComponentState())
    live = _live_deployment(component, observed)

    if live is None:
        change = TemplateChange.NONE
    elif before.revision:
        change = revisions.change_since(before, state, live)
    else:
        change = revisions.change_without_record(service, old, template, live)
    if change is TemplateChange.UPGRADE and health.cannot_start(component.name, observed):
        # There is nothing to lose, and the new release may be what mends it.
        change = TemplateChange.NONE
    if live and change is TemplateChange.UPGRADE:
        template = live.template
        revision = live.revision
        state = replace(state, kept_template=revisions.digest_of(template))
    pods = health.pods_of(component.name, observed)
    if live and before.port_change and port_change.must_finish_first(before.port_change, pods, observed.now):
        template = live.template
        revision = live.revision

    selector = metadata.selector_of(component)
    scaling = Scaling.of(component, before, live)
    deployment: Json = {"selector": {"matchLabels": selector}, "strategy": _strategy(component)}
    deployment["template"] = template
    if scaling.replicas is not None:
        deployment["replicas"] = scaling.replicas

    ports = service_ports(template["spec"], component.name)
    step = None
    if live and deployment["strategy"]["type"] == "RollingUpdate":
        step = port_change.next_step(
            before.port_change, live, pods, PortChange(ports, (revision,)), observed.now
        )
    if step:
        ports = step.ports
        selector = selector | port_change.selector_during(step, pods)
        deployment |= port_change.deployment_fields_during(step, revision, observed.now)

    autoscaler = scaling.autoscaler()
    wanted_deployment = wanted(DEPLOYMENT, deployment)
    return ComponentChildren(
        pod=pod,
        deployment=wanted_deployment,
        service=wanted(SERVICE, {"selector": selector, "ports": msgspec.to_builtins(list(ports))}),
        autoscaler=wanted(AUTOSCALER, autoscaler) if autoscaler else None,
        ports=ports,
        goal=health.DeploymentGoal(
            component, wanted_deployment.digest, revision, template["spec"], scaling.replicas
        ),
        change=change,
        state=replace(
            state,
            kept_replicas=scaling.kept_replicas,
            handed_over_replicas=scaling.handed_over_replicas,
            port_change=step,
        ),
        warnings=list(scaling.warnings()),
    )


def _live_deployment(component: Component, observed: Observed) -> Deployment | None:
    """Locally a Deployment has no spec to read, and is never updated."""
    found = observed.children.get(DEPLOYMENT, {}).get(component.name)
    return found if isinstance(found, Deployment) else None


def _strategy(component: Component) -> Json:
    strategy = {"type": "RollingUpdate"} | (component.options.deployment_strategy or {})
    if strategy["type"] != "RollingUpdate":
        return strategy
    # Left for the server to default, these would stay behind and forbid a later change to Recreate.
    return merge({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}, strategy)
