"""The serving planner: from an InferenceService and what is around it, to its children and status."""

from dataclasses import replace as amend
from typing import Any

from msgspec.structs import replace

from slipway.api.annotations import predecessor
from slipway.api.objects import Workload
from slipway.api.plan import Address, Observed, Plan
from slipway.api.problems import BlockedError, Problem
from slipway.api.services import (
    KSERVE,
    service_spec_schema,
)
from slipway.api.validate import validate
from slipway.serving import laptop, pods
from slipway.serving.checks import check_service
from slipway.serving.children import render
from slipway.serving.health import Verdict
from slipway.serving.report import Report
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


def for_modelmesh(workload: Workload) -> bool:
    """The mode is fixed once it is in status, so that no edit can strand what we have started."""
    return (
        workload.status.get("deploymentMode") or workload.metadata.annotations.get(f"{KSERVE}deploymentMode")
    ) == "ModelMesh"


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
    # Where the CRD does not know the fields, it keeps their nulls too.
    workload = replace(workload, spec=_without_nulls(workload.spec))
    report = Report(workload, observed)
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
    return Report(workload, observed).unwatched(why)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
