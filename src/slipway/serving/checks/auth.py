"""Finds a request for token authentication, which Slipway cannot grant."""

from collections.abc import Iterator
from typing import Any

from slipway.errors import FieldPath, Problem
from slipway.kube.objects import RelatedObject, Workload

_CAUSE = "Slipway cannot check callers' tokens, and will not serve this model open"
_REMEDY = "put an authenticating proxy in front of it yourself, and remove this"


def auth_asked_by(source: Workload | RelatedObject) -> Problem | None:
    """Anything but a plain no counts, wherever it was put: a slip must not leave a model open."""
    metadata = {"annotations": source.metadata.annotations, "labels": source.metadata.labels}
    for path in _requests({"metadata": metadata, "spec": source.spec}, ()):
        return Problem(path, _CAUSE, _REMEDY, reason="AuthNotEnforced")
    return None


def auth_asked_by_runtime(runtime: RelatedObject) -> Problem | None:
    asked = auth_asked_by(runtime)
    if asked is None:
        return None
    cause = f"in the runtime {runtime.metadata.name}, {asked.described}"
    return Problem(("spec", "predictor"), cause, asked.remedy, reason=asked.reason)


def _requests(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    """The spec has not been checked yet, so it may have any shape."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _requests(item, (*path, index))
    elif isinstance(value, dict):
        is_metadata = path[-1:] in (("annotations",), ("labels",))
        for key, item in value.items():
            if is_metadata and key.rpartition("/")[2] == "enable-auth" and str(item).lower() != "false":
                yield (*path, key)
            yield from _requests(item, (*path, key))
