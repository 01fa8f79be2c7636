"""The rules for a TrainJob: those that it must meet by itself, and those that depend on its runtime."""

from collections.abc import Iterator

from slipway.api.annotations import AFTER, JOB_OPTIONS, SERVICES, check_job_annotations, check_pod_annotations
from slipway.api.kubeflow import MAX_REPLICAS
from slipway.api.run_annotations import RETRIES, RUN_ANNOTATIONS, RUN_MANAGER
from slipway.api.trainer import DATASET, MODEL, NODE, STEP_LABEL, TRAINER, Trainer, TrainJobSpec
from slipway.errors import Problem, format_path, quoted, suggest
from slipway.kube.objects import Workload, to_json
from slipway.kube.rules import check_metadata, check_pod_spec, check_room, check_workload_name
from slipway.training.trainjob import policies, torchtune
from slipway.training.trainjob.layout import LAUNCHER, Layout, container_for
from slipway.training.trainjob.patches import CONTAINER_LISTS, check_size, job_set_metadata, patches_of
from slipway.training.trainjob.runtime_checks import check_job_set_metadata, check_processes, unknown_job
from slipway.training.trainjob.runtimes import REFERENCE

OLDER_PATCHES = ("podSpecOverrides", "podTemplateOverrides")


def check_alone(workload: Workload, spec: TrainJobSpec) -> Iterator[Problem]:
    """The rules that a TrainJob must meet whatever its runtime is."""
    yield from check_workload_name(workload.metadata.name, workload.metadata.name)
    honoured = [option for option in (*JOB_OPTIONS, AFTER) if option != SERVICES]
    yield from check_job_annotations(workload.metadata.annotations, [*honoured, *RUN_ANNOTATIONS, RETRIES])
    yield from check_processes(spec.trainer.num_proc_per_node, ("spec", "trainer", "numProcPerNode"))
    for path, metadata in job_set_metadata(spec):
        yield from check_job_set_metadata(metadata, path)
    if too_large := list(check_size(spec)):
        yield from too_large
        return
    for patch in patches_of(spec):
        path = (*patch.spec_path[:-1], "metadata")
        yield from check_metadata(to_json(patch.metadata), path)
        yield from check_pod_annotations(patch.metadata.annotations, (*path, "annotations"))
    for key in OLDER_PATCHES:
        if workload.spec.get(key):
            cause = "is honoured, but has gone from Trainer's API, so Kueue and newer clients may drop it"
            remedy = "move it to spec.runtimePatches"
            yield Problem(("spec", key), cause, remedy, warning=True, reason="Deprecated")


def check_with_runtime(layout: Layout) -> Iterator[Problem]:
    """The rules for a TrainJob once it is laid over its runtime."""
    if layout.size > MAX_REPLICAS:
        yield Problem(REFERENCE, f"{layout.size:,} pods is past the limit", f"use at most {MAX_REPLICAS:,}")
    last_pods = (
        layout.pod_name(stage.name, max(stage.written.replicas - 1, 0), stage.count - 1)
        for stage in layout.stages.values()
    )
    yield from check_room(max(last_pods, key=len), "pod")
    yield from _check_coordinator(layout)
    yield from _check_trainer(layout)
    yield from _check_initializers(layout)
    yield from _check_patches(layout)
    for stage in layout.stages.values():
        for problem in check_pod_spec(stage.template["spec"], ()):
            yield Problem(
                REFERENCE,
                f"in the pods of {stage.name}, {format_path(problem.path)}: {problem.cause}",
                problem.remedy,
            )


def _check_coordinator(layout: Layout) -> Iterator[Problem]:
    if lead := layout.runtime.template.spec.coordinator:
        stage = layout.stages[lead.replicated_job]
        if lead.job_index >= stage.written.replicas or lead.pod_index >= stage.count:
            yield Problem(REFERENCE, "its coordinator is a pod that the job does not have", "lower the index")
        yield from check_room(layout.coordinator, "coordinator's label")


def _check_trainer(layout: Layout) -> Iterator[Problem]:
    trainer = layout.spec.trainer
    mpi = layout.runtime.ml_policy.mpi
    path = ("spec", "trainer")
    if trainer != Trainer() and not layout.trainer:
        remedy = f"label one of its replicated jobs' templates {STEP_LABEL}: {TRAINER}"
        yield Problem(path, "the runtime has no trainer to lay this over", remedy)
    reserved = policies.reserved_names(layout)
    for index, variable in enumerate(trainer.env):
        if variable.get("name") in reserved:
            yield Problem(
                (*path, "env", index, "name"),
                f"{variable['name']} is set by the runtime's mlPolicy",
                "remove it",
            )
    needs_both_jobs = mpi and mpi.run_launcher_as_node and (trainer.num_nodes or 1) > 1
    if needs_both_jobs and not (NODE in layout.stages and LAUNCHER in layout.stages):
        cause = f"with runLauncherAsNode, the runtime needs jobs named {LAUNCHER} and {NODE}"
        yield Problem((*path, "numNodes"), cause, "add them, or use 1")
    if trainer.num_proc_per_node and not (mpi or layout.runtime.ml_policy.torch):
        yield Problem(
            (*path, "numProcPerNode"), "has no effect under this mlPolicy", "remove it", warning=True
        )
    if torchtune.is_wanted(layout):
        yield from torchtune.check(layout)


def _check_initializers(layout: Layout) -> Iterator[Problem]:
    for step, _ in layout.sources():
        path = ("spec", "initializer", step.removesuffix("-initializer"))
        stage = next((stage for stage in layout.stages.values() if stage.step == step), None)
        if stage is None:
            yield Problem(
                path, f"the runtime has no {step}", f"use one that has a job labelled {STEP_LABEL}: {step}"
            )
            continue
        mounts = stage.main_container(stage.template["spec"]).get("volumeMounts", ())
        if not any(mount["name"] == "initializer" for mount in mounts):
            yield Problem(
                path, f"the runtime's {step} has nowhere to put it", "mount a volume named `initializer`"
            )


def _check_patches(layout: Layout) -> Iterator[Problem]:
    for patch in patches_of(layout.spec):
        if patch.manager == RUN_MANAGER:
            continue
        if (stage := layout.stages.get(patch.job)) is None:
            yield unknown_job(patch.job, layout.stages, patch.job_path)
            continue
        for group in CONTAINER_LISTS:
            names = [container["name"] for container in stage.template["spec"].get(group, ())]
            for index, container in enumerate(patch.spec.get(group, ())):
                name = container.get("name", "")
                path = (*patch.spec_path, group, index)
                if name not in names:
                    cause = f"the runtime's job {stage.name} has no such container as {quoted(name)}"
                    yield Problem((*path, "name"), cause, suggest(name, names) if names else "remove it")
                elif container.get("env") and name in map(container_for, (TRAINER, DATASET, MODEL)):
                    section = "trainer" if name == NODE else f"initializer.{name.partition('-')[0]}"
                    yield Problem(
                        (*path, "env"), "cannot be patched in this container", f"use spec.{section}.env"
                    )
