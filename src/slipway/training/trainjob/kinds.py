"""TrainJob and its runtimes, as backends and commands see them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import TTL, check_job_annotations
from slipway.api.run_annotations import RETRIES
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
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Phase, StoredProgress
from slipway.training.gang.pod_groups import GROUPS, PodGroup, departing_group
from slipway.training.gang.results import is_routine, kept_pods, plan_from, summary_from, trouble_events
from slipway.training.gang.time_to_live import check_late_edit, time_to_live
from slipway.training.gang.workload import invalidity, run_gang, with_options
from slipway.training.trainjob import policies, status, translation
from slipway.training.trainjob.checks import OLDER_PATCHES, check_alone, check_with_runtime
from slipway.training.trainjob.layout import NAME_LABEL, Layout
from slipway.training.trainjob.patches import check_size
from slipway.training.trainjob.runtime_checks import check_runtime
from slipway.training.trainjob.runtimes import (
    NOT_FOUND,
    NOT_SUPPORTED,
    TrainingRuntime,
    runtime_of,
    snapshot_name,
)

# These children stay until the job itself is deleted.
_LASTING = (CONFIG_MAP, SECRET, CLAIM, SERVICE)
# For a status that Kubeflow Trainer wrote, which has no phase.
_STATES = {
    Phase.NEW: State.NEW,
    Phase.ACTIVE: State.RUNNING,
    Phase.SUSPENDED: State.SUSPENDED,
    Phase.SUCCEEDED: State.SUCCEEDED,
    Phase.FAILED: State.FAILED,
}
_STARTED_BY_TRAINER = (
    "Kubeflow Trainer started it, as a JobSet, which Slipway cannot take over; delete it and submit it again"
)
# Other kinds of job have these fields.
_REMEDIES = {
    "ttlSecondsAfterFinished": f"write the annotation {TTL.key} instead, with a time such as 90s or 7d",
    "backoffLimit": f"write the annotation {RETRIES.key} instead, with the number in quotes",
    "runPolicy": (
        "write spec.suspend, spec.activeDeadlineSeconds, "
        f"or the annotations {TTL.key} and {RETRIES.key} instead"
    ),
}


@dataclass(frozen=True)
class TrainingRuntimeDefinition:
    """The `Definition` of TrainingRuntime or ClusterTrainingRuntime. They are checked, but never run."""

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
    """The `Kind` for TrainJob. Its methods are described on `Kind`."""

    resource: Resource = TRAIN_JOB
    children: Sequence[Resource] = (*GROUPS, *_LASTING, POD)
    child_label: str = NAME_LABEL
    long_running: bool = False

    def schema(self) -> Schema:
        name = crds.rule(
            f"self.metadata.name.matches('{SERVICE_NAME}') && size(self.metadata.name) <= {MAX_NAME}",
            f"the name must start with a letter, have no dots, and fit {MAX_NAME} characters",
        )
        spec = record_schema(TrainJobSpec) | {"rules": TRAIN_JOB_RULES, "remedies": _REMEDIES}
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
        if workload.spec.get("suspend"):
            return Problem(("spec", "suspend"), "the job is suspended", "remove it")
        return None

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        return {"spec": {"suspend": suspended}}

    def written_as(self, workload: Workload) -> Resource:
        return self.resource

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        try:
            layout, _ = _lay_out(workload, observed)
            yield from check_with_runtime(layout)
        except BlockedError as error:
            yield error.problem

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        layout, _ = _lay_out(workload, observed)
        if error := next((problem for problem in check_with_runtime(layout) if not problem.warning), None):
            raise BlockedError(error.path, error.cause, error.remedy)
        for stage in layout.stages.values():
            spec = policies.wired(layout, stage, observed, 0)["spec"]
            path = ("spec", "trainer") if stage is layout.trainer else ("spec", "runtimeRef")
            # What fetches the program's data has no main container.
            main = "" if stage.step in (DATASET, MODEL) else stage.main
            yield Template(path, spec, main, stage.count * stage.written.replicas, assembled=True)

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        if _is_managed_elsewhere(workload):
            return Plan(workload.status)
        old = msgspec.convert(workload.status, TrainJobStatus)
        progress = status.read_progress(old)
        if progress.phase.finished:
            return _after_the_end(workload, observed, progress)
        if _was_started_by_trainer(old):
            job_state = replace(old.slipway, message=_STARTED_BY_TRAINER, inherited=True)
            return Plan(workload.status | {"slipway": to_json(job_state)})

        # Lay the job over its runtime, and check the result.
        try:
            layout, runtime = _lay_out(workload, observed)
        except BlockedError as blocked:
            return self._without_runtime(workload, observed, old, blocked.problem)
        problems = [*check_alone(workload, layout.spec), *check_with_runtime(layout), *runtime.warnings]
        error = next((problem for problem in problems if not problem.warning), None)
        if error and not old.start_time:
            return self._without_runtime(workload, observed, old, error)

        # Decide.
        gang = with_options(translation.gang_of(layout), workload, observed)
        invalid = invalidity(workload, error) if error else None
        group = None if invalid else translation.pod_group(layout, gang, observed)
        decision, warnings = run_gang(workload, observed, gang, progress, problems, invalid, group=group)

        # Translate the decision back into a status, children and events.
        new = status.next_status(layout, gang, old, decision, observed.pods, observed.now)
        if invalid:
            children = list(_kept(workload, decision, observed))
        else:
            children = list(_children(layout, runtime, gang, group, decision, observed))
        events = [*warnings, *status.events(old, new), *trouble_events(decision, old)]
        # A change of `jobsStatus` is never routine, since Kueue acts on it.
        routine = is_routine(decision, observed, events, old, new, counts_field="pods")
        return plan_from(decision, to_json(new), children, events, routine=routine)

    def _without_runtime(
        self, workload: Workload, observed: Observed, old: TrainJobStatus, problem: Problem
    ) -> Plan:
        """Say why no pod can be built. A suspension is still carried out, since Kueue waits for it."""
        is_about_the_runtime = problem.reason in (NOT_FOUND, NOT_SUPPORTED)
        reason = problem.reason if is_about_the_runtime else "TrainJobResourcesCreationFailed"
        event = Event(reason, str(problem), warning=True)
        suspended = bool(workload.spec.get("suspend"))
        if old.start_time and not suspended:
            return self._only_say(workload, event)
        gang = Gang([], [], suspended=suspended, resumes=True)
        decision, warnings = run_gang(workload, observed, gang, status.read_progress(old), (), event)
        new = status.next_status(None, gang, old, decision, observed.pods, observed.now)
        new = replace(new, slipway=replace(new.slipway, message=event.message))
        return Plan(
            to_json(new), list(_kept(workload, decision, observed)), [*warnings, *status.events(old, new)]
        )

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        if _is_managed_elsewhere(workload) or self.summarize(workload).finished:
            return Plan(workload.status)
        return self._only_say(workload, Event("ComponentRemoved", why, warning=True))

    def _only_say(self, workload: Workload, event: Event) -> Plan:
        """A plan that puts the event's message in the status, and touches no child."""
        job_state = workload.status.get("slipway", {}) | {"message": event.message}
        return Plan(workload.status | {"slipway": job_state}, events=[event])

    def summarize(self, workload: Workload) -> Summary:
        stored = msgspec.convert(workload.status, TrainJobStatus)
        phase = status.read_progress(stored).phase
        return summary_from(
            stored,
            phase,
            state=State(stored.phase) if stored.phase else _STATES[phase],
            replicas=stored.pods,
            last_condition=stored.conditions[-1].message if stored.conditions else None,
        )


def _is_managed_elsewhere(workload: Workload) -> bool:
    return bool(workload.spec.get("managedBy", OWN_MANAGER) != OWN_MANAGER)


def _was_started_by_trainer(stored: TrainJobStatus) -> bool:
    """Slipway always writes a message, so active jobs without one are Kubeflow Trainer's."""
    if stored.slipway.inherited:
        return True
    return not stored.slipway.message and any(counts.active for counts in stored.jobs_status)


def _after_the_end(workload: Workload, observed: Observed, progress: StoredProgress) -> Plan:
    """Only `status.slipway` may change now, so that nothing can make the job run again."""
    # The runtime is needed only to wait for lingering replicas.
    gang = Gang([], [], ttl_seconds=time_to_live(workload, observed))
    if progress.job_state.lingering:
        with suppress(BlockedError):
            layout, _ = _lay_out(workload, observed)
            gang = with_options(translation.gang_of(layout), workload, observed)
    # Without roles, a pod that succeeded in an earlier attempt cannot be told from a straggler.
    # Planning as if for attempt 0 keeps every pod that has ended.
    any_attempt = StoredProgress(progress.phase, replace(progress.job_state, attempt=0), progress.finished_at)
    decision, warnings = run_gang(workload, observed, gang, any_attempt, check_late_edit(workload))
    new_status = workload.status
    # A warning is stored so that it is reported only once.
    if progress.job_state.lingering or warnings:
        job_state = replace(decision.job_state, attempt=progress.job_state.attempt)
        new_status = workload.status | {"slipway": to_json(job_state)}
    return plan_from(decision, new_status, list(_kept(workload, decision, observed)), warnings)


def _lay_out(workload: Workload, observed: Observed) -> tuple[Layout, TrainingRuntime]:
    """Lay the job over its runtime. Raises BlockedError if that cannot be done."""
    # The API server has no schema for these fields, so nothing has checked them yet.
    older = {key: workload.spec[key] for key in OLDER_PATCHES if key in workload.spec}
    if older and (problems := validate(older, record_schema(TrainJobSpec) | {"required": []}).problems):
        first = problems[0]
        raise BlockedError(("spec", *first.path), first.cause, first.remedy)
    try:
        spec = msgspec.convert(workload.spec, TrainJobSpec)
    except msgspec.ValidationError as error:
        raise BlockedError(("spec",), str(error), "submit the job again") from None
    if problem := next(check_size(spec), None):
        raise BlockedError(problem.path, problem.cause, problem.remedy)
    runtime = runtime_of(workload, spec.runtime_ref, observed)
    return Layout(workload, spec, runtime.spec), runtime


def _kept(workload: Workload, decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
    """The children that already exist and should stay. Nothing new is made."""
    resources = (*GROUPS, *_LASTING) if decision.phase.under_way else _LASTING
    for resource in resources:
        yield from (DesiredChild(resource, name) for name in observed.children.get(resource, ()))
    if not decision.phase.under_way:
        yield from departing_group(workload, NAME_LABEL, decision, observed)
    yield from kept_pods(decision)


def _children(
    layout: Layout,
    runtime: TrainingRuntime,
    gang: Gang,
    group: PodGroup | None,
    decision: Decision,
    observed: Observed,
) -> Iterator[DesiredChild]:
    name = snapshot_name(layout.workload)
    body = {"immutable": True, "data": {"runtime": runtime.text}}
    yield DesiredChild(
        CONFIG_MAP, name, lambda: layout.workload.child(CONFIG_MAP, name, layout.labels, None, **body)
    )
    if not decision.phase.under_way:
        yield from _kept(layout.workload, decision, observed)
        return
    if group:
        yield group.as_child(gang, decision, observed)
    yield from translation.support(layout, observed)
    yield from kept_pods(decision)
    build = partial(translation.pod, layout, observed, gang, decision, group)
    yield from (DesiredChild(POD, replica.name, partial(build, replica)) for replica in decision.start)
