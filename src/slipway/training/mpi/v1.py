"""MPIJob `kubeflow.org/v1`: the launcher reaches its workers with `kubectl exec`."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slipway.api.kubeflow import MPIJobSpec
from slipway.errors import Problem, quoted, suggest
from slipway.kube.gpus import gpus_of
from slipway.kube.objects import CONFIG_MAP, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Json
from slipway.planning.hints import EXEC_TARGETS_VARIABLE, KUBECTL_FOLDER
from slipway.planning.observed import Observed, Refusal
from slipway.planning.plan import DesiredChild
from slipway.planning.settings import Settings
from slipway.training.gang.containers import add_env, init_container
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Replica, Role
from slipway.training.kubeflow.framework import Job, Placement
from slipway.training.mpi import launching
from slipway.training.mpi.job import BASE, LAUNCHER, WORKER, MpiJob, check_either_version, script_that_prints

_AGENT = f"{launching.CONFIG_FOLDER}/kubexec.sh"
_SSH_FIELDS = (
    "ssh_auth_mount_path",
    "run_launcher_as_worker",
    "mpi_implementation",
    "launcher_creation_policy",
)


class ExecJob(MpiJob):
    """A v1 MPIJob. Its launcher gets kubectl, and a Role that lets it exec into the job's workers."""

    @property
    def _launcher_spec(self) -> Json:
        return self.roles[LAUNCHER].template["spec"]  # type: ignore[no-any-return]

    @property
    def _launcher_has_gpu(self) -> bool:
        return any(map(gpus_of, self._launcher_spec["containers"]))

    @property
    def _launcher_hosts(self) -> list[str]:
        """A launcher that has a GPU runs ranks too, and so comes first in the hostfile."""
        return [self.launcher] if self._launcher_has_gpu else []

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
        if not observed.backend.has_pod_network:
            yield self.config(self.local_files(len(self._launcher_hosts) + self.count(WORKER)))
        elif decision.phase.under_way:
            yield from self._service_account(observed)
            yield self.config(self._files(observed))
            yield from self._rights(self.workers if observed.is_preview else decision.keep)
        else:
            # The Role and its binding are deleted, since another pod could take a worker's name.
            for resource in (SERVICE_ACCOUNT, CONFIG_MAP):
                yield from (DesiredChild(resource, name) for name in observed.children.get(resource, ()))

    def kept(self, decision: Decision, observed: Observed) -> Iterator[DesiredChild]:
        # The Role names the workers, so it stays only while each of those names is the job's own.
        keeps_role = not decision.phase.finished and set(decision.keep) >= set(self.workers)
        return (child for child in super().kept(decision, observed) if keeps_role or child.resource != ROLE)

    def _service_account(self, observed: Observed) -> Iterator[DesiredChild]:
        """Keep the accounts that the job has made, and make the launcher's if it does not exist."""
        name = self._account
        own = observed.children.get(SERVICE_ACCOUNT, {})
        yield from (DesiredChild(SERVICE_ACCOUNT, account) for account in own)
        if name in own:
            return
        if observed.lookup.sees_all_objects:
            exists = bool(observed.lookup.find(SERVICE_ACCOUNT, self.workload.metadata.namespace, name))
        else:
            # An account that the user has named is taken to exist.
            exists = name != self.launcher
        if not exists:
            yield DesiredChild(
                SERVICE_ACCOUNT, name, lambda: self.workload.child(SERVICE_ACCOUNT, name, self.app_labels)
            )

    def _files(self, observed: Observed) -> dict[str, str]:
        slots = self.spec.slots_per_worker
        target = '"$pod"'
        if self.spec.main_container:
            target += f" --container {shlex.quote(self.spec.main_container)}"
        run = f'exec {KUBECTL_FOLDER}/kubectl exec {target} -- /bin/sh -c "$*"'
        running = [*self._launcher_hosts, *self.running_workers(observed)]
        return {
            "hostfile": launching.hostfile([*self._launcher_hosts, *self.workers], slots),
            "kubexec.sh": f"#!/bin/sh\npod=$1\nshift\n{run}\n",
            "discover_hosts.sh": script_that_prints([f"{host}:{slots}" for host in running]),
        }

    def _rights(self, pods: Sequence[str]) -> Iterator[DesiredChild]:
        rules: list[Json] = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
        # Only existing pods of this job are named, since another job's pod could take a free name.
        # With no names the rule is left out, because an empty list would allow every pod.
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
        main = pod["containers"][0]
        settings = placement.observed.settings
        if replica.role.name == WORKER:
            if not main.get("command"):
                main |= {"command": ["sleep"], "args": ["365d"]}
            if settings.backend.has_pod_network:
                self.mount_config(pod, "kubexec.sh")
        elif not settings.backend.has_pod_network:
            self.mount_config(pod, "hostfile", "discover_hosts.sh")
            add_env(main, launching.launcher_env("OpenMPI", self.spec.slots_per_worker, one_host=True))
        else:
            self._wire_launcher(pod, settings)

    def _deliver_kubectl(self, pod: Json, settings: Settings) -> None:
        main = pod["containers"][0]
        pod["serviceAccountName"] = self._account
        launching.mount(pod, main, {"name": "mpi-job-kubectl", "emptyDir": {}}, KUBECTL_FOLDER)
        self.mount_config(pod, "kubexec.sh", "hostfile", "discover_hosts.sh")
        delivery = init_container("kubectl-delivery", settings.kubectl_image or settings.storage_image, main)
        # The two mounts that were just added.
        delivery["volumeMounts"] = main["volumeMounts"][-2:]
        if not settings.kubectl_image:
            delivery["command"] = ["cp", "/opt/slipway/bin/kubectl", KUBECTL_FOLDER]
        add_env(delivery, {"TARGET_DIR": KUBECTL_FOLDER, "NAMESPACE": self.workload.metadata.namespace})
        pod["initContainers"] = [*pod.get("initContainers", ()), delivery]

    def _wire_launcher(self, pod: Json, settings: Settings) -> None:
        main = pod["containers"][0]
        if settings.backend.has_control_plane:
            self._deliver_kubectl(pod, settings)
        else:
            self.mount_config(pod, "kubexec.sh", "hostfile", "discover_hosts.sh")
            add_env(main, {EXEC_TARGETS_VARIABLE: ",".join(self.workers)})
        env = {
            "OMPI_MCA_plm_rsh_agent": _AGENT,
            **launching.OPEN_MPI_HOSTFILE,
            "PRTE_MCA_plm_ssh_agent": _AGENT,
        }
        if not self._launcher_has_gpu:
            env |= launching.NO_GPUS
        intel = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": _AGENT}
        add_env(main, env | intel, defaults=intel.keys())


def _check(job: Job[MPIJobSpec]) -> Iterator[Problem]:
    yield from check_either_version(job, _SSH_FIELDS)
    if WORKER not in job.roles:
        return
    containers = job.roles[WORKER].template.get("spec", {}).get("containers", ())
    names = [container.get("name", "") for container in containers]
    main = job.spec.main_container
    if main and names and main not in names:
        yield Problem(
            ("spec", "mainContainer"), f"the workers have no container {quoted(main)}", suggest(main, names)
        )


V1 = replace(BASE, check=_check)
