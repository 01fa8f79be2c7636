"""Evidence that is written out in a test."""

from datetime import UTC, datetime, timedelta

from slipway.attribution.analysis import attribute
from slipway.attribution.model import LogLine, ReplicaEvidence

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)

CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.7]:4242"
TIMED_OUT = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 8000ms for recv operation to complete"


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def traceback(error, frame="<module>", prefix=""):
    text = f'Traceback (most recent call last):\n  File "train.py", line 9, in {frame}\n    step()\n{error}'
    return "\n".join(prefix + line for line in text.split("\n"))


def replica(name, *written, code=None, ended=None, node="node", **fields):
    """Each of `written` is a time and a text. One that exits does so with its last line, unless told."""
    lines = [LogLine(at(seconds), line) for seconds, text in written for line in text.split("\n")]
    if code is not None and ended is None:
        ended = written[-1][0]
    ended_at = None if ended is None else at(int(ended))
    return ReplicaEvidence(name, "main", lines, exit_code=code, ended_at=ended_at, node=node, **fields)


def verdict(*replicas):
    """The culprit and its error, or else the set of candidates."""
    result = attribute(replicas, at(100))
    assert result == attribute(replicas[::-1], at(100)) or result.candidates or result.same_on
    if result.culprit:
        return result.culprit.replica, result.culprit.error
    return {each.replica for each in result.candidates}
