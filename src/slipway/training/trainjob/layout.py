"""A TrainJob laid over its runtime: which jobs there are, how many pods each has, and from what template."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from slipway.api.jobset import ReplicatedJob
from slipway.api.run_annotations import RUN_MANAGER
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
from slipway.training.trainjob.patches import job_set_metadata, patched, patches_of

JOB_SET_PREFIX = "jobset.sigs.k8s.io/"
NAME_LABEL = f"{JOB_SET_PREFIX}jobset-name"
LAUNCHER = "launcher"
# No node has more, and a quantity may be far larger than any count.
_MAX_CORES = 1_000_000


@dataclass(frozen=True)
class Stage:
    """One of the runtime's replicated jobs, with the TrainJob's settings and patches applied."""

    # As the runtime has it.
    written: ReplicatedJob
    # Pods in each of its copies.
    count: int
    template: Json

    @property
    def name(self) -> str:
        return self.written.name

    @property
    def step(self) -> str:
        """Whether it is the trainer or one of the initializers. Empty if it is neither."""
        return step_of(self.written)

    @property
    def main(self) -> str:
        """The name of its main container."""
        names = [container["name"] for container in self.template["spec"]["containers"]]
        return next((name for name in (container_for(self.step), NODE) if name in names), names[0])

    def main_container(self, pod: Json) -> Json:
        containers: list[Json] = pod["containers"]
        return next(container for container in containers if container["name"] == self.main)


class Copy(NamedTuple):
    """One of a stage's `replicas`, of which a JobSet would make a batch Job. It is one role of the gang."""

    stage: Stage
    number: int

    @property
    def role(self) -> str:
        return self.stage.name if self.stage.written.replicas == 1 else f"{self.stage.name}/{self.number}"


@dataclass(frozen=True)
class Layout:
    """A TrainJob and its runtime taken together: its stages, their sizes, and the names of their pods."""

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
        return {job.name: self._stage(job) for job in self.runtime.template.spec.replicated_jobs}

    @cached_property
    def copies(self) -> Mapping[str, Copy]:
        """Every copy of every stage, by the name of its role in the gang."""
        copies = (
            Copy(stage, number) for stage in self.stages.values() for number in range(stage.written.replicas)
        )
        return {copy.role: copy for copy in copies}

    @cached_property
    def awaited_until_ready(self) -> set[str]:
        """The jobs that another needs to be up, and not to have ended."""
        needs = (need for stage in self.stages.values() for need in stage.written.depends_on)
        return {need.name for need in needs if need.status == "Ready"}

    @property
    def size(self) -> int:
        return sum(stage.count * stage.written.replicas for stage in self.stages.values())

    @property
    def trainer(self) -> Stage | None:
        return next((stage for stage in self.stages.values() if stage.step == TRAINER), None)

    @property
    def annotations(self) -> dict[str, str]:
        """The annotations that the JobSet would have."""
        layers = [self.runtime.template.metadata, *(layer for _, layer in job_set_metadata(self.spec))]
        return {key: value for layer in layers for key, value in layer.annotations.items()}

    @property
    def coordinator(self) -> str:
        """The DNS name of the pod that the runtime names as its coordinator. Empty if it names none."""
        lead = self.runtime.template.spec.coordinator
        if not lead:
            return ""
        return f"{self.pod_name(lead.replicated_job, lead.job_index, lead.pod_index)}.{self.subdomain}"

    def sources(self) -> Iterator[tuple[str, InitializerSource]]:
        """The initializers that the TrainJob configures, each with the name of its step."""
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
        """The cores that a node requests, rounded up, and at least 1."""
        return min(max(math.ceil(requests_of(self._node).get("cpu", 0)), 1), _MAX_CORES)

    @cached_property
    def _node(self) -> Json:
        """A container with the resources of each node."""
        nodes = (stage for stage in self.stages.values() if stage.name == NODE or stage.step == TRAINER)
        written = (stage.main_container(stage.template["spec"]).get("resources") for stage in nodes)
        # A job that sets only its memory still has the runtime's GPUs.
        return {
            "resources": merge(next(filter(None, written), {}), self.spec.trainer.resources_per_node or {})
        }

    def _count(self, job: ReplicatedJob) -> int:
        """How many pods each copy of the job has."""
        policy = self.runtime.ml_policy
        parallelism = job.template.spec.parallelism or 1
        nodes = self.spec.trainer.num_nodes or policy.num_nodes or 1
        if not policy.mpi:
            return nodes if step_of(job) == TRAINER else parallelism
        if job.name != NODE or (nodes == 1 and not self.spec.trainer.num_nodes):
            return parallelism
        if policy.mpi.run_launcher_as_node:
            return max(nodes - 1, 1)
        return nodes

    def _stage(self, job: ReplicatedJob) -> Stage:
        template = job.template.spec.template
        for patch in patches_of(self.spec):
            # `slipway run --mount` cannot know what a runtime calls the jobs that train.
            if patch.job == job.name or (patch.manager == RUN_MANAGER and self.trains(job)):
                template = patched(template, patch)
        changes = self._changes(job)
        main = NODE if self.trains(job) else step_of(job)
        containers = [
            _changed(container, changes) if container["name"] == main else container
            for container in template["spec"]["containers"]
        ]
        pod = template["spec"] | {"containers": containers}
        return Stage(job, self._count(job), template | {"spec": pod | self._claim_volumes(pod)})

    def _changes(self, job: ReplicatedJob) -> Json:
        """What `spec.initializer` or `spec.trainer` sets in the job's main container."""
        changes: Json = {}
        trainer = self.spec.trainer
        if source := dict(self.sources()).get(step_of(job)):
            uri = [{"name": "STORAGE_URI", "value": source.storage_uri}] if source.storage_uri else []
            changes["env"] = [*uri, *source.env]
            if source.secret_ref:
                changes["envFrom"] = [{"secretRef": to_json(source.secret_ref)}]
        elif self.trains(job):
            if trainer.image:
                changes["image"] = trainer.image
            if trainer.resources_per_node is not None:
                changes["resources"] = trainer.resources_per_node
            if step_of(job) == TRAINER and trainer.command is not None:
                changes["command"] = list(trainer.command)
            if step_of(job) == TRAINER and trainer.args is not None:
                changes["args"] = list(trainer.args)
        return changes

    def _claim_volumes(self, pod: Json) -> Json:
        """The pod's `volumes`, with one added for volume of the runtime's claims that the pod mounts."""
        containers = (*pod.get("initContainers", ()), *pod["containers"])
        mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
        mounted -= {volume["name"] for volume in pod.get("volumes", ())}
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
    """The name that the main container of a step must have."""
    return NODE if step == TRAINER else step


def _changed(container: Json, changes: Json) -> Json:
    if "envFrom" in changes:
        changes = changes | {"envFrom": [*container.get("envFrom", ()), *changes["envFrom"]]}
    if "env" in changes:
        container = {"env": []} | container
    return merge(container, changes)
