"""A `kubeflow.org` job as a gang, and the gang's progress as that job's children and status."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from slipway.api.kubeflow import JobStatus, ReplicaStatus, SchedulingPolicy
from slipway.errors import Problem
from slipway.kube.objects import (
    COSCHEDULING_GROUP,
    LAST_APPLIED,
    POD,
    SERVICE,
    VOLCANO_GROUP,
    Json,
    to_json,
    whole_seconds,
)
from slipway.kube.pods import Pod
from slipway.planning.observed import Observed, Refusal
from slipway.planning.plan import DesiredChild
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, OnFailure, Phase, Replica, Role, StoredProgress
from slipway.training.gang.pod_groups import GROUPS, QUEUE_ANNOTATION, PodGroup, operators_scheduler
from slipway.training.gang.scheduler_waits import admission_wait
from slipway.training.gang.workload import copy_of, pod_from
from slipway.training.kubeflow import torchrun
from slipway.training.kubeflow.conditions import Conditions, read_progress
from slipway.training.kubeflow.framework import JOB_ROLE_LABEL, Job, Placement, Spec
from slipway.training.kubeflow.restricted import restrict
from slipway.training.kubeflow.services import services
from slipway.training.kubeflow.workdir import add_workdir

_ON_FAILURE = {
    "Never": OnFailure.FAIL,
    "OnFailure": OnFailure.REPLACE,
    "Always": OnFailure.REPLACE,
    "ExitCode": OnFailure.REPLACE_IF_KILLED,
}
# The fields of `schedulingPolicy` that each kind of PodGroup has no place for.
_IGNORED = {VOLCANO_GROUP: ["scheduleTimeoutSeconds"], COSCHEDULING_GROUP: ["queue", "priorityClass"]}
_POLICY = ("spec", "runPolicy", "schedulingPolicy")


class Translation(Job[Spec]):
    """Translates one job into a gang, and the planner's decision back into children and a status.

    The two versions of MPIJob override the methods in which they differ from the other kinds.
    """

    def template(self, role: str, observed: Observed) -> Json:
        """The pod template of a role on this backend."""
        return self.roles[role].template

    def role(self, name: str, observed: Observed) -> Role:
        written = self.restart_policy(name)
        on_failure = _ON_FAILURE[written]
        if on_failure is OnFailure.FAIL and self.framework.carries_on_without(self, name):
            on_failure = OnFailure.CARRY_ON
        return Role(
            name,
            [self.pod_name(name, number) for number in range(self.count(name))],
            self.template(name, observed),
            self.main_name(name),
            on_failure,
            pod_restart_policy="Never" if written == "ExitCode" else written,
            ends_by_itself=name not in self.framework.servers,
        )

    def gang(self, observed: Observed) -> Gang:
        policy = self.spec.run_policy
        return Gang(
            [self.role(name, observed) for name in self.roles],
            self.framework.success(self),
            retry_limit=policy.backoff_limit,
            deadline_seconds=policy.active_deadline_seconds,
            ttl_seconds=policy.ttl_seconds_after_finished,
            clean_up=policy.clean_pod_policy or observed.settings.clean_pod_policy,
            suspended=policy.suspend,
        )

    def take_over(
        self, old: JobStatus, gang: Gang, observed: Observed
    ) -> tuple[Gang, StoredProgress, Mapping[str, Pod]]:
        """The gang, progress and pods to plan from. Another operator may have started the job."""
        return gang, read_progress(old), observed.pods

    def explain(self, refusal: Refusal) -> Refusal:
        """Add to the API server's refusal any advice that is special to this kind."""
        return refusal

    def pod_group(self, gang: Gang, observed: Observed) -> PodGroup | None:
        """The job's PodGroup, if the operator was told of a gang scheduler."""
        if not observed.settings.gang_scheduler:
            return None
        policy = self.spec.run_policy.scheduling_policy or SchedulingPolicy()
        roles = [role for role in gang.roles if not role.waits_for]
        min_member = policy.min_available
        if min_member is not None and len(roles) < len(gang.roles):
            min_member = min(min_member, sum(len(role.pods) for role in roles))
        return PodGroup(
            self.workload,
            operators_scheduler(observed),
            self.labels,
            min_member,
            policy.min_resources,
            policy.queue or self.workload.metadata.annotations.get(QUEUE_ANNOTATION, ""),
            policy.priority_class,
            policy.schedule_timeout_seconds,
            annotations={
                key: value for key, value in self.workload.metadata.annotations.items() if key != LAST_APPLIED
            },
        )

    def admission_wait(self, group: PodGroup, observed: Observed) -> str:
        return admission_wait(group, observed)

    def check_scheduling(self, gang: Gang, observed: Observed) -> Iterator[Problem]:
        """Warn of what the job asks for that the operator's gang scheduler will not honour."""
        policy = self.spec.run_policy.scheduling_policy
        group = self.pod_group(gang, observed)
        if not group:
            if policy:
                cause = "has no effect unless the operator makes PodGroups"
                yield Problem(_POLICY, cause, "start it with --gang-scheduler-name", warning=True)
            return
        scheduler = group.scheduler
        if policy:
            yield from self._check_scheduling_policy(policy, group, scheduler)
        for name, role in self.roles.items():
            if role.template.get("spec", {}).get("schedulerName", "") not in ("", scheduler):
                cause = f"is not {scheduler}, which places the job's PodGroup"
                path = self.path(name, "template", "spec", "schedulerName")
                yield Problem(path, cause, "remove it", warning=True, reason="SetPodTemplateSchedulerName")

    def _check_scheduling_policy(
        self, policy: SchedulingPolicy, group: PodGroup, scheduler: str
    ) -> Iterator[Problem]:
        if group.min_member != policy.min_available:
            cause = "counts a launcher that is made only when the workers are ready"
            yield Problem((*_POLICY, "minAvailable"), cause, f"{group.min_member} is used", warning=True)
        elif (policy.min_available or 0) > self.size:
            cause = f"is above the {self.size} replicas, so the group can never be placed"
            yield Problem((*_POLICY, "minAvailable"), cause, "lower it", warning=True)
        for key in to_json(policy):
            if key in _IGNORED[group.resource]:
                yield Problem((*_POLICY, key), f"has no effect under {scheduler}", "remove it", warning=True)

    def schedule(self, template: Json, group: PodGroup, role: str) -> None:
        """Hand a pod to the gang scheduler."""
        group.enrol(template)
        if group.resource == VOLCANO_GROUP:
            template["metadata"]["annotations"]["volcano.sh/task-spec"] = role.lower()

    def support(self, placement: Placement[Spec], gang: Gang, decision: Decision) -> Iterator[DesiredChild]:
        """The children that must exist before any pod."""
        if decision.phase.under_way:
            yield from services(placement, gang)
        elif decision.phase.finished:
            names = list(placement.observed.children.get(SERVICE, {}))
            if gang.clean_up in ("Running", "All"):
                # A Service is deleted with its pod, and the shared one with the last pod.
                names = [*decision.keep, self.name] if decision.keep else []
            yield from (DesiredChild(SERVICE, name) for name in names)

    def kept(self, decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
        """In place of `support` while the spec is invalid: keep what the remaining pods already have."""
        if not decision.keep:
            return
        excluded = (POD, *GROUPS) if decision.phase.finished else (POD,)
        for resource, names in observed.children.items():
            if resource not in excluded:
                yield from (DesiredChild(resource, name) for name in names)

    def pod(self, placement: Placement[Spec], gang: Gang, replica: Replica) -> Json:
        """The manifest of one replica's pod."""
        template = copy_of(replica.role.template)
        role = replica.role.name
        spec = template["spec"]
        self.wire(spec, placement, replica)
        add_workdir(spec, replica.role.main_container, self.workload, placement.observed.settings)
        restrict(spec, self.workload)
        if not placement.observed.backend.reserves_resources:
            torchrun.share_cores(spec)
        if placement.group:
            self.schedule(template, placement.group, role)
        return pod_from(template, self.workload, gang, replica, placement.attempt, self.pod_labels(replica))

    def wire(self, pod: Json, placement: Placement[Spec], replica: Replica) -> None:
        """Add to a pod's spec what its replica needs to find its peers."""
        self.main_container(pod)["ports"] = self.ports(replica.role.name)
        if placement.shared_service:
            pod |= {"hostname": replica.name, "subdomain": self.name}
        self.wiring.wire(pod, placement, replica)

    def pod_labels(self, replica: Replica) -> dict[str, str]:
        labels = self.replica_labels(replica)
        role = replica.role.name
        is_first_worker = replica.number == 0 and self.framework.labels_lead_worker
        if role == self.framework.lead(self) and (role != "Worker" or is_first_worker):
            labels[JOB_ROLE_LABEL] = "master"
        return labels

    def status(self, old: JobStatus, decision: Decision, now: datetime) -> JobStatus:
        """The status to store. Once the job has ended, only `status.slipway` changes."""
        phase = decision.phase
        job_state = decision.job_state
        if read_progress(old).phase.finished:
            return replace(old, slipway=job_state)
        conditions = Conditions(self.kind, self.name, old, now)
        if phase is Phase.SUSPENDED:
            self.set_suspended(conditions)
        else:
            if conditions.is_true("Suspended"):
                conditions.set("Suspended", "is resumed", status="False", reason=f"{self.kind}Resumed")
            self.set_running_or_restarting(conditions, decision)
            if phase is Phase.SUCCEEDED:
                conditions.set("Succeeded", "has succeeded")
            elif phase is Phase.FAILED:
                conditions.set(
                    "Failed", f"has failed: {job_state.message}", reason=self.failure_reason(decision)
                )
        return JobStatus(
            conditions=tuple(conditions.entries),
            replica_statuses={role: self.counts(role, old, decision) for role in self.roles},
            start_time=whole_seconds(job_state.started_at) if job_state.started_at else old.start_time,
            completion_time=whole_seconds(now) if phase.finished else None,
            slipway=job_state,
        )

    def set_suspended(self, conditions: Conditions) -> None:
        if conditions.is_true("Running"):
            conditions.set("Running", "is suspended", status="False", reason=f"{self.kind}Suspended")
        conditions.set("Suspended", "is suspended")

    def set_running_or_restarting(self, conditions: Conditions, decision: Decision) -> None:
        lead = decision.counts_by_role.get(self.framework.lead(self))
        if decision.phase is Phase.RESTARTING:
            conditions.set("Restarting", f"is restarting: {decision.job_state.message}")
        elif lead and lead.running:
            conditions.set("Running", "is running")

    def failure_reason(self, decision: Decision) -> str:
        return f"{self.kind}Failed"

    def counts(self, role: str, old: JobStatus, decision: Decision) -> ReplicaStatus:
        """One role's entry in `status.replicaStatuses`."""
        labels = self.role_labels(role) if self.framework.scalable else {}
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        if not decision.counts_by_role:
            # Kueue frees the quota when nothing is active.
            return replace(old.replica_statuses.get(role, ReplicaStatus()), active=0, selector=selector)
        role_counts = decision.counts_by_role[role]
        if decision.phase is Phase.SUCCEEDED:
            return ReplicaStatus(
                0, len(role_counts.succeeded) + role_counts.running, role_counts.failed, selector
            )
        return ReplicaStatus(role_counts.running, len(role_counts.succeeded), role_counts.failed, selector)
