"""Turns what the serving planner has found into a plan: the status, the events and the children."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import (
    FREEZE,
    ComponentState,
    Link,
    ModelStates,
    ModelStatus,
    ServiceState,
    ServiceStatus,
)
from slipway.errors import Problem, shortened
from slipway.kube.objects import (
    AUTOSCALER,
    DEPLOYMENT,
    HTTP_ROUTE,
    INGRESS,
    ROUTE,
    SERVICE,
    Workload,
    to_json,
)
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import MAX_WARNINGS, DesiredChild, Event, Plan
from slipway.serving.deployment import port_change
from slipway.serving.deployment.children import ComponentChildren
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.inference_service import ROLES, InferenceService, entry_name, is_true
from slipway.serving.routing import routes
from slipway.serving.routing.hosts import ServiceHosts
from slipway.serving.status import conditions
from slipway.serving.status.conditions import FALSE, MAX_MESSAGE, TRUE, ConditionValue
from slipway.serving.status.events import is_startup_progress, readiness_event, refused_edit_event
from slipway.serving.status.health import ComponentHealth, assess, available_replicas
from slipway.serving.status.model_status import invalid_model_status, model_status


class PlanBuilder:
    """Collects warnings during one pass. Each public method is one way in which the pass can end.

    Where a method takes `children`, an empty list deletes them all, and None leaves them as they are.
    """

    def __init__(self, workload: Workload, observed: Observed) -> None:
        self._workload = workload
        self._observed = observed
        self.old = msgspec.convert(workload.status, ServiceStatus)
        # Whether the service no longer waits for a job. Status remembers it, since the job may be deleted.
        self.released = self.old.slipway.released
        self.warnings: list[Problem] = []
        # A service keeps its hosts while it is stopped or private, so that no other can take them.
        self._hosts = ServiceHosts(workload).assigned

    def idle(
        self, why: ConditionValue, children: Sequence[DesiredChild] | None, *, stopped: bool = False
    ) -> Plan:
        """The service is stopped, or waits for a job."""
        model = None if stopped else ModelStatus("InProgress", ModelStates("", "Pending"))
        return self._unready(why, ServiceStatus(model_status=model), children, stopped=stopped)

    def stand_by(self, why: str) -> Plan:
        """Serving has been switched off in the operator, so the children are left alone."""
        return self._unready(ConditionValue("Unknown", "ComponentRemoved", why), self.old, None)

    def shut_down(self, problem: Problem) -> Plan:
        """The service must not run at all, so every child is deleted."""
        # The runtime may be the cause, and the next pass must find it even if the spec is broken.
        new = ServiceStatus(
            model_status=invalid_model_status(problem),
            serving_runtime_name=self.old.serving_runtime_name,
            cluster_serving_runtime_name=self.old.cluster_serving_runtime_name,
        )
        return self._unready(ConditionValue("False", problem.reason, str(problem)), new, [])

    def not_applied(self, problem: Problem) -> Plan:
        """The newest spec cannot be applied. What an earlier one started goes on serving."""
        why = ConditionValue("False", problem.reason, str(problem))
        new = replace(self.old, slipway=ServiceState(components=self.old.slipway.components))
        children = self._existing_children()
        if new.address and children is not None and not self._has_public_address():
            # Its route is about to be deleted, so status must not go on naming it.
            inside = new.address.url
            new = replace(new, url=inside, components={role: Link(inside) for role in new.components})

        available: dict[str, int] = {}
        for name in self._observed.children.get(DEPLOYMENT, ()):
            if (role := name.rpartition("-")[2]) in ROLES:
                available[role] = available.get(role, 0) + available_replicas(name, self._observed)
        if "predictor" not in available or not all(available.values()):
            new = replace(new, model_status=invalid_model_status(problem))
            return self._unready(why, new, children)

        new = replace(new, model_status=invalid_model_status(problem, available["predictor"]))
        why = why._replace(message=f"an earlier spec still answers, and the newest is not applied: {problem}")
        values = {f"{role.title()}Ready": TRUE for role in available}
        values["IngressReady"] = self._last_ingress_condition()
        values |= {"LatestDeploymentReady": why, "Stopped": FALSE}
        return self._finish(new, values, children, why.message)

    def _has_public_address(self) -> bool:
        workload = self._workload
        observed = self._observed
        return bool(
            routes.kind_of_route(workload, observed) or routes.public_domain(workload, observed.settings)
        )

    def _last_ingress_condition(self) -> ConditionValue:
        before = conditions.find(self.old, "IngressReady")
        if before.reason == "RouteNotAccepted" and self._has_public_address():
            return ConditionValue(before.status, before.reason, before.message)
        return TRUE

    def _existing_children(self) -> list[DesiredChild] | None:
        """Keep every child as it is, except a route that is no longer wanted.

        Making a service private must take effect even if the rest of its spec is broken.
        """
        if not self._observed.backend.has_control_plane:
            return None
        wanted_route = routes.kind_of_route(self._workload, self._observed)
        kinds = [SERVICE, DEPLOYMENT, AUTOSCALER]
        if wanted_route:
            kinds += [INGRESS, HTTP_ROUTE]
        if wanted_route == ROUTE:
            kinds.append(ROUTE)
        return [DesiredChild(kind, name) for kind in kinds for name in self._observed.children.get(kind, ())]

    def _unready(
        self,
        why: ConditionValue,
        new: ServiceStatus,
        children: Sequence[DesiredChild] | None,
        *,
        stopped: bool = False,
    ) -> Plan:
        """A plan in which every readiness condition gives the same reason."""
        values = {"PredictorReady": why, "IngressReady": why, "LatestDeploymentReady": why}
        if "transformer" in self._workload.spec:
            values["TransformerReady"] = why
        values["Stopped"] = TRUE if stopped else FALSE
        return self._finish(new, values, children, why.message)

    def running(
        self,
        service: InferenceService,
        components: Sequence[ComponentChildren],
        addresses: Mapping[str, Address],
    ) -> Plan:
        """The spec is valid. Ask for its children, and report how far they have come."""
        observed = self._observed
        health = {children.component.role: assess(children.goal, observed) for children in components}
        values, latest = self._component_conditions(health)
        unready_role = next((role for role in health if health[role].serving is not TRUE), "")

        routing = routes.route(service, components, observed, addresses)
        self.warnings += routing.warnings
        self._hosts = routing.host_labels or self._hosts
        values["IngressReady"] = self._ingress_condition(routing, unready_role)
        if unready_role and (address := self._earlier_address(service)):
            values = {"PredictorReady": TRUE, "IngressReady": self._last_ingress_condition()}
            if latest.reason in ("NotReady", "Deploying"):
                message = f"an earlier spec answers until the new {unready_role} is ready: {latest.message}"
                latest = ConditionValue("Unknown", "Deploying", message)
            url = address if routing.url == routing.cluster_url else routing.url
            routing = dataclasses.replace(routing, url=url, cluster_url=address)

        # The model's status describes the component that has crashed, or else the predictor.
        reported = next((each for each in health.values() if each.failure), health["predictor"])
        frozen = is_true(self._workload, FREEZE) and health["predictor"].serving is TRUE
        if frozen and latest is not TRUE:
            latest = ConditionValue(
                "Unknown", "AutoUpdateDisabled", f"changes wait until {FREEZE} is removed"
            )
            reported = dataclasses.replace(reported, latest=TRUE)

        message = "ready"
        if not_true := [value for value in (*values.values(), latest) if value is not TRUE]:
            message = not_true[0].message
        elif update := _update_available(components):
            latest = update
            message = update.message
        values |= {"LatestDeploymentReady": latest, "Stopped": FALSE}

        runtime = components[0].pod.runtime
        new = ServiceStatus(
            url=routing.url,
            address=Link(routing.cluster_url),
            components={
                role: Link(url)
                for role, url in routing.component_urls.items()
                if health[role].serving is TRUE or role in self.old.components
            },
            serving_runtime_name=runtime.name if runtime and runtime.namespaced else "",
            cluster_serving_runtime_name=runtime.name if runtime and not runtime.namespaced else "",
            model_status=model_status(self.old, reported, observed.refusal),
            slipway=ServiceState(
                failed_container=reported.failure.container if reported.failure else "",
                error=reported.failure.error if reported.failure else "",
                components=self._component_states(components, frozen),
            ),
        )
        children = self._children(components, routing, is_serving=not unready_role, frozen=frozen)
        plan = self._finish(new, values, children, message)
        return dataclasses.replace(plan, wake_at=_next_wake(components, health, observed.now))

    def _earlier_address(self, service: InferenceService) -> str:
        """The address of a predictor that still answers, though the newest spec sends requests elsewhere.

        That is so after a transformer is added or the predictor is renamed. Otherwise this is empty.
        """
        name = entry_name(self._workload)
        if not self.old.address or name == service.entry.name or not name.endswith("-predictor"):
            return ""
        return self.old.address.url if available_replicas(name, self._observed) else ""

    def _component_conditions(
        self, health: Mapping[str, ComponentHealth]
    ) -> tuple[dict[str, ConditionValue], ConditionValue]:
        """Return each component's condition by its type, and the value of LatestDeploymentReady."""
        values = {f"{role.title()}Ready": health[role].serving for role in health}
        if refusal := self._observed.refusal:
            refused = ConditionValue("False", "ReconcileFailed", refusal.message)
            values |= {key: refused for key, value in values.items() if value is not TRUE}
            return values, refused
        latest = next((each.latest for each in health.values() if each.latest is not TRUE), TRUE)
        return values, latest

    def _component_states(
        self, components: Sequence[ComponentChildren], frozen: bool
    ) -> dict[str, ComponentState]:
        states = {}
        for children in components:
            name = children.deployment.name
            if frozen and children.change is TemplateChange.EDIT:
                # An edit that is held back must still be seen as an edit once the service is unfrozen.
                states[name] = self.old.slipway.components.get(name, ComponentState())
            else:
                states[name] = children.state
        return states

    def _exists(self, wanted: DesiredChild) -> bool:
        return wanted.name in self._observed.children.get(wanted.resource, ())

    def _ingress_condition(self, routing: routes.Routing, unready_role: str) -> ConditionValue:
        absent = next((route for route in routing.children if not self._exists(route)), None)
        if unready_role:
            reason = f"{unready_role.title()} ingress not created"
            # It keeps this reason until the component serves, even if there is no longer a route to make.
            if absent or conditions.find(self.old, "IngressReady").reason == reason:
                return ConditionValue("False", reason)
        if absent is None:
            return ConditionValue("False", "RouteNotAccepted", routing.obstacle) if routing.obstacle else TRUE
        if self._observed.refusal:
            return ConditionValue("False", "ReconcileFailed", self._observed.refusal.message)
        return ConditionValue("Unknown", "Deploying", f"creating the {absent.resource.kind}")

    def _children(
        self,
        components: Sequence[ComponentChildren],
        routing: routes.Routing,
        *,
        is_serving: bool,
        frozen: bool,
    ) -> list[DesiredChild]:
        observed = self._observed
        wanted = [children.service for children in components]
        wanted += [children.deployment for children in components]
        if observed.backend.has_control_plane:
            wanted += [children.autoscaler for children in components if children.autoscaler]
        if is_serving or observed.is_preview:
            wanted += routing.children
        else:
            # A route is created or changed only once something answers behind it.
            wanted += map(_left_as_it_is, routing.children)
        if frozen or not is_serving:
            # A component that has been renamed goes on serving until its successor does.
            listed = {(child.resource, child.name) for child in wanted}
            for resource in (SERVICE, DEPLOYMENT, AUTOSCALER):
                names = observed.children.get(resource, ())
                wanted += [DesiredChild(resource, name) for name in names if (resource, name) not in listed]
        if frozen:
            return [_left_as_it_is(child) if self._exists(child) else child for child in wanted]
        return wanted

    def _finish(
        self,
        new: ServiceStatus,
        values: Mapping[str, ConditionValue],
        children: Sequence[DesiredChild] | None,
        message: str,
    ) -> Plan:
        """Complete the status with what every plan has, and find the Events that it calls for."""
        old = self.old
        metadata = self._workload.metadata
        reasons_by_warning = {
            shortened(str(warning), MAX_MESSAGE): warning.reason for warning in self.warnings[:MAX_WARNINGS]
        }
        new = replace(
            new,
            observed_generation=metadata.generation,
            deployment_mode="Standard",
            conditions=conditions.with_ready(old, values, self._observed.now),
            slipway=replace(
                new.slipway,
                message=shortened(message, MAX_MESSAGE),
                released=self.released,
                hosts=self._hosts,
                warnings=tuple(reasons_by_warning),
            ),
        )
        events = [
            Event(reason, text, warning=True)
            for text, reason in reasons_by_warning.items()
            if text not in old.slipway.warnings
        ]
        if event := readiness_event(metadata.name, old, new):
            events.append(event)
        if event := refused_edit_event(old, new):
            events.append(event)
        return Plan(to_json(new), children, events, routine=is_startup_progress(old, new) and not events)


def _left_as_it_is(child: DesiredChild) -> DesiredChild:
    """A child with no manifest is kept if it exists, and is neither created nor updated."""
    return child._replace(build=None)


def _update_available(components: Sequence[ComponentChildren]) -> ConditionValue | None:
    """LatestDeploymentReady, if any Deployment keeps its pods from before an upgrade of Slipway."""
    outdated = [
        children.deployment.name for children in components if children.change is TemplateChange.UPGRADE
    ]
    if not outdated:
        return None
    message = (
        "ready, with pods as they were before Slipway or its settings changed; to renew them,"
        f" run `kubectl rollout restart deployment {' '.join(outdated)}`"
    )
    return ConditionValue("True", "UpdateAvailable", message)


def _next_wake(
    components: Sequence[ComponentChildren], health: Mapping[str, ComponentHealth], now: datetime
) -> datetime | None:
    """The next moment at which time alone changes the plan."""
    moments = [each.expires_at for each in health.values()]
    for children in components:
        if change := children.state.port_change:
            moments.append(port_change.next_moment(change, now))
    return min(filter(None, moments), default=None)
