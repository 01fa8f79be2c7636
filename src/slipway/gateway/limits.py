"""What the gateway allows its callers, so that none of them can use up what the others need."""

from dataclasses import dataclass

MAX_BODY_BYTES = 16 * 2**20
# A body is read in pieces of about this size, and so is an answer.
PIECE_BYTES = 64 * 2**10
# A token that lists many groups can fill most of one header.
MAX_HEADER_BYTES = 32 * 2**10
MAX_HEAD_BYTES = 64 * 2**10


@dataclass(frozen=True)
class CallerLimits:
    """The limits that no table changes. Tests make them smaller."""

    # For the request line and all the headers, from their first byte.
    head_seconds: float = 20
    # For each further PIECE_BYTES of a request's body.
    body_seconds: float = 30
    whole_body_seconds: float = 300
    # For a caller who takes none of an answer.
    unread_seconds: float = 60
    # Longer than an Ingress controller keeps its idle connections, so that it is the one that closes them.
    idle_seconds: float = 620
    # On each port. Beyond this, the connection that has been idle longest is closed.
    connections: int = 10_000
    held_requests: int = 1_000
    # Of all the bodies that are in memory at once.
    kept_bytes: int = 128 * 2**20
