"""What the analysis of a failure is given, and what it concludes."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

TRACEBACK = "Traceback (most recent call last):"


class LogLine(NamedTuple):
    """One line of a container's output."""

    # By the clock of the container's node. None if the line comes from a termination message.
    time: datetime | None
    text: str


class ReplicaEvidence(NamedTuple):
    """What is known of one container of one replica, shortly after some replica of its job failed."""

    replica: str
    container: str
    # The end of its output, oldest line first.
    lines: Sequence[LogLine] = ()
    # Its log could not be read, or was not asked for. Having no lines then says nothing about it.
    unread: bool = False
    # None while it runs, and for a pod that has gone.
    exit_code: int | None = None
    # Kubernetes gives whole seconds.
    ended_at: datetime | None = None
    # Something other than the program is known to have ended it: the kernel for its use of memory,
    # a probe, an eviction or a deletion.
    ended_from_outside: bool = False
    out_of_memory: bool = False
    # Replicas on one node share a clock. Empty if unknown.
    node: str = ""
    # Its node did not hand over the log in time, so it may have ended without that being reported either.
    is_overdue: bool = False

    @property
    def running(self) -> bool:
        return self.exit_code is None and not self.ended_from_outside


class Suspect(NamedTuple):
    """A replica that may have caused the failure, with the output that suggests so."""

    replica: str
    container: str
    # The error's own line, without any launcher's prefix. Empty if it wrote none.
    error: str = ""
    # The traceback around that line, or else the replica's last lines.
    excerpt: tuple[str, ...] = ()
    # The global rank of the process, where the output tells it.
    rank: int | None = None
    advice: str = ""
    # Where that rank ran, if an MPI launcher tells it.
    host: str = ""


class Attribution(NamedTuple):
    """Where a failure began, as far as the evidence shows."""

    # None if the evidence does not decide.
    culprit: Suspect | None = None
    # If there is no culprit: the replicas among which the cause lies, the likeliest first.
    candidates: tuple[Suspect, ...] = ()
    # If the failure is a collective's timeout: the replica that gave up waiting,
    timed_out: Suspect | None = None
    # and the peers that were still running and had written nothing meanwhile.
    silent: tuple[str, ...] = ()
    # On how many replicas the culprit's error was seen, if on more than one. It was then merely the first.
    same_on: int = 0
