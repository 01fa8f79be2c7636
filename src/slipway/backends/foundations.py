"""The namespaces and kinds that a bundle creates. Until then, the server cannot try what needs them."""

from collections.abc import Sequence

import msgspec

from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import POD, Json, Resource

NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
_DEFINITION = "CustomResourceDefinition"
FOUNDATIONS = (NAMESPACE.kind, _DEFINITION)


def brings_namespace(foundations: Sequence[Json], name: str) -> bool:
    return any(
        each["kind"] == NAMESPACE.kind and each["metadata"].get("name") == name for each in foundations
    )


def scope_of_brought_kind(foundations: Sequence[Json], manifest: Json) -> str:
    """Return `Namespaced` or `Cluster` if one of the foundations defines the manifest's kind, or else ""."""
    group, _, version = manifest["apiVersion"].rpartition("/")
    for definition in foundations:
        match definition:
            case {
                "spec": {"group": defined, "names": {"kind": kind}, "scope": scope, "versions": [*versions]}
            }:
                served = [
                    each.get("name") for each in versions if isinstance(each, dict) and each.get("served")
                ]
                if (defined, kind) == (group, manifest["kind"]) and version in served:
                    return str(scope)
    return ""


async def require_namespace(client: Client, name: str) -> None:
    """Raise ApiError if there is no such namespace. If the user may not ask, it is taken to exist."""
    try:
        await client.request("GET", path_of(NAMESPACE, name=name), msgspec.Raw)
    except ApiError as error:
        if error.status != 403:
            raise


def is_wrong_anywhere(manifest: Json, refusal: ApiError) -> bool:
    """Whether the server refuses the object's own fields, and not by a quota or a policy of one namespace."""
    # A namespace's LimitRange adds to a pod before it is validated.
    if manifest["kind"] == POD.kind:
        return False
    names_a_field = any(cause.get("field") for cause in refusal.details.get("causes", ()))
    return refusal.status == 400 or (refusal.status == 422 and names_a_field)
