"""How deep and how large an object may be. One that passes a limit is set aside, and hurts no other."""

from typing import Any

from slipway.kube.objects import Json, Workload

MAX_DEPTH = 64
# Decoded, a value takes up to thirty times the memory that it takes as text.
MAX_SPEC_VALUES = 50_000

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_MANY_VALUES = f"holds more than the limit of {MAX_SPEC_VALUES:,} values"
# Takes the place of what lay too deep. As text, it is refused wherever a mapping or a list belongs.
CUT_OFF = f"({TOO_DEEP})"


class Unreadable(Workload, frozen=True):
    """Stands for a workload that could not be read whole. Its spec is incomplete, so it is never planned."""

    cause: str = ""


def cut_to_depth(body: Json) -> bool:
    """Replace what lies too deep in a spec or a status with CUT_OFF. Return whether anything did."""
    level: list[Any] = [body]
    # The object itself is the first level, and `body` the second.
    for _ in range(MAX_DEPTH - 2):
        level = [item for holder in level for item in _items(holder) if isinstance(item, (dict, list))]
        if not level:
            return False
    was_cut = False
    for holder in level:
        keys = holder.keys() if isinstance(holder, dict) else range(len(holder))
        for key in keys:
            if isinstance(holder[key], (dict, list)):
                holder[key] = CUT_OFF
                was_cut = True
    return was_cut


def count_values(value: Any) -> int:
    """Count the values at every level, without recursion."""
    count = 1
    level = [value] if isinstance(value, (dict, list)) else []
    while level:
        count += sum(map(len, level))
        level = [item for holder in level for item in _items(holder) if isinstance(item, (dict, list))]
    return count


def _items(holder: Any) -> Any:
    return holder.values() if isinstance(holder, dict) else holder
