"""TrainJob and its runtimes, as backends and commands see them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import check_job_annotations
from slipway.api.trainer import (
    DATASET,
    MODEL,
    OWN_MANAGER,
    TRAIN_JOB,
    TRAIN_JOB_RULES,
    RuntimeSpec,
    TrainJobSpec,
    TrainJobStatus,
)
from slipway.errors import BlockedError, Problem
from slipway.kube import crds
from slipway.kube.objects import CLAIM, CONFIG_MAP, POD, SECRET, SERVICE, Json, Resource, Workload, to_json
from slipway.kube.rules import MAX_NAME, SERVICE_NAME
from slipway.kube.schema import Schema, extensible, object_schema, record_schema
from slipway.kube.validate import validate
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild, Event, Plan
from slipway.planning.summary import State, Summary
from slipway.training.gang.model import Gang, Phase, StoredProgress
from slipway.training.gang.planner import Decision
from slipway.training.gang.pod_groups import GROUPS
from slipway.training.gang.verdict import SUCCEEDED
from slipway.training.gang.workload import invalidity, kept_pods, run_gang, with_options
from slipway.training.trainjob import policies, status, translation
from slipway.training.trainjob.checks import OLDER_PATCHES, check_alone, check_with_runtime
from slipway.training.trainjob.layout import NAME_LABEL, Layout
from slipway.training.trainjob.patches import check_size
from slipway.training.trainjob.runtime_checks import check_runtime
from slipway.training.trainjob.runtimes import TrainingRuntime, runtime_of, snapshot_name

# They go when the job is deleted, and no sooner.
_LASTING = (CONFIG_MAP, SECRET, CLAIM, SERVICE)
# For a status that Kubeflow Trainer wrote, which has no phase.
_STATES = {
    Phase.NEW: State.NEW,
    Phase.ACTIVE: State.RUNNING,
    Phase.SUSPENDED: State.SUSPENDED,
    Phase.SUCCEEDED: State.SUCCEEDED,
    Phase.FAILED: State.FAILED,
}
_ANOTHERS = (
    "Kubeflow Trainer started it, as a JobSet, which Slipway cannot take over; delete it and submit it again"
)


@dataclass(frozen=True)
class TrainingRuntimeDefinition:
    resource: Resource

    def schema(self) -> Schema:
        return object_schema(record_schema(RuntimeSpec), {"type": "object", "properties": {}})

    def crd(self) -> Json:
        framework = crds.column("Framework", ".metadata.labels.trainer\\.kubeflow\\.org/framework")
        return crds.definition(self.resource, self.schema(), [framework, crds.AGE_COLUMN])

    def check(self, workload: Workload) -> Iterator[Problem]:
        yield from check_job_annotations(workload.metadata.annotations, [])
        yield from check_runtime(workload.spec)


@dataclass(frozen=True)
class TrainJobKind:
    resource: Resource = TRAIN_JOB
    children: Sequence[Resource] = (*GROUPS, *_LASTING, POD)
    child_label: str = NAME_LABEL
    long_running: bool = False

    def schema(self) -> Schema:
        name = crds.rule(
            f"self.metadata.name.matches('{SERVICE_NAME}') && size(self.metadata.name) <= {MAX_NAME}",
            f"the name must start with a letter, have no dots, and fit {MAX_NAME} characters",
        )
        spec = record_schema(TrainJobSpec) | {"rules": TRAIN_JOB_RULES}
        return object_schema(spec, extensible(record_schema(TrainJobStatus))) | {"rules": [name]}

    def crd(self) -> Json:
        columns = [
            crds.column("State", ".status.conditions[-1:].type"),
            crds.column("Phase", ".status.phase"),
            crds.AGE_COLUMN,
            crds.WHY_COLUMN,
        ]
        return crds.definition(self.resource, self.schema(), columns)

    def check(self, workload: Workload) -> Iterator[Problem]:
        return check_alone(workload, msgspec.convert(workload.spec, TrainJobSpec))

    def why_paused(self, workload: Workload) -> Problem | None:
        if _is_managed_elsewhere(workload):
            return Problem(("spec", "managedBy"), "leaves the job to another controller", "remove it")
        return (
            Problem(("spec", "suspend"), "the job is suspended", "remove it")
            if workload.spec.get("suspend")
            else None
        )

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        return {"spec": {"suspend": suspended}}

    def written_as(self, workload: Workload) -> Resource:
        return self.resource

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        try:
            yield from check_with_runtime(_lay_out(workload, observed)[0])
        except BlockedError as error:
            yield error.problem

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        layout, _ = _lay_out(workload, observed)
        if error := next((each for each in check_with_runtime(layout) if not each.warning), None):
            raise BlockedError(error.path, error.cause, error.remedy)
        for stage in layout.stages.values():
            spec = policies.wired(layout, stage, observed, 0)["spec"]
            path = ("spec", "trainer") if stage is layout.trainer else ("spec", "runtimeRef")
            # --command is for the program, and not for what fetches its data.
            main = "" if stage.step in (DATASET, MODEL) else stage.main
            yield Template(path, spec, main, stage.count * stage.written.replicas, assembled=True)

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        if _is_managed_elsewhere(workload):
            return Plan(workload.status)
        old = msgspec.convert(workload.status, TrainJobStatus)
        progress = status.read_progress(old)
        if progress.phase.finished:
            return _after_the_end(workload, observed, progress)
        if old.slipway.inherited or (
            not old.slipway.message and any(each.active for each in old.jobs_status)
        ):
            job_state = replace(old.slipway, message=_ANOTHERS, inherited=True)
            return Plan(workload.status | {"slipway": to_json(job_state)})
        try:
            layout, runtime = _lay_out(workload, observed)
        except BlockedError as error:
            return self._without_runtime(workload, observed, old, error.problem)
        problems = [*check_alone(workload, layout.spec), *check_with_runtime(layout), *runtime.warnings]
        invalid = next((each for each in problems if not each.warning), None)
        if invalid and not old.start_time:
            return self._without_runtime(workload, observed, old, invalid)
        gang = with_options(translation.gang_of(layout), workload, observed)
        decision, warnings = run_gang(
            workload, observed, gang, progress, problems, invalidity(workload, invalid) if invalid else None
        )
        new = status.next_status(layout, gang, old, decision, observed.pods, observed.now)
        trouble = (
            [decision.trouble] if decision.trouble and new.slipway.message != old.slipway.message else []
        )
        events = [*warnings, *status.events(old, new), *trouble]
        return Plan(
            to_json(new),
            list(
                _kept(decision, observed) if invalid else _children(layout, runtime, gang, decision, observed)
            ),
            events,
            decision.wake_at,
            hopeless=decision.hopeless,
            logs_to_check=decision.logs_to_check,
            absent=decision.absent,
            routine=decision.phase is Phase.ACTIVE
            and not (events or observed.refusal)
            and status.only_progress(old, new),
        )

    def _without_runtime(
        self, workload: Workload, observed: Observed, old: TrainJobStatus, problem: Problem
    ) -> Plan:
        """Say what is amiss. A suspension is still carried out, since Kueue waits for it."""
        reason = (
            problem.reason
            if problem.reason.startswith("TrainingRuntime")
            else "TrainJobResourcesCreationFailed"
        )
        event = Event(reason, str(problem), warning=True)
        suspended = bool(workload.spec.get("suspend"))
        if old.start_time and not suspended:
            return self._only_say(workload, event)
        gang = Gang([], [], suspended=suspended, resumes=True)
        decision, warnings = run_gang(workload, observed, gang, status.read_progress(old), (), event)
        new = status.next_status(None, gang, old, decision, observed.pods, observed.now)
        new = replace(new, slipway=replace(new.slipway, message=event.message))
        return Plan(to_json(new), list(_kept(decision, observed)), [*warnings, *status.events(old, new)])

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        if _is_managed_elsewhere(workload) or self.summarize(workload).finished:
            return Plan(workload.status)
        return self._only_say(workload, Event("ComponentRemoved", why, warning=True))

    def _only_say(self, workload: Workload, event: Event) -> Plan:
        job_state = workload.status.get("slipway", {}) | {"message": event.message}
        return Plan(workload.status | {"slipway": job_state}, events=[event])

    def summarize(self, workload: Workload) -> Summary:
        stored = msgspec.convert(workload.status, TrainJobStatus)
        phase = status.read_progress(stored).phase
        end = stored.completion_time
        said = stored.conditions[-1].message if stored.conditions else "no operator has looked at it yet"
        return Summary(
            state=State(stored.phase) if stored.phase else _STATES[phase],
            message=stored.slipway.message or said,
            replicas=stored.pods,
            finished=phase.finished,
            failed=phase is Phase.FAILED,
            first_failure=stored.slipway.first_failure,
            fatal_failure=stored.slipway.fatal_failure,
            seconds=(end - stored.start_time).total_seconds() if end and stored.start_time else None,
            lingering=stored.slipway.lingering,
            plain_success=stored.slipway.message == SUCCEEDED,
        )


def _is_managed_elsewhere(workload: Workload) -> bool:
    return bool(workload.spec.get("managedBy", OWN_MANAGER) != OWN_MANAGER)


def _after_the_end(workload: Workload, observed: Observed, progress: StoredProgress) -> Plan:
    """Only the ledger may change now, so that nothing can make the job run again."""
    gang = Gang([], [])
    if progress.job_state.lingering:
        with suppress(BlockedError):
            gang = with_options(translation.gang_of(_lay_out(workload, observed)[0]), workload, observed)
    # With no roles to tell an earlier attempt's success by, every pod that has ended stays.
    any_attempt = StoredProgress(progress.phase, replace(progress.job_state, attempt=0), progress.finished_at)
    decision, warnings = run_gang(workload, observed, gang, any_attempt, ())
    job_state = replace(decision.job_state, attempt=progress.job_state.attempt)
    return Plan(
        workload.status | {"slipway": to_json(job_state)}
        if progress.job_state.lingering
        else workload.status,
        list(_kept(decision, observed)),
        warnings,
        decision.wake_at,
        logs_to_check=decision.logs_to_check,
    )


def _lay_out(workload: Workload, observed: Observed) -> tuple[Layout, TrainingRuntime]:
    # The server has no schema for these.
    if older := {key: workload.spec[key] for key in OLDER_PATCHES if key in workload.spec}:
        for each in validate(older, record_schema(TrainJobSpec) | {"required": []}).problems:
            raise BlockedError(("spec", *each.path), each.cause, each.remedy)
    try:
        spec = msgspec.convert(workload.spec, TrainJobSpec)
    except msgspec.ValidationError as error:
        raise BlockedError(("spec",), str(error), "submit the job again") from None
    if problem := next(check_size(spec), None):
        raise BlockedError(problem.path, problem.cause, problem.remedy)
    runtime = runtime_of(workload, spec.runtime_ref, observed)
    return Layout(workload, spec, runtime.spec), runtime


def _kept(decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
    under_way = decision.phase in (Phase.ACTIVE, Phase.RESTARTING)
    for resource in (*(GROUPS if under_way else ()), *_LASTING):
        yield from (DesiredChild(resource, name) for name in observed.children.get(resource, ()))
    yield from kept_pods(decision)


def _children(
    layout: Layout, runtime: TrainingRuntime, gang: Gang, decision: Decision, observed: Observed
) -> Iterator[DesiredChild]:
    name = snapshot_name(layout.workload)
    body = {"immutable": True, "data": {"runtime": runtime.text}}
    yield DesiredChild(
        CONFIG_MAP, name, lambda: layout.workload.child(CONFIG_MAP, name, layout.labels, None, **body)
    )
    if decision.phase not in (Phase.ACTIVE, Phase.RESTARTING):
        yield from _kept(decision, observed)
        return
    if group := translation.pod_group(layout, decision, observed):
        yield group.wanted(observed)
    yield from translation.support(layout, observed)
    yield from kept_pods(decision)
    build = partial(translation.pod, layout, observed, gang, decision, group)
    yield from (DesiredChild(POD, each.name, partial(build, each)) for each in decision.start)
