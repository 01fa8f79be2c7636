"""A `kubeflow.org` kind of job, as backends and commands see it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import SERVICES
from slipway.api.kubeflow import OWN_MANAGERS, JobStatus
from slipway.errors import Problem
from slipway.kube import crds
from slipway.kube.objects import AUTOSCALER, POD, SERVICE, Json, Resource, Workload, to_json
from slipway.kube.schema import Schema, object_schema, record_schema
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild, Event, Plan
from slipway.planning.summary import State, Summary
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Phase
from slipway.training.gang.pod_groups import GROUPS, departing_group
from slipway.training.gang.results import is_routine, kept_pods, plan_from, summary_from, trouble_events
from slipway.training.gang.workload import copy_of, invalidity, options_of, run_gang, with_options
from slipway.training.kubeflow import conditions
from slipway.training.kubeflow.checks import check_job, require_containers, server_rules
from slipway.training.kubeflow.framework import JOB_NAME_LABEL, Framework, Placement, Spec
from slipway.training.kubeflow.translation import Translation
from slipway.training.kubeflow.wired_checks import check_env_from, check_wired_pods
from slipway.training.kubeflow.workdir import add_workdir


@dataclass(frozen=True)
class KubeflowKind(Generic[Spec]):
    """The `Kind` of one framework's jobs, such as PyTorchJob. Its methods are described on `Kind`."""

    framework: Framework[Spec]
    children: Sequence[Resource] = (*GROUPS, SERVICE, POD, AUTOSCALER)
    child_label: str = JOB_NAME_LABEL
    long_running: bool = False

    @cached_property
    def resource(self) -> Resource:
        return Resource("kubeflow.org/v1", self.framework.kind, f"{self.framework.kind.lower()}s")

    def schema(self) -> Schema:
        on_object, on_spec = server_rules(self.framework)
        spec = record_schema(self.framework.spec) | {"rules": on_spec}
        return object_schema(spec, record_schema(JobStatus)) | {"rules": on_object}

    def crd(self) -> Json:
        columns = [crds.column("State", ".status.conditions[-1:].type"), crds.AGE_COLUMN, crds.WHY_COLUMN]
        scale = {
            "specReplicasPath": f".spec.{self.framework.roles_key}.Worker.replicas",
            "statusReplicasPath": ".status.replicaStatuses.Worker.active",
            "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
        }
        crd = crds.definition(
            self.resource, self.schema(), columns, scale if self.framework.scalable else None
        )
        require_containers(crd, self.framework)
        return crd

    def check(self, workload: Workload) -> Iterator[Problem]:
        return check_job(self.job(workload))

    def why_paused(self, workload: Workload) -> Problem | None:
        policy = self.job(workload).spec.run_policy
        path = ("spec", "runPolicy")
        if policy.managed_by not in OWN_MANAGERS:
            return Problem((*path, "managedBy"), "leaves the job to another controller", "remove it")
        return Problem((*path, "suspend"), "the job is suspended", "remove it") if policy.suspend else None

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        return {"spec": {"runPolicy": {"suspend": suspended}}}

    def written_as(self, workload: Workload) -> Resource:
        return self.resource

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        job = self.job(workload)
        gang = job.gang(observed)
        yield from job.check_scheduling(gang, observed)
        yield from check_wired_pods(job, gang, observed)
        yield from check_env_from(job, gang, observed)

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        job = self.job(workload)
        for name in job.roles:
            spec = copy_of(job.template(name, observed)["spec"])
            add_workdir(spec, job.main_name(name), workload, observed.settings)
            yield Template(job.path(name, "template", "spec"), spec, job.main_name(name), job.count(name))

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        try:
            job = self.job(workload)
        except msgspec.ValidationError as error:
            # Stored under another operator's laxer schema.
            return self._only_say(workload, observed, invalidity(workload, f"spec: {error}"))
        old = msgspec.convert(workload.status, JobStatus)
        if job.spec.run_policy.managed_by not in OWN_MANAGERS:
            return Plan(workload.status)
        if observed.refusal:
            observed = dataclasses.replace(observed, refusal=job.explain(observed.refusal))

        # Translate the job into a gang, and check it.
        gang = with_options(job.gang(observed), workload, observed)
        problems = _all_problems(job, gang, observed)
        invalid = next((invalidity(workload, problem) for problem in problems if not problem.warning), None)
        group = None if invalid else job.pod_group(gang, observed)
        if group and group.comes_too_late(gang, observed):
            group = None
        if group:
            gang = dataclasses.replace(gang, admission_wait=job.admission_wait(group, observed))

        # Decide.
        gang, progress, pods = job.take_over(old, gang, observed)
        decision, warnings = run_gang(workload, observed, gang, progress, problems, invalid, pods, group)
        if progress.phase in (Phase.NEW, Phase.SUSPENDED):
            decision = _choose_services(decision, workload, observed)

        # Translate the decision back into a status, children and events.
        new = job.status(old, decision, observed.now)
        if invalid:
            children = [*job.kept(decision, observed), *kept_pods(decision)]
        else:
            job_state = decision.job_state
            placement = Placement(job, observed, job_state.attempt, job_state.shared_service, group)
            children = list(_children(job, placement, gang, decision))
        events = [*warnings, *conditions.events(old, new, decision), *trouble_events(decision, old)]
        routine = is_routine(decision, observed, events, old, new, counts_field="replica_statuses")
        return plan_from(decision, to_json(new), children, events, routine=routine)

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        return self._only_say(workload, observed, Event("ComponentRemoved", why, warning=True))

    def summarize(self, workload: Workload) -> Summary:
        status = msgspec.convert(workload.status, JobStatus)
        phase = conditions.read_progress(status).phase
        # Another controller may have added conditions of its own, which name no state.
        states = [
            entry for entry in status.conditions if entry.status == "True" and entry.type in list(State)
        ]
        last = states[-1] if states else None
        healthy = sum(counts.succeeded for counts in status.replica_statuses.values())
        if not phase.finished:
            healthy += sum(counts.active for counts in status.replica_statuses.values())
        return summary_from(
            status,
            phase,
            state=State(last.type) if last else State.NEW,
            replicas=f"{healthy}/{self._size(workload)}",
            last_condition=last.message if last else None,
        )

    def job(self, workload: Workload) -> Translation[Spec]:
        """Parse the workload's spec. Raises msgspec.ValidationError if a field has the wrong type."""
        return Translation(self.framework, workload, msgspec.convert(workload.spec, self.framework.spec))

    def _size(self, workload: Workload) -> int | str:
        try:
            return self.job(workload).size
        except msgspec.ValidationError:
            if not workload.status.get("conditions"):
                # No operator has said what is wrong with it, so the caller must.
                raise
            return "?"

    def _only_say(self, workload: Workload, observed: Observed, event: Event) -> Plan:
        """A plan that puts the event's message in the status, and touches no child."""
        old = msgspec.convert(workload.status, JobStatus)
        managed_by = workload.spec.get("runPolicy", {}).get("managedBy", "")
        if conditions.read_progress(old).phase.finished or managed_by not in OWN_MANAGERS:
            return Plan(workload.status)
        created = conditions.Conditions(workload.kind, workload.metadata.name, old, observed.now)
        status = replace(
            old, conditions=tuple(created.entries), slipway=replace(old.slipway, message=event.message)
        )
        return Plan(to_json(status), events=[event])


def _all_problems(job: Translation[Spec], gang: Gang, observed: Observed) -> list[Problem]:
    problems = [*check_job(job), *job.check_scheduling(gang, observed)]
    # Pods can be built for a trial only from a valid spec.
    if all(problem.warning for problem in problems):
        problems += check_wired_pods(job, gang, observed)
    return problems


def _choose_services(decision: Decision, workload: Workload, observed: Observed) -> Decision:
    """Store whether the replicas share one Service. Their DNS names depend on it for the whole attempt."""
    shared = options_of(workload, observed).get(SERVICES.key) == "shared"
    return dataclasses.replace(decision, job_state=replace(decision.job_state, shared_service=shared))


def _children(
    job: Translation[Spec], placement: Placement[Spec], gang: Gang, decision: Decision
) -> Iterator[DesiredChild]:
    awaits_only_the_scheduler = decision.phase is Phase.NEW and not gang.awaited
    if placement.group and (decision.phase.under_way or awaits_only_the_scheduler):
        yield placement.group.as_child(gang, decision, placement.observed)
    else:
        yield from departing_group(job.workload, JOB_NAME_LABEL, decision, placement.observed)
    yield from job.support(placement, gang, decision)
    yield from kept_pods(decision)
    for replica in decision.start:
        yield DesiredChild(POD, replica.name, partial(job.pod, placement, gang, replica))
    if decision.phase.under_way:
        yield from job.framework.extra_children(job)
