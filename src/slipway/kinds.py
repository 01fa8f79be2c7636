"""The kinds that Slipway knows. Backends and commands know them only from these tables."""

from collections.abc import Mapping
from typing import TypeVar

from slipway.api.objects import Json
from slipway.api.plan import Definition, Kind
from slipway.api.services import CLUSTER_RUNTIME, RUNTIME
from slipway.serving.kinds import InferenceServiceKind, RuntimeDefinition, StorageContainerDefinition
from slipway.training.kubeflow import KubeflowKind
from slipway.training.pytorch import PYTORCH
from slipway.training.tensorflow import TENSORFLOW

D = TypeVar("D", bound=Definition)

_RUN: list[Kind] = [KubeflowKind(PYTORCH), KubeflowKind(TENSORFLOW), InferenceServiceKind()]
_READ: list[Definition] = [
    RuntimeDefinition(RUNTIME),
    RuntimeDefinition(CLUSTER_RUNTIME),
    StorageContainerDefinition(),
]

KINDS: Mapping[str, Kind] = {each.resource.kind: each for each in _RUN}
DEFINITIONS: Mapping[str, Definition] = {each.resource.kind: each for each in (*_RUN, *_READ)}


def kind_of(manifest: Json) -> Kind | None:
    return _match(manifest, KINDS)


def definition_of(manifest: Json) -> Definition | None:
    return _match(manifest, DEFINITIONS)


def _match(manifest: Json, table: Mapping[str, D]) -> D | None:
    found = table.get(manifest["kind"])
    return found if found and found.resource.api_version == manifest["apiVersion"] else None
