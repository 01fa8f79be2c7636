"""Hands an LLMInferenceService to the serving planner."""

import dataclasses
from collections.abc import Iterator

from slipway.api.annotations import check_annotations
from slipway.api.llm import LLM_RUNTIME, llm_spec_schema
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import Workload
from slipway.kube.rules import check_workload_name
from slipway.kube.validate import validate
from slipway.planning.observed import Observed
from slipway.planning.plan import Plan
from slipway.serving import planner
from slipway.serving.checks.service import check_service_metadata
from slipway.serving.llm.access import wants_auth
from slipway.serving.llm.checks import check_combined, check_layer
from slipway.serving.llm.configs import CombinedSpec, combine_configs
from slipway.serving.llm.routes import kept_route, route_llm
from slipway.serving.llm.status import for_the_planner, llm_status
from slipway.serving.llm.translation import translate_llm
from slipway.serving.model_server import ModelServer
from slipway.serving.routing.routes import Routing
from slipway.serving.server_planner import ServerPlan


class LlmReader:
    """Reads one service during one pass, and keeps the combined spec for its routes and its status."""

    def __init__(self) -> None:
        self.combined: CombinedSpec | None = None

    def read(self, workload: Workload, observed: Observed, warnings: list[Problem]) -> ModelServer:
        combined = combine_configs(workload, observed)
        for problem in (*check_layer(combined.fields), *check_combined(combined.fields)):
            if not problem.warning:
                raise BlockedError(problem.path, problem.cause, problem.remedy)
            warnings.append(problem)
        server = translate_llm(workload, combined, observed, warnings)
        self.combined = combined
        return server

    def route(self, plan: ServerPlan, observed: Observed) -> Routing:
        assert self.combined is not None
        return route_llm(self.combined.spec, plan, observed)


def check_llm_metadata(workload: Workload) -> Iterator[Problem]:
    name = workload.metadata.name
    # Its children's names are shortened to fit, but its own is the value of a label.
    yield from check_workload_name(name, name)
    annotations = dict(workload.metadata.annotations)
    if (runtime := annotations.pop(LLM_RUNTIME.key, None)) is not None:
        yield from check_annotations({LLM_RUNTIME.key: runtime}, [LLM_RUNTIME])
    yield from check_service_metadata(annotations)


def _check(workload: Workload) -> list[Problem]:
    # The CRD leaves the pods unchecked, to stay small.
    if problems := validate(workload.spec, llm_spec_schema()).problems:
        first = problems[0]
        return [Problem(("spec", *first.path), first.cause, first.remedy)]
    return list(check_llm_metadata(workload))


def plan(workload: Workload, observed: Observed) -> Plan:
    reader = LlmReader()
    translation = planner.ServingTranslation(_check, reader.read, wants_auth, reader.route, kept_route)
    planned = planner.plan(for_the_planner(workload), observed, translation)
    status = llm_status(planned.status, workload, reader.combined, observed.now)
    return dataclasses.replace(planned, status=status)


def stand_by(workload: Workload, observed: Observed, why: str) -> Plan:
    planned = planner.stand_by(for_the_planner(workload), observed, why)
    return dataclasses.replace(planned, status=llm_status(planned.status, workload, None, observed.now))
