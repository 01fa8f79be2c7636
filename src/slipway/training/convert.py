"""Turns a `kubeflow.org` job into a TrainJob and its runtime, and says what has no equivalent."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from slipway.api.annotations import RESTART, SERVICES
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

_POLICY = ("spec", "runPolicy")
_TRAINER_FIELDS = {
    "image": "image",
    "command": "command",
    "args": "args",
    "env": "env",
    "resources": "resourcesPerNode",
}
_FRAMEWORKS = {"PyTorchJob": "torch", "TFJob": "tensorflow"}


@dataclass
class Conversion:
    """`manifests` is the result, and `problems` what it does not carry over. All are warnings."""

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
        place = {key: self.metadata[key] for key in self.metadata.keys() & {"namespace"}}
        runtime = {
            "apiVersion": TRAINING_RUNTIME.api_version,
            "kind": TRAINING_RUNTIME.kind,
            "metadata": {"name": name, **place, "labels": labels},
            "spec": {"mlPolicy": policy, "template": {"spec": job_set}},
        }
        self.manifests = [runtime, self._train_job({"name": name, "kind": TRAINING_RUNTIME.kind}, trainer)]

    def _lose(self, path: FieldPath, cause: str, remedy: str) -> None:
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
            k: v
            for k, v in self.metadata.get("annotations", {}).items()
            if k not in (LAST_APPLIED, SERVICES.key)
        }
        if policy.ttl_seconds_after_finished is not None:
            self._lose(
                (*_POLICY, "ttlSecondsAfterFinished"), "has no equivalent", "delete the TrainJob yourself"
            )
        if (policy.clean_pod_policy or getattr(self.job.spec, "clean_pod_policy", "")) in ("None", "All"):
            remedy = "a TrainJob stops its pods when they have nothing left to do, and keeps them"
            self._lose((*_POLICY, "cleanPodPolicy"), "has no equivalent", remedy)
        if policy.scheduling_policy:
            self._lose(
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

    def _replicated(
        self, name: str, role: str, variables: Sequence[Json] = (), *, trains: bool = True, **batch: int
    ) -> Json:
        job = self.job
        template = copy_of(self.job.roles[role].template)
        main = next(each for each in template["spec"]["containers"] if each["name"] == job.main_name(role))
        _rename(template, main["name"])
        main |= {"name": NODE} | ({"env": [*main.get("env", ()), *variables]} if variables else {})
        policy = job.restart_policy(role)
        limit = job.spec.run_policy.backoff_limit
        template["spec"]["restartPolicy"] = "Never" if policy in ("Never", "ExitCode") else "OnFailure"
        if policy in ("Always", "ExitCode"):
            self._lose(
                job.path(role, "restartPolicy"), f"{policy} has no equivalent", "every failure is now retried"
            )
        together = self.metadata.get("annotations", {}).get(RESTART.key) == "gang"
        if policy == "Never" and not together and not self._is_ssh():
            limit = 0
        elif limit is None and not self._is_ssh():
            self._lose(
                (*_POLICY, "backoffLimit"), "is unset, for no limit", "a TrainJob gives up after 6 retries"
            )
        spec = {**batch, **({} if limit is None else {"backoffLimit": limit}), "template": template}
        return {
            "name": name,
            "template": ({"metadata": {"labels": {STEP_LABEL: TRAINER}}} if trains else {}) | {"spec": spec},
        }

    def _is_ssh(self) -> bool:
        return self.job.workload.api_version.endswith("v2beta1")

    def _host(self, stage: str, index: int = 0) -> str:
        if "name" not in self.metadata:
            self._lose(
                ("metadata", "generateName"),
                "cannot name the peers' addresses",
                "give the job a `name` first",
            )
        return f"{self.job.name}-{stage}-0-{index}.{self.job.name}"

    def _peers(self, spec: JobSpec) -> tuple[Json, Json, Json]:
        """The kinds whose replicas all become nodes of one job, the lead first."""
        job = self.job
        roles = [name for name in self.job.roles if self.job.count(name)] or list(self.job.roles)
        chosen = roles[-1]
        for other in roles[:-1]:
            one, two = (
                {"restartPolicy": job.restart_policy(each), "template": job.roles[each].template}
                for each in (other, chosen)
            )
            for path in _differences(one, two):
                self._lose(
                    job.path(other, *path), f"differs from {chosen}'s", f"every node now has {chosen}'s"
                )
        if any(
            need is not Need.ALL_SUCCEEDED or roles[1:]
            for goals in job.framework.success(job)
            for _, need in goals
        ):
            self._lose(
                job.path(roles[0]), "no longer ends the job by itself", "a TrainJob waits for every node"
            )
        if getattr(spec, "elastic_policy", None):
            self._lose(("spec", "elasticPolicy"), "has no equivalent", "a TrainJob has a fixed size")
        trainer: Json = {"numNodes": max(job.size, 1)}
        if isinstance(spec, PyTorchJobSpec):
            trainer |= self._processes(spec)
        policy: Json = {"numNodes": 1}
        policy |= {"torch": {}} if isinstance(spec, PyTorchJobSpec) else {}
        return (
            policy,
            {"replicatedJobs": [self._replicated(NODE, chosen, self._old_variables(roles[0]))]},
            trainer,
        )

    def _processes(self, spec: PyTorchJobSpec) -> Json:
        count = str((spec.elastic_policy and spec.elastic_policy.n_proc_per_node) or spec.nproc_per_node)
        if count and not count.isdecimal():
            remedy = "a node now has a process for each GPU or, with none, for each CPU that it requests"
            self._lose(("spec", "nprocPerNode"), f"{count} is not carried over", remedy)
        return {"numProcPerNode": int(count)} if count.isdecimal() else {}

    def _old_variables(self, lead: str) -> list[Json]:
        """Those that the program was written to read."""
        job = self.job
        kind = self.job.framework.kind
        env = dict[str, object](PYTHONUNBUFFERED=1)
        if kind == "PyTorchJob":
            if lead != "Master" or self._needs_only_torchrun():
                return []
            count = job.spec.nproc_per_node
            # The policy fills in the first two where they stand, which is before those that refer to them.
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
        else:
            env |= {
                "PADDLE_JOB_ID": job.name,
                "PADDLE_NNODES": job.size,
                "PADDLE_MASTER": f"{self._host(NODE)}:{job.port(lead)}",
            }
            if lead == "Master":
                self._lose(job.path(lead), "has no equivalent as a parameter server", "every node now trains")
        return _entries(env)

    def _needs_only_torchrun(self) -> bool:
        mains = [self.job.main_container(role.template["spec"]) for role in self.job.roles.values()]
        names_ours = re.search(r"\b(RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT|PET_\w+)\b", json.dumps(mains))
        return not names_ours and all(each.get("command", [])[:1] == ["torchrun"] for each in mains)

    def _as_trainer(self, job_set: Json) -> Json | None:
        """What to lay over the built-in runtime, if that is all that it takes."""
        if self.job.framework.kind != "PyTorchJob" or not self._needs_only_torchrun():
            return None
        batch = job_set["replicatedJobs"][0]["template"]["spec"]
        template = batch["template"]
        main = batch["template"]["spec"]["containers"][0]
        plain = {"template": {"spec": {"containers": [main], "restartPolicy": "OnFailure"}}}
        if batch != plain or template.get("metadata") or main.keys() - {"name", *_TRAINER_FIELDS}:
            return None
        return {new: main[old] for old, new in _TRAINER_FIELDS.items() if old in main}

    def _tensorflow(self, spec: TFJobSpec) -> tuple[Json, Json, Json]:
        job = self.job
        lead = self.job.framework.lead(self.job)
        counts = {name: job.count(name) for name in job.roles if job.count(name)}
        stage = {name: NODE if name == lead else name.lower() for name in counts}
        # Each has a port of its own, or they could not run on one machine.
        offsets = itertools.count()
        cluster = {
            name.lower(): [
                f"{self._host(stage[name], index)}:{job.port(name) + next(offsets)}" for index in range(count)
            ]
            for name, count in counts.items()
        }
        jobs = []
        for name, count in counts.items():
            config = {
                "cluster": cluster,
                "task": {"type": name.lower(), "index": None},
                "environment": "cloud",
            }
            text = json.dumps(config, separators=(",", ":")).replace(
                '"index":null', '"index":$(JOB_COMPLETION_INDEX)'
            )
            variables = (
                _entries({"JOB_COMPLETION_INDEX": OWN_INDEX, "TF_CONFIG": text}) if job.size > 1 else []
            )
            size = {} if name == lead else {"parallelism": count, "completions": count}
            jobs.append(self._replicated(stage[name], name, variables, trains=name == lead, **size))
        if lead == "Worker" and job.count(lead) > 1 and spec.success_policy != "AllWorkers":
            self._lose(
                job.path(lead), "worker 0 no longer ends the job by itself", "a TrainJob waits for all"
            )
        if spec.enable_dynamic_worker:
            self._lose(("spec", "enableDynamicWorker"), "has no equivalent", "a TrainJob has a fixed size")
        success = (
            {"successPolicy": {"operator": "All", "targetReplicatedJobs": [NODE]}} if lead in counts else {}
        )
        return {"numNodes": max(job.count(lead), 1)}, {"replicatedJobs": jobs, **success}, {}

    def _mpi(self, spec: MPIJobSpec) -> tuple[Json, Json, Json]:
        job = self.job
        workers = self.job.count(WORKER)
        jobs = [self._replicated(LAUNCHER, MPI_LAUNCHER)]
        if workers:
            jobs = [
                self._replicated(NODE, WORKER, trains=False),
                jobs[0] | {"dependsOn": [{"name": NODE, "status": "Ready"}]},
            ]
            pod = jobs[0]["template"]["spec"]["template"]["spec"]
            if not (pod["containers"][0].get("command") or pod["containers"][0].get("args")):
                pod["containers"][0]["command"] = ["/usr/sbin/sshd", "-De"]
        if not self._is_ssh():
            self._lose(
                ("apiVersion",), "`kubectl exec` has no equivalent", "the workers' image must now run sshd"
            )
        if spec.mpi_implementation != "OpenMPI":
            self._lose(
                ("spec", "mpiImplementation"), "has no equivalent", "a TrainJob's hostfile is Open MPI's"
            )
        if "discover_hosts.sh" in json.dumps(jobs):
            self._lose(job.path(MPI_LAUNCHER), "discover_hosts.sh has no equivalent", "use /etc/mpi/hostfile")
        mpi = {"numProcPerNode": max(spec.slots_per_worker, 1), "sshAuthMountPath": spec.ssh_auth_mount_path}
        mpi |= {"runLauncherAsNode": spec.run_launcher_as_worker or not workers}
        success = {"operator": "All", "targetReplicatedJobs": [LAUNCHER]}
        nodes = {"numNodes": workers + spec.run_launcher_as_worker} if workers else {}
        return {"numNodes": 1, "mpi": mpi}, {"replicatedJobs": jobs, "successPolicy": success}, nodes


def _entries(variables: dict[str, object]) -> list[Json]:
    return [env_entry(name, value) for name, value in variables.items()]


def _rename(value: Any, old: str) -> None:
    """Point the downward API's references to the main container at its new name."""
    if isinstance(value, dict) and "resource" in value and value.get("containerName") == old:
        value["containerName"] = NODE
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _rename(each, old)


def _differences(one: Any, other: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in dict.fromkeys((*one, *other)):
            yield from _differences(one.get(key), other.get(key), (*path, key))
    elif path[-1] == "containers" and len(one) == len(other):
        for index, container in enumerate(one):
            yield from _differences(container, other[index], (*path, index))
    elif one != other:
        yield path
