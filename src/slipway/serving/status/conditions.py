"""Builds the conditions of an InferenceService's status."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from slipway.api.kserve import ServiceCondition, ServiceStatus
from slipway.errors import shortened
from slipway.kube.objects import whole_seconds

# A message may quote a user's text, and status repeats it in every condition.
MAX_MESSAGE = 2000

# Ready is true when all of these are.
_DECIDE_READY = ("PredictorReady", "TransformerReady", "ExplainerReady", "IngressReady")
# As in KServe, every other condition has the severity Info.
_WITHOUT_SEVERITY = ("PredictorReady", "IngressReady", "Ready")


class ConditionValue(NamedTuple):
    """What a condition says, without its type and its time."""

    status: str
    reason: str = ""
    message: str = ""


TRUE = ConditionValue("True")
FALSE = ConditionValue("False")


def find(status: ServiceStatus, condition_type: str) -> ServiceCondition:
    """A condition that is absent is Unknown."""
    for condition in status.conditions:
        if condition.type == condition_type:
            return condition
    return ServiceCondition(condition_type, "Unknown")


def with_ready(
    old: ServiceStatus,
    values: Mapping[str, ConditionValue],
    now: datetime,
    also_deciding: Sequence[ConditionValue] = (),
) -> tuple[ServiceCondition, ...]:
    """Make a condition of each of `values`, which are keyed by type, and add Ready.

    Ready copies the first of its deciding conditions that is not true, so the order of `values` matters.
    """
    deciding = [*also_deciding]
    deciding += [value for condition_type, value in values.items() if condition_type in _DECIDE_READY]
    ready = next((value for value in deciding if value.status != "True"), TRUE)
    conditions = []
    for condition_type, (status, reason, message) in sorted({**values, "Ready": ready}.items()):
        before = find(old, condition_type)
        since = whole_seconds(now)
        if before.status == status and before.last_transition_time:
            since = before.last_transition_time
        severity = "" if condition_type in _WITHOUT_SEVERITY else "Info"
        conditions.append(
            ServiceCondition(condition_type, status, reason, shortened(message, MAX_MESSAGE), severity, since)
        )
    return tuple(conditions)
