"""Finds what an installation has put on a cluster. Labels are the only record, so a rerun needs no other."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from slipway.api.jobset_stand_in import CRD
from slipway.api.kserve import CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE
from slipway.api.platform import APPLICATION, INSTALLATION_LABEL
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME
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
# What the operator makes for itself, by component.
_SUPPLIED = {
    "kserve": (CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE),
    "trainer": (CLUSTER_TRAINING_RUNTIME,),
    "application": (APPLICATION,),
}
_RESOURCES = {
    each.kind: each
    for group in ((CRD, NAMESPACE, POLICY, BINDING), WEBHOOK_CONFIGURATIONS, _REMOVABLE, *_SUPPLIED.values())
    for each in group
} | {kind: each.resource for kind, each in DEFINITIONS.items()}


def is_ours(each: Json) -> bool:
    return bool(INSTALLED.items() <= each["metadata"].get("labels", {}).items())


def resource_of(each: Json) -> Resource:
    return replace(_RESOURCES[each["kind"]], api_version=each["apiVersion"])


def address(each: Json) -> str:
    return path_of(resource_of(each), each["metadata"].get("namespace"), each["metadata"]["name"])


async def find(
    client: Client, resources: Iterable[Resource], labels: Mapping[str, str], namespace: str | None = None
) -> list[Json]:
    selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    found: list[Json] = []
    for resource in resources:
        try:
            items, _ = await client.list_all(path_of(resource, namespace), Json, selector)
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            found += ({"apiVersion": resource.api_version, "kind": resource.kind} | each for each in items)
    return found


async def installed(client: Client) -> list[Json]:
    """Raise UserError if the installation is Helm's, whose record of it we would make false."""
    found = await find(client, _REMOVABLE, INSTALLED)
    for each in found:
        if release := each["metadata"].get("annotations", {}).get("meta.helm.sh/release-name"):
            raise UserError(f"{title(each)} belongs to the Helm release {release}; use helm to change it")
    # A workload's children inherit its labels, whatever they are.
    return [
        each
        for each in found
        if not any(owner.get("controller") for owner in each["metadata"].get("ownerReferences", ()))
    ]


async def supplied(client: Client, components: Iterable[str]) -> list[Json]:
    found = await find(client, [each for name in components for each in _SUPPLIED.get(name, ())], MANAGED_BY)
    return [
        each
        for each in found
        if each["metadata"].get("annotations", {}).get(SUPPLIED_AS) == each["metadata"]["name"]
    ]


async def idle_guard(client: Client) -> list[Json]:
    """The deletion guard, once no CRD of ours is left for it to guard."""
    if await find(client, [CRD], INSTALLED):
        return []
    return await find(client, [BINDING, POLICY], INSTALLED)


async def remove(client: Client, each: Json) -> None:
    finalizers = each["metadata"].get("finalizers", [])
    if FINALIZER in finalizers:
        release = {"metadata": {"finalizers": [it for it in finalizers if it != FINALIZER]}}
        await client.request(
            "PATCH", address(each), Json, body=release, content_type="application/merge-patch+json"
        )
    await client.delete(address(each), each["metadata"]["uid"])


async def try_removal(client: Client, each: Json) -> None:
    try:
        await client.request("DELETE", address(each), Json, body={"dryRun": ["All"]})
    except ApiError as error:
        if error.status != 404:
            raise
