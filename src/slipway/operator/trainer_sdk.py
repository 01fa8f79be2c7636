"""The ConfigMap that Kubeflow's `TrainerClient()` reads, and without which it warns each time that it starts.

The operator supplies it, because no packaging can. Its namespace is not ours: Kustomize would move it, and
Helm would refuse a namespace that exists, or delete one that others use.
"""

from collections.abc import Callable

import msgspec

from slipway.api.trainer import SDK_CONFIG_MAP, SDK_NAMESPACE, TRAINER_VERSION
from slipway.client.client import ONLY_IF_ABSENT, Client, path_of
from slipway.kube.objects import CONFIG_MAP, Json, Resource
from slipway.serving.catalog import MANAGED_BY

_NAMESPACE = Resource("v1", "Namespace", "namespaces", False)


def config_map() -> Json:
    return {
        "apiVersion": CONFIG_MAP.api_version,
        "kind": CONFIG_MAP.kind,
        "metadata": {"name": SDK_CONFIG_MAP, "namespace": SDK_NAMESPACE, "labels": dict(MANAGED_BY)},
        "data": {"kubeflow_trainer_version": TRAINER_VERSION},
    }


async def make_namespace(client: Client, guard: Callable[[], None]) -> None:
    """Create the namespace for a missing ConfigMap. The server refuses if it exists, or we lack the right."""
    if await client.get(path_of(CONFIG_MAP, SDK_NAMESPACE, SDK_CONFIG_MAP), msgspec.Raw) is not None:
        return
    metadata = {"name": SDK_NAMESPACE, **ONLY_IF_ABSENT}
    manifest = {"apiVersion": _NAMESPACE.api_version, "kind": _NAMESPACE.kind, "metadata": metadata}
    # RBAC can limit an apply to one name, and cannot limit a plain creation.
    await client.apply(_NAMESPACE, manifest, msgspec.Raw, guard=guard)
