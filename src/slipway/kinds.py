"""The kinds that Slipway runs. Backends and commands know them only from this table."""

from collections.abc import Mapping

from slipway.api.objects import Json
from slipway.api.plan import Kind
from slipway.training.kubeflow import KubeflowKind
from slipway.training.pytorch import PYTORCH
from slipway.training.tensorflow import TENSORFLOW

_ALL: list[Kind] = [KubeflowKind(PYTORCH), KubeflowKind(TENSORFLOW)]

KINDS: Mapping[str, Kind] = {kind.resource.kind: kind for kind in _ALL}


def kind_of(manifest: Json) -> Kind | None:
    kind = KINDS.get(manifest["kind"])
    return kind if kind and kind.resource.api_version == manifest["apiVersion"] else None
