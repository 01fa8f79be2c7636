"""Lays one spec of an LLMInferenceService over another, as Kubernetes's strategic merge would."""

from collections.abc import Iterable
from functools import reduce

from slipway.kube.merging import merge
from slipway.kube.objects import Json

POD_FIELDS = ("template", "worker")
# Beside the lists that `merge` knows, these are merged entry by entry, each by its key.
_POD_LISTS = {
    "containers": "name",
    "initContainers": "name",
    "resourceClaims": "name",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_CONTAINER_LISTS = {"ports": "containerPort", "volumeDevices": "devicePath"}


def merge_specs(specs: Iterable[Json]) -> Json:
    """A later spec wins. The result shares parts with `specs`, so it must not be changed in place."""
    return reduce(_merge_two, specs, {})


def _merge_two(base: Json, over: Json) -> Json:
    # Go's clients write an empty URI where they mean none.
    model = {key: value for key, value in over.get("model", {}).items() if value != ""}
    plain = {key: value for key, value in over.items() if key not in POD_FIELDS}
    merged = merge(base, plain | {"model": model})
    for key in POD_FIELDS:
        if key in over:
            merged[key] = _merge_with_lists(base.get(key, {}), over[key], _POD_LISTS)
    # The two exclude each other, so the later spec's choice replaces the earlier one's.
    for chosen, other in (("replicas", "scaling"), ("scaling", "replicas")):
        if chosen in over and other not in over:
            merged.pop(other, None)
    return merged


def _merge_with_lists(base: Json, over: Json, lists: dict[str, str]) -> Json:
    merged = merge(base, over)
    for name, key in lists.items():
        if name in base and name in over:
            below = {entry.get(key): entry for entry in base[name]}
            laid_over = [
                _merge_with_lists(below.get(entry.get(key), {}), entry, _CONTAINER_LISTS)
                for entry in over[name]
            ]
            named = {entry.get(key) for entry in over[name]}
            # The later spec's entries come first, so that a path into its list holds for the result too.
            merged[name] = laid_over + [entry for entry in base[name] if entry.get(key) not in named]
    return merged
