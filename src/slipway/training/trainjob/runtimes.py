"""Finds a TrainJob's runtime, and keeps the copy that the job goes by from then on."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import msgspec

from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, GROUP, TRAINING_RUNTIME, RuntimeRef, RuntimeSpec
from slipway.errors import BlockedError, Problem, closest, quoted
from slipway.kube.objects import CONFIG_MAP, Resource, RuntimeSnapshot, Workload
from slipway.kube.schema import record_schema
from slipway.kube.validate import validate
from slipway.manifests.reader import read_documents
from slipway.manifests.writer import dump_yaml
from slipway.planning.observed import Observed
from slipway.training.trainjob.initializers import sized_for
from slipway.training.trainjob.runtime_checks import check_runtime

REFERENCE = ("spec", "runtimeRef")
# The reasons of the problems that `runtime_of` raises.
NOT_FOUND = "TrainingRuntimeNotFound"
NOT_SUPPORTED = "TrainingRuntimeNotSupported"
_SUPPORT_LABEL = f"{GROUP}/support"


class TrainingRuntime(NamedTuple):
    """The runtime that one TrainJob goes by, parsed and checked."""

    spec: RuntimeSpec
    # Its YAML, as it is stored in the job's snapshot.
    text: str
    # Each is reported at the TrainJob's `runtimeRef`, and its text names the field of the runtime.
    warnings: Sequence[Problem]


def snapshot_name(workload: Workload) -> str:
    """The name of the ConfigMap that keeps the runtime as it was when the job first saw it."""
    return f"{workload.metadata.name}-runtime-snapshot"


def runtime_of(workload: Workload, reference: RuntimeRef, observed: Observed) -> TrainingRuntime:
    """The job's snapshot, or else the runtime itself. Raises BlockedError if it is missing or unsupported."""
    snapshot = cast(
        RuntimeSnapshot | None, observed.children.get(CONFIG_MAP, {}).get(snapshot_name(workload))
    )
    text = snapshot.data.runtime if snapshot else _live(workload.metadata.namespace, reference, observed)
    spec, problems = _read(text)
    at_reference = [
        Problem(
            REFERENCE,
            f"in {reference.kind} {reference.name}, {problem.described}",
            problem.remedy,
            problem.warning,
        )
        for problem in problems
    ]
    if error := next((problem for problem in at_reference if not problem.warning), None):
        raise BlockedError(error.path, error.cause, error.remedy, NOT_SUPPORTED)
    return TrainingRuntime(spec, text, at_reference)


def _live(namespace: str, reference: RuntimeRef, observed: Observed) -> str:
    """The runtime as it is now, as YAML."""
    resource = (
        CLUSTER_TRAINING_RUNTIME if reference.kind == CLUSTER_TRAINING_RUNTIME.kind else TRAINING_RUNTIME
    )
    found = observed.lookup.find(resource, _scope(resource, namespace), reference.name)
    if not found:
        cause = f"there is no {resource.kind} named {quoted(reference.name)}"
        remedy = _remedy_for_missing(resource, namespace, reference.name, observed)
        raise BlockedError((*REFERENCE, "name"), cause, remedy, NOT_FOUND)
    manifest = {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": reference.name, "labels": found.metadata.labels},
        "spec": sized_for(namespace, found, observed),
    }
    return dump_yaml([manifest])


def _scope(resource: Resource, namespace: str) -> str:
    return namespace if resource == TRAINING_RUNTIME else ""


def _remedy_for_missing(resource: Resource, namespace: str, name: str, observed: Observed) -> str:
    lookup = observed.lookup
    names = [runtime.metadata.name for runtime in lookup.find_all(resource, _scope(resource, namespace))]
    other = CLUSTER_TRAINING_RUNTIME if resource == TRAINING_RUNTIME else TRAINING_RUNTIME
    if lookup.find(other, _scope(other, namespace), name):
        return f"there is a {other.kind} of that name, so set runtimeRef.kind"
    remedy = (
        "the job starts once it is created" if observed.backend.has_control_plane else "name its file too"
    )
    if near := closest(name, names, cutoff=0.9):
        return f"did you mean {near!r}? If not, {remedy}"
    if names and not observed.backend.has_control_plane:
        return f"{remedy}, or use one of: {', '.join(sorted(names))}"
    return remedy


# Most jobs of a cluster share a few runtimes, and every pass needs its own.
@lru_cache(maxsize=64)
def _read(text: str) -> tuple[RuntimeSpec, Sequence[Problem]]:
    documents, _ = read_documents("", text.encode())
    manifest = documents[0].value if documents else {}
    schema = {"type": "object", "properties": {"spec": record_schema(RuntimeSpec)}, "required": ["spec"]}
    checked = validate({key: manifest[key] for key in manifest.keys() & {"spec"}}, schema)
    if checked.problems:
        return RuntimeSpec(), checked.problems
    problems = list(check_runtime(checked.value["spec"]))
    if manifest.get("metadata", {}).get("labels", {}).get(_SUPPORT_LABEL) == "deprecated":
        problems.append(
            Problem(("metadata", "labels"), "it is marked as deprecated", "use another", warning=True)
        )
    return msgspec.convert(checked.value["spec"], RuntimeSpec), problems
