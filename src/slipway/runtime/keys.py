"""Lets in only the requests that bring one of the server's API keys."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence

from slipway.runtime.protocol import RequestError


class ApiKeys:
    """The keys that a server accepts. With none, it accepts every request."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._digests = [_digest(key) for key in keys]

    def check(self, headers: Mapping[str, str]) -> None:
        if not self._digests:
            return
        offered = [_digest(key) for key in _offered_keys(headers)]
        if not any(secrets.compare_digest(one, known) for one in offered for known in self._digests):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise RequestError(401, message, code="invalid_api_key")


def _offered_keys(headers: Mapping[str, str]) -> list[str]:
    # The API server's proxy removes `Authorization`, so a key that comes through it needs another header.
    keys = [headers.get("X-Api-Key", "")]
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        keys.append(token)
    return [key.strip() for key in keys]


def _digest(key: str) -> bytes:
    """Digests are all of one length, so the time that a comparison takes says nothing of the key's."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
