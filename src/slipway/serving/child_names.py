"""Names a child after its parent, within the length that Kubernetes allows."""

import hashlib

from slipway.kube.rules import MAX_NAME

_DIGEST_LENGTH = 32


def child_name(parent: str, suffix: str, limit: int = MAX_NAME) -> str:
    """The parent's name and the suffix. A name that is too long is shortened just as KServe does it."""
    if len(parent) + len(suffix) <= limit:
        return parent + suffix
    room = limit - _DIGEST_LENGTH
    if len(suffix) < room:
        return parent[: room - len(suffix)] + _digest(parent) + suffix
    return (parent[:room] + _digest(parent + suffix) + suffix)[:limit].rstrip("-")


def _digest(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
