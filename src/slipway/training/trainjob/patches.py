"""Reads a TrainJob's patches into one list. Each release of Kubeflow Trainer has its own field for them."""

from collections.abc import Iterator
from typing import NamedTuple

from slipway.api.jobset import LabelsAndAnnotations
from slipway.api.trainer import PodPatch, TrainJobSpec
from slipway.errors import FieldPath, Problem
from slipway.kube.limits import MAX_SPEC_VALUES, count_values
from slipway.kube.merging import merge
from slipway.kube.objects import Json, to_json

CONTAINER_LISTS = ("initContainers", "containers")
MAX_PATCHES = 256


class Patch(NamedTuple):
    """One change to the pod template of one replicated job."""

    job: str
    metadata: LabelsAndAnnotations
    spec: Json
    # Where the job is named, and where `spec` is written.
    job_path: FieldPath
    spec_path: FieldPath
    manager: str = ""


def patches_of(spec: TrainJobSpec) -> Iterator[Patch]:
    """Every patch in the order in which it applies, with the oldest field first."""
    for index, spec_override in enumerate(spec.pod_spec_overrides):
        path: FieldPath = ("spec", "podSpecOverrides", index)
        for number, target in enumerate(spec_override.target_jobs):
            yield Patch(
                target.name,
                LabelsAndAnnotations(),
                _body(spec_override),
                (*path, "targetJobs", number, "name"),
                path,
            )
    for index, template_override in enumerate(spec.pod_template_overrides):
        path = ("spec", "podTemplateOverrides", index)
        for number, target in enumerate(template_override.target_jobs):
            where: FieldPath = (*path, "targetJobs", number, "name")
            yield Patch(
                target.name, template_override.metadata, _body(template_override.spec), where, (*path, "spec")
            )
    for index, patch in enumerate(spec.runtime_patches):
        for number, job in enumerate(patch.training_runtime_spec.template.spec.replicated_jobs):
            path = (*_job_set_path(index), "spec", "replicatedJobs", number)
            pod = job.template.spec.template
            where = (*path, "template", "spec", "template", "spec")
            yield Patch(job.name, pod.metadata, _body(pod.spec), (*path, "name"), where, patch.manager)


def check_size(spec: TrainJobSpec) -> Iterator[Problem]:
    """Check the number and size of the patches. A patch counts once for each job that it applies to."""
    values = 0
    for count, patch in enumerate(patches_of(spec), 1):
        values += count_values(patch.spec) + count_values(to_json(patch.metadata))
        if count > MAX_PATCHES or values > MAX_SPEC_VALUES:
            cause = f"passes the limit of {MAX_PATCHES} patches, or {MAX_SPEC_VALUES:,} values in them all"
            yield Problem(patch.job_path, cause, "move what they share into the runtime")
            return


def job_set_metadata(spec: TrainJobSpec) -> Iterator[tuple[FieldPath, LabelsAndAnnotations]]:
    """The labels and annotations that are meant for the JobSet or its Jobs."""
    yield ("spec",), LabelsAndAnnotations(spec.labels, spec.annotations)
    for index, patch in enumerate(spec.runtime_patches):
        job_set = patch.training_runtime_spec.template
        path = _job_set_path(index)
        yield (*path, "metadata"), job_set.metadata
        for number, job in enumerate(job_set.spec.replicated_jobs):
            yield (*path, "spec", "replicatedJobs", number, "template", "metadata"), job.template.metadata


def patched(template: Json, patch: Patch) -> Json:
    """A pod template with the patch merged in. A patch changes containers, and never adds one."""
    rest = {key: value for key, value in patch.spec.items() if key not in CONTAINER_LISTS}
    result = merge(template, {"metadata": to_json(patch.metadata), "spec": rest})
    for group in patch.spec.keys() & result["spec"].keys() & set(CONTAINER_LISTS):
        changes = {container.get("name"): container for container in patch.spec[group]}
        result["spec"][group] = [
            merge(container, changes.get(container["name"], {})) for container in result["spec"][group]
        ]
    return result


def _job_set_path(index: int) -> FieldPath:
    return ("spec", "runtimePatches", index, "trainingRuntimeSpec", "template")


def _body(patch: PodPatch) -> Json:
    return {key: value for key, value in to_json(patch).items() if key != "targetJobs"}
