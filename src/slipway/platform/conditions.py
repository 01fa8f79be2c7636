"""Conditions whose times move only when something about them does."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from slipway.api.platform import PlatformCondition
from slipway.kube.objects import whole_seconds


def dated(
    new: Iterable[PlatformCondition], old: Sequence[PlatformCondition], now: datetime
) -> tuple[PlatformCondition, ...]:
    """Give the new conditions their times, keeping those of the old ones where nothing has changed."""
    old_by_type = {condition.type: condition for condition in old}
    result = []
    for condition in new:
        previous = old_by_type.get(condition.type)
        since = previous.last_transition_time if previous and previous.status == condition.status else None
        condition = replace(condition, last_transition_time=since or whole_seconds(now))
        if previous and replace(previous, last_update_time=None) == condition:
            result.append(previous)
        else:
            result.append(replace(condition, last_update_time=whole_seconds(now)))
    return tuple(result)
