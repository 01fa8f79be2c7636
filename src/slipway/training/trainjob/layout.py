"""A TrainJob laid over its runtime: which jobs there are, how many pods each has, and from what template."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slipway.api.jobset import ReplicatedJob
from slipway.api.trainer import (
    DATASET,
    MODEL,
    NODE,
    STEP_LABEL,
    TRAINER,
    InitializerSource,
    RuntimeSpec,
    TrainJobSpec,
)
from slipway.kube.gpus import gpus_of
from slipway.kube.merging import merge
from slipway.kube.objects import Json, Workload, to_json
from slipway.kube.quantities import requests_of
from slipway.training.trainjob.patches import outer_marks, patched, patches_of

JOB_SET_PREFIX = "jobset.sigs.k8s.io/"
NAME_LABEL = f"{JOB_SET_PREFIX}jobset-name"
LAUNCHER = "launcher"
# No node has more, and a quantity may be far larger than any count.
_MAX_CORES = 1_000_000


@dataclass(frozen=True)
class Stage:
    """One replicated job."""

    written: ReplicatedJob
    # Pods in each of its copies.
    count: int
    template: Json

    @property
    def name(self) -> str:
        return self.written.name

    @property
    def step(self) -> str:
        return step_of(self.written)

    @property
    def main(self) -> str:
        names = [each["name"] for each in self.template["spec"]["containers"]]
        return next((name for name in (container_for(self.step), NODE) if name in names), names[0])

    def main_container(self, pod: Json) -> Json:
        containers: list[Json] = pod["containers"]
        return next(each for each in containers if each["name"] == self.main)


class Copy(NamedTuple):
    """What a JobSet would make a batch Job of. It is one role of the gang."""

    stage: Stage
    number: int

    @property
    def role(self) -> str:
        return self.stage.name if self.stage.written.replicas == 1 else f"{self.stage.name}/{self.number}"


@dataclass(frozen=True)
class Layout:
    workload: Workload
    spec: TrainJobSpec
    runtime: RuntimeSpec

    @property
    def name(self) -> str:
        return self.workload.metadata.name

    @property
    def labels(self) -> dict[str, str]:
        return {NAME_LABEL: self.name}

    @property
    def subdomain(self) -> str:
        return self.runtime.template.spec.network.subdomain or self.name

    @cached_property
    def stages(self) -> Mapping[str, Stage]:
        return {each.name: self._stage(each) for each in self.runtime.template.spec.replicated_jobs}

    @cached_property
    def copies(self) -> Mapping[str, Copy]:
        """By role."""
        copies = (
            Copy(each, number) for each in self.stages.values() for number in range(each.written.replicas)
        )
        return {each.role: each for each in copies}

    @cached_property
    def awaited_until_ready(self) -> set[str]:
        """The jobs that another needs to be up, and not to have ended."""
        needs = (need for each in self.stages.values() for need in each.written.depends_on)
        return {need.name for need in needs if need.status == "Ready"}

    @property
    def size(self) -> int:
        return sum(each.count * each.written.replicas for each in self.stages.values())

    @property
    def trainer(self) -> Stage | None:
        return next((each for each in self.stages.values() if each.step == TRAINER), None)

    @property
    def annotations(self) -> dict[str, str]:
        """Those that a JobSet would have."""
        layers = [self.runtime.template.metadata, *(marks for _, marks in outer_marks(self.spec))]
        return {key: value for marks in layers for key, value in marks.annotations.items()}

    @property
    def coordinator(self) -> str:
        lead = self.runtime.template.spec.coordinator
        return (
            f"{self.pod_name(lead.replicated_job, lead.job_index, lead.pod_index)}.{self.subdomain}"
            if lead
            else ""
        )

    def sources(self) -> Iterator[tuple[str, InitializerSource]]:
        given = {DATASET: self.spec.initializer.dataset, MODEL: self.spec.initializer.model}
        return ((step, source) for step, source in given.items() if source)

    def job_name(self, stage: str, copy: int = 0) -> str:
        return f"{self.name}-{stage}-{copy}"

    def pod_name(self, stage: str, copy: int = 0, index: int = 0) -> str:
        return f"{self.job_name(stage, copy)}-{index}"

    def trains(self, job: ReplicatedJob) -> bool:
        """Whether `spec.trainer` describes its pods."""
        mpi = self.runtime.ml_policy.mpi
        return step_of(job) == TRAINER or bool(mpi and mpi.run_launcher_as_node and job.name == NODE)

    @property
    def gpus_per_node(self) -> int:
        return gpus_of(self._node)

    @property
    def cores_per_node(self) -> int:
        """Rounded up, and at least 1."""
        return min(max(math.ceil(requests_of(self._node).get("cpu", 0)), 1), _MAX_CORES)

    @cached_property
    def _node(self) -> Json:
        """A container with the resources of each node."""
        nodes = (each for each in self.stages.values() if each.name == NODE or each.step == TRAINER)
        written = (each.main_container(each.template["spec"]).get("resources") for each in nodes)
        # A job that sets only its memory still has the runtime's GPUs.
        return {
            "resources": merge(next(filter(None, written), {}), self.spec.trainer.resources_per_node or {})
        }

    def _count(self, job: ReplicatedJob) -> int:
        policy = self.runtime.ml_policy
        own = job.template.spec.parallelism or 1
        nodes = self.spec.trainer.num_nodes or policy.num_nodes or 1
        if not policy.mpi:
            return nodes if step_of(job) == TRAINER else own
        if job.name != NODE or (nodes == 1 and not self.spec.trainer.num_nodes):
            return own
        return max(nodes - policy.mpi.run_launcher_as_node, 1)

    def _stage(self, job: ReplicatedJob) -> Stage:
        template = job.template.spec.template
        for patch in patches_of(self.spec):
            template = patched(template, patch) if patch.job == job.name else template
        changes = self._changes(job)
        main = NODE if self.trains(job) else step_of(job)
        pod = template["spec"] | {
            "containers": [
                _changed(each, changes) if each["name"] == main else each
                for each in template["spec"]["containers"]
            ]
        }
        return Stage(job, self._count(job), template | {"spec": pod | self._claim_volumes(pod)})

    def _changes(self, job: ReplicatedJob) -> Json:
        trainer = self.spec.trainer
        if source := dict(self.sources()).get(step_of(job)):
            uri = [{"name": "STORAGE_URI", "value": source.storage_uri}] * bool(source.storage_uri)
            secrets = [{"secretRef": to_json(source.secret_ref)}] if source.secret_ref else None
            return {"env": [*uri, *source.env], "envFrom": secrets}
        if not self.trains(job):
            return {}
        program = {"command": trainer.command, "args": trainer.args} if step_of(job) == TRAINER else {}
        return {"image": trainer.image or None, "resources": trainer.resources_per_node} | {
            key: list(words) for key, words in program.items() if words is not None
        }

    def _claim_volumes(self, pod: Json) -> Json:
        containers = (*pod.get("initContainers", ()), *pod["containers"])
        mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts", ())}
        mounted -= {each["name"] for each in pod.get("volumes", ())}
        volumes = [
            {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{self.name}"}}
            for policy in self.runtime.template.spec.volume_claim_policies
            for template in policy.templates
            if (name := template.metadata.get("name")) in mounted
        ]
        return {"volumes": [*pod.get("volumes", ()), *volumes]} if volumes else {}


def step_of(job: ReplicatedJob) -> str:
    return job.template.metadata.labels.get(STEP_LABEL, "")


def container_for(step: str) -> str:
    return NODE if step == TRAINER else step


def _changed(container: Json, changes: Json) -> Json:
    given = {key: value for key, value in changes.items() if value is not None}
    if "envFrom" in given:
        given["envFrom"] = [*container.get("envFrom", ()), *given["envFrom"]]
    return merge({"env": []} | container if "env" in given else container, given)
