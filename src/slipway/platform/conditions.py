"""Conditions whose times move only when something about them does."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from slipway.api.platform import PlatformCondition
from slipway.kube.objects import whole_seconds


def dated(
    new: Iterable[PlatformCondition], old: Sequence[PlatformCondition], now: datetime
) -> tuple[PlatformCondition, ...]:
    before = {each.type: each for each in old}
    result = []
    for condition in new:
        was = before.get(condition.type)
        since = was.last_transition_time if was and was.status == condition.status else None
        condition = replace(condition, last_transition_time=since or whole_seconds(now))
        unchanged = was and replace(was, last_update_time=None) == condition
        result.append(was if was and unchanged else replace(condition, last_update_time=whole_seconds(now)))
    return tuple(result)
