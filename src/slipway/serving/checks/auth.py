"""Finds a request for token authentication."""

import re
from collections.abc import Iterator
from typing import Any

from slipway.errors import closest
from slipway.kube.objects import RelatedObject, Workload

_SWITCH = "enable-auth"


def asks_for_auth(source: Workload | RelatedObject) -> bool:
    """Whether the object has an `enable-auth` label or annotation.

    Any value but `false` counts, wherever it was put, because a slip must not leave a model open.
    """
    metadata = {"annotations": source.metadata.annotations, "labels": source.metadata.labels}
    return any(
        value.lower() != "false" for value in _switches({"metadata": metadata, "spec": source.spec}, "")
    )


def is_auth_switch(key: str) -> bool:
    return key.rpartition("/")[2] == _SWITCH


def resembles_auth_switch(key: str) -> bool:
    """Whether this may be a slip for it, such as `enable_auth`, `enableAuthentication` or `enable-auht`."""
    name = key.rpartition("/")[2]
    letters = re.sub("[^a-z]", "", name.lower())
    return letters.startswith("enableauth") or closest(name, [_SWITCH], cutoff=0.85) is not None


def _switches(value: Any, holder: str) -> Iterator[str]:
    """The value of each `enable-auth` key. The spec has not been checked yet, so it may have any shape."""
    if isinstance(value, list):
        for item in value:
            yield from _switches(item, "")
    elif isinstance(value, dict):
        for key, item in value.items():
            if holder in ("annotations", "labels") and is_auth_switch(key):
                yield str(item)
            yield from _switches(item, key)
