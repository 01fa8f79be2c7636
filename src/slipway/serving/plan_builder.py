"""Turns what the serving planner has found into a plan: the status, the events and the children."""

import dataclasses
from collections.abc import Mapping, Sequence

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
from slipway.errors import Problem
from slipway.kube.objects import AUTOSCALER, DEPLOYMENT, ROUTE, SERVICE, Workload, to_json
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import MAX_WARNINGS, DesiredChild, Event, Plan
from slipway.serving.deployment import port_change
from slipway.serving.deployment.children import ComponentChildren
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.inference_service import ROLES, InferenceService, is_true
from slipway.serving.routing import routes
from slipway.serving.routing.hosts import ServiceHosts
from slipway.serving.status import conditions
from slipway.serving.status.health import TRUE, ConditionValue, assess, available_replicas


class PlanBuilder:
    """Collects warnings during one pass, and ends it with a plan."""

    def __init__(self, workload: Workload, observed: Observed) -> None:
        self._workload = workload
        self._observed = observed
        self.old = msgspec.convert(workload.status, ServiceStatus)
        self.released = self.old.slipway.released
        self.warnings: list[Problem] = []
        # A service keeps its hosts while it is stopped or private, so that no other can take them.
        self._hosts = ServiceHosts(workload).assigned

    def idle(
        self, why: ConditionValue, children: Sequence[DesiredChild] | None, *, stopped: bool = False
    ) -> Plan:
        model = None if stopped else ModelStatus("InProgress", ModelStates("", "Pending"))
        return self._unready(why, ServiceStatus(model_status=model), children, stopped)

    def unwatched(self, why: str) -> Plan:
        return self._unready(ConditionValue("Unknown", "ComponentRemoved", why), self.old, None, False)

    def shut_down(self, problem: Problem) -> Plan:
        # The runtime may be the cause, and the next pass must find it even if the spec is broken.
        new = ServiceStatus(
            model_status=conditions.invalid_model_status(problem),
            serving_runtime_name=self.old.serving_runtime_name,
            cluster_serving_runtime_name=self.old.cluster_serving_runtime_name,
        )
        return self._unready(ConditionValue("False", problem.reason, str(problem)), new, [], False)

    def not_applied(self, problem: Problem) -> Plan:
        """The newest spec cannot be carried out. What an earlier one started goes on serving."""
        why = ConditionValue("False", problem.reason, str(problem))
        new = replace(self.old, slipway=ServiceState(components=self.old.slipway.components))
        children = self._existing_children()
        if new.address and children is not None and not self._has_public_address():
            inside = new.address.url
            new = replace(new, url=inside, components={role: Link(inside) for role in new.components})

        available: dict[str, int] = {}
        for name in self._observed.children.get(DEPLOYMENT, ()):
            if (role := name.rpartition("-")[2]) in ROLES:
                available[role] = available.get(role, 0) + available_replicas(name, self._observed)
        if "predictor" not in available or not all(available.values()):
            new = replace(new, model_status=conditions.invalid_model_status(problem))
            return self._unready(why, new, children, False)

        new = replace(new, model_status=conditions.invalid_model_status(problem, available["predictor"]))
        why = why._replace(message=f"an earlier spec still answers, and the newest is not applied: {problem}")
        values = {f"{role.title()}Ready": TRUE for role in available}
        values["IngressReady"] = self._last_ingress_condition()
        values |= {"LatestDeploymentReady": why, "Stopped": ConditionValue("False")}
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
        """All stay as they are, but a route that is no longer wanted must close whatever the spec says."""
        if not self._observed.backend.has_control_plane:
            return None
        wanted_route = routes.kind_of_route(self._workload, self._observed)
        kinds = [SERVICE, DEPLOYMENT, AUTOSCALER]
        if wanted_route:
            kinds += (each for each in routes.KINDS if each != ROUTE or wanted_route == ROUTE)
        return [DesiredChild(kind, name) for kind in kinds for name in self._observed.children.get(kind, ())]

    def _unready(
        self, why: ConditionValue, new: ServiceStatus, children: Sequence[DesiredChild] | None, stopped: bool
    ) -> Plan:
        kinds = [
            "PredictorReady",
            *["TransformerReady"] * ("transformer" in self._workload.spec),
            "IngressReady",
        ]
        values = dict.fromkeys([*kinds, "LatestDeploymentReady"], why) | {
            "Stopped": ConditionValue(str(stopped))
        }
        return self._finish(new, values, children, why.message)

    def running(
        self,
        service: InferenceService,
        components: Sequence[ComponentChildren],
        addresses: Mapping[str, Address],
    ) -> Plan:
        observed = self._observed
        health = {each.pod.component.role: assess(each.goal, observed) for each in components}
        values = {f"{role.title()}Ready": each.serving for role, each in health.items()}
        latest = next((each.latest for each in health.values() if each.latest is not TRUE), TRUE)
        if observed.refusal:
            latest = ConditionValue("False", "ReconcileFailed", observed.refusal.message)
            values = {kind: each if each is TRUE else latest for kind, each in values.items()}
        waiting = next((kind for kind, each in values.items() if each is not TRUE), "")
        routing = routes.route(service, components, observed, addresses)
        self.warnings += routing.warnings
        self._hosts = routing.labels or self._hosts
        values["IngressReady"] = self._ingress_condition(routing, waiting)

        frozen = is_true(self._workload, FREEZE) and health["predictor"].serving is TRUE
        blamed = next((each for each in health.values() if each.failure), health["predictor"])
        if frozen and latest is not TRUE:
            latest = ConditionValue(
                "Unknown", "AutoUpdateDisabled", f"changes wait until {FREEZE} is removed"
            )
            blamed = dataclasses.replace(blamed, latest=TRUE)
        runtime = components[0].pod.runtime
        new = ServiceStatus(
            url=routing.url,
            address=Link(routing.inside),
            components={
                role: Link(url)
                for role, url in routing.components.items()
                if health[role].serving is TRUE or role in self.old.components
            },
            serving_runtime_name=runtime.name if runtime and runtime.namespaced else "",
            cluster_serving_runtime_name=runtime.name if runtime and not runtime.namespaced else "",
            model_status=conditions.model_status(self.old, blamed, observed.refusal),
            slipway=ServiceState(
                failed_container=blamed.failure.container if blamed.failure else "",
                components=self._states(components, frozen),
            ),
        )
        message = next((each.message for each in (*values.values(), latest) if each is not TRUE), "ready")
        outdated = [each.deployment.name for each in components if each.change is TemplateChange.UPGRADE]
        if outdated and all(each is TRUE for each in (*values.values(), latest)):
            message = (
                "ready, with pods as they were before Slipway or its settings changed; to renew them,"
                f" run `kubectl rollout restart deployment {' '.join(outdated)}`"
            )
            latest = ConditionValue("True", "UpdateAvailable", message)
        values |= {"LatestDeploymentReady": latest, "Stopped": ConditionValue("False")}
        plan = self._finish(new, values, self._children(components, routing, bool(waiting), frozen), message)
        changes = filter(None, (each.state.port_change for each in components))
        moments = [blamed.expires_at, *(port_change.next_moment(each, observed.now) for each in changes)]
        return dataclasses.replace(plan, wake_at=min(filter(None, moments), default=None))

    def _states(self, components: Sequence[ComponentChildren], frozen: bool) -> dict[str, ComponentState]:
        states = {each.deployment.name: each.state for each in components}
        if frozen:
            # An edit that is held back must still read as an edit once it is let through.
            for name in (each.deployment.name for each in components if each.change is TemplateChange.EDIT):
                states[name] = self.old.slipway.components.get(name, ComponentState())
        return states

    def _exists(self, wanted: DesiredChild) -> bool:
        return wanted.name in self._observed.children.get(wanted.resource, ())

    def _ingress_condition(self, routing: routes.Routing, waiting: str) -> ConditionValue:
        absent = next((each for each in routing.children if not self._exists(each)), None)
        not_yet = ConditionValue("False", f"{waiting.removesuffix('Ready')} ingress not created")
        # A way in that was waiting does not read as open before anything is behind it, even with no route.
        if waiting and (absent or conditions.find(self.old, "IngressReady").reason == not_yet.reason):
            return not_yet
        if absent is None:
            return ConditionValue("False", "RouteNotAccepted", routing.obstacle) if routing.obstacle else TRUE
        if self._observed.refusal:
            return ConditionValue("False", "ReconcileFailed", self._observed.refusal.message)
        return ConditionValue("Unknown", "Deploying", f"creating the {absent.resource.kind}")

    def _children(
        self, components: Sequence[ComponentChildren], routing: routes.Routing, waiting: bool, frozen: bool
    ) -> list[DesiredChild]:
        observed = self._observed
        wanted = [*(each.service for each in components), *(each.deployment for each in components)]
        wanted += filter(None, (each.autoscaler for each in components if observed.backend.has_control_plane))
        if waiting and not observed.is_preview:
            # A way in is opened, or moved, only once there is something behind it. One that is open stays.
            wanted += (each._replace(build=None) for each in routing.children)
        else:
            wanted += routing.children
        # A component that has been renamed goes on serving until its successor does.
        spared = (SERVICE, DEPLOYMENT, AUTOSCALER) if waiting or frozen else ()
        listed = {(each.resource, each.name) for each in wanted}
        wanted += (
            DesiredChild(kind, name)
            for kind in spared
            for name in observed.children.get(kind, ())
            if (kind, name) not in listed
        )
        return [each._replace(build=None) if frozen and self._exists(each) else each for each in wanted]

    def _finish(
        self,
        new: ServiceStatus,
        values: Mapping[str, ConditionValue],
        children: Sequence[DesiredChild] | None,
        message: str,
    ) -> Plan:
        old = self.old
        name = self._workload.metadata.name
        message = conditions.shortened(message)
        warnings = {conditions.shortened(str(each)): each.reason for each in self.warnings[:MAX_WARNINGS]}
        new = replace(
            new,
            observed_generation=self._workload.metadata.generation,
            deployment_mode="Standard",
            conditions=conditions.with_ready(old, values, self._observed.now),
            slipway=replace(
                new.slipway,
                message=message,
                released=self.released,
                hosts=self._hosts,
                warnings=tuple(warnings),
            ),
        )
        events = [
            Event(reason, text, warning=True)
            for text, reason in warnings.items()
            if text not in old.slipway.warnings
        ]
        was = conditions.find(old, "Ready")
        ready = conditions.find(new, "Ready")
        if ready.status == "True" and was.status != "True":
            events.append(Event("InferenceServiceReady", f"InferenceService {name} is ready"))
        elif ready.status != "True" and was.status == "True":
            events.append(
                Event(
                    "InferenceServiceNotReady",
                    f"InferenceService {name} is no longer ready: {message}",
                    warning=True,
                )
            )
        elif ready.status == "False" and ready.reason not in (was.reason, "NotReady", "Stopped"):
            events.append(Event(ready.reason, message, warning=True))
        latest = conditions.find(new, "LatestDeploymentReady")
        is_refused = new.model_status and new.model_status.transition_status == "InvalidSpec"
        if ready.status == "True" and is_refused and message != old.slipway.message:
            events.append(Event(latest.reason, message, warning=True))
        starting = (
            {was.reason, ready.reason} <= {"Deploying", "NotReady"}
            and old.observed_generation == new.observed_generation
            and old.slipway == replace(new.slipway, message=old.slipway.message)
        )
        return Plan(to_json(new), children, events, routine=starting and not events)
