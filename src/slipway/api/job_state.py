"""`status.slipway`: what a job must remember when its pods, or the operator, are gone."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import field

from slipway.kube.objects import Record

_NAMES_IN_A_MESSAGE = 3


class Candidate(Record, frozen=True):
    """A replica that may have caused a failure, where the evidence does not decide."""

    replica: str
    error: str = ""
    last_lines: tuple[str, ...] = ()


class Failure(Record, frozen=True):
    """Why one replica failed."""

    replica: str
    # Completes a sentence that begins with the replica's name.
    cause: str
    container: str = ""
    exit_code: int | None = None
    time: datetime | None = None
    # The output around the error, or the container's termination message. It outlasts the pod and its log.
    last_lines: tuple[str, ...] = ()
    # The lines were read from the log itself, when the failure was noticed.
    from_log: bool = False
    # The error's own line, as in "ValueError: bad batch".
    error: str = ""
    # Of the process that raised it, among all of the job's.
    rank: int | None = None
    # Where that rank ran, if this replica is an MPI launcher.
    host: str = ""
    advice: str = ""
    # On how many replicas the error was seen, if on several.
    same_on: int = 0
    attempt: int | None = None
    # If it timed out waiting for its peers: some of those that were running and silent, and how many were.
    silent: tuple[str, ...] = ()
    silent_count: int = 0
    # If there are any, this failure may be only an echo of another.
    candidates: tuple[Candidate, ...] = ()

    def __str__(self) -> str:
        if self.silent:
            verb = "was" if self.silent_count == 1 else "were"
            names = _listed(self.silent, self.silent_count, "and")
            sentence = f"{self.replica} {self.cause}, while {names} {verb} still running and silent"
        else:
            sentence = f"{self.replica} {self.cause}"
        if self.error:
            sentence += f": {self.error}"
        if self.candidates:
            sentence += f"; {self._doubt()}"
        return sentence

    def _doubt(self) -> str:
        names = [candidate.replica for candidate in self.candidates]
        if names == [self.replica]:
            return "the cause is unclear, and may lie elsewhere"
        return f"the cause is unclear, and may lie with {_listed(names, len(names), 'or')}"


def _listed(names: Sequence[str], count: int, conjunction: str) -> str:
    """Write "a", "a and b", "a, b and c", or "a, b, c and 5 more"."""
    parts = list(names[:_NAMES_IN_A_MESSAGE])
    if count > len(parts):
        parts.append(f"{count - len(parts)} more")
    if len(parts) == 1:
        return parts[0]
    return f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}"


class Retry(Record, frozen=True):
    """How often one replica's pod has been replaced, and when the next may be created."""

    # Failures of the replica's own making; an eviction is not one.
    failures: int = 0
    not_before: datetime | None = None
    # Pods in a row that a node turned away. They count against no limit, but are paced.
    rejections: int = 0


class Recovery(Record, frozen=True):
    """The counts and times behind restarts of the whole gang, and behind its timeouts."""

    # Restarts of the whole gang, over all attempts.
    restarts: int = 0
    # Those among them that count against no limit.
    forgiven: int = 0
    # Why it last restarted, and until when the next attempt waits.
    cause: str = ""
    not_before: datetime | None = None
    # When this attempt could first make pods, and when they all first ran.
    began_at: datetime | None = None
    running_at: datetime | None = None
    # When a replica last ended. That is a sign of life, since its log is read no more.
    last_end: datetime | None = None
    # By role, how many replicas have been seen to exist together. One of those that is missing was lost.
    launched: dict[str, int] = field(default_factory=dict)
    # When each role that has a deadline of its own could first start.
    opened: dict[str, datetime] = field(default_factory=dict)


class Repeats(Record, frozen=True):
    """A replica's latest run of failures that were all alike, and each soon after its start."""

    count: int = 0
    # What they have in common: the exit code and the error's line.
    exit_code: int = 0
    error: str = ""
    # When the last of them happened, so that it is counted once.
    time: datetime | None = None


class Suspension(Record, frozen=True):
    """One suspension of a job."""

    time: datetime
    # When the job had last started or resumed. None if it had not.
    started_at: datetime | None = None


class JobState(Record, frozen=True):
    """A job's `status.slipway`. With the spec and the pods, it is all that a pass needs."""

    message: str = ""
    # Pods carry this number as a label. Those of an earlier attempt are removed, and never judged.
    attempt: int = 0
    # `startTime` is rounded down, and a deadline must not come early.
    started_at: datetime | None = None
    # Fixed for the attempt, since its pods were told DNS names that depend on it.
    shared_service: bool = False
    # Another operator started the job, and a child of a kind that we never make may still be running it.
    inherited: bool = False
    # By role, the indexes that have succeeded in this attempt, as in "0-3,7".
    succeeded: dict[str, str] = field(default_factory=dict)
    # By pod name.
    retries: dict[str, Retry] = field(default_factory=dict)
    # UIDs of pods that we are removing. Their end is accounted for, and must not count again.
    dismissed: tuple[str, ...] = ()
    # Replicas whose main container has failed, and waits in a running pod for the kubelet to restart it.
    between_restarts: int = 0
    # By pod name. Kept only where a job with no backoffLimit is not retried for ever.
    repeats: dict[str, Repeats] = field(default_factory=dict)
    # The first two, and the latest few.
    suspensions: tuple[Suspension, ...] = ()
    recovery: Recovery = Recovery()
    first_failure: Failure | None = None
    # The latest crash of a container that restarts in place, among those whose logs were read.
    last_crash: datetime | None = None
    # The latest few after the first, which the job outlived.
    later_failures: tuple[Failure, ...] = ()
    # The one that ended the job, if that was not the first.
    fatal_failure: Failure | None = None
    # The job has succeeded, and waits for replicas that are still at work.
    lingering: bool = False
    # The first of those to fail.
    late_failure: Failure | None = None
    # Names the replicas that never ran or went away, as in "job-worker-0 had not started".
    left_undone: str = ""
    # Names those that we stopped, and why, as in "job-worker-0 at the job's deadline".
    stopped: str = ""
    # The warnings that have already been reported as events.
    warnings: tuple[str, ...] = ()
    # By name, the last value that the job printed of each metric. It is written once, with the job's end.
    final_metrics: dict[str, str] = field(default_factory=dict)

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Every failure that is kept, oldest first."""
        kept = (self.first_failure, *self.later_failures, self.fatal_failure, self.late_failure)
        # A stall is nobody's failure, so its record may be older than the first.
        return tuple(sorted(dict.fromkeys(filter(None, kept)), key=lambda failure: failure.attempt or 0))


def format_indexes(indexes: set[int]) -> str:
    """Write {0, 1, 2, 3, 7} as "0-3,7"."""
    starts = sorted(index for index in indexes if index - 1 not in indexes)
    ends = sorted(index for index in indexes if index + 1 not in indexes)
    return ",".join(
        str(low) if low == high else f"{low}-{high}" for low, high in zip(starts, ends, strict=True)
    )


def parse_indexes(text: str, below: int) -> set[int]:
    """Read what `format_indexes` wrote, leaving out any index from `below` up."""
    spans = (span.partition("-") for span in text.split(",") if span)
    return {index for low, _, high in spans for index in range(int(low), min(int(high or low) + 1, below))}
