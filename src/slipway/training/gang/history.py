"""Remembers a job's suspensions, since each resumption overwrites its start time and its conditions."""

import dataclasses
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import Suspension
from slipway.kube.objects import whole_seconds
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Phase, StoredProgress

MAX_SUSPENSIONS = 10


def with_suspensions(decision: Decision, before: StoredProgress, now: datetime) -> Decision:
    """Carry the earlier suspensions over, and add one if this decision begins it."""
    suspensions = list(before.job_state.suspensions)
    if decision.phase is Phase.SUSPENDED and before.phase is not Phase.SUSPENDED:
        suspensions.append(Suspension(whole_seconds(now), before.job_state.started_at))
    if len(suspensions) > MAX_SUSPENSIONS:
        # The first start is in the first, or in the second if the job was created suspended.
        del suspensions[2]
    return dataclasses.replace(
        decision, job_state=replace(decision.job_state, suspensions=tuple(suspensions))
    )
