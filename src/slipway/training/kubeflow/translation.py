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
    Pod,
    to_json,
    whole_seconds,
)
from slipway.planning.observed import Observed, Refusal
from slipway.planning.plan import DesiredChild
from slipway.training.gang.model import Gang, OnFailure, Phase, Replica, Role, StoredProgress
from slipway.training.gang.planner import Decision
from slipway.training.gang.pod_groups import GROUPS, PodGroup, group_of
from slipway.training.gang.workload import copy_of, pod_from
from slipway.training.kubeflow import torchrun
from slipway.training.kubeflow.conditions import Conditions, read_progress
from slipway.training.kubeflow.framework import JOB_ROLE_LABEL, Job, Placement, Spec
from slipway.training.kubeflow.services import services

_ON_FAILURE = {
    "Never": OnFailure.FAIL,
    "OnFailure": OnFailure.REPLACE,
    "Always": OnFailure.REPLACE,
    "ExitCode": OnFailure.REPLACE_IF_KILLED,
}
_IGNORED = {VOLCANO_GROUP: ["scheduleTimeoutSeconds"], COSCHEDULING_GROUP: ["queue", "priorityClass"]}
_POLICY = ("spec", "runPolicy", "schedulingPolicy")


class Translation(Job[Spec]):
    """The MPIJobs override what they do differently."""

    def template(self, role: str, observed: Observed) -> Json:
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
        """Say how things stand, whichever operator began them."""
        return gang, read_progress(old), observed.pods

    def explain(self, refusal: Refusal) -> Refusal:
        return refusal

    def pod_group(self, gang: Gang, observed: Observed) -> PodGroup | None:
        if not observed.settings.gang_scheduler:
            return None
        policy = self.spec.run_policy.scheduling_policy or SchedulingPolicy()
        roles = [role for role in gang.roles if not role.waits_for]
        least = policy.min_available
        if least is not None and len(roles) < len(gang.roles):
            least = min(least, sum(len(role.pods) for role in roles))
        return PodGroup(
            self.workload,
            group_of(observed.settings.gang_scheduler),
            self.labels,
            roles,
            least,
            policy.min_resources,
            policy.queue,
            policy.priority_class,
            policy.schedule_timeout_seconds,
            annotations={k: v for k, v in self.workload.metadata.annotations.items() if k != LAST_APPLIED},
        )

    def admission_wait(self, group: PodGroup, observed: Observed) -> str:
        return group.admission_wait(observed)

    def check_scheduling(self, gang: Gang, observed: Observed) -> Iterator[Problem]:
        policy = self.spec.run_policy.scheduling_policy
        group = self.pod_group(gang, observed)
        if policy and not group:
            cause = "has no effect unless the operator makes PodGroups"
            yield Problem(_POLICY, cause, "start it with --gang-scheduler-name", warning=True)
        elif policy and group and group.min_member != policy.min_available:
            cause = "counts a launcher that is made only when the workers are ready"
            yield Problem((*_POLICY, "minAvailable"), cause, f"{group.min_member} is used", warning=True)
        elif policy and group and (policy.min_available or 0) > self.size:
            cause = f"is above the {self.size} replicas, so the group can never be placed"
            yield Problem((*_POLICY, "minAvailable"), cause, "lower it", warning=True)
        for key in (
            (each for each in to_json(policy) if each in _IGNORED[group.resource]) if policy and group else ()
        ):
            yield Problem(
                (*_POLICY, key), f"has no effect under {self._scheduler(observed)}", "remove it", True
            )
        for name, role in self.roles.items() if group else ():
            if role.template.get("spec", {}).get("schedulerName", "") not in ("", self._scheduler(observed)):
                cause = f"is not {self._scheduler(observed)}, which places the job's PodGroup"
                path = self.path(name, "template", "spec", "schedulerName")
                yield Problem(path, cause, "remove it", True, "SetPodTemplateSchedulerName")

    def _scheduler(self, observed: Observed) -> str:
        name = observed.settings.gang_scheduler
        return "volcano" if group_of(name) == VOLCANO_GROUP else name

    def schedule(self, template: Json, group: PodGroup, role: str, observed: Observed) -> None:
        group.enrol(template)
        template["spec"]["schedulerName"] = template["spec"].get("schedulerName") or self._scheduler(observed)
        if group.resource == VOLCANO_GROUP:
            template["metadata"]["annotations"]["volcano.sh/task-spec"] = role.lower()

    def support(self, placement: Placement[Spec], gang: Gang, decision: Decision) -> Iterator[DesiredChild]:
        """The children that must exist before any pod."""
        if decision.phase.finished:
            # A Service goes with its pod, and the shared one with the last pod.
            names = [*decision.keep, self.name] if decision.keep else []
            everything = placement.observed.children.get(SERVICE, {})
            deletes_pods = gang.clean_up in ("Running", "All")
            yield from (DesiredChild(SERVICE, name) for name in (names if deletes_pods else everything))
        elif decision.phase not in (Phase.NEW, Phase.SUSPENDED):
            yield from services(placement, gang)

    def kept(self, decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
        """In place of `support`, while the spec is invalid: what its pods already have."""
        spent = (POD, *GROUPS) if decision.phase.finished else (POD,)
        for resource in (each for each in observed.children if each not in spent and decision.keep):
            yield from (DesiredChild(resource, name) for name in observed.children[resource])

    def pod(self, placement: Placement[Spec], gang: Gang, replica: Replica) -> Json:
        template = copy_of(replica.role.template)
        role = replica.role.name
        spec = template["spec"]
        self.wire(spec, placement, replica)
        if not placement.observed.backend.reserves_resources:
            torchrun.share_cores(spec)
        if placement.group:
            self.schedule(template, placement.group, role, placement.observed)
        return pod_from(template, self.workload, gang, replica, placement.attempt, self.pod_labels(replica))

    def wire(self, pod: Json, placement: Placement[Spec], replica: Replica) -> None:
        self.main_container(pod)["ports"] = self.ports(replica.role.name)
        if placement.shared_service:
            pod |= {"hostname": replica.name, "subdomain": self.name}
        self.framework.wire(pod, placement, replica)

    def pod_labels(self, replica: Replica) -> dict[str, str]:
        role = replica.role.name
        leads = role == self.framework.lead(self) and (
            role != "Worker" or (replica.number == 0 and self.framework.labels_lead_worker)
        )
        return self.replica_labels(replica) | ({JOB_ROLE_LABEL: "master"} if leads else {})

    def status(self, old: JobStatus, decision: Decision, now: datetime) -> JobStatus:
        phase = decision.phase
        job_state = decision.job_state
        if read_progress(old).phase.finished:
            return replace(old, slipway=job_state)
        conditions = Conditions(self.framework.kind, self.name, old, now)
        if phase is Phase.SUSPENDED:
            self.word_suspension(conditions)
        else:
            if conditions.is_true("Suspended"):
                conditions.set("Suspended", "is resumed", status="False", reason="{}Resumed")
            self.word_activity(conditions, decision)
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

    def word_suspension(self, conditions: Conditions) -> None:
        if conditions.is_true("Running"):
            conditions.set("Running", "is suspended", status="False", reason="{}Suspended")
        conditions.set("Suspended", "is suspended")

    def word_activity(self, conditions: Conditions, decision: Decision) -> None:
        lead = decision.counts_by_role.get(self.framework.lead(self))
        if decision.phase is Phase.RESTARTING:
            conditions.set("Restarting", f"is restarting: {decision.job_state.message}")
        elif lead and lead.running:
            conditions.set("Running", "is running")

    def failure_reason(self, decision: Decision) -> str:
        return "{}Failed"

    def counts(self, role: str, old: JobStatus, decision: Decision) -> ReplicaStatus:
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
