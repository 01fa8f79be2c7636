"""From an InferenceGraph and what is observed, to its children and status."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import TLS_SECRET
from slipway.api.inference_graph import GraphSpec
from slipway.api.kserve import STOP, Copies, Link, ModelStatus, ServiceState, ServiceStatus
from slipway.errors import Problem, shortened
from slipway.kube.objects import AUTOSCALER, HTTP_ROUTE, INGRESS, ROUTE, Workload, to_json, without_nulls
from slipway.planning.observed import Observed
from slipway.planning.plan import MAX_WARNINGS, DesiredChild, Event, Plan
from slipway.serving.checks.auth import asks_for_auth
from slipway.serving.gateway.children import GATEWAY_KINDS, gateway_condition, gateway_health, with_remedy
from slipway.serving.graph.checks import check_graph
from slipway.serving.graph.router import RouterPlan, plan_router
from slipway.serving.graph.steps import find_services, steps_condition
from slipway.serving.inference_service import EXPOSED, is_true, visibility_of
from slipway.serving.routing.hosts import ServiceHosts
from slipway.serving.status import conditions
from slipway.serving.status.conditions import FALSE, MAX_MESSAGE, TRUE, ConditionValue
from slipway.serving.status.events import readiness_event, refused_edit_event
from slipway.serving.status.health import available_replicas
from slipway.serving.status.model_status import invalid_model_status

_ROUTE_KINDS = (INGRESS, HTTP_ROUTE, ROUTE)
GRAPH_CHILDREN = (*GATEWAY_KINDS, AUTOSCALER, *_ROUTE_KINDS)
_LOOK_AGAIN = timedelta(seconds=2)
_CHECKS_TOKENS = ConditionValue("True", "Router")
_NOT_ENCRYPTED = Problem(
    ("metadata", "annotations", TLS_SECRET.key),
    "is not set, so callers' tokens cross the cluster's network unencrypted",
    "name a Secret with tls.crt and tls.key, unless the network encrypts by itself",
    warning=True,
    reason="TokensNotEncrypted",
)


def plan_graph(workload: Workload, observed: Observed) -> Plan:
    workload = replace(workload, spec=without_nulls(workload.spec))
    observed = dataclasses.replace(observed, refusal=with_remedy(observed.refusal))
    if is_true(workload, STOP):
        why = ConditionValue("False", "Stopped", f"stopped by the annotation {STOP}")
        return _finish(workload, observed, ServiceStatus(), {"GatewayReady": why, "Stopped": TRUE}, [])
    problems = list(check_graph(workload))
    if error := next((problem for problem in problems if not problem.warning), None):
        return _not_applied(workload, observed, error)

    spec = msgspec.convert(workload.spec, GraphSpec)
    services = find_services(workload, spec, observed)
    router = plan_router(workload, spec, services, observed)
    values = {
        "StepsReady": steps_condition(spec, services),
        "GatewayReady": gateway_condition(router.gateway, observed),
        "IngressReady": _ingress_condition(router, observed),
        "LatestDeploymentReady": _latest_condition(router, observed),
    }
    if router.checks_tokens:
        values["AuthEnforced"] = _CHECKS_TOKENS
        if observed.backend.has_control_plane and not router.speaks_tls:
            problems.append(_NOT_ENCRYPTED)
    routing = router.routing
    problems += routing.warnings
    new = ServiceStatus(
        url=routing.url,
        address=Link(routing.cluster_url),
        model_status=ModelStatus(copies=Copies(available_replicas(workload.metadata.name, observed))),
        slipway=ServiceState(hosts=routing.host_labels),
    )
    # The Service comes first, so that an open router leaves it even if nothing else can be written.
    children = [*router.others, *router.gateway, *routing.children]
    plan = _finish(workload, observed, new, values, children, problems)
    if not observed.backend.has_control_plane:
        # A step that was stopped may be resumed by another process, of which nothing tells this one.
        return dataclasses.replace(plan, wake_at=observed.now + _LOOK_AGAIN)
    return plan


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    old = msgspec.convert(workload.status, ServiceStatus)
    values = {"GatewayReady": ConditionValue("Unknown", "ComponentRemoved", why)}
    return _finish(workload, observed, old, values | _kept_protection(old), None)


def _not_applied(workload: Workload, observed: Observed, problem: Problem) -> Plan:
    """An earlier graph goes on answering, unless that would leave open what its owner has now closed."""
    old = msgspec.convert(workload.status, ServiceStatus)
    why = ConditionValue("False", "InvalidGraph", str(problem))
    protection = _kept_protection(old)
    is_left_open = asks_for_auth(workload) and not protection
    routers = 0 if is_left_open else available_replicas(workload.metadata.name, observed)
    new = replace(old, model_status=invalid_model_status(problem, routers))
    values = {"GatewayReady": why, "LatestDeploymentReady": why}
    if routers:
        message = f"an earlier spec still answers, and the newest is not applied: {problem}"
        values = {"GatewayReady": TRUE, "LatestDeploymentReady": why._replace(message=message)}
    if is_left_open:
        return _finish(workload, observed, replace(new, url="", address=None), values, [])
    kinds = list(GRAPH_CHILDREN)
    if visibility_of(workload) != EXPOSED:
        kinds = [kind for kind in kinds if kind not in _ROUTE_KINDS]
        new = replace(new, url=new.address.url if new.address else "")
    kept = [DesiredChild(kind, name) for kind in kinds for name in observed.children.get(kind, ())]
    return _finish(workload, observed, new, values | protection, kept)


def _kept_protection(old: ServiceStatus) -> dict[str, ConditionValue]:
    is_protected = conditions.find(old, "AuthEnforced").status == "True"
    return {"AuthEnforced": _CHECKS_TOKENS} if is_protected else {}


def _ingress_condition(router: RouterPlan, observed: Observed) -> ConditionValue:
    for route in router.routing.children:
        if route.name not in observed.children.get(route.resource, ()):
            return _while_writing(route, observed)
    obstacle = router.routing.obstacle
    return ConditionValue("False", "RouteNotAccepted", obstacle) if obstacle else TRUE


def _latest_condition(router: RouterPlan, observed: Observed) -> ConditionValue:
    """Whether every child and every pod is as the newest spec has it."""
    for wanted in (*router.others, *router.gateway):
        child = observed.children.get(wanted.resource, {}).get(wanted.name)
        if child is None or child.metadata.annotations.digest != wanted.digest:
            return _while_writing(wanted, observed)
    return gateway_health(router.gateway, observed).latest


def _while_writing(child: DesiredChild, observed: Observed) -> ConditionValue:
    if observed.refusal:
        return ConditionValue("False", "ReconcileFailed", observed.refusal.message)
    return ConditionValue("Unknown", "Deploying", f"writing the {child.resource.kind} {child.name}")


def _finish(
    workload: Workload,
    observed: Observed,
    new: ServiceStatus,
    values: Mapping[str, ConditionValue],
    children: Sequence[DesiredChild] | None,
    warnings: Sequence[Problem] = (),
) -> Plan:
    old = msgspec.convert(workload.status, ServiceStatus)
    deciding = [values[each] for each in ("StepsReady", "GatewayReady") if each in values]
    message = next((value.message for value in values.values() if value.status != "True"), "ready")
    reasons = {shortened(str(warning), MAX_MESSAGE): warning.reason for warning in warnings[:MAX_WARNINGS]}
    new = replace(
        new,
        observed_generation=workload.metadata.generation,
        deployment_mode="Standard",
        conditions=conditions.with_ready(old, {"Stopped": FALSE, **values}, observed.now, deciding),
        slipway=ServiceState(
            message=shortened(message, MAX_MESSAGE),
            warnings=tuple(reasons),
            # It keeps its host while it is stopped or private, so that no other can take it.
            hosts=new.slipway.hosts or ServiceHosts(workload).assigned,
        ),
    )
    events = [
        Event(reasons[text], text, warning=True) for text in reasons if text not in old.slipway.warnings
    ]
    if event := readiness_event(workload.kind, workload.metadata.name, old, new) or refused_edit_event(
        old, new
    ):
        events.append(event)
    return Plan(to_json(new), children, events)
