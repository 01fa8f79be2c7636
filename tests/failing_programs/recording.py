"""What a program's replicas wrote and how they ended, kept as text so that a test can replay it.

A line is `== REPLICA`, `SECONDS exit CODE` or `SECONDS | TEXT`. Times count from the first failure.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from slipway.attribution.model import LogLine, ReplicaEvidence

FOLDER = Path(__file__).parent / "recordings"
FIRST_FAILURE = datetime(2026, 1, 1, 12, 0, 0, 300_000, tzinfo=UTC)


def read(name: str) -> str:
    return (FOLDER / f"{name}.txt").read_bytes().decode()


def replay(recording: str, seconds: float) -> Iterator[ReplicaEvidence]:
    """The evidence that long after the first failure. Exits have whole seconds, as in Kubernetes."""
    for section in f"\n{recording}".split("\n== ")[1:]:
        replica, *notes = section.rstrip("\n").split("\n")
        lines = []
        end = {}
        for note in notes:
            offset, _, rest = note.partition(" ")
            if float(offset) > seconds:
                continue
            time = FIRST_FAILURE + timedelta(seconds=float(offset))
            if rest.startswith("|"):
                lines.append(LogLine(time, rest[2:]))
            else:
                end = {"exit_code": int(rest.split()[1]), "ended_at": time.replace(microsecond=0)}
        yield ReplicaEvidence(replica, "main", lines, node="node", **end)
