"""InferenceService, and the kinds that it is built from, as backends and commands see them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from slipway.api.job_state import Failure
from slipway.api.kserve import (
    INFERENCE_SERVICE,
    MAIN_CONTAINER,
    MODELMESH_FIELDS,
    STOP,
    STORAGE_CONTAINER,
    WORKER_CONTAINER,
    ModelStatus,
    RuntimeOptions,
    ServiceStatus,
    StorageContainerSpec,
)
from slipway.api.kserve_schemas import runtime_schema, service_schema, storage_container_schema
from slipway.attribution.advice import advice_for
from slipway.errors import BlockedError, Problem
from slipway.kube import crds
from slipway.kube.objects import (
    HTTP_ROUTE,
    INGRESS,
    ROUTE,
    SERVICE_LABEL,
    Json,
    Resource,
    Workload,
)
from slipway.kube.rules import MAX_NAME, SERVICE_NAME, containers_of
from slipway.kube.schema import Schema
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.plan import Plan
from slipway.planning.summary import State, Summary
from slipway.serving import planner
from slipway.serving.checks.annotations import unused_on_runtime
from slipway.serving.checks.service import check_environment, check_service
from slipway.serving.inference_service import ROLES, InferenceService, implementations, is_true, swap_runtime
from slipway.serving.server_planner import SERVER_KINDS
from slipway.serving.translation import build_pods


@dataclass(frozen=True)
class InferenceServiceKind:
    """The `Kind` for InferenceServices. It leaves the planning to planner.py."""

    resource: Resource = INFERENCE_SERVICE
    children: Sequence[Resource] = (*SERVER_KINDS, INGRESS, HTTP_ROUTE, ROUTE)
    child_label: str = SERVICE_LABEL
    long_running: bool = True
    short_name: str = "isvc"

    def schema(self) -> Schema:
        room = f"{MAX_NAME} - (has(self.spec.transformer) ? size('-transformer') : size('-predictor'))"
        rules = [
            crds.rule(
                f"self.metadata.name.matches('{SERVICE_NAME}')",
                "the name must start with a letter and have no dots",
            ),
            crds.rule(
                f"size(self.metadata.name) <= {room}",
                f"the name is too long: NAME-predictor must fit {MAX_NAME} characters",
            ),
        ]
        return service_schema() | {"rules": rules}

    def crd(self) -> Json:
        columns = [
            crds.column("URL", ".status.url"),
            crds.column("Ready", ".status.conditions[?(@.type=='Ready')].status"),
            crds.AGE_COLUMN,
            crds.WHY_COLUMN,
        ]
        return crds.definition(self.resource, self.schema(), columns, short_names=[self.short_name])

    def check(self, workload: Workload) -> Iterator[Problem]:
        yield from check_service(InferenceService.read(workload))
        if planner.for_modelmesh(workload):
            yield replace(planner.MODELMESH, warning=True)

    def why_paused(self, workload: Workload) -> Problem | None:
        if is_true(workload, STOP):
            return Problem(("metadata", "annotations", STOP), "the service is stopped", "remove it")
        return planner.MODELMESH if planner.for_modelmesh(workload) else None

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        return {"metadata": {"annotations": {STOP: "true" if suspended else None}}}

    def written_as(self, workload: Workload) -> Resource:
        return self.resource

    def swap_runtime(self, manifest: Json, runtime: str) -> None:
        swap_runtime(manifest, runtime)

    def servers(self, spec: Json) -> Iterator[Json]:
        for role in ROLES:
            component = spec.get(role, {})
            if model := next(implementations(component), None):
                yield component[model]
            elif containers := component.get("containers"):
                yield next((each for each in containers if each.get("name") == MAIN_CONTAINER), containers[0])

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        for pod in build_pods(InferenceService.read(workload), observed).all:
            yield Template(pod.component.path, pod.spec, pod.spec["containers"][0]["name"], 1, assembled=True)
            if workers := pod.workers:
                count = pod.group_size - 1
                yield Template(workers.component.path, workers.spec, WORKER_CONTAINER, count, assembled=True)

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        try:
            pods = build_pods(InferenceService.read(workload), observed).all
        except BlockedError as error:
            yield error.problem
        else:
            yield from (warning for pod in pods for warning in pod.warnings)

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        return planner.plan(workload, observed)

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        return planner.stand_by(workload, observed, why)

    def summarize(self, workload: Workload) -> Summary:
        stored = msgspec.convert(workload.status, ServiceStatus)
        model = stored.model_status or ModelStatus()
        is_current = stored.observed_generation == workload.metadata.generation
        true_conditions = {condition.type for condition in stored.conditions if condition.status == "True"}
        models = [model, *(canary.model_status for canary in stored.canary_statuses)]
        unloaded = [each for each in models if each and each.states.target_model_state == "FailedToLoad"]
        failed = is_current and bool(unloaded)
        info = unloaded[0].last_failure_info if unloaded else None
        first_failure = None
        if failed and info and info.location:
            error = stored.slipway.error
            first_failure = Failure(
                info.location,
                info.message.removesuffix(f": {error}"),
                stored.slipway.failed_container,
                info.exit_code,
                error=error,
                advice=advice_for(error),
            )
        message = stored.slipway.message or "no operator has looked at it yet"
        if first_failure and unloaded[0] is not model and "Ready" not in true_conditions:
            # The stable model may only be starting still.
            message = str(first_failure)
        has_settled = is_current and (failed or "LatestDeploymentReady" in true_conditions)
        return Summary(
            state=_state(stored, true_conditions, failed),
            message=message,
            replicas=str(model.copies.total_copies if model.copies else 0),
            failed=failed,
            first_failure=first_failure,
            url=stored.url if has_settled and "Ready" in true_conditions else "",
            addresses={"": stored.address.url if stored.address else ""}
            | {role: component.url for role, component in stored.components.items()},
        )


def _state(stored: ServiceStatus, true_conditions: set[str], failed: bool) -> State:
    for state in (State.STOPPED, State.READY):
        if state in true_conditions:
            return state
    if failed:
        return State.FAILED
    return State.NOT_READY if stored.conditions else State.NEW


@dataclass(frozen=True)
class RuntimeDefinition:
    """The schema and checks of a ServingRuntime or a ClusterServingRuntime. It starts no pods itself."""

    resource: Resource

    def schema(self) -> Schema:
        return runtime_schema()

    def crd(self) -> Json:
        columns = [
            crds.column("Disabled", ".spec.disabled", "boolean"),
            crds.column("ModelType", ".spec.supportedModelFormats[*].name"),
            crds.column("Containers", ".spec.containers[*].name"),
            crds.AGE_COLUMN,
        ]
        return crds.definition(self.resource, self.schema(), columns)

    def check(self, workload: Workload) -> Iterator[Problem]:
        spec = workload.spec
        options = msgspec.convert(workload.spec, RuntimeOptions)
        unused = dict.fromkeys(MODELMESH_FIELDS, "is for ModelMesh, and has no effect")
        unused["multiModel"] = "makes this a runtime for ModelMesh, which Slipway does not use"
        unused["hostIPC"] = "is not passed on to pods"
        yield from (
            Problem(("spec", key), cause, "remove it", warning=True)
            for key, cause in unused.items()
            if spec.get(key)
        )
        names = [container.get("name") for container in spec.get("containers", ())]
        if not options.multi_model and MAIN_CONTAINER not in names:
            yield Problem(
                ("spec", "containers"),
                f"a runtime needs a container named {MAIN_CONTAINER!r}",
                "name the server so",
            )
        for path, container in containers_of(spec, ("spec",)):
            yield from check_environment(container, path)
        yield from unused_on_runtime(workload.metadata.annotations, spec)
        priorities: dict[str, int] = {}
        for index, entry in enumerate(options.supported_model_formats):
            if entry.auto_select and priorities.setdefault(entry.name, entry.priority) != entry.priority:
                yield Problem(
                    ("spec", "supportedModelFormats", index, "priority"),
                    f"differs from an earlier one for {entry.name}",
                    "use one",
                )


@dataclass(frozen=True)
class StorageContainerDefinition:
    """The schema and checks of a ClusterStorageContainer, which names a program that fetches models."""

    resource: Resource = STORAGE_CONTAINER

    def schema(self) -> Schema:
        return storage_container_schema()

    def crd(self) -> Json:
        return crds.definition(self.resource, self.schema(), [crds.AGE_COLUMN])

    def check(self, workload: Workload) -> Iterator[Problem]:
        spec = msgspec.convert(workload.spec, StorageContainerSpec)
        if "args" in spec.container:
            yield Problem(
                ("spec", "container", "args"),
                "is replaced by the sources and their folders",
                "use `command`",
                warning=True,
            )
        for index, uri_format in enumerate(spec.supported_uri_formats):
            try:
                re.compile(uri_format.regex)
            except re.error as error:
                yield Problem(
                    ("spec", "supportedUriFormats", index, "regex"),
                    f"is not a pattern: {error}",
                    "correct it",
                )
