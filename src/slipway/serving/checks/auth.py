"""Finds a request for token authentication, which Slipway cannot grant."""

from collections.abc import Iterator
from typing import Any

from slipway.errors import FieldPath, Problem
from slipway.kube.objects import RelatedObject, Workload

_CAUSE = "Slipway cannot check callers' tokens, and will not serve this model open"
_REMEDY = "put an authenticating proxy in front of it yourself, and remove this"


def auth_asked_by(source: Workload | RelatedObject) -> Problem | None:
    """The problem to report if the object has an `enable-auth` label or annotation.

    Any value but `false` counts, wherever it was put, because a slip must not leave a model open.
    """
    metadata = {"annotations": source.metadata.annotations, "labels": source.metadata.labels}
    path = next(_auth_keys({"metadata": metadata, "spec": source.spec}, ()), None)
    if path is None:
        return None
    return Problem(path, _CAUSE, _REMEDY, reason="AuthNotEnforced")


def auth_asked_by_runtime(runtime: RelatedObject) -> Problem | None:
    asked = auth_asked_by(runtime)
    if asked is None:
        return None
    cause = f"in the runtime {runtime.metadata.name}, {asked.described}"
    return Problem(("spec", "predictor"), cause, asked.remedy, reason=asked.reason)


def _auth_keys(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    """The path of each `enable-auth` key. The spec has not been checked yet, so it may have any shape."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _auth_keys(item, (*path, index))
    elif isinstance(value, dict):
        is_metadata = bool(path) and path[-1] in ("annotations", "labels")
        for key, item in value.items():
            if is_metadata and key.rpartition("/")[2] == "enable-auth" and str(item).lower() != "false":
                yield (*path, key)
            yield from _auth_keys(item, (*path, key))
