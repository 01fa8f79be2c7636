"""Lays some of a pod's or a container's fields over others."""

import re
from collections.abc import Iterator

from slipway.kube.objects import Json

# An entry of these lists replaces the one with the same key. Any other list is replaced whole.
_KEYS = {
    "volumes": "name",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
    "volumeMounts": "mountPath",
}
_REFERENCE = re.compile(r"\$\$|\$\(([^()$]+)\)")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
PROBE_ACTIONS = {"exec", "httpGet", "tcpSocket", "grpc"}


def merge(base: Json, over: Json) -> Json:
    """Return `base` with `over` laid on it: mappings are merged, and so are the lists in _KEYS and `env`."""
    merged = dict(base)
    for name, value in over.items():
        below = base.get(name)
        if isinstance(value, dict) and isinstance(below, dict):
            if name in PROBES and value.keys() & PROBE_ACTIONS:
                # A probe with two actions is invalid.
                below = {key: item for key, item in below.items() if key not in PROBE_ACTIONS or key in value}
            merged[name] = merge(below, value)
        elif name == "env" and isinstance(below, list):
            merged[name] = _merge_env(below, value)
        elif name in _KEYS and isinstance(below, list):
            merged[name] = list({each.get(_KEYS[name]): each for each in [*below, *value]}.values())
        else:
            merged[name] = value
    return merged


def _merge_env(base: list[Json], over: list[Json]) -> list[Json]:
    """A variable keeps the place of the one it replaces, unless it needs one that would then come later.

    Kubernetes expands $(NAME) only from the variables before it.
    """
    variables: dict[str, Json] = {}
    needs: dict[str, Iterator[str]] = {}
    for variable in (*base, *over):
        name = variable.get("name", "")
        references = _REFERENCE.findall(variable.get("value") or "")
        needs[name] = iter([each for each in references if each in variables])
        variables[name] = variable

    ordered = []
    begun = set()
    for first in variables:
        # A stack of our own, since a chain of references may be longer than Python's.
        stack = [] if first in begun else [first]
        while stack:
            begun.add(stack[-1])
            needed = next((each for each in needs[stack[-1]] if each not in begun), None)
            if needed is None:
                ordered.append(variables[stack.pop()])
            else:
                stack.append(needed)
    return ordered
