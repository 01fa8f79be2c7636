"""MPIJob `kubeflow.org/v2beta1`: the launcher reaches its workers by SSH."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from msgspec import structs

from slipway.api.kubeflow import JobStatus, MPIJobSpec, ReplicaStatus
from slipway.errors import Problem
from slipway.kube.objects import CONFIG_MAP, SECRET, SERVICE, Json
from slipway.kube.pods import Pod
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.containers import add_env, keep_last_words
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import (
    Gang,
    Goal,
    Need,
    OnFailure,
    Phase,
    Reason,
    Replica,
    Role,
    RoleLimits,
    StoredProgress,
)
from slipway.training.gang.pod_groups import PodGroup
from slipway.training.kubeflow.conditions import Conditions, read_progress
from slipway.training.kubeflow.framework import (
    INDEX_LABEL,
    JOB_NAME_LABEL,
    JOB_ROLE_LABEL,
    LABEL_PREFIX,
    Job,
    Placement,
)
from slipway.training.mpi import launching
from slipway.training.mpi.inherited import follow_launcher
from slipway.training.mpi.job import BASE, LAUNCHER, WORKER, MpiJob, check_either_version, script_that_prints

_DEFAULT_RETRIES = 6


class SshJob(MpiJob):
    """A v2beta1 MPIJob. Its workers run sshd, and its launcher is retried as a batch Job's pod would be."""

    @property
    def labels(self) -> dict[str, str]:
        return {JOB_NAME_LABEL: self.name, f"{LABEL_PREFIX}operator-name": "mpi-operator"}

    @property
    def _retry_limit(self) -> int:
        limit = self.spec.run_policy.backoff_limit
        return _DEFAULT_RETRIES if limit is None else limit

    @property
    def _launcher_needs(self) -> Sequence[Goal]:
        """What the launcher waits for before it is created."""
        policy = self.spec.launcher_creation_policy
        if policy == "AtStartup":
            return []
        if policy:
            return self.ready_workers
        # A worker that will never be ready must not keep the job from ending.
        return [Goal(WORKER, Need.ALL_SETTLED)] if self.count(WORKER) else []

    def restart_policy(self, role: str) -> str:
        return self.roles[role].restart_policy or ("OnFailure" if role == LAUNCHER else "Never")

    def role(self, name: str, observed: Observed) -> Role:
        role = super().role(name, observed)
        policy = self.spec.run_policy
        if name != LAUNCHER:
            on_failure = OnFailure.FAIL_IF_EVICTED if role.on_failure is OnFailure.FAIL else role.on_failure
            return replace(role, on_failure=on_failure, role_limits=RoleLimits())
        return replace(
            role,
            on_failure=OnFailure.REPLACE,
            waits_for=self._launcher_needs,
            role_limits=RoleLimits(self._retry_limit, policy.active_deadline_seconds),
            # Under any policy that is named, the launcher goes as a batch Job's pod would.
            clean_up="Running" if policy.clean_pod_policy or observed.settings.clean_pod_policy else "",
            ttl_seconds=policy.ttl_seconds_after_finished,
        )

    def gang(self, observed: Observed) -> Gang:
        gang = super().gang(observed)
        # As in the MPI Operator, the time to live and the deadline apply to the launcher. But if no
        # launcherCreationPolicy asked for the wait for the workers, the deadline covers that wait too.
        deadline = None if self.spec.launcher_creation_policy else gang.deadline_seconds
        return replace(gang, retry_limit=self._retry_limit, deadline_seconds=deadline, ttl_seconds=None)

    def take_over(
        self, old: JobStatus, gang: Gang, observed: Observed
    ) -> tuple[Gang, StoredProgress, Mapping[str, Pod]]:
        progress = read_progress(old)
        # Slipway always writes a message, so conditions without one are the MPI Operator's.
        if old.conditions and not old.slipway.message:
            progress = replace(progress, job_state=structs.replace(progress.job_state, inherited=True))
        return follow_launcher(self, gang, progress, observed)

    def pod_group(self, gang: Gang, observed: Observed) -> PodGroup | None:
        group = super().pod_group(gang, observed)
        classes = (role.template.get("spec", {}).get("priorityClassName", "") for role in gang.roles)
        if group is None:
            return None
        return replace(
            group,
            priority_class=group.priority_class or next(filter(None, classes), ""),
            timeout_seconds=group.timeout_seconds or 0,
            annotations={},
        )

    def admission_wait(self, group: PodGroup, observed: Observed) -> str:
        return ""

    def schedule(self, template: Json, group: PodGroup, role: str) -> None:
        group.enrol(template)
        template["spec"]["schedulerName"] = group.scheduler

    def support(
        self, placement: Placement[MPIJobSpec], gang: Gang, decision: Decision
    ) -> Iterator[DesiredChild]:
        observed = placement.observed
        spec = self.spec
        launchers = [self.launcher] if spec.run_launcher_as_worker else []
        if not observed.backend.has_pod_network:
            yield self.config(self.local_files(len(launchers) + self.count(WORKER), spec.mpi_implementation))
        elif decision.phase.finished or decision.phase is Phase.NEW:
            for resource in (SERVICE, CONFIG_MAP, SECRET):
                yield from (DesiredChild(resource, name) for name in observed.children.get(resource, ()))
        else:
            service = {
                "clusterIP": "None",
                "selector": self.labels,
                "publishNotReadyAddresses": bool(launchers),
            }
            yield DesiredChild(
                SERVICE, self.name, partial(self.workload.child, SERVICE, self.name, self.app_labels, service)
            )
            hosts = [self._host(pod, observed) for pod in (*launchers, *self.workers)]
            running = [self._host(pod, observed) for pod in (*launchers, *self.running_workers(observed))]
            hostfile = launching.hostfile(hosts, spec.slots_per_worker, spec.mpi_implementation)
            yield self.config({"hostfile": hostfile, "discover_hosts.sh": script_that_prints(running)})
            yield launching.keys(self.workload, f"{self.name}-ssh", self.app_labels, observed)

    def _host(self, pod: str, observed: Observed) -> str:
        parts = (pod, self.name, self.workload.metadata.namespace, "svc", observed.settings.cluster_domain)
        return ".".join(filter(None, parts))

    def pod_labels(self, replica: Replica) -> dict[str, str]:
        labels = self.labels | {JOB_ROLE_LABEL: replica.role.name.lower()}
        # A launcher that also works takes index 0.
        launcher_works = self.spec.run_launcher_as_worker
        if replica.role.name == WORKER:
            labels[INDEX_LABEL] = str(replica.number + 1 if launcher_works else replica.number)
            return labels
        # The labels that a batch Job would have given its pod.
        labels |= {"batch.kubernetes.io/job-name": replica.name, "job-name": replica.name}
        if launcher_works:
            labels[INDEX_LABEL] = "0"
        return labels

    def wire(self, pod: Json, placement: Placement[MPIJobSpec], replica: Replica) -> None:
        main = pod["containers"][0]
        settings = placement.observed.settings
        uses_ssh = settings.backend.has_pod_network
        spec = self.spec
        add_env(main, {"K_MPI_JOB_ROLE": replica.role.name.lower()})
        if uses_ssh:
            pod |= {"hostname": replica.name, "subdomain": self.name}
            launching.mount_keys(pod, main, "ssh-auth", f"{self.name}-ssh", spec.ssh_auth_mount_path, {})
        if replica.role.name == LAUNCHER:
            self.mount_config(pod, "hostfile", "discover_hosts.sh")
            env = launching.launcher_env(
                spec.mpi_implementation, spec.slots_per_worker, one_host=not uses_ssh
            )
            if uses_ssh and not spec.run_launcher_as_worker:
                env |= launching.NO_GPUS
            add_env(main, env)
            keep_last_words(main)
        elif uses_ssh:
            if not (main.get("command") or main.get("args")):
                main["command"] = ["/usr/sbin/sshd", "-De"]
            cluster = settings.cluster_domain or "cluster.local"
            domain = f"{self.name}.{self.workload.metadata.namespace}.svc.{cluster}"
            pod.setdefault("dnsConfig", {}).setdefault("searches", []).append(domain)

    def status(self, old: JobStatus, decision: Decision, now: datetime) -> JobStatus:
        if decision.job_state.inherited and decision.runs_smoothly:
            message = f"running, under the Job {self.launcher} that the MPI Operator made"
            decision = replace(decision, job_state=structs.replace(decision.job_state, message=message))
        return super().status(old, decision, now)

    def set_suspended(self, conditions: Conditions) -> None:
        conditions.set("Running", "is suspended", status="False", reason=f"{self.kind}Suspended")
        conditions.set("Suspended", "is suspended")

    def set_running_or_restarting(self, conditions: Conditions, decision: Decision) -> None:
        counts_by_role = decision.counts_by_role.values()
        if counts_by_role and all(counts.running == len(counts.role.pods) for counts in counts_by_role):
            conditions.set("Running", "is running")
        elif decision.phase.finished and not conditions.is_true("Running"):
            conditions.set("Running", "has ended", status="False")

    def failure_reason(self, decision: Decision) -> str:
        reason = decision.transition.reason if decision.transition else None
        if any(pod.status.reason == "Evicted" for _, pod in decision.ended) and reason is Reason.REPLICA:
            return f"{self.kind}Evicted"
        return str(reason) if reason in (Reason.RETRIES, Reason.DEADLINE) else f"{self.kind}Failed"

    def counts(self, role: str, old: JobStatus, decision: Decision) -> ReplicaStatus:
        counts = super().counts(role, old, decision)
        if role == WORKER:
            return ReplicaStatus() if decision.phase is Phase.SUSPENDED or decision.phase.finished else counts
        # As for a batch Job, this counts every launcher that has failed, though only the last is still there.
        retry = decision.job_state.retries.get(self.launcher)
        failed = retry.failures if retry else 0
        if decision.phase is Phase.FAILED:
            reached_its_limit = decision.transition and decision.transition.role == role
            failed += max(counts.failed, 1) if reached_its_limit else counts.failed
        active = 0 if decision.phase.finished else counts.active
        return structs.replace(counts, active=active, failed=failed)


def _check(job: Job[MPIJobSpec]) -> Iterator[Problem]:
    yield from check_either_version(job, ("main_container", "clean_pod_policy"))
    if WORKER in job.roles and "replicas" not in job.workload.spec[job.framework.roles_key][WORKER]:
        yield Problem(job.path(WORKER, "replicas"), "is required", "say how many workers, or remove Worker")
    for name, role in job.roles.items():
        if role.restart_policy not in ("", "Never", "OnFailure"):
            cause = f"{role.restart_policy} is not allowed in v2beta1"
            yield Problem(job.path(name, "restartPolicy"), cause, "use Never or OnFailure")


V2BETA1 = replace(BASE, check=_check)
