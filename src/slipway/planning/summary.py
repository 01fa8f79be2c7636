"""A workload's status in the terms that every kind shares."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from slipway.api.job_state import Failure


class State(StrEnum):
    """The one word that `slipway list` and the dashboard show for a workload."""

    # No operator has looked at it yet.
    NEW = "New"
    # Jobs.
    CREATED = "Created"
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    # Services.
    READY = "Ready"
    NOT_READY = "NotReady"
    STOPPED = "Stopped"
    # Both.
    FAILED = "Failed"
    DELETING = "Deleting"
    UNREADABLE = "Unreadable"
    # The command that ran or followed it gave it up unfinished.
    INTERRUPTED = "Interrupted"


class Summary(NamedTuple):
    """A workload's status in the terms that every kind shares."""

    state: State
    message: str
    replicas: str
    # A job has ended. A service never does.
    finished: bool = False
    failed: bool = False
    first_failure: Failure | None = None
    # The one that ended a job, if that was not the first.
    fatal_failure: Failure | None = None
    # All that are kept, oldest first: those two, and the latest few between them.
    failures: tuple[Failure, ...] = ()
    # From its start to its end, once it has both.
    seconds: float | None = None
    # Where a service answers, once its newest spec has been rolled out or has failed.
    url: str = ""
    # A job has succeeded, but some of its replicas may still be writing their results.
    lingering: bool = False
    # A job has succeeded, and `message` adds nothing to that.
    plain_success: bool = False
    # The last value of each of a finished job's metrics, the most important first.
    final_metrics: Mapping[str, float] = MappingProxyType({})
    # Where other workloads call a service, ready or not. Its components are by role, and the whole is "".
    addresses: Mapping[str, str] = MappingProxyType({})

    @property
    def settled(self) -> bool:
        """Whether a job has ended, and none of its replicas is still waited for."""
        return self.finished and not self.lingering
