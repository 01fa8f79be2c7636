"""Finds a TrainJob's runtime, and keeps the copy that the job goes by from then on."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import msgspec

from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, GROUP, TRAINING_RUNTIME, RuntimeRef, RuntimeSpec
from slipway.errors import BlockedError, Problem, closest, quoted
from slipway.kube.objects import CONFIG_MAP, RuntimeSnapshot, Workload
from slipway.kube.schema import record_schema
from slipway.kube.validate import validate
from slipway.manifests.reader import read_documents
from slipway.manifests.writer import dump_yaml
from slipway.planning.observed import Observed
from slipway.training.trainjob.initializers import sized_for
from slipway.training.trainjob.runtime_checks import check_runtime

REFERENCE = ("spec", "runtimeRef")
_SUPPORT_LABEL = f"{GROUP}/support"


class TrainingRuntime(NamedTuple):
    spec: RuntimeSpec
    # As the snapshot holds it.
    text: str
    # At the TrainJob's `runtimeRef`, with the runtime's own path in their words.
    warnings: Sequence[Problem]


def snapshot_name(workload: Workload) -> str:
    return f"{workload.metadata.name}-runtime-snapshot"


def runtime_of(workload: Workload, reference: RuntimeRef, observed: Observed) -> TrainingRuntime:
    """Raises BlockedError if it is missing, or cannot be honoured."""
    snapshot = cast(
        RuntimeSnapshot | None, observed.children.get(CONFIG_MAP, {}).get(snapshot_name(workload))
    )
    text = snapshot.data.runtime if snapshot else _live(workload.metadata.namespace, reference, observed)
    spec, problems = _read(text)
    blamed = [
        Problem(
            REFERENCE, f"in {reference.kind} {reference.name}, {each.described}", each.remedy, each.warning
        )
        for each in problems
    ]
    if error := next((each for each in blamed if not each.warning), None):
        raise BlockedError(error.path, error.cause, error.remedy, "TrainingRuntimeNotSupported")
    return TrainingRuntime(spec, text, blamed)


def _live(namespace: str, reference: RuntimeRef, observed: Observed) -> str:
    places = {TRAINING_RUNTIME: namespace, CLUSTER_TRAINING_RUNTIME: ""}
    resource, other = sorted(places, key=lambda each: each.kind != reference.kind)
    if found := observed.lookup.find(resource, places[resource], reference.name):
        metadata = {"name": reference.name, "labels": found.metadata.labels}
        return dump_yaml(
            [
                {
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "metadata": metadata,
                    "spec": sized_for(namespace, found, observed),
                }
            ]
        )
    names = (each.metadata.name for each in observed.lookup.find_all(resource, places[resource]))
    remedy = (
        "the job starts once it is created" if observed.backend.has_control_plane else "name its file too"
    )
    if observed.lookup.find(other, places[other], reference.name):
        remedy = f"there is a {other.kind} of that name, so set runtimeRef.kind"
    elif near := closest(reference.name, names, cutoff=0.9):
        remedy = f"did you mean {near!r}? If not, {remedy}"
    cause = f"there is no {resource.kind} named {quoted(reference.name)}"
    raise BlockedError((*REFERENCE, "name"), cause, remedy, "TrainingRuntimeNotFound")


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
        problems.append(Problem(("metadata", "labels"), "it is marked as deprecated", "use another", True))
    return msgspec.convert(checked.value["spec"], RuntimeSpec), problems
