"""MPIJob `kubeflow.org/v1`: the launcher reaches its workers with `kubectl exec`."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slipway.api.kubeflow import MPIJobSpec
from slipway.errors import Problem, quoted, suggest
from slipway.kube.gpus import gpus_of
from slipway.kube.objects import CONFIG_MAP, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Json
from slipway.planning.observed import Observed, Refusal
from slipway.planning.plan import DesiredChild
from slipway.planning.settings import Settings
from slipway.training.gang.containers import add_env, init_container
from slipway.training.gang.model import Gang, Phase, Replica, Role
from slipway.training.gang.planner import Decision
from slipway.training.kubeflow.framework import Job, Placement
from slipway.training.mpi import launching
from slipway.training.mpi.job import BASE, LAUNCHER, WORKER, MpiJob, check_both, printing

_AGENT = f"{launching.CONFIG_FOLDER}/kubexec.sh"
_KUBECTL_FOLDER = "/opt/kube"
_SSH_FIELDS = (
    "ssh_auth_mount_path",
    "run_launcher_as_worker",
    "mpi_implementation",
    "launcher_creation_policy",
)


class ExecJob(MpiJob):
    @property
    def _launcher_spec(self) -> Json:
        return self.roles[LAUNCHER].template["spec"]  # type: ignore[no-any-return]

    @property
    def _launcher_has_gpu(self) -> bool:
        return any(map(gpus_of, self._launcher_spec["containers"]))

    @property
    def _account(self) -> str:
        return self._launcher_spec.get("serviceAccountName") or self.launcher

    def role(self, name: str, observed: Observed) -> Role:
        role = super().role(name, observed)
        return replace(role, waits_for=self.ready_workers) if name == LAUNCHER else role

    def gang(self, observed: Observed) -> Gang:
        gang = super().gang(observed)
        clean_up = self.spec.run_policy.clean_pod_policy or self.spec.clean_pod_policy or gang.clean_up
        return replace(gang, clean_up=clean_up)

    def explain(self, refusal: Refusal) -> Refusal:
        if refusal.reason != "Forbidden" or refusal.resource not in (SERVICE_ACCOUNT, ROLE, ROLE_BINDING):
            return refusal
        hint = "a kubeflow.org/v1 MPIJob needs Slipway's optional role `exec`, and v2beta1 does not"
        return refusal._replace(message=f"{refusal.message}; {hint}")

    def support(
        self, placement: Placement[MPIJobSpec], gang: Gang, decision: Decision
    ) -> Iterator[DesiredChild]:
        observed = placement.observed
        under_way = decision.phase in (Phase.ACTIVE, Phase.RESTARTING)
        if not observed.backend.has_pod_network:
            yield self.config(self.local_files(self.count(WORKER) + self._launcher_has_gpu))
        elif under_way:
            yield from self._service_account(observed)
            yield self.config(self._files(observed))
            yield from self._rights(self.workers if observed.is_preview else decision.keep)
        else:
            # The rights go, since another pod could take a worker's name.
            for resource in (SERVICE_ACCOUNT, CONFIG_MAP):
                yield from (DesiredChild(resource, name) for name in observed.children.get(resource, ()))

    def kept(self, decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
        whole = not decision.phase.finished and set(decision.keep) >= set(self.workers)
        return (each for each in super().kept(decision, observed) if whole or each.resource != ROLE)

    def _service_account(self, observed: Observed) -> Iterator[DesiredChild]:
        name = self._account
        lookup = observed.lookup
        own = observed.children.get(SERVICE_ACCOUNT, {})
        yield from (DesiredChild(SERVICE_ACCOUNT, each) for each in own)
        namespace = self.workload.metadata.namespace
        default = name == self.launcher
        if name not in own and (
            not lookup.find(SERVICE_ACCOUNT, namespace, name) if lookup.sees_all_objects else default
        ):
            yield DesiredChild(
                SERVICE_ACCOUNT, name, lambda: self.workload.child(SERVICE_ACCOUNT, name, self.app_labels)
            )

    def _files(self, observed: Observed) -> dict[str, str]:
        first = [self.launcher] * self._launcher_has_gpu
        slots = self.spec.slots_per_worker
        container = (
            f" --container {shlex.quote(self.spec.main_container)}" if self.spec.main_container else ""
        )
        run = f'exec {_KUBECTL_FOLDER}/kubectl exec "$pod"{container} -- /bin/sh -c "$*"'
        return {
            "hostfile": launching.hostfile([*first, *self.workers], slots),
            "kubexec.sh": f"#!/bin/sh\npod=$1\nshift\n{run}\n",
            "discover_hosts.sh": printing(
                [f"{each}:{slots}" for each in (*first, *self.running_workers(observed))]
            ),
        }

    def _rights(self, pods: Sequence[str]) -> Iterator[DesiredChild]:
        rules: list[Json] = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
        # Only pods that are the job's own: a mere name could be another's. No names would mean every pod.
        if workers := [name for name in sorted(pods) if name != self.launcher]:
            rules.append(
                {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers}
            )
        child = self.workload.child
        name = self.launcher
        yield DesiredChild.kept_current(ROLE, child(ROLE, name, self.app_labels, rules=rules))
        subject = {
            "kind": "ServiceAccount",
            "name": self._account,
            "namespace": self.workload.metadata.namespace,
        }
        reference = {"apiGroup": ROLE.group, "kind": ROLE.kind, "name": name}
        binding = child(ROLE_BINDING, name, self.app_labels, subjects=[subject], roleRef=reference)
        yield DesiredChild.kept_current(ROLE_BINDING, binding)

    def wire(self, pod: Json, placement: Placement[MPIJobSpec], replica: Replica) -> None:
        first = pod["containers"][0]
        settings = placement.observed.settings
        if replica.role.name == WORKER:
            if not first.get("command"):
                first |= {"command": ["sleep"], "args": ["365d"]}
            if settings.backend.has_pod_network:
                self.mount_config(pod, "kubexec.sh")
        elif not settings.backend.has_pod_network:
            self.mount_config(pod, "hostfile", "discover_hosts.sh")
            add_env(first, launching.launcher_env("OpenMPI", self.spec.slots_per_worker, one_host=True))
        else:
            self._wire_launcher(pod, settings)

    def _wire_launcher(self, pod: Json, settings: Settings) -> None:
        first = pod["containers"][0]
        pod["serviceAccountName"] = self._account
        launching.mount(pod, first, {"name": "mpi-job-kubectl", "emptyDir": {}}, _KUBECTL_FOLDER)
        self.mount_config(pod, "kubexec.sh", "hostfile", "discover_hosts.sh")
        delivery = init_container("kubectl-delivery", settings.kubectl_image or settings.storage_image, first)
        delivery["volumeMounts"] = first["volumeMounts"][-2:]
        if not settings.kubectl_image:
            delivery["command"] = ["cp", "/opt/slipway/bin/kubectl", _KUBECTL_FOLDER]
        add_env(delivery, {"TARGET_DIR": _KUBECTL_FOLDER, "NAMESPACE": self.workload.metadata.namespace})
        pod["initContainers"] = [*pod.get("initContainers", ()), delivery]
        env = {
            "OMPI_MCA_plm_rsh_agent": _AGENT,
            **launching.OPEN_MPI_HOSTFILE,
            "PRTE_MCA_plm_ssh_agent": _AGENT,
        }
        if not self._launcher_has_gpu:
            env |= launching.NO_GPUS
        intel = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": _AGENT}
        add_env(first, env | intel, defaults=intel.keys())


def _check(job: Job[MPIJobSpec]) -> Iterator[Problem]:
    yield from check_both(job, _SSH_FIELDS)
    containers = (
        job.roles[WORKER].template.get("spec", {}).get("containers", ()) if WORKER in job.roles else ()
    )
    names = [each.get("name", "") for each in containers]
    main = job.spec.main_container
    if main and names and main not in names:
        yield Problem(
            ("spec", "mainContainer"), f"the workers have no container {quoted(main)}", suggest(main, names)
        )


V1 = replace(BASE, check=_check)
