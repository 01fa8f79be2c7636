"""A workload's status in the terms that every kind shares."""

from typing import NamedTuple

from slipway.api.job_state import Failure


class Summary(NamedTuple):
    """A workload's status in the terms that every kind shares."""

    state: str
    message: str
    replicas: str
    # A job has ended. A service never does.
    finished: bool = False
    failed: bool = False
    first_failure: Failure | None = None
    # The one that ended a job, if that was not the first.
    fatal_failure: Failure | None = None
    # From its start to its end, once it has both.
    seconds: float | None = None
    # Where a service answers, once its newest spec has been rolled out or has failed.
    url: str = ""
    # A job has succeeded, but some of its replicas may still be writing their results.
    lingering: bool = False

    @property
    def settled(self) -> bool:
        """Whether a job has ended, and none of its replicas is still waited for."""
        return self.finished and not self.lingering
