"""The plan for an object that cannot be planned: its status says why, and its children stay as they are."""

from contextlib import suppress

import msgspec

from slipway.api.platform import PlatformCondition
from slipway.errors import shortened
from slipway.kube.objects import Json, Workload, to_json
from slipway.operator.budget import MAX_PLAN_SECONDS
from slipway.planning.observed import Observed
from slipway.planning.plan import Event, Plan
from slipway.platform.conditions import dated
from slipway.registry.kinds import KINDS

REASON = "SetAside"
TOO_SLOW = (
    f"invalid: planning it takes more than the limit of {MAX_PLAN_SECONDS} seconds; "
    "make it, or its runtime, smaller"
)


class UnplannableError(Exception):
    """No plan could be made from what was observed."""

    def __init__(self, observed: Observed, why: str, *, ran_out_of_time: bool = False) -> None:
        super().__init__(why)
        self.observed = observed
        self.why = why
        self.ran_out_of_time = ran_out_of_time


def describe_crash(error: BaseException) -> str:
    if isinstance(error, msgspec.ValidationError):
        return f"invalid: it, or an object that it needs, cannot be read: {shortened(str(error))}"
    # Its text may quote an object that the workload's readers have no right to see.
    return f"Slipway failed to plan it, with {type(error).__name__}; the operator's log has the details"


def set_aside(workload: Workload, observed: Observed, why: str) -> Plan:
    if workload.kind in KINDS:
        status = _workload_status(workload, observed, why)
    else:
        status = _platform_status(workload, observed, why)
    return Plan(status, events=[Event(REASON, why, warning=True)])


def _workload_status(workload: Workload, observed: Observed, why: str) -> Json:
    # The kind knows best how to word its own status. But the old status may be the very thing that it cannot
    # read, so there is a fallback.
    with suppress(Exception):
        status = KINDS[workload.kind].stand_by(workload, observed, why).status
        for condition in status.get("conditions", ()):
            # The conditions that `stand_by` wrote are those that carry the text which we gave it.
            if condition.get("message") == why:
                condition["reason"] = REASON
        return status
    job_state = workload.status.get("slipway")
    if not isinstance(job_state, dict):
        job_state = {}
    return workload.status | {"slipway": job_state | {"message": why}}


def _platform_status(workload: Workload, observed: Observed, why: str) -> Json:
    try:
        old = msgspec.convert(workload.status.get("conditions", ()), tuple[PlatformCondition, ...])
    except msgspec.ValidationError:
        old = ()
    (ready,) = dated([PlatformCondition("Ready", "Unknown", REASON, why)], old, observed.now)
    fields = {"observedGeneration": workload.metadata.generation, "conditions": [to_json(ready)]}
    return workload.status | fields
