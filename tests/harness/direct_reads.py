"""The commonest forms of `kubectl get`, without kubectl.

Tests poll with them thousands of times, and each start of kubectl takes a tenth of a second of a core.
"""

from collections.abc import Callable, Sequence
from typing import Any

from slipway.client.client import path_of
from slipway.kube.objects import Resource

# Returns the JSON at a path of the API server, or None if the server has anything else to say.
Fetch = Callable[[str], Any]


def read_directly(fetch: Fetch, arguments: Sequence[object]) -> Any:
    """What `kubectl get` would print as JSON, or None if kubectl itself must be asked."""
    match arguments:
        case [str(target)]:
            namespace = "default"
        case [str(target), "-n", str(namespace)]:
            pass
        case _:
            return None
    word, _, name = target.partition("/")
    resource = _discover(fetch, word)
    if resource is None:
        return None
    found = fetch(path_of(resource, namespace, name))
    if found is None:
        return None
    objects = [found] if name else found["items"]
    for item in objects:
        item.update(apiVersion=resource.api_version, kind=resource.kind)
        item["metadata"].pop("managedFields", None)
    return found


def _discover(fetch: Fetch, word: str) -> Resource | None:
    """The resource that a word names. It is never cached, since tests change CRDs."""
    for path in ("/api", "/apis"):
        discovery = fetch(path) or {}
        # As kubectl does, take the first group that has the word, and its preferred version.
        for group in discovery.get("items", ()):
            for version in group["versions"]:
                for entry in version.get("resources", ()):
                    if word in (entry["resource"], entry["singularResource"], *entry.get("shortNames", ())):
                        kind = entry["responseKind"]["kind"]
                        api_version = f"{group['metadata'].get('name', '')}/{version['version']}"
                        namespaced = entry["scope"] == "Namespaced"
                        return Resource(api_version.removeprefix("/"), kind, entry["resource"], namespaced)
    return None
