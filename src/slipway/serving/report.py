"""Turns what the serving planner has found into a plan: the status, the events and the children."""

import dataclasses
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from slipway.api.kserve import (
    FREEZE,
    ComponentLedger,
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
from slipway.serving import port_change, routing, status
from slipway.serving.children import Rendered
from slipway.serving.health import TRUE, Verdict, assess, available_replicas
from slipway.serving.hosts import Claimant
from slipway.serving.inference_service import ROLES, InferenceService, is_true
from slipway.serving.revisions import TemplateChange


class Report:
    """Collects warnings during one pass, and ends it with a plan."""

    def __init__(self, workload: Workload, observed: Observed) -> None:
        self._workload = workload
        self._observed = observed
        self.old = msgspec.convert(workload.status, ServiceStatus)
        self.released = self.old.slipway.released
        self.warnings: list[Problem] = []
        # A service keeps its hosts while it is stopped or private, so that no other can take them.
        self._hosts = Claimant(workload).held

    def idle(self, why: Verdict, children: Sequence[DesiredChild] | None, *, stopped: bool = False) -> Plan:
        model = None if stopped else ModelStatus("InProgress", ModelStates("", "Pending"))
        return self._unready(why, ServiceStatus(model_status=model), children, stopped)

    def unwatched(self, why: str) -> Plan:
        return self._unready(Verdict("Unknown", "ComponentRemoved", why), self.old, None, False)

    def shut_down(self, problem: Problem) -> Plan:
        # The runtime may be the cause, and the next pass must find it even if the spec is broken.
        new = ServiceStatus(
            model_status=status.invalid_model_status(problem),
            serving_runtime_name=self.old.serving_runtime_name,
            cluster_serving_runtime_name=self.old.cluster_serving_runtime_name,
        )
        return self._unready(Verdict("False", problem.reason, str(problem)), new, [], False)

    def not_applied(self, problem: Problem) -> Plan:
        """The newest spec cannot be carried out. What an earlier one started goes on serving."""
        why = Verdict("False", problem.reason, str(problem))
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
            new = replace(new, model_status=status.invalid_model_status(problem))
            return self._unready(why, new, children, False)

        new = replace(new, model_status=status.invalid_model_status(problem, available["predictor"]))
        why = why._replace(message=f"an earlier spec still answers, and the newest is not applied: {problem}")
        verdicts = {f"{role.title()}Ready": TRUE for role in available}
        verdicts["IngressReady"] = self._last_way_in_verdict()
        verdicts |= {"LatestDeploymentReady": why, "Stopped": Verdict("False")}
        return self._finish(new, verdicts, children, why.message)

    def _has_public_address(self) -> bool:
        workload = self._workload
        observed = self._observed
        return bool(
            routing.kind_of_route(workload, observed) or routing.public_domain(workload, observed.settings)
        )

    def _last_way_in_verdict(self) -> Verdict:
        before = status.find(self.old, "IngressReady")
        if before.reason == "RouteNotAccepted" and self._has_public_address():
            return Verdict(before.status, before.reason, before.message)
        return TRUE

    def _existing_children(self) -> list[DesiredChild] | None:
        """All stay as they are, but a route that is no longer wanted must close whatever the spec says."""
        if not self._observed.backend.has_control_plane:
            return None
        wanted_route = routing.kind_of_route(self._workload, self._observed)
        kinds = [SERVICE, DEPLOYMENT, AUTOSCALER]
        if wanted_route:
            kinds += (each for each in routing.KINDS if each != ROUTE or wanted_route == ROUTE)
        return [DesiredChild(kind, name) for kind in kinds for name in self._observed.children.get(kind, ())]

    def _unready(
        self, why: Verdict, new: ServiceStatus, children: Sequence[DesiredChild] | None, stopped: bool
    ) -> Plan:
        kinds = [
            "PredictorReady",
            *["TransformerReady"] * ("transformer" in self._workload.spec),
            "IngressReady",
        ]
        verdicts = dict.fromkeys([*kinds, "LatestDeploymentReady"], why) | {"Stopped": Verdict(str(stopped))}
        return self._finish(new, verdicts, children, why.message)

    def running(
        self, service: InferenceService, components: Sequence[Rendered], addresses: Mapping[str, Address]
    ) -> Plan:
        observed = self._observed
        health = {each.blueprint.component.role: assess(each.goal, observed) for each in components}
        verdicts = {f"{role.title()}Ready": each.serving for role, each in health.items()}
        latest = next((each.latest for each in health.values() if each.latest is not TRUE), TRUE)
        if observed.refusal:
            latest = Verdict("False", "ReconcileFailed", observed.refusal.message)
            verdicts = {kind: each if each is TRUE else latest for kind, each in verdicts.items()}
        waiting = next((kind for kind, each in verdicts.items() if each is not TRUE), "")
        way_in = routing.route(service, components, observed, addresses)
        self.warnings += way_in.warnings
        self._hosts = way_in.labels or self._hosts
        verdicts["IngressReady"] = self._way_in_verdict(way_in, waiting)

        frozen = is_true(self._workload, FREEZE) and health["predictor"].serving is TRUE
        blamed = next((each for each in health.values() if each.failure), health["predictor"])
        if frozen and latest is not TRUE:
            latest = Verdict("Unknown", "AutoUpdateDisabled", f"changes wait until {FREEZE} is removed")
            blamed = dataclasses.replace(blamed, latest=TRUE)
        runtime = components[0].blueprint.runtime
        new = ServiceStatus(
            url=way_in.url,
            address=Link(way_in.inside),
            components={
                role: Link(url)
                for role, url in way_in.components.items()
                if health[role].serving is TRUE or role in self.old.components
            },
            serving_runtime_name=runtime.name if runtime and runtime.namespaced else "",
            cluster_serving_runtime_name=runtime.name if runtime and not runtime.namespaced else "",
            model_status=status.model_status(self.old, blamed, observed.refusal),
            slipway=ServiceState(
                failed_container=blamed.failure.container if blamed.failure else "",
                components=self._ledgers(components, frozen),
            ),
        )
        message = next((each.message for each in (*verdicts.values(), latest) if each is not TRUE), "ready")
        outdated = [each.deployment.name for each in components if each.change is TemplateChange.UPGRADE]
        if outdated and all(each is TRUE for each in (*verdicts.values(), latest)):
            message = (
                "ready, with pods as they were before Slipway or its settings changed; to renew them,"
                f" run `kubectl rollout restart deployment {' '.join(outdated)}`"
            )
            latest = Verdict("True", "UpdateAvailable", message)
        verdicts |= {"LatestDeploymentReady": latest, "Stopped": Verdict("False")}
        plan = self._finish(new, verdicts, self._children(components, way_in, bool(waiting), frozen), message)
        changes = filter(None, (each.ledger.port_change for each in components))
        moments = [blamed.expires_at, *(port_change.next_moment(each, observed.now) for each in changes)]
        return dataclasses.replace(plan, wake_at=min(filter(None, moments), default=None))

    def _ledgers(self, components: Sequence[Rendered], frozen: bool) -> dict[str, ComponentLedger]:
        ledgers = {each.deployment.name: each.ledger for each in components}
        if frozen:
            # An edit that is held back must still read as an edit once it is let through.
            for name in (each.deployment.name for each in components if each.change is TemplateChange.EDIT):
                ledgers[name] = self.old.slipway.components.get(name, ComponentLedger())
        return ledgers

    def _exists(self, wanted: DesiredChild) -> bool:
        return wanted.name in self._observed.children.get(wanted.resource, ())

    def _way_in_verdict(self, way_in: routing.Routing, waiting: str) -> Verdict:
        absent = next((each for each in way_in.children if not self._exists(each)), None)
        not_yet = Verdict("False", f"{waiting.removesuffix('Ready')} ingress not created")
        # A way in that was waiting does not read as open before anything is behind it, even with no route.
        if waiting and (absent or status.find(self.old, "IngressReady").reason == not_yet.reason):
            return not_yet
        if absent is None:
            return Verdict("False", "RouteNotAccepted", way_in.obstacle) if way_in.obstacle else TRUE
        if self._observed.refusal:
            return Verdict("False", "ReconcileFailed", self._observed.refusal.message)
        return Verdict("Unknown", "Deploying", f"creating the {absent.resource.kind}")

    def _children(
        self, components: Sequence[Rendered], way_in: routing.Routing, waiting: bool, frozen: bool
    ) -> list[DesiredChild]:
        observed = self._observed
        wanted = [*(each.service for each in components), *(each.deployment for each in components)]
        wanted += filter(None, (each.autoscaler for each in components if observed.backend.has_control_plane))
        if waiting and not observed.is_preview:
            # A way in is opened, or moved, only once there is something behind it. One that is open stays.
            wanted += (each._replace(build=None) for each in way_in.children)
        else:
            wanted += way_in.children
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
        verdicts: Mapping[str, Verdict],
        children: Sequence[DesiredChild] | None,
        message: str,
    ) -> Plan:
        old = self.old
        name = self._workload.metadata.name
        message = status.shortened(message)
        warnings = {status.shortened(str(each)): each.reason for each in self.warnings[:MAX_WARNINGS]}
        new = replace(
            new,
            observed_generation=self._workload.metadata.generation,
            deployment_mode="Standard",
            conditions=status.conditions(old, verdicts, self._observed.now),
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
        was = status.find(old, "Ready")
        ready = status.find(new, "Ready")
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
        latest = status.find(new, "LatestDeploymentReady")
        is_refused = new.model_status and new.model_status.transition_status == "InvalidSpec"
        if ready.status == "True" and is_refused and message != old.slipway.message:
            events.append(Event(latest.reason, message, warning=True))
        starting = (
            {was.reason, ready.reason} <= {"Deploying", "NotReady"}
            and old.observed_generation == new.observed_generation
            and old.slipway == replace(new.slipway, message=old.slipway.message)
        )
        return Plan(to_json(new), children, events, routine=starting and not events)
