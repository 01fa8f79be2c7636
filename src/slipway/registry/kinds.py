"""The tables of the kinds that Slipway knows, each by the kind's name.

Code that treats all kinds alike finds them here. A feature that exists for one kind only imports that kind
from `slipway.api`. To add a kind, add it to one of the lists below.
"""

from collections.abc import Mapping
from typing import TypeVar

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAINING_RUNTIME
from slipway.kube.objects import Json
from slipway.planning.kind import Controlled, Definition, Kind, ServingKind
from slipway.platform.application import ApplicationKind
from slipway.platform.data_science_cluster import DataScienceClusterKind
from slipway.serving.graph.kind import InferenceGraphKind
from slipway.serving.kinds import InferenceServiceKind, RuntimeDefinition, StorageContainerDefinition
from slipway.serving.llm.kinds import LlmConfigDefinition, LlmServiceKind
from slipway.training.kubeflow.jax import JAX
from slipway.training.kubeflow.kind import KubeflowKind
from slipway.training.kubeflow.paddle import PADDLE
from slipway.training.kubeflow.pytorch import PYTORCH
from slipway.training.kubeflow.tensorflow import TENSORFLOW
from slipway.training.kubeflow.xgboost import XGBOOST
from slipway.training.mpi.kind import MPIJobKind
from slipway.training.trainjob.kinds import TrainingRuntimeDefinition, TrainJobKind

D = TypeVar("D", bound=Definition)

# Kinds that answer requests until they are stopped.
_SERVING: list[ServingKind] = [
    InferenceServiceKind(),
    LlmServiceKind(),
    InferenceGraphKind(),
]
# Jobs and services, which have pods.
_RUNNABLE: list[Kind] = [
    KubeflowKind(PYTORCH),
    KubeflowKind(TENSORFLOW),
    KubeflowKind(XGBOOST),
    KubeflowKind(JAX),
    KubeflowKind(PADDLE),
    MPIJobKind(),
    TrainJobKind(),
    *_SERVING,
]
# Kinds that only describe how others are to run.
_SUPPORTING: list[Definition] = [
    TrainingRuntimeDefinition(TRAINING_RUNTIME),
    TrainingRuntimeDefinition(CLUSTER_TRAINING_RUNTIME),
    RuntimeDefinition(RUNTIME),
    RuntimeDefinition(CLUSTER_RUNTIME),
    StorageContainerDefinition(),
    LlmConfigDefinition(),
]

APPLICATIONS = ApplicationKind([kind.resource for kind in _RUNNABLE])
# Kinds that the operator plans, but that have no pods.
_PLATFORM: list[Controlled] = [
    APPLICATIONS,
    DataScienceClusterKind([kind.resource for kind in (*_RUNNABLE, *_SUPPORTING)]),
]

# The kinds that can be run, on a cluster or on one machine.
KINDS: Mapping[str, Kind] = {kind.resource.kind: kind for kind in _RUNNABLE}
# Those among them that answer requests.
SERVING_KINDS: Mapping[str, ServingKind] = {kind.resource.kind: kind for kind in _SERVING}
# The kinds that the operator plans.
CONTROLLED: Mapping[str, Controlled] = {kind.resource.kind: kind for kind in (*_RUNNABLE, *_PLATFORM)}
# Every kind whose CRD Slipway installs.
DEFINITIONS: Mapping[str, Definition] = {
    kind.resource.kind: kind for kind in (*_RUNNABLE, *_SUPPORTING, *_PLATFORM)
}


def kind_of(manifest: Json) -> Kind | None:
    return _match(manifest, KINDS)


def definition_of(manifest: Json) -> Definition | None:
    return _match(manifest, DEFINITIONS)


def swap_runtime(manifest: Json, runtime: str) -> None:
    """Do what `--runtime` asks for, if the manifest is of a kind that serves."""
    if kind := SERVING_KINDS.get(manifest["kind"]):
        kind.swap_runtime(manifest, runtime)


def _match(manifest: Json, table: Mapping[str, D]) -> D | None:
    found = table.get(manifest["kind"])
    return found if found and found.resource.is_named_by(manifest["apiVersion"]) else None
