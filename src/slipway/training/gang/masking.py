"""Masks credentials in the failures that a status is about to store.

A termination message is a program's raw output. Masking is slow, and a large job has a failure for every
pod, so only the few that are stored are masked.
"""

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState
from slipway.attribution.excerpts import shown


def with_masked_failures(job_state: JobState, stored: JobState) -> JobState:
    """Those that `stored` holds already stay as they are."""
    known = stored.failures

    def masked(failure: Failure) -> Failure:
        if failure.from_log or failure in known:
            return failure
        return replace(failure, last_lines=tuple(map(shown, failure.last_lines)))

    return replace(
        job_state,
        first_failure=job_state.first_failure and masked(job_state.first_failure),
        later_failures=tuple(map(masked, job_state.later_failures)),
        fatal_failure=job_state.fatal_failure and masked(job_state.fatal_failure),
        late_failure=job_state.late_failure and masked(job_state.late_failure),
    )
