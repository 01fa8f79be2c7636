"""What the two versions of MPIJob share."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import structs

from slipway.api.kubeflow import JobStatus, MPIJobSpec, ReplicaSpec, ReplicaStatus
from slipway.errors import Problem
from slipway.kube.objects import CONFIG_MAP, Json
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Goal, Need
from slipway.training.kubeflow.framework import Framework, Job
from slipway.training.kubeflow.translation import Translation
from slipway.training.mpi import launching

LAUNCHER = "Launcher"
WORKER = "Worker"
ROLES = (LAUNCHER, WORKER)
_CONFIG_VOLUME = "mpi-job-config"


class MpiJob(Translation[MPIJobSpec]):
    """An MPIJob of either version: one launcher that runs mpirun, and workers that wait for it."""

    @cached_property
    def roles(self) -> Mapping[str, ReplicaSpec]:
        """The launcher comes first. Unlike in other kinds, a Worker that gives no count has no replicas."""
        roles = {name: self.spec.roles[name] for name in ROLES if name in self.spec.roles} | self.spec.roles
        if WORKER in roles and "replicas" not in self.workload.spec[self.framework.roles_key][WORKER]:
            roles[WORKER] = structs.replace(roles[WORKER], replicas=0)
        return roles

    @property
    def workers(self) -> list[str]:
        return [self.pod_name(WORKER, number) for number in range(self.count(WORKER))]

    @property
    def launcher(self) -> str:
        return self.pod_name(LAUNCHER, 0)

    @property
    def config_name(self) -> str:
        return f"{self.name}-config"

    @property
    def app_labels(self) -> dict[str, str]:
        return {"app": self.name, **self.labels}

    @property
    def ready_workers(self) -> Sequence[Goal]:
        return [Goal(WORKER, Need.ALL_READY)] if self.count(WORKER) else []

    def template(self, role: str, observed: Observed) -> Json:
        written = self.roles[role].template
        idle = not observed.backend.has_pod_network and role == WORKER
        return launching.idling(written, self.main_name(role)) if idle else written

    def running_workers(self, observed: Observed) -> list[str]:
        pods = (observed.pods.get(name) for name in sorted(self.workers))
        return [pod.metadata.name for pod in pods if pod and pod.status.phase == "Running"]

    def config(self, files: Mapping[str, str]) -> DesiredChild:
        """The ConfigMap that holds the hostfile and the launcher's scripts."""
        manifest = self.workload.child(CONFIG_MAP, self.config_name, self.app_labels, data=dict(files))
        return DesiredChild.kept_current(CONFIG_MAP, manifest)

    def mount_config(self, pod: Json, *files: str) -> None:
        volume = launching.config_volume(_CONFIG_VOLUME, self.config_name, *files)
        launching.mount(pod, pod["containers"][0], volume, launching.CONFIG_FOLDER)

    def local_files(self, hosts: int, implementation: str = "OpenMPI") -> dict[str, str]:
        """The files for one machine, which has the slots of all the hosts together."""
        slots = max(hosts * self.spec.slots_per_worker, 1)
        return {
            "hostfile": launching.hostfile(["localhost"], slots, implementation),
            "discover_hosts.sh": script_that_prints([f"localhost:{slots}"]),
        }

    def counts(self, role: str, old: JobStatus, decision: Decision) -> ReplicaStatus:
        # Workers only ever wait for the launcher, so they neither succeed nor fail with it.
        launcher = decision.counts_by_role.get(LAUNCHER)
        launcher_has_ended = decision.phase.finished and launcher and not launcher.running
        return (
            ReplicaStatus() if role == WORKER and launcher_has_ended else super().counts(role, old, decision)
        )


def script_that_prints(lines: Sequence[str]) -> str:
    return "#!/bin/sh\n" + "".join(f"echo {shlex.quote(line)}\n" for line in lines)


def check_either_version(job: Job[MPIJobSpec], foreign: Sequence[str]) -> Iterator[Problem]:
    """The rules that both versions share. `foreign` names the fields that belong to the other version."""
    if LAUNCHER not in job.roles:
        yield Problem(("spec", job.framework.roles_key), "has no Launcher", "add one, which runs mpirun")
    elif job.count(LAUNCHER) != 1:
        yield Problem(job.path(LAUNCHER, "replicas"), "a job has exactly one Launcher", "use 1")
    for field in structs.fields(MPIJobSpec):
        if field.name in foreign and getattr(job.spec, field.name) != field.default:
            cause = f"has no effect in {job.workload.api_version}"
            remedy = "remove it, or create the job in the other version"
            yield Problem(("spec", field.encode_name), cause, remedy, warning=True)


BASE = Framework(
    kind="MPIJob",
    spec=MPIJobSpec,
    roles=ROLES,
    main_container="",
    restart_policy="Never",
    lead=lambda job: LAUNCHER,
    unnumbered=[LAUNCHER],
    servers=[WORKER],
    has_replica_services=False,
)
