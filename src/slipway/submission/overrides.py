"""Lays a command, an image and variables over the main containers of a manifest of any kind."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slipway.api.trainer import DATASET, MODEL, NODE, STEP_LABEL, TRAIN_JOB, TRAINER
from slipway.kube.merging import merge
from slipway.kube.objects import Json
from slipway.registry.kinds import KINDS, SERVING_KINDS
from slipway.submission.variables import literal
from slipway.training.kubeflow.kind import KubeflowKind


@dataclass(frozen=True)
class Overrides:
    """What to change in each main container. An empty field changes nothing."""

    command: Sequence[str] = ()
    image: str = ""
    # Entries of a container's `env`.
    env: Sequence[Json] = ()


class MainContainer(NamedTuple):
    """The part of a manifest that holds a main container's `command`, `image` and `env`."""

    fields: Json
    # An MPI worker runs sshd or sleeps, and the launcher's mpirun starts the program in it.
    only_waits: bool = False


def apply_overrides(manifest: Json, overrides: Overrides) -> None:
    """Edit a workload's manifest, which must fit its kind's schema."""
    for container in _main_containers(manifest):
        _override(container, overrides)


def pass_to_mpi_ranks(job: Json, names: Sequence[str]) -> None:
    """Have Open MPI's mpirun hand these variables on. A rank that it starts through ssh inherits none."""
    spec = job["spec"]
    is_v2beta1 = job["apiVersion"].endswith("/v2beta1")
    uses_open_mpi = is_v2beta1 and spec.get("mpiImplementation", "OpenMPI") == "OpenMPI"
    if not (uses_open_mpi or job["kind"] == TRAIN_JOB.kind):
        return
    flags = [word for name in names for word in ("-x", name)]
    for container in _main_containers(job):
        field = "command" if container.fields.get("command") else "args"
        words = container.fields.get(field)
        if words and posixpath.basename(words[0]) in ("mpirun", "mpiexec"):
            container.fields[field] = [words[0], *flags, *words[1:]]


def override_other_jobs(runtime: Json, overrides: Overrides) -> None:
    """Edit the jobs of a training runtime that a TrainJob's `trainer` does not reach, less initializers."""
    is_mpi = "mpi" in runtime["spec"].get("mlPolicy", {})
    for job in _replicated_jobs(runtime):
        pod = job.get("template", {}).get("spec", {}).get("template", {}).get("spec", {})
        if _step_of(job) not in (TRAINER, DATASET, MODEL) and pod.get("containers"):
            only_waits = is_mpi and job.get("name") == NODE
            _override(MainContainer(_named_or_first(pod["containers"], NODE), only_waits), overrides)


def has_trainer(runtime: Json) -> bool:
    return any(_step_of(job) == TRAINER for job in _replicated_jobs(runtime))


def _replicated_jobs(runtime: Json) -> list[Json]:
    jobs: list[Json] = runtime["spec"]["template"].get("spec", {}).get("replicatedJobs", [])
    return jobs


def _step_of(job: Json) -> str:
    return str(job.get("template", {}).get("metadata", {}).get("labels", {}).get(STEP_LABEL, ""))


def _override(container: MainContainer, overrides: Overrides) -> None:
    fields = container.fields
    if overrides.image:
        fields["image"] = overrides.image
    if overrides.command and not container.only_waits:
        fields["command"] = [literal(word) for word in overrides.command]
    if overrides.env:
        fields |= merge({"env": fields.get("env", [])}, {"env": list(overrides.env)})


def _main_containers(manifest: Json) -> Iterator[MainContainer]:
    spec = manifest["spec"]
    kind = KINDS[manifest["kind"]]
    if manifest["kind"] == TRAIN_JOB.kind:
        yield MainContainer(spec.setdefault("trainer", {}))
    elif serving := SERVING_KINDS.get(manifest["kind"]):
        yield from map(MainContainer, serving.servers(spec))
    elif isinstance(kind, KubeflowKind):
        framework = kind.framework
        for name, role in spec.get(framework.roles_key, {}).items():
            if containers := role.get("template", {}).get("spec", {}).get("containers"):
                only_waits = framework.wiring is None and name in framework.servers
                yield MainContainer(_named_or_first(containers, framework.main_container), only_waits)


def _named_or_first(containers: list[Json], name: str) -> Json:
    return next((container for container in containers if container.get("name") == name), containers[0])
