"""The serving planner: from an InferenceService and what is around it, to its children and status."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as amend

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import predecessor
from slipway.api.objects import Workload, to_json
from slipway.api.plan import Address, Event, Observed, Plan, Wanted
from slipway.api.problems import BlockedError, Problem
from slipway.api.services import (
    KSERVE,
    Link,
    ModelStates,
    ModelStatus,
    ServiceLedger,
    ServiceStatus,
    service_spec_schema,
)
from slipway.api.validate import validate
from slipway.serving import laptop, pods, routing, status
from slipway.serving.checks import check_service
from slipway.serving.children import Rendered, render
from slipway.serving.health import TRUE, Verdict, assess
from slipway.serving.service import AUTH, Service, is_true, wants_auth

STOP = f"{KSERVE}stop"
NO_AUTH = Problem(
    ("metadata", "annotations", AUTH),
    "Slipway cannot check callers' tokens, and will not serve this model open",
    "put an authenticating proxy in front of it yourself, and remove this",
    reason="AuthNotEnforced",
)
MODELMESH = Problem(
    ("metadata", "annotations", f"{KSERVE}deploymentMode"),
    "leaves the service to ModelMesh",
    "write Standard",
)
_MOST_WARNINGS = 20


def for_modelmesh(workload: Workload) -> bool:
    return workload.metadata.annotations.get(f"{KSERVE}deploymentMode") == "ModelMesh"


def blueprints(service: Service, observed: Observed) -> tuple[list[pods.Blueprint], dict[str, Address]]:
    """The predictor's, then any transformer's; and, locally, where each answers."""
    built: list[pods.Blueprint] = []
    addresses: dict[str, Address] = {}
    for component in service.components:
        built.append(blueprint := pods.build(service, component, observed))
        if component.role == "transformer":
            host = addresses.get("predictor") or f"{service.predictor.name}.{service.namespace}"
            pods.point_at_predictor(blueprint, service, str(host))
        if observed.settings.local:
            addresses[component.role] = laptop.localize(blueprint, observed.peers)
    return built, addresses


def plan(workload: Workload, observed: Observed) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    report = _Report(workload, observed)
    # These two come before anything that could fail, since they must take effect on a broken spec too.
    if is_true(workload, STOP):
        return report.idle(Verdict("False", "Stopped", f"stopped by the annotation {STOP}"), [], stopped=True)
    if wants_auth(workload):
        return report.invalid(NO_AUTH, [])
    # The CRD leaves some fields unchecked, to stay small.
    for problem in validate(workload.spec, service_spec_schema()).problems:
        return report.invalid(
            amend(problem, path=("spec", *problem.path), reason="InvalidPredictorSpec"), None
        )
    service = Service.read(workload)
    for problem in check_service(service):
        if not problem.warning:
            return report.invalid(amend(problem, reason="InvalidPredictorSpec"), None)
        report.warnings.append(problem)
    if not report.released:
        if awaited := observed.awaited(workload):
            return report.idle(Verdict("Unknown", "WaitingForJob", awaited), None)
        report.released = True
        if predecessor(workload.metadata.annotations) and observed.around.complete:
            # Stored before anything else is looked up, since a job's time to live may be zero.
            starting = report.idle(Verdict("Unknown", "Deploying", "its job has succeeded"), None)
            return amend(starting, wake_at=observed.now)
    try:
        built, addresses = blueprints(service, observed)
    except BlockedError as error:
        return report.invalid(error.problem, None)
    report.warnings += (warning for each in built for warning in each.warnings)
    return report.running(service, [render(service, each) for each in built], addresses)


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    return _Report(workload, observed).unwatched(why)


class _Report:
    def __init__(self, workload: Workload, observed: Observed) -> None:
        self._workload, self._observed = workload, observed
        self._old = msgspec.convert(workload.status, ServiceStatus)
        self.released = self._old.slipway.released
        self.warnings: list[Problem] = []

    def idle(self, why: Verdict, children: Sequence[Wanted] | None, *, stopped: bool = False) -> Plan:
        model = None if stopped else ModelStatus("InProgress", ModelStates("", "Pending"))
        return self._unready(why, ServiceStatus(model_status=model), children, stopped)

    def unwatched(self, why: str) -> Plan:
        return self._unready(Verdict("Unknown", "ComponentRemoved", why), self._old, None, False)

    def invalid(self, problem: Problem, children: Sequence[Wanted] | None) -> Plan:
        """With no list of children, what an earlier spec started goes on serving."""
        known = problem if problem is not NO_AUTH else amend(problem, reason="InvalidPredictorSpec")
        new = replace(
            self._old if children is None else ServiceStatus(),
            model_status=status.invalid_model_status(known),
        )
        return self._unready(Verdict("False", problem.reason, str(problem)), new, children, False)

    def _unready(
        self, why: Verdict, new: ServiceStatus, children: Sequence[Wanted] | None, stopped: bool
    ) -> Plan:
        kinds = [
            "PredictorReady",
            *["TransformerReady"] * ("transformer" in self._workload.spec),
            "IngressReady",
        ]
        verdicts = dict.fromkeys([*kinds, "LatestDeploymentReady"], why) | {"Stopped": Verdict(str(stopped))}
        return self._finish(new, verdicts, children, why.message)

    def running(
        self, service: Service, components: Sequence[Rendered], addresses: Mapping[str, Address]
    ) -> Plan:
        observed, settings = self._observed, self._observed.settings
        health = {each.blueprint.component.role: assess(each, observed) for each in components}
        verdicts = {f"{role.title()}Ready": each.serving for role, each in health.items()}
        latest = next((each.latest for each in health.values() if each.latest is not TRUE), TRUE)
        if observed.refusal:
            latest = Verdict("False", "ReconcileFailed", observed.refusal)
            verdicts = {kind: each if each is TRUE else latest for kind, each in verdicts.items()}
        waiting = next((kind for kind, each in verdicts.items() if each is not TRUE), "")

        children = [*(each.service for each in components), *(each.deployment for each in components)]
        if settings.local:
            links = {role: Link(f"http://{address}") for role, address in addresses.items()}
            inside = links[service.entry.role].url
            way_in = routing.Routing(inside)
        else:
            links = {
                each.role: Link(routing.public_url(service, each.name, settings))
                for each in service.components
            }
            inside = routing.cluster_url(service, service.entry.name, settings)
            way_in = routing.route(service, components, observed)
            children += filter(None, (each.autoscaler for each in components))
        self.warnings += way_in.warnings
        # A way in is opened once there is something behind it, and then stays through bad spells.
        opened = [
            each
            for each in way_in.children
            if not waiting
            or not observed.around.complete
            or each.name in observed.children.get(each.resource, ())
        ]
        absent = next(
            (each for each in way_in.children if each.name not in observed.children.get(each.resource, ())),
            None,
        )
        if absent and waiting:
            verdicts["IngressReady"] = Verdict(
                "False", f"{waiting.removesuffix('Ready')} ingress not created"
            )
        elif absent:
            verdicts["IngressReady"] = (
                latest
                if observed.refusal
                else Verdict("Unknown", "Deploying", f"creating the {absent.resource.kind}")
            )
        else:
            verdicts["IngressReady"] = (
                Verdict("False", "RouteNotAccepted", way_in.obstacle) if way_in.obstacle else TRUE
            )

        runtime = components[0].blueprint.runtime
        blamed = next((each for each in health.values() if each.failure), health["predictor"])
        new = ServiceStatus(
            url=way_in.url,
            address=Link(inside),
            components={
                role: link
                for role, link in links.items()
                if health[role].serving is TRUE or role in self._old.components
            },
            serving_runtime_name=runtime.name if runtime and runtime.namespaced else "",
            cluster_serving_runtime_name=runtime.name if runtime and not runtime.namespaced else "",
            model_status=status.model_status(self._old, blamed),
            slipway=ServiceLedger(failed_container=blamed.failure.container if blamed.failure else ""),
        )
        frozen = is_true(self._workload, f"{KSERVE}disable-auto-update") and not waiting and not absent
        if frozen and latest is not TRUE:
            latest = Verdict(
                "Unknown", "AutoUpdateDisabled", f"changes wait until {KSERVE}disable-auto-update is removed"
            )
            new = replace(new, model_status=self._old.model_status)
        message = next((each.message for each in (*verdicts.values(), latest) if each is not TRUE), "ready")
        verdicts |= {"LatestDeploymentReady": latest, "Stopped": Verdict("False")}
        return self._finish(new, verdicts, None if frozen else [*children, *opened], message)

    def _finish(
        self,
        new: ServiceStatus,
        verdicts: Mapping[str, Verdict],
        children: Sequence[Wanted] | None,
        message: str,
    ) -> Plan:
        old, name = self._old, self._workload.metadata.name
        warnings = {str(each): each.reason for each in self.warnings[:_MOST_WARNINGS]}
        new = replace(
            new,
            observed_generation=self._workload.metadata.generation,
            deployment_mode="Standard",
            conditions=status.conditions(old, verdicts, self._observed.now),
            slipway=replace(new.slipway, message=message, released=self.released, warnings=tuple(warnings)),
        )
        events = [
            Event(reason, text, warning=True)
            for text, reason in warnings.items()
            if text not in old.slipway.warnings
        ]
        was, ready = status.find(old, "Ready"), status.find(new, "Ready")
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
        return Plan(to_json(new), children, events)
