"""`status.slipway`: what a job must remember when its pods, or the operator, are gone."""

from datetime import datetime

from msgspec import field

from slipway.kube.objects import Record


class Failure(Record, frozen=True):
    """Why one replica failed."""

    replica: str
    # Completes a sentence that begins with the replica's name.
    cause: str
    container: str = ""
    exit_code: int | None = None
    time: datetime | None = None
    # The container's termination message, which outlasts its pod and its log.
    last_lines: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.replica} {self.cause}"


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
