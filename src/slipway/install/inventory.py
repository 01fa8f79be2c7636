"""Finds what an installation has put on a cluster. Labels are the only record, so a rerun needs no other."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from slipway.api.jobset_stand_in import CRD
from slipway.api.platform import INSTALLATION_LABEL
from slipway.client.client import ApiError, Client, path_of
from slipway.errors import UserError
from slipway.install.deletion_guard import BINDING, FINALIZER, POLICY
from slipway.install.names import NAME, RBAC, title
from slipway.kube.objects import (
    CONFIG_MAP,
    DEPLOYMENT,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    SUPPLIED_AS,
    Json,
    Resource,
)
from slipway.platform.components import OPERATOR_COMPONENTS
from slipway.registry.kinds import DEFINITIONS
from slipway.serving.catalog import MANAGED_BY

INSTALLED = {INSTALLATION_LABEL: NAME}

NAMESPACE = Resource("v1", "Namespace", "namespaces", False)
WEBHOOK_CONFIGURATIONS = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]
# In the order of their removal. CRDs and the namespace hold users' objects, and are never removed.
_REMOVABLE = (
    DEPLOYMENT,
    SERVICE,
    Resource("monitoring.coreos.com/v1", "PodMonitor", "podmonitors"),
    Resource("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules"),
    CONFIG_MAP,
    ROLE_BINDING,
    ROLE,
    Resource(f"{RBAC}/v1", "ClusterRoleBinding", "clusterrolebindings", False),
    Resource(f"{RBAC}/v1", "ClusterRole", "clusterroles", False),
    SERVICE_ACCOUNT,
)
_SUPPLIED = [resource for component in OPERATOR_COMPONENTS.values() for resource in component.supplies]
_DEFINED = [definition.resource for definition in DEFINITIONS.values()]
_RESOURCES = {
    resource.kind: resource
    for resource in (
        CRD,
        NAMESPACE,
        POLICY,
        BINDING,
        *WEBHOOK_CONFIGURATIONS,
        *_REMOVABLE,
        *_SUPPLIED,
        *_DEFINED,
    )
}


def is_ours(manifest: Json) -> bool:
    return bool(INSTALLED.items() <= manifest["metadata"].get("labels", {}).items())


def resource_of(manifest: Json) -> Resource:
    return replace(_RESOURCES[manifest["kind"]], api_version=manifest["apiVersion"])


def address(manifest: Json) -> str:
    """The object's path on the API server."""
    return path_of(resource_of(manifest), manifest["metadata"].get("namespace"), manifest["metadata"]["name"])


async def find(
    client: Client, resources: Iterable[Resource], labels: Mapping[str, str], namespace: str | None = None
) -> list[Json]:
    """List the objects of these kinds that have these labels. A kind that the cluster lacks has none."""
    selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    found: list[Json] = []
    for resource in resources:
        try:
            items, _ = await client.list_all(path_of(resource, namespace), Json, selector)
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            found += ({"apiVersion": resource.api_version, "kind": resource.kind} | item for item in items)
    return found


async def installed(client: Client) -> list[Json]:
    """The installation's objects, except its CRDs, its namespace and its deletion guard.

    Raises UserError if Helm installed them, since a change of ours would make Helm's record false.
    """
    found = await find(client, _REMOVABLE, INSTALLED)
    for manifest in found:
        if release := manifest["metadata"].get("annotations", {}).get("meta.helm.sh/release-name"):
            raise UserError(f"{title(manifest)} belongs to the Helm release {release}; use helm to change it")
    # A workload's children inherit its labels, whatever they are.
    return [
        manifest
        for manifest in found
        if not any(owner.get("controller") for owner in manifest["metadata"].get("ownerReferences", ()))
    ]


async def supplied(client: Client, components: Iterable[str]) -> list[Json]:
    """The objects that the operator has created for these components, such as the built-in runtimes."""
    resources: list[Resource] = []
    for name in components:
        # The dashboard is a component too, but not of the operator.
        if name in OPERATOR_COMPONENTS:
            resources += OPERATOR_COMPONENTS[name].supplies
    found = await find(client, resources, MANAGED_BY)
    return [
        manifest
        for manifest in found
        if manifest["metadata"].get("annotations", {}).get(SUPPLIED_AS) == manifest["metadata"]["name"]
    ]


async def unneeded_deletion_guard(client: Client) -> list[Json]:
    """The deletion guard, once no CRD of ours is left for it to guard."""
    if await find(client, [CRD], INSTALLED):
        return []
    return await find(client, [BINDING, POLICY], INSTALLED)


async def remove(client: Client, manifest: Json) -> None:
    finalizers = manifest["metadata"].get("finalizers", [])
    if FINALIZER in finalizers:
        patch = {"metadata": {"finalizers": [name for name in finalizers if name != FINALIZER]}}
        await client.request(
            "PATCH", address(manifest), Json, body=patch, content_type="application/merge-patch+json"
        )
    await client.delete(address(manifest), manifest["metadata"]["uid"])


async def try_removal(client: Client, manifest: Json) -> None:
    """Have the server try the deletion in a dry run, and raise if it would refuse."""
    try:
        await client.request("DELETE", address(manifest), Json, body={"dryRun": ["All"]})
    except ApiError as error:
        if error.status != 404:
            raise
