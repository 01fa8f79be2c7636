"""LLMInferenceService and LLMInferenceServiceConfig, as backends and commands see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slipway.api.kserve import STOP
from slipway.api.llm import (
    LLM_CONFIG,
    LLM_CONTAINER,
    LLM_RUNTIME,
    LLM_SERVICE,
    llm_config_schema,
    llm_service_schema,
)
from slipway.errors import BlockedError, Problem
from slipway.kube import crds
from slipway.kube.objects import HTTP_ROUTE, INGRESS, LLM_SERVICE_LABEL, Json, Resource, Workload
from slipway.kube.rules import MAX_NAME, SERVICE_NAME
from slipway.kube.schema import Schema
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.plan import Plan
from slipway.serving.inference_service import is_true
from slipway.serving.kinds import InferenceServiceKind
from slipway.serving.llm import planner
from slipway.serving.llm.checks import check_actions, check_combined, check_layer
from slipway.serving.llm.pods import written_server
from slipway.serving.server_planner import SERVER_KINDS


@dataclass(frozen=True)
class LlmServiceKind(InferenceServiceKind):
    """The `Kind` for LLMInferenceServices. It is stopped and summarized as an InferenceService is."""

    resource: Resource = LLM_SERVICE
    children: Sequence[Resource] = (*SERVER_KINDS, INGRESS, HTTP_ROUTE)
    child_label: str = LLM_SERVICE_LABEL
    short_name: str = "llmisvc"

    def schema(self) -> Schema:
        rule = crds.rule(
            f"self.metadata.name.matches('{SERVICE_NAME}') && size(self.metadata.name) <= {MAX_NAME}",
            f"the name must start with a letter, have no dots, and fit {MAX_NAME} characters",
        )
        return llm_service_schema() | {"rules": [rule]}

    def check(self, workload: Workload) -> Iterator[Problem]:
        yield from planner.check_llm_metadata(workload)
        yield from check_layer(workload.spec)
        yield from check_actions(workload.spec)
        if not workload.spec.get("baseRefs"):
            yield from check_combined(workload.spec)

    def why_paused(self, workload: Workload) -> Problem | None:
        if is_true(workload, STOP):
            return Problem(("metadata", "annotations", STOP), "the service is stopped", "remove it")
        if workload.spec.get("replicas") == 0:
            return Problem(("spec", "replicas"), "is 0", "raise it")
        return None

    def swap_runtime(self, manifest: Json, runtime: str) -> None:
        metadata = manifest.get("metadata")
        if isinstance(metadata, dict) and isinstance(annotations := metadata.get("annotations", {}), dict):
            metadata["annotations"] = annotations | {LLM_RUNTIME.key: runtime}

    def servers(self, spec: Json) -> Iterator[Json]:
        pods = [spec.setdefault("template", {})]
        if "worker" in spec:
            pods.append(spec["worker"])
        for pod in pods:
            if not written_server(pod):
                pod.setdefault("containers", []).append({"name": LLM_CONTAINER})
            yield written_server(pod)

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        served = planner.LlmReader().read(workload, observed, []).entry
        yield Template(served.component.path, served.template["spec"], LLM_CONTAINER, 1, assembled=True)
        if workers := served.workers:
            count = workers.group_size - 1
            yield Template(workers.path, workers.template["spec"], LLM_CONTAINER, count, assembled=True)

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        problems: list[Problem] = []
        try:
            planner.LlmReader().read(workload, observed, problems)
        except BlockedError as error:
            problems.append(error.problem)
        reported = set(self.check(workload))
        yield from (problem for problem in problems if problem not in reported)

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        return planner.plan(workload, observed)

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        return planner.stand_by(workload, observed, why)


@dataclass(frozen=True)
class LlmConfigDefinition:
    """The schema and checks of an LLMInferenceServiceConfig. It starts no pods itself."""

    resource: Resource = LLM_CONFIG

    def schema(self) -> Schema:
        return llm_config_schema()

    def crd(self) -> Json:
        return crds.definition(self.resource, self.schema(), [crds.AGE_COLUMN])

    def check(self, workload: Workload) -> Iterator[Problem]:
        if workload.spec.get("baseRefs"):
            yield Problem(("spec", "baseRefs"), "cannot be set in a config", "list them all in the service")
        yield from check_layer(workload.spec)
        yield from check_actions(workload.spec)
