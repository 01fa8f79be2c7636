"""Turns what the serving planner has found into a plan: the status, the events and the children."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import (
    FREEZE,
    ComponentState,
    Link,
    ModelStates,
    ModelStatus,
    RoleStatus,
    ServiceState,
    ServiceStatus,
)
from slipway.errors import Problem, shortened
from slipway.kube.objects import (
    DEPLOYMENT,
    HTTP_ROUTE,
    INGRESS,
    ROUTE,
    Resource,
    Workload,
    to_json,
)
from slipway.planning.observed import Observed
from slipway.planning.plan import MAX_WARNINGS, DesiredChild, Event, Plan
from slipway.serving import readiness, traffic_status
from slipway.serving.inference_service import ROLES, entry_name, is_true
from slipway.serving.model_server import ModelServer
from slipway.serving.routing import routes
from slipway.serving.routing.hosts import ServiceHosts
from slipway.serving.server_planner import SERVER_KINDS, ServerPlan
from slipway.serving.status import conditions
from slipway.serving.status.conditions import FALSE, MAX_MESSAGE, TRUE, ConditionValue
from slipway.serving.status.events import is_startup_progress, readiness_event, refused_edit_event
from slipway.serving.status.health import ComponentHealth, available_replicas
from slipway.serving.status.model_status import invalid_model_status, model_status
from slipway.serving.wanted_children import held_state, wanted_children

_NOT_PROTECTED = "AuthNotEnforced"
# Says which kind of route a workload is to keep, even if its spec is not valid.
KindOfRoute = Callable[[Workload, Observed], Resource | None]


class PlanBuilder:
    """Collects warnings during one pass. Each public method is one way in which the pass can end.

    Where a method takes `children`, an empty list deletes them all, and None leaves them as they are.
    """

    def __init__(
        self, workload: Workload, observed: Observed, kind_of_route: KindOfRoute = routes.kind_of_route
    ) -> None:
        self._kind_of_route = kind_of_route
        self._workload = workload
        self._observed = observed
        self.old = msgspec.convert(workload.status, ServiceStatus)
        # Whether the service no longer waits for a job. Status remembers it, since the job may be deleted.
        self.released = self.old.slipway.released
        self.warnings: list[Problem] = []
        self.asks_for_auth = False
        # A service keeps its hosts while it is stopped or private, so that no other can take them.
        self._hosts = ServiceHosts(workload).assigned

    @property
    def was_shut_down(self) -> bool:
        return conditions.find(self.old, "Ready").reason == _NOT_PROTECTED

    def idle(
        self, why: ConditionValue, children: Sequence[DesiredChild] | None, *, stopped: bool = False
    ) -> Plan:
        """The service is stopped, or waits for a job."""
        model = None if stopped else ModelStatus("InProgress", ModelStates("", "Pending"))
        return self._unready(why, self._bare_status(model), children, stopped=stopped)

    def stand_by(self, why: str) -> Plan:
        """Serving has been switched off in the operator, so the children are left alone."""
        return self._unready(ConditionValue("Unknown", "ComponentRemoved", why), self.old, None)

    def shut_down(self, problem: Problem) -> Plan:
        """The service asks for authentication and cannot be given it, so every child is deleted."""
        new = self._bare_status(invalid_model_status(problem))
        return self._unready(ConditionValue("False", _NOT_PROTECTED, str(problem)), new, [])

    def _bare_status(self, model: ModelStatus | None) -> ServiceStatus:
        # The runtime may ask for authentication, and the next pass must find it even if the spec is broken.
        return ServiceStatus(
            model_status=model,
            serving_runtime_name=self.old.serving_runtime_name,
            cluster_serving_runtime_name=self.old.cluster_serving_runtime_name,
        )

    def not_applied(self, problem: Problem) -> Plan:
        """The newest spec cannot be applied. What an earlier one started goes on serving."""
        why = ConditionValue("False", problem.reason, str(problem))
        before = self.old.slipway
        state = ServiceState(components=before.components, rollouts=before.rollouts, gateway=before.gateway)
        new = replace(self.old, slipway=state)
        children = self._existing_children()
        if new.address and children is not None and not self._has_public_address():
            # Its route is about to be deleted, so status must not go on naming it.
            inside = new.address.url
            components = {role: replace(each, url=inside) for role, each in new.components.items()}
            new = replace(new, url=inside, components=components)

        available: dict[str, int] = {}
        sleepers = set()
        for name, deployment in self._observed.children.get(DEPLOYMENT, {}).items():
            if (role := deployment.metadata.labels.component) in ROLES:
                available[role] = available.get(role, 0) + available_replicas(name, self._observed)
                slot = before.components.get(name, ComponentState())
                if slot.rests_at_zero and slot.was_ready:
                    sleepers.add(role)
        answers = "predictor" in available and all(available[role] for role in available.keys() - sleepers)
        if before.gateway and before.gateway.fronted:
            answers = answers and available_replicas(before.gateway.name, self._observed) > 0
        if not answers:
            new = replace(new, model_status=invalid_model_status(problem))
            return self._unready(why, new, children)

        new = replace(new, model_status=invalid_model_status(problem, available["predictor"]))
        why = why._replace(message=f"an earlier spec still answers, and the newest is not applied: {problem}")
        values = {f"{role.title()}Ready": TRUE for role in available}
        values["IngressReady"] = self._last_ingress_condition()
        values |= {"LatestDeploymentReady": why, "Stopped": FALSE}
        if before.gateway and before.gateway.fronted:
            values["GatewayReady"] = TRUE
        # The pods that still answer are protected as they were.
        if (auth := conditions.find(self.old, "AuthEnforced")).reason in ("Loopback", "NetworkPolicyOnly"):
            values["AuthEnforced"] = ConditionValue(auth.status, auth.reason, auth.message)
        return self._finish(new, values, children, why.message)

    def _has_public_address(self) -> bool:
        workload = self._workload
        observed = self._observed
        return bool(
            self._kind_of_route(workload, observed) or routes.public_domain(workload, observed.settings)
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
        wanted_route = self._kind_of_route(self._workload, self._observed)
        kinds = list(SERVER_KINDS)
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
        values |= {f"{role.title()}Ready": why for role in ROLES if role in self._workload.spec}
        values["Stopped"] = TRUE if stopped else FALSE
        return self._finish(new, values, children, why.message)

    def running(self, plan: ServerPlan, routing: routes.Routing) -> Plan:
        """The spec is valid. Ask for its children, and report how far they have come."""
        observed = self._observed
        server = plan.server
        health = {each.served.role: traffic_status.serving_health(each) for each in plan.components}
        values, latest = self._component_conditions(health, plan)
        unready_role = next((role for role in health if health[role].serving is not TRUE), "")
        obstacles = readiness.obstacles_in_front(plan)

        self.warnings += routing.warnings
        self._hosts = routing.host_labels or self._hosts
        values["IngressReady"] = self._ingress_condition(routing, unready_role)
        if unready_role and (address := self._earlier_address(server)):
            values = {"PredictorReady": TRUE, "IngressReady": self._last_ingress_condition()}
            if latest.reason in ("NotReady", "Deploying"):
                message = f"an earlier spec answers until the new {unready_role} is ready: {latest.message}"
                latest = ConditionValue("Unknown", "Deploying", message)
            url = address if routing.url == routing.cluster_url else routing.url
            routing = dataclasses.replace(routing, url=url, cluster_url=address)

        # The model's status describes the component that has crashed, or else the predictor.
        newest = [each.latest.health for each in plan.components]
        reported = next((each for each in newest if each.failure), newest[0])
        if len(plan.components[0].shares) > 1:
            ready_pods = sum(share.slot.health.ready_pods for share in plan.components[0].shares)
            is_asleep = reported.is_asleep and not ready_pods
            reported = dataclasses.replace(reported, ready_pods=ready_pods, is_asleep=is_asleep)
        # Nothing holds back the protection of a model.
        is_protected = plan.conditions.get("AuthEnforced", TRUE).status != "False"
        # Groups hold an edit back by themselves, since one that is lost must still be replaced.
        wants_freeze = is_true(self._workload, FREEZE) and not server.has_groups
        frozen = wants_freeze and health["predictor"].serving is TRUE and is_protected
        if frozen and latest is not TRUE:
            latest = ConditionValue(
                "Unknown", "AutoUpdateDisabled", f"changes wait until {FREEZE} is removed"
            )
            reported = dataclasses.replace(reported, latest=TRUE)

        message = readiness.ready_message(health)
        # A model that does not start says more than a gateway that starts beside it.
        causes = (
            (*values.values(), *obstacles)
            if unready_role and is_protected
            else (*obstacles, *values.values())
        )
        if not_true := [value for value in (*causes, latest) if value is not TRUE]:
            message = not_true[0].message
        elif update := readiness.update_available(plan.slots):
            latest = update
            message = update.message if message == "ready" else message
        values |= {"LatestDeploymentReady": latest, "Stopped": FALSE, **plan.conditions}

        # A named canary has a model status of its own, which has no room for the container or the error.
        has_named_canaries = any(served.canaries for served in server.components)
        failures = (each.failure for each in (reported, *(slot.health for slot in plan.slots)))
        failure = next(filter(None, failures), None) if has_named_canaries else reported.failure
        state = held_state(plan, self.old.slipway) if frozen else _state_of(plan)
        new = ServiceStatus(
            url=routing.url,
            address=Link(routing.cluster_url),
            components=self._component_statuses(plan, routing, health),
            canary_statuses=tuple(
                status
                for each in plan.components
                for status in traffic_status.canary_statuses(each, is_fronted=plan.is_fronted(each))
            ),
            serving_runtime_name="" if server.has_cluster_runtime else server.runtime_name,
            cluster_serving_runtime_name=server.runtime_name if server.has_cluster_runtime else "",
            model_status=model_status(self.old, reported, observed.refusal),
            slipway=replace(
                state,
                failed_container=failure.container if failure else "",
                error=failure.error if failure else "",
            ),
        )
        children = wanted_children(
            plan, routing, state, observed, is_serving=not unready_role and is_protected, frozen=frozen
        )
        deciding = [] if unready_role and is_protected else obstacles
        finished = self._finish(new, values, children, message, deciding)
        return dataclasses.replace(finished, wake_at=plan.wake_at)

    def _component_statuses(
        self, plan: ServerPlan, routing: routes.Routing, health: Mapping[str, ComponentHealth]
    ) -> dict[str, RoleStatus]:
        statuses = {}
        for component in plan.components:
            role = component.served.role
            if health[role].serving is TRUE or role in self.old.components:
                url = routing.component_urls[role]
                is_fronted = plan.is_fronted(component)
                statuses[role] = traffic_status.component_status(component, url, is_fronted=is_fronted)
        return statuses

    def _earlier_address(self, server: ModelServer) -> str:
        """The address of a predictor that still answers, though the newest spec sends requests elsewhere.

        That is so after a transformer is added or the predictor is renamed. Otherwise this is empty.
        """
        name = entry_name(self._workload)
        if not self.old.address or name == server.entry.service_name or not name.endswith("-predictor"):
            return ""
        return self.old.address.url if available_replicas(name, self._observed) else ""

    def _component_conditions(
        self, health: Mapping[str, ComponentHealth], plan: ServerPlan
    ) -> tuple[dict[str, ConditionValue], ConditionValue]:
        """Return each component's condition by its type, and the value of LatestDeploymentReady."""
        values = {f"{role.title()}Ready": health[role].serving for role in health}
        if refusal := self._observed.refusal:
            refused = ConditionValue("False", "ReconcileFailed", refusal.message)
            values |= {key: refused for key, value in values.items() if value is not TRUE}
            return values, refused
        return values, next((value for value in readiness.progress(plan) if value is not TRUE), TRUE)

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

    def _finish(
        self,
        new: ServiceStatus,
        values: Mapping[str, ConditionValue],
        children: Sequence[DesiredChild] | None,
        message: str,
        also_deciding: Sequence[ConditionValue] = (),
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
            conditions=conditions.with_ready(old, values, self._observed.now, also_deciding),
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
        if event := readiness_event(self._workload.kind, metadata.name, old, new):
            events.append(event)
        if event := refused_edit_event(old, new):
            events.append(event)
        return Plan(to_json(new), children, events, routine=is_startup_progress(old, new) and not events)


def _state_of(plan: ServerPlan) -> ServiceState:
    return ServiceState(
        components={slot.name: slot.state for slot in plan.slots},
        rollouts={each.served.name: each.rollout for each in plan.components if each.rollout},
        gateway=plan.gateway,
    )
