"""Builds the children of a component whose replicas are groups, in the place of its one Deployment."""

from collections.abc import Iterator, Sequence

from slipway.api.kserve import FREEZE, ComponentState
from slipway.errors import BlockedError
from slipway.kube.objects import (
    ATTEMPT_LABEL,
    DEPLOYMENT,
    GROUP_LABEL,
    GUARD_LABEL,
    SERVICE,
    STATEFUL_SET,
    WORKER_COMPONENT,
    Json,
    Resource,
)
from slipway.planning.plan import DesiredChild
from slipway.serving.deployment import revisions
from slipway.serving.deployment.children import Slot
from slipway.serving.deployment.groups.health import assess_groups
from slipway.serving.deployment.groups.lifecycle import GroupGoal, ObservedGroup, advance
from slipway.serving.deployment.groups.wiring import wired
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.deployment.templates import SlotTemplates
from slipway.serving.inference_service import is_true
from slipway.serving.model_server import GroupWorkers
from slipway.serving.names import suffixed
from slipway.serving.ports import service_ports
from slipway.serving.request_scaling import min_replicas

# Status names each pod, and must stay small.
MAX_GROUP_SIZE = 256
MAX_PODS = 1024


def build_groups(templates: SlotTemplates, workers: GroupWorkers) -> Slot:
    """Raises BlockedError if there would be too many pods, or if they cannot be protected."""
    served = templates.served
    observed = templates.observed
    count = _count(templates, workers)
    if templates.scheme and workers.template["spec"].get("hostNetwork"):
        cause = "a pod that listens on its node's address cannot be protected"
        raise BlockedError(workers.path, cause, "remove hostNetwork")
    leader, rendered, _ = templates.rendered(served.name)
    before = templates.before(served.name)
    revision = revisions.digest_of([rendered.revision, workers.template, workers.group_size])
    goal = GroupGoal(
        component=served.name,
        count=count,
        size=workers.group_size,
        revision=revision,
        servers=frozenset(each["spec"]["containers"][0]["name"] for each in (leader, workers.template)),
        is_edited=revisions.is_edit(before, ComponentState(revision, _inputs(templates, rendered))),
        is_frozen=is_true(templates.server.workload, FREEZE),
        is_guarded=bool(templates.scheme),
    )
    groups = advance(goal, before.groups, observed)

    selector = dict(served.selector)
    if templates.scheme:
        selector[GUARD_LABEL] = templates.scheme
    children = [
        child
        for group in groups
        if not group.is_being_deleted
        for child in _children(templates, group, leader, workers)
    ]
    order = (SERVICE, DEPLOYMENT, STATEFUL_SET)
    return Slot(
        name=served.name,
        children=sorted(children, key=lambda child: order.index(child.resource)),
        template=leader,
        selector=selector,
        ports=service_ports(leader["spec"], served.name, served.port),
        health=assess_groups(goal, groups, served, workers, observed),
        change=_change(groups),
        state=ComponentState(
            revision, _inputs(templates, rendered), groups=tuple(group.state for group in groups)
        ),
        rule=None,
        warnings=[],
    )


def _inputs(templates: SlotTemplates, rendered: ComponentState) -> dict[str, str]:
    # To take a guard away is an edit too.
    return rendered.inputs | {"scheme": templates.scheme}


def _count(templates: SlotTemplates, workers: GroupWorkers) -> int:
    """How many groups are to run."""
    component = templates.served.component
    count = min_replicas(component)
    if workers.group_size > MAX_GROUP_SIZE or count * workers.group_size > MAX_PODS:
        cause = f"{count} groups of {workers.group_size} pods are too many"
        remedy = f"use at most {MAX_GROUP_SIZE} pods in a group, and {MAX_PODS} in all"
        raise BlockedError(workers.path, cause, remedy)
    return count if templates.observed.backend.has_control_plane else min(count, 1)


def _change(groups: Sequence[ObservedGroup]) -> TemplateChange:
    if any(group.state.is_outdated for group in groups):
        return TemplateChange.EDIT
    is_current = all(group.state.revision == group.goal.revision for group in groups)
    return TemplateChange.NONE if is_current else TemplateChange.UPGRADE


def _children(
    templates: SlotTemplates, group: ObservedGroup, leader: Json, workers: GroupWorkers
) -> Iterator[DesiredChild]:
    served = templates.served
    server = templates.server
    names = group.names
    number = {GROUP_LABEL: str(group.index)}
    identity = number | {ATTEMPT_LABEL: str(group.state.attempt)}
    # The first label gets another value, so that no Service of the component leads to a worker.
    first, value = next(iter(served.selector.items()))
    as_worker = {**served.selector, first: suffixed(value, "worker")}

    def child(resource: Resource, name: str, spec: Json, labels: dict[str, str]) -> DesiredChild:
        return server.child(resource, name, spec, {**served.labels, **labels}, served.annotations)

    def pods(template: Json, labels: dict[str, str], *, leads: bool) -> Json:
        metadata = template["metadata"] | {"labels": template["metadata"]["labels"] | labels | identity}
        size = group.state.size
        spec = wired(template["spec"], names, size, server.namespace, templates.observed, leads=leads)
        return {"metadata": metadata, "spec": spec}

    for name, selector in ((names.leader_service, served.selector), (names.workers_service, as_worker)):
        # The pods must find each other before any of them can be ready.
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True}
        yield server.child(SERVICE, name, headless | {"selector": {**selector, **identity}})
    if group.state.revision != group.goal.revision:
        # They are replaced whole in their turn, and never updated.
        yield from (DesiredChild(DEPLOYMENT, names.leader), DesiredChild(STATEFUL_SET, names.workers))
        return

    # A selector cannot change, and the first leader's Deployment may one day have no workers.
    leader_selector = {**served.selector, **(number if group.index else {})}
    deployment = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": leader_selector},
        "template": pods(leader, leader_selector, leads=True),
    }
    yield child(DEPLOYMENT, names.leader, deployment, leader_selector)
    worker_labels = as_worker | {"component": WORKER_COMPONENT}
    stateful_set = {
        "replicas": group.state.size - 1,
        "ordinals": {"start": 1},
        "podManagementPolicy": "Parallel",
        "serviceName": names.workers_service,
        "selector": {"matchLabels": as_worker | identity},
        "template": pods(workers.template, worker_labels, leads=False),
    }
    yield child(STATEFUL_SET, names.workers, stateful_set, worker_labels)
