"""Which of a workload's lines are asked for, on either backend."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.attribution.model import LogLine
from slipway.backends.replicas import pick_replica
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.planning.summary import Summary

# A job that has just been submitted has no pods yet, and someone who follows it can wait that long.
_TRIES_FOR_A_NEW_REPLICA = 10
_PAUSE_SECONDS = 0.5


class LogQuery(NamedTuple):
    """The flags of `slipway logs`."""

    # A pod's name or its short form. Empty for all.
    replica: str = ""
    # Counted from 0. None for all that are kept, or with `tail`, for the last.
    attempt: int | None = None
    # How many lines from the end of each container's log.
    tail: int | None = None
    # Each line's text then begins with its time.
    timestamps: bool = False
    follow: bool = False

    def wants(self, replica: str, attempt: int | None) -> bool:
        return self.replica in ("", replica) and self.attempt in (None, attempt)

    def text_of(self, line: LogLine) -> str:
        if not self.timestamps or line.time is None:
            return line.text
        return f"{line.time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}Z {line.text}"


EVERY_LINE = LogQuery()


def latest_attempt(workload: Workload) -> int:
    """The number of the last attempt that has begun. A service has only attempt 0."""
    state = workload.status.get("slipway")
    attempt = state.get("attempt") if isinstance(state, dict) else None
    return attempt if isinstance(attempt, int) else 0


def ending_failure(summary: Summary) -> Failure | None:
    """The failure that ended a job, if one did."""
    if not (summary.finished and summary.failed):
        return None
    return summary.fatal_failure or summary.first_failure


async def resolve(
    query: LogQuery, workload: Workload, summary: Summary, replicas: Callable[[], Awaitable[Iterable[str]]]
) -> LogQuery:
    """Check the query, name its replica in full, and follow only what can still grow."""
    name = workload.metadata.name
    latest = latest_attempt(workload)
    if query.attempt is not None and not 0 <= query.attempt <= latest:
        had = f"attempts 0 to {latest}" if latest else "only attempt 0"
        raise UserError(f"there is no attempt {query.attempt}; {name} has had {had}")
    if query.tail is not None and query.tail < 0:
        raise UserError("a tail cannot have fewer than 0 lines")
    if summary.settled or query.attempt not in (None, latest):
        query = query._replace(follow=False)
    if not query.replica:
        return query
    for _ in range(_TRIES_FOR_A_NEW_REPLICA if query.follow else 0):
        with suppress(UserError):
            return query._replace(replica=pick_replica(query.replica, name, await replicas()))
        await asyncio.sleep(_PAUSE_SECONDS)
    return query._replace(replica=pick_replica(query.replica, name, await replicas()))
