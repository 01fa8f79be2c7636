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
from slipway.training.gang.model import Gang, Phase
from slipway.training.gang.planner import Decision
from slipway.training.gang.pod_groups import GROUPS
from slipway.training.gang.verdict import SUCCEEDED
from slipway.training.gang.workload import invalidity, kept_pods, options_of, run_gang, with_options
from slipway.training.kubeflow import conditions
from slipway.training.kubeflow.checks import check_job, require_containers, server_rules
from slipway.training.kubeflow.framework import JOB_NAME_LABEL, Framework, Placement, Spec
from slipway.training.kubeflow.translation import Translation
from slipway.training.kubeflow.wired_checks import check_env_from, check_wired_pods


@dataclass(frozen=True)
class KubeflowKind(Generic[Spec]):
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
            spec = job.template(name, observed)["spec"]
            yield Template(job.path(name, "template", "spec"), spec, job.main_name(name), job.count(name))

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        old = msgspec.convert(workload.status, JobStatus)
        try:
            job = self.job(workload)
        except msgspec.ValidationError as error:
            # Stored under another operator's laxer schema.
            return self._only_say(workload, observed, invalidity(workload, f"spec: {error}"))
        if job.spec.run_policy.managed_by not in OWN_MANAGERS:
            return Plan(workload.status)
        observed = (
            dataclasses.replace(observed, refusal=job.explain(observed.refusal))
            if observed.refusal
            else observed
        )
        gang = with_options(job.gang(observed), workload, observed)
        problems = [*check_job(job), *job.check_scheduling(gang, observed)]
        if all(each.warning for each in problems):
            problems += check_wired_pods(job, gang, observed)
        invalid = next((invalidity(workload, each) for each in problems if not each.warning), None)
        group = None if invalid else job.pod_group(gang, observed)
        gang, progress, pods = job.take_over(
            old,
            dataclasses.replace(gang, admission_wait=job.admission_wait(group, observed)) if group else gang,
            observed,
        )
        decision, warnings = run_gang(workload, observed, gang, progress, problems, invalid, pods)
        if progress.phase in (Phase.NEW, Phase.SUSPENDED):
            shared = options_of(workload, observed).get(SERVICES.key) == "shared"
            decision = dataclasses.replace(
                decision, job_state=replace(decision.job_state, shared_service=shared)
            )
        new = job.status(old, decision, observed.now)
        placement = Placement(
            job, observed, decision.job_state.attempt, decision.job_state.shared_service, group
        )
        if invalid:
            children = [*job.kept(decision, observed), *kept_pods(decision)]
        else:
            children = list(_children(job, placement, gang, decision))
        events = [*warnings, *conditions.events(old, new, decision)]
        return Plan(
            to_json(new),
            children,
            events,
            decision.wake_at,
            decision.expired,
            decision.hopeless,
            logs_to_check=decision.logs_to_check,
            absent=decision.absent,
            routine=decision.phase is Phase.ACTIVE
            and not (events or observed.refusal)
            and _only_progress(old, new),
        )

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        return self._only_say(workload, observed, Event("ComponentRemoved", why, warning=True))

    def summarize(self, workload: Workload) -> Summary:
        status = msgspec.convert(workload.status, JobStatus)
        phase = conditions.read_progress(status).phase
        first = status.slipway.first_failure
        end = status.completion_time
        # Another controller may have added conditions of its own.
        states = [each for each in status.conditions if each.status == "True" and each.type in list(State)]
        last = states[-1] if states else None
        counts = status.replica_statuses.values()
        good = sum(each.succeeded + (0 if phase.finished else each.active) for each in counts)
        return Summary(
            state=State(last.type) if last else State.NEW,
            message=status.slipway.message or (last.message if last else "no operator has looked at it yet"),
            replicas=f"{good}/{self._size(workload)}",
            finished=phase.finished,
            failed=phase is Phase.FAILED,
            first_failure=first,
            fatal_failure=status.slipway.fatal_failure,
            seconds=(end - status.start_time).total_seconds() if end and status.start_time else None,
            lingering=status.slipway.lingering,
            plain_success=status.slipway.message == SUCCEEDED,
        )

    def job(self, workload: Workload) -> Translation[Spec]:
        return Translation(self.framework, workload, msgspec.convert(workload.spec, self.framework.spec))

    def _size(self, workload: Workload) -> int | str:
        try:
            return self.job(workload).size
        except msgspec.ValidationError:
            return "?"

    def _only_say(self, workload: Workload, observed: Observed, event: Event) -> Plan:
        old = msgspec.convert(workload.status, JobStatus)
        managed_by = workload.spec.get("runPolicy", {}).get("managedBy", "")
        if conditions.read_progress(old).phase.finished or managed_by not in OWN_MANAGERS:
            return Plan(workload.status)
        created = conditions.Conditions(workload.kind, workload.metadata.name, old, observed.now)
        status = replace(
            old, conditions=tuple(created.entries), slipway=replace(old.slipway, message=event.message)
        )
        return Plan(to_json(status), events=[event])


def _only_progress(old: JobStatus, new: JobStatus) -> bool:
    job_state = replace(new.slipway, message=old.slipway.message)
    return old == replace(new, replica_statuses=old.replica_statuses, slipway=job_state)


def _children(
    job: Translation[Spec], placement: Placement[Spec], gang: Gang, decision: Decision
) -> Iterator[DesiredChild]:
    under_way = decision.phase in (Phase.ACTIVE, Phase.RESTARTING)
    if placement.group and (under_way or (decision.phase is Phase.NEW and not gang.awaited)):
        yield placement.group.wanted(placement.observed)
    yield from job.support(placement, gang, decision)
    yield from kept_pods(decision)
    yield from (
        DesiredChild(POD, each.name, partial(job.pod, placement, gang, each)) for each in decision.start
    )
    if under_way:
        yield from job.framework.extra_children(job)
