"""The kinds that Slipway knows. Backends and commands know them only from these tables."""

from collections.abc import Mapping
from typing import TypeVar

from slipway.api.kserve import CLUSTER_RUNTIME, INFERENCE_SERVICE, RUNTIME
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB, TRAINING_RUNTIME
from slipway.kube.objects import Json
from slipway.planning.kind import Controlled, Definition, Kind
from slipway.platform.application import ApplicationKind
from slipway.platform.data_science_cluster import DataScienceClusterKind
from slipway.serving.kinds import InferenceServiceKind, RuntimeDefinition, StorageContainerDefinition
from slipway.training.kubeflow.jax import JAX
from slipway.training.kubeflow.kind import KubeflowKind
from slipway.training.kubeflow.paddle import PADDLE
from slipway.training.kubeflow.pytorch import PYTORCH
from slipway.training.kubeflow.tensorflow import TENSORFLOW
from slipway.training.kubeflow.xgboost import XGBOOST
from slipway.training.mpi.kind import MPIJobKind
from slipway.training.trainjob.kinds import TrainingRuntimeDefinition, TrainJobKind

D = TypeVar("D", bound=Definition)

_RUN: list[Kind] = [
    KubeflowKind(PYTORCH),
    KubeflowKind(TENSORFLOW),
    KubeflowKind(XGBOOST),
    KubeflowKind(JAX),
    KubeflowKind(PADDLE),
    MPIJobKind(),
    TrainJobKind(),
    InferenceServiceKind(),
]
_READ: list[Definition] = [
    TrainingRuntimeDefinition(TRAINING_RUNTIME),
    TrainingRuntimeDefinition(CLUSTER_TRAINING_RUNTIME),
    RuntimeDefinition(RUNTIME),
    RuntimeDefinition(CLUSTER_RUNTIME),
    StorageContainerDefinition(),
]

KINDS: Mapping[str, Kind] = {each.resource.kind: each for each in _RUN}
APPLICATIONS = ApplicationKind([each.resource for each in _RUN])
_RESOURCES = [each.resource for each in (*_RUN, *_READ)]
_GROUPS = {"trainingoperator": "kubeflow.org", "trainer": TRAIN_JOB.group, "kserve": INFERENCE_SERVICE.group}
_NEEDS = {name: [each for each in _RESOURCES if each.group == group] for name, group in _GROUPS.items()}
_PLATFORM: list[Controlled] = [APPLICATIONS, DataScienceClusterKind(_NEEDS)]
CONTROLLED: Mapping[str, Controlled] = {each.resource.kind: each for each in (*_RUN, *_PLATFORM)}
DEFINITIONS: Mapping[str, Definition] = {each.resource.kind: each for each in (*_RUN, *_READ, *_PLATFORM)}


def kind_of(manifest: Json) -> Kind | None:
    return _match(manifest, KINDS)


def definition_of(manifest: Json) -> Definition | None:
    return _match(manifest, DEFINITIONS)


def _match(manifest: Json, table: Mapping[str, D]) -> D | None:
    found = table.get(manifest["kind"])
    return found if found and found.resource.is_named_by(manifest["apiVersion"]) else None
