"""The serving planner: from a workload and what is observed, to its children and status."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from slipway.api.annotations import predecessor
from slipway.api.kserve import KSERVE, STOP, ServiceStatus
from slipway.api.kserve_schemas import service_spec_schema
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import DEPLOYMENT, Workload, without_nulls
from slipway.kube.validate import validate
from slipway.planning.observed import Lookup, Observed
from slipway.planning.plan import Plan
from slipway.serving.checks.service import check_service
from slipway.serving.gateway.children import with_remedy
from slipway.serving.guard.enforcement import is_exposed
from slipway.serving.inference_service import InferenceService, is_true
from slipway.serving.model_server import ModelServer
from slipway.serving.plan_builder import KindOfRoute, PlanBuilder
from slipway.serving.routing.routes import Routing, kind_of_route, route
from slipway.serving.server_planner import ServerPlan, plan_server
from slipway.serving.status.conditions import ConditionValue
from slipway.serving.translation import translate, wants_auth

MODELMESH = Problem(
    ("metadata", "annotations", f"{KSERVE}deploymentMode"),
    "leaves the service to ModelMesh",
    "write Standard",
)


class ServingTranslation(NamedTuple):
    """What differs between the kinds that serve a model."""

    # The faults of the spec by itself. Any that is no warning keeps it from being applied.
    check: Callable[[Workload], list[Problem]]
    # It may raise BlockedError, and adds its warnings to the list.
    read: Callable[[Workload, Observed, list[Problem]], ModelServer]
    # It must give an answer even for a spec that is not valid.
    wants_auth: Callable[[Workload, Lookup], bool]
    route: Callable[[ServerPlan, Observed], Routing]
    kind_of_route: KindOfRoute = kind_of_route


def _check_inference_service(workload: Workload) -> list[Problem]:
    # The CRD leaves some fields unchecked, to stay small.
    if problems := validate(workload.spec, service_spec_schema()).problems:
        first = problems[0]
        return [Problem(("spec", *first.path), first.cause, first.remedy)]
    return list(check_service(InferenceService.read(workload)))


def _read_inference_service(workload: Workload, observed: Observed, warnings: list[Problem]) -> ModelServer:
    return translate(InferenceService.read(workload), observed, warnings)


INFERENCE_SERVICES = ServingTranslation(_check_inference_service, _read_inference_service, wants_auth, route)


def for_modelmesh(workload: Workload) -> bool:
    """Whether the service is ModelMesh's, and so not ours.

    The mode in status outranks the annotation, so that no edit can orphan what we have started.
    """
    annotated = workload.metadata.annotations.get(f"{KSERVE}deploymentMode")
    mode = workload.status.get("deploymentMode") or annotated
    return mode == "ModelMesh"


def plan(
    workload: Workload, observed: Observed, translation: ServingTranslation = INFERENCE_SERVICES
) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    workload = replace(workload, spec=without_nulls(workload.spec))
    observed = dataclasses.replace(observed, refusal=with_remedy(observed.refusal))
    builder = PlanBuilder(workload, observed, translation.kind_of_route)
    # This comes before anything that could fail, since it must take effect on a broken spec too.
    if is_true(workload, STOP):
        return builder.idle(
            ConditionValue("False", "Stopped", f"stopped by the annotation {STOP}"), [], stopped=True
        )
    try:
        return _plan_running(workload, observed, builder, translation)
    except BlockedError as error:
        problem = error.problem
        # Old pods go on serving under a broken spec, but not open ones once authentication is asked for.
        is_open = is_exposed(observed)
        was_shut_down = builder.was_shut_down and not observed.children.get(DEPLOYMENT)
        if (is_open or was_shut_down) and (
            builder.asks_for_auth or translation.wants_auth(workload, observed.lookup)
        ):
            cause = f"{problem.cause}; its earlier pods are open to anyone, and so are stopped"
            return builder.shut_down(dataclasses.replace(problem, cause=cause))
        return builder.not_applied(problem)


def _plan_running(
    workload: Workload, observed: Observed, builder: PlanBuilder, translation: ServingTranslation
) -> Plan:
    """Plan a service that is meant to run. Raises BlockedError if its spec cannot be applied."""
    for problem in translation.check(workload):
        if not problem.warning:
            raise BlockedError(problem.path, problem.cause, problem.remedy)
        builder.warnings.append(problem)
    if not builder.released:
        if awaited := observed.awaited(workload):
            # Only a service that another operator started can have pods by now.
            is_open = is_exposed(observed)
            children: list[Any] | None = (
                [] if is_open and translation.wants_auth(workload, observed.lookup) else None
            )
            return builder.idle(ConditionValue("Unknown", "WaitingForJob", awaited), children)
        builder.released = True
        if predecessor(workload.metadata.annotations) and not observed.is_preview:
            # Write `released` to status before anything else, since the job may be deleted at once.
            starting = builder.idle(ConditionValue("Unknown", "Deploying", "its job has succeeded"), None)
            return dataclasses.replace(starting, wake_at=observed.now)

    server = translation.read(workload, observed, builder.warnings)
    builder.asks_for_auth = server.access is not None
    _refuse_new_components_as_canaries(server, observed, builder.old)
    server_plan = plan_server(server, builder.old, observed)
    builder.warnings += server_plan.warnings
    return builder.running(server_plan, translation.route(server_plan, observed))


def _refuse_new_components_as_canaries(server: ModelServer, observed: Observed, old: ServiceStatus) -> None:
    """A component that is added or renamed takes over every request of one that runs."""
    deployments = observed.children.get(DEPLOYMENT, {})
    if not deployments or not observed.backend.has_control_plane:
        return
    for served in server.components:
        is_known = served.name in deployments or served.name in old.slipway.components
        if served.component.wants_canary and not is_known and served.name not in old.slipway.rollouts:
            raise BlockedError(
                (*served.component.path, "canaryTrafficPercent"),
                f"{served.name} is new, and traffic is split only between revisions of one component",
                "remove this or write 100 to give it all requests, or use spec.canary",
                "CanaryNotSupported",
            )


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    if for_modelmesh(workload):
        return Plan(workload.status)
    return PlanBuilder(workload, observed).stand_by(why)
