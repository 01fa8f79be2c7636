"""Turns a `kubeflow.org` job into a TrainJob and its runtime, and says what has no equivalent."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slipway.api.annotations import RESTART, SERVICES, TTL
from slipway.api.kubeflow import OWN_MANAGERS, JobSpec, MPIJobSpec, PyTorchJobSpec, TFJobSpec
from slipway.api.trainer import FRAMEWORK_LABEL, NODE, STEP_LABEL, TRAIN_JOB, TRAINER, TRAINING_RUNTIME
from slipway.errors import FieldPath, Problem
from slipway.kube.objects import LAST_APPLIED, Json
from slipway.training.gang.containers import env_entry
from slipway.training.gang.model import Need
from slipway.training.gang.workload import copy_of
from slipway.training.kubeflow.framework import Job
from slipway.training.mpi.job import LAUNCHER as MPI_LAUNCHER
from slipway.training.mpi.job import WORKER
from slipway.training.trainjob.layout import LAUNCHER
from slipway.training.trainjob.policies import OWN_INDEX

# The most seconds that the annotation can say, which is over 30 years.
_LONGEST_TTL = 10**9 - 1
_POLICY = ("spec", "runPolicy")
_TRAINER_FIELDS = {
    "image": "image",
    "command": "command",
    "args": "args",
    "env": "env",
    "resources": "resourcesPerNode",
}
_FRAMEWORKS = {"PyTorchJob": "torch", "TFJob": "tensorflow"}


class _Converted(NamedTuple):
    # The runtime's `mlPolicy` and its JobSet's spec, and the TrainJob's `trainer`.
    ml_policy: Json
    job_set: Json
    trainer: Json


@dataclass
class Conversion:
    """Converts one job, as soon as it is constructed.

    `manifests` then holds a TrainJob, after a runtime of its own if no built-in one will do. `problems`
    holds a warning for each thing that was not carried over.
    """

    job: Job[Any]
    # As written, since `job` has been given defaults.
    metadata: Json
    manifests: list[Json] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        spec = self.job.spec
        kind = self.job.framework.kind
        if isinstance(spec, MPIJobSpec):
            policy, job_set, trainer = self._mpi(spec)
        elif isinstance(spec, TFJobSpec):
            policy, job_set, trainer = self._tensorflow(spec)
        else:
            policy, job_set, trainer = self._peers(spec)
        if on_built_in := self._as_trainer(job_set):
            self.manifests = [self._train_job({"name": "torch-distributed"}, on_built_in | trainer)]
            return
        name = self.metadata.get("name") or self.metadata["generateName"].rstrip("-")
        labels = {FRAMEWORK_LABEL: _FRAMEWORKS.get(kind, kind.removesuffix("Job").lower())}
        namespace = {key: self.metadata[key] for key in self.metadata.keys() & {"namespace"}}
        runtime = {
            "apiVersion": TRAINING_RUNTIME.api_version,
            "kind": TRAINING_RUNTIME.kind,
            "metadata": {"name": name, **namespace, "labels": labels},
            "spec": {"mlPolicy": policy, "template": {"spec": job_set}},
        }
        self.manifests = [runtime, self._train_job({"name": name, "kind": TRAINING_RUNTIME.kind}, trainer)]

    def _warn(self, path: FieldPath, cause: str, remedy: str) -> None:
        if (problem := Problem(path, cause, remedy, warning=True)) not in self.problems:
            self.problems.append(problem)

    def _train_job(self, reference: Json, trainer: Json) -> Json:
        policy = self.job.spec.run_policy
        metadata = {
            key: self.metadata[key]
            for key in ("name", "generateName", "namespace", "labels")
            if key in self.metadata
        }
        annotations = {
            key: value
            for key, value in self.metadata.get("annotations", {}).items()
            if key not in (LAST_APPLIED, SERVICES.key)
        }
        if policy.ttl_seconds_after_finished is not None and self._is_ssh():
            cause = "has no equivalent, since it deletes only the launcher"
            remedy = f"to delete the whole TrainJob, annotate it with {TTL.key}"
            self._warn((*_POLICY, "ttlSecondsAfterFinished"), cause, remedy)
        elif policy.ttl_seconds_after_finished is not None:
            annotations[TTL.key] = f"{min(policy.ttl_seconds_after_finished, _LONGEST_TTL)}s"
        if (policy.clean_pod_policy or getattr(self.job.spec, "clean_pod_policy", "")) in ("None", "All"):
            remedy = "a TrainJob stops its pods when they have nothing left to do, and keeps them"
            self._warn((*_POLICY, "cleanPodPolicy"), "has no equivalent", remedy)
        if policy.scheduling_policy:
            self._warn(
                (*_POLICY, "schedulingPolicy"), "is not carried over", "give the runtime a podGroupPolicy"
            )
        spec = {
            "runtimeRef": reference,
            "trainer": trainer,
            "suspend": policy.suspend,
            "activeDeadlineSeconds": policy.active_deadline_seconds,
            "managedBy": "" if policy.managed_by in OWN_MANAGERS else policy.managed_by,
        }
        return {
            "apiVersion": TRAIN_JOB.api_version,
            "kind": TRAIN_JOB.kind,
            "metadata": metadata | ({"annotations": annotations} if annotations else {}),
            "spec": {key: value for key, value in spec.items() if value},
        }

    def _replicated_job(
        self, name: str, role: str, variables: Sequence[Json] = (), *, trains: bool = True, **batch: int
    ) -> Json:
        """Turn a role into a replicated job. `batch` holds further fields of its batch Job."""
        job = self.job
        template = copy_of(job.roles[role].template)
        main_name = job.main_name(role)
        main = next(
            container for container in template["spec"]["containers"] if container["name"] == main_name
        )
        _rename_container(template, main_name)
        main["name"] = NODE
        if variables:
            main["env"] = [*main.get("env", ()), *variables]
        policy = job.restart_policy(role)
        template["spec"]["restartPolicy"] = "Never" if policy in ("Never", "ExitCode") else "OnFailure"
        if policy in ("Always", "ExitCode"):
            self._warn(
                job.path(role, "restartPolicy"), f"{policy} has no equivalent", "every failure is now retried"
            )
        if (limit := self._backoff_limit(policy)) is not None:
            batch["backoffLimit"] = limit
        labelled = {"metadata": {"labels": {STEP_LABEL: TRAINER}}} if trains else {}
        return {"name": name, "template": {**labelled, "spec": {**batch, "template": template}}}

    def _backoff_limit(self, restart_policy: str) -> int | None:
        limit: int | None = self.job.spec.run_policy.backoff_limit
        if self._is_ssh():
            # Its launcher is retried as a batch Job already.
            return limit
        restarts_together = self.metadata.get("annotations", {}).get(RESTART.key) == "gang"
        if restart_policy == "Never" and not restarts_together:
            return 0
        if limit is None:
            self._warn(
                (*_POLICY, "backoffLimit"), "is unset, for no limit", "a TrainJob gives up after 6 retries"
            )
        return limit

    def _is_ssh(self) -> bool:
        return self.job.workload.api_version.endswith("v2beta1")

    def _host(self, stage: str, index: int = 0) -> str:
        """The DNS name that a pod of the TrainJob will have."""
        if "name" not in self.metadata:
            self._warn(
                ("metadata", "generateName"),
                "cannot name the peers' addresses",
                "give the job a `name` first",
            )
        return f"{self.job.name}-{stage}-0-{index}.{self.job.name}"

    def _peers(self, spec: JobSpec) -> _Converted:
        """Convert a kind whose replicas all become nodes of one replicated job, with the lead as node 0."""
        job = self.job
        roles = [name for name in job.roles if job.count(name)] or list(job.roles)
        lead = roles[0]
        # Every node gets the template of the last role, which is usually the workers'.
        chosen = roles[-1]
        for other in roles[:-1]:
            for path in _differences(self._pod_settings(other), self._pod_settings(chosen)):
                self._warn(
                    job.path(other, *path), f"differs from {chosen}'s", f"every node now has {chosen}'s"
                )
        needs = [goal.need for goals in job.framework.success(job) for goal in goals]
        if any(len(roles) > 1 or need is not Need.ALL_SUCCEEDED for need in needs):
            self._warn(job.path(lead), "no longer ends the job by itself", "a TrainJob waits for every node")
        if getattr(spec, "elastic_policy", None):
            self._warn(("spec", "elasticPolicy"), "has no equivalent", "a TrainJob has a fixed size")
        trainer: Json = {"numNodes": max(job.size, 1)}
        policy: Json = {"numNodes": 1}
        if isinstance(spec, PyTorchJobSpec):
            trainer |= self._processes(spec)
            policy["torch"] = {}
        nodes = self._replicated_job(NODE, chosen, self._old_variables(lead))
        return _Converted(policy, {"replicatedJobs": [nodes]}, trainer)

    def _pod_settings(self, role: str) -> Json:
        return {"restartPolicy": self.job.restart_policy(role), "template": self.job.roles[role].template}

    def _processes(self, spec: PyTorchJobSpec) -> Json:
        count = str((spec.elastic_policy and spec.elastic_policy.n_proc_per_node) or spec.nproc_per_node)
        if count and not count.isdecimal():
            remedy = "a node now has a process for each GPU or, with none, for each CPU that it requests"
            self._warn(("spec", "nprocPerNode"), f"{count} is not carried over", remedy)
        return {"numProcPerNode": int(count)} if count.isdecimal() else {}

    def _old_variables(self, lead: str) -> list[Json]:
        """The variables that the old kind set, since the program was written to read them."""
        job = self.job
        kind = self.job.framework.kind
        env = dict[str, object](PYTHONUNBUFFERED=1)
        if kind == "PyTorchJob":
            if lead != "Master" or self._needs_only_torchrun():
                return []
            count = job.spec.nproc_per_node
            # The torch policy fills in these two in place, so they come before the ones that refer to them.
            env |= {"PET_MASTER_ADDR": "", "PET_MASTER_PORT": "", "MASTER_ADDR": "$(PET_MASTER_ADDR)"}
            env |= {"MASTER_PORT": "$(PET_MASTER_PORT)", "RANK": OWN_INDEX}
            env["WORLD_SIZE"] = job.size * (int(count) if count.isdecimal() else 1)
        elif kind == "JAXJob":
            env |= {"COORDINATOR_ADDRESS": self._host(NODE), "COORDINATOR_PORT": job.port(lead)}
            env |= {"NUM_PROCESSES": job.size, "PROCESS_ID": OWN_INDEX}
        elif kind == "XGBoostJob":
            env |= {
                "MASTER_ADDR": self._host(NODE),
                "MASTER_PORT": job.port(lead),
                "WORLD_SIZE": job.size,
                "RANK": OWN_INDEX,
            }
            if job.size > 1:
                workers = ",".join(self._host(NODE, index) for index in range(1, job.size))
                env |= {"WORKER_PORT": job.port("Worker"), "WORKER_ADDRS": workers}
        elif kind == "PaddleJob":
            env |= {
                "PADDLE_JOB_ID": job.name,
                "PADDLE_NNODES": job.size,
                "PADDLE_MASTER": f"{self._host(NODE)}:{job.port(lead)}",
            }
            if lead == "Master":
                self._warn(job.path(lead), "has no equivalent as a parameter server", "every node now trains")
        else:
            self._warn(
                ("kind",), f"the variables that a {kind} sets are not carried over", "add them to `env`"
            )
        return _entries(env)

    def _needs_only_torchrun(self) -> bool:
        mains = [self.job.main_container(role.template["spec"]) for role in self.job.roles.values()]
        reads_old_variables = re.search(
            r"\b(RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT|PET_\w+)\b", json.dumps(mains)
        )
        return not reads_old_variables and all(main.get("command", [])[:1] == ["torchrun"] for main in mains)

    def _as_trainer(self, job_set: Json) -> Json | None:
        """The `trainer` that does the same on the built-in runtime, or None if that runtime will not do."""
        if self.job.framework.kind != "PyTorchJob" or not self._needs_only_torchrun():
            return None
        batch = job_set["replicatedJobs"][0]["template"]["spec"]
        template = batch["template"]
        main = batch["template"]["spec"]["containers"][0]
        plain = {"template": {"spec": {"containers": [main], "restartPolicy": "OnFailure"}}}
        if batch != plain or template.get("metadata") or main.keys() - {"name", *_TRAINER_FIELDS}:
            return None
        return {new: main[old] for old, new in _TRAINER_FIELDS.items() if old in main}

    def _tensorflow(self, spec: TFJobSpec) -> _Converted:
        """Each role becomes a replicated job of its own, and the lead's is the trainer."""
        job = self.job
        lead = job.framework.lead(job)
        stages = {role: NODE if role == lead else role.lower() for role in job.roles if job.count(role)}
        cluster = self._tensorflow_cluster(stages)
        jobs = []
        for role, stage in stages.items():
            variables = _tensorflow_variables(cluster, role) if job.size > 1 else []
            size = {} if role == lead else {"parallelism": job.count(role), "completions": job.count(role)}
            jobs.append(self._replicated_job(stage, role, variables, trains=role == lead, **size))
        if lead == "Worker" and job.count(lead) > 1 and spec.success_policy != "AllWorkers":
            self._warn(
                job.path(lead), "worker 0 no longer ends the job by itself", "a TrainJob waits for all"
            )
        if spec.enable_dynamic_worker:
            self._warn(("spec", "enableDynamicWorker"), "has no equivalent", "a TrainJob has a fixed size")
        job_set: Json = {"replicatedJobs": jobs}
        if lead in stages:
            job_set["successPolicy"] = {"operator": "All", "targetReplicatedJobs": [NODE]}
        return _Converted({"numNodes": max(job.count(lead), 1)}, job_set, {})

    def _tensorflow_cluster(self, stages: dict[str, str]) -> Json:
        # Each replica has a port of its own, or they could not run on one machine.
        offsets = itertools.count()
        cluster = {}
        for role, stage in stages.items():
            hosts = (self._host(stage, index) for index in range(self.job.count(role)))
            cluster[role.lower()] = [f"{host}:{self.job.port(role) + next(offsets)}" for host in hosts]
        return cluster

    def _mpi(self, spec: MPIJobSpec) -> _Converted:
        job = self.job
        workers = self.job.count(WORKER)
        launcher = self._replicated_job(LAUNCHER, MPI_LAUNCHER)
        jobs = [launcher]
        if workers:
            nodes = self._replicated_job(NODE, WORKER, trains=False)
            main = nodes["template"]["spec"]["template"]["spec"]["containers"][0]
            if not (main.get("command") or main.get("args")):
                main["command"] = ["/usr/sbin/sshd", "-De"]
            launcher["dependsOn"] = [{"name": NODE, "status": "Ready"}]
            jobs = [nodes, launcher]
        if not self._is_ssh():
            self._warn(
                ("apiVersion",), "`kubectl exec` has no equivalent", "the workers' image must now run sshd"
            )
        if spec.mpi_implementation != "OpenMPI":
            self._warn(
                ("spec", "mpiImplementation"), "has no equivalent", "a TrainJob's hostfile is Open MPI's"
            )
        if "discover_hosts.sh" in json.dumps(jobs):
            self._warn(job.path(MPI_LAUNCHER), "discover_hosts.sh has no equivalent", "use /etc/mpi/hostfile")
        mpi = {"numProcPerNode": max(spec.slots_per_worker, 1), "sshAuthMountPath": spec.ssh_auth_mount_path}
        mpi |= {"runLauncherAsNode": spec.run_launcher_as_worker or not workers}
        success = {"operator": "All", "targetReplicatedJobs": [LAUNCHER]}
        node_count = workers + 1 if spec.run_launcher_as_worker else workers
        trainer = {"numNodes": node_count} if workers else {}
        return _Converted(
            {"numNodes": 1, "mpi": mpi}, {"replicatedJobs": jobs, "successPolicy": success}, trainer
        )


def _tensorflow_variables(cluster: Json, role: str) -> list[Json]:
    config = {"cluster": cluster, "task": {"type": role.lower(), "index": None}, "environment": "cloud"}
    # The index must be a bare number once Kubernetes has expanded it, which JSON cannot express.
    text = json.dumps(config, separators=(",", ":")).replace(
        '"index":null', '"index":$(JOB_COMPLETION_INDEX)'
    )
    return _entries({"JOB_COMPLETION_INDEX": OWN_INDEX, "TF_CONFIG": text})


def _entries(variables: dict[str, object]) -> list[Json]:
    return [env_entry(name, value) for name, value in variables.items()]


def _rename_container(value: Any, old: str) -> None:
    """Point the downward API's references to the main container at its new name."""
    if isinstance(value, list):
        for item in value:
            _rename_container(item, old)
    elif isinstance(value, dict):
        if "resource" in value and value.get("containerName") == old:
            value["containerName"] = NODE
        _rename_container(list(value.values()), old)


def _differences(one: Any, other: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """The paths at which two values differ. Of all lists, only `containers` is compared item by item."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in dict.fromkeys((*one, *other)):
            yield from _differences(one.get(key), other.get(key), (*path, key))
    elif path[-1] == "containers" and len(one) == len(other):
        for index, container in enumerate(one):
            yield from _differences(container, other[index], (*path, index))
    elif one != other:
        yield path
