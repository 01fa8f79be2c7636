"""Clears away what checked callers' tokens under the old controller, without ever leaving a model open.

The operator applies its children, and an apply keeps whatever only another manager has set. An old proxy
would thus stay in the pods, on the ports that Slipway's guard needs, and an old port in the Service.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.client.client import Client
from slipway.install import inventory, stored
from slipway.install.changes import Change, plan_edit, plan_removals
from slipway.install.names import title
from slipway.install.routes import controller_uid
from slipway.kube.objects import DIGEST_ANNOTATION, SERVICE, Json, Workload
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.serving.planner import for_modelmesh
from slipway.serving.translation import wants_auth

_PROXIES = ("kube-rbac-proxy", "oauth-proxy")


@dataclass
class ProxyClearing:
    """The changes that a take-over makes to the children of InferenceServices, and what it says of them."""

    changes: list[Change] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def plan_clearing(
    client: Client, services: Sequence[Json], deployments: Sequence[Json], *, has_gateway_role: bool
) -> ProxyClearing:
    """A protected model loses its Services and Deployments, and is closed until the operator makes new ones.

    An open model goes on serving, less the idle proxy that Open Data Hub puts in every pod.
    """
    lookup = FileLookup(await inventory.find(client, [RUNTIME, CLUSTER_RUNTIME], {}), "", Settings())
    old_children: dict[str, list[Json]] = {}
    for child in (*await inventory.find(client, [SERVICE], {}), *deployments):
        if DIGEST_ANNOTATION not in child["metadata"].get("annotations", {}):
            old_children.setdefault(controller_uid(child), []).append(child)
    clearing = ProxyClearing()
    for manifest in services:
        workload = msgspec.convert(manifest, Workload)
        children = old_children.get(workload.metadata.uid, [])
        if for_modelmesh(workload):
            continue
        if not wants_auth(workload, lookup):
            clearing.changes += [
                await _plan_proxy_removal(client, each) for each in children if _has_proxy(each)
            ]
        elif fault := stored.why_invalid(manifest):
            clearing.obstacles.append(f"{title(manifest)} needs new pods, and would get none: {fault}")
        elif not has_gateway_role:
            clearing.obstacles.append(f"{title(manifest)} needs the value optionalRoles.gateway to be true")
        else:
            clearing.warnings.append(
                f"{title(manifest)} asks for authentication, so its pods are replaced by ones that Slipway"
                " guards; it answers nobody until they are ready"
            )
            clearing.changes += await plan_removals(client, children)
    return clearing


def _has_proxy(child: Json) -> bool:
    containers = child["spec"].get("template", {}).get("spec", {}).get("containers", ())
    return any(container["name"] in _PROXIES for container in containers)


async def _plan_proxy_removal(client: Client, deployment: Json) -> Change:
    pod = _without_proxy(deployment["spec"]["template"]["spec"])
    return await plan_edit(client, deployment, ("spec", "template", "spec"), pod)


def _without_proxy(pod: Json) -> Json:
    proxies = [container for container in pod["containers"] if container["name"] in _PROXIES]
    kept = [container for container in pod["containers"] if container not in proxies]
    unused = _volumes_of(proxies) - _volumes_of([*kept, *pod.get("initContainers", ())])
    volumes = [volume for volume in pod.get("volumes", ()) if volume["name"] not in unused]
    return pod | {"containers": kept, "volumes": volumes}


def _volumes_of(containers: Sequence[Json]) -> set[str]:
    return {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
