"""InferenceGraph as backends and commands see it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slipway.api.inference_graph import INFERENCE_GRAPH, graph_schema
from slipway.api.kserve import STOP
from slipway.errors import Problem
from slipway.kube import crds
from slipway.kube.objects import GRAPH_LABEL, Json, Resource, Workload
from slipway.kube.rules import MAX_NAME, SERVICE_NAME
from slipway.kube.schema import Schema
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.plan import Plan
from slipway.serving.graph import planner
from slipway.serving.graph.checks import check_graph
from slipway.serving.graph.steps import check_called_services
from slipway.serving.inference_service import is_true
from slipway.serving.kinds import InferenceServiceKind


@dataclass(frozen=True)
class InferenceGraphKind(InferenceServiceKind):
    """The `Kind` for InferenceGraphs. Its columns, its stopping and its summary are a service's."""

    resource: Resource = INFERENCE_GRAPH
    children: Sequence[Resource] = planner.GRAPH_CHILDREN
    child_label: str = GRAPH_LABEL
    short_name: str = "ig"

    def schema(self) -> Schema:
        rule = crds.rule(
            f"self.metadata.name.matches('{SERVICE_NAME}') && size(self.metadata.name) <= {MAX_NAME}",
            f"the name must start with a letter, have no dots and fit {MAX_NAME} characters",
        )
        return graph_schema() | {"rules": [rule]}

    def check(self, workload: Workload) -> Iterator[Problem]:
        return check_graph(workload)

    def why_paused(self, workload: Workload) -> Problem | None:
        if is_true(workload, STOP):
            return Problem(("metadata", "annotations", STOP), "the graph is stopped", "remove it")
        return None

    def swap_runtime(self, manifest: Json, runtime: str) -> None:
        """A graph has no model."""

    def servers(self, spec: Json) -> Iterator[Json]:
        return iter(())

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        """Its only pod is Slipway's own."""
        return iter(())

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        return check_called_services(workload, observed)

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        return planner.plan_graph(workload, observed)

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        return planner.stand_by(workload, observed, why)
