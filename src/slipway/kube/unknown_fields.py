"""Tells a misspelled or misplaced field from one that a newer Kubernetes may have."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slipway.errors import FieldPath, closest, format_path
from slipway.kube.schema import Schema

_FARTHEST_MOVE = 5
_FIELD_NAME = re.compile(r"[a-z][A-Za-z0-9]{0,62}")
_CHOICE = re.compile(r"[A-Z][A-Za-z0-9]{0,62}")
# A slip of the pen changes a name's length by no more than this. A new field often extends an old one's name.
_LONGEST_SLIP = 2

# The mappings around a field, outermost first.
Ancestry = tuple[tuple[FieldPath, Schema], ...]


class Advice(NamedTuple):
    """What to do about an unknown field, and where the field that was meant would be."""

    remedy: str
    meant: FieldPath | None = None


def may_be_newer_field(key: str, ancestry: Ancestry) -> bool:
    """Whether it lies in a part of a pod that Kubernetes adds to, and looks like no mistake."""
    _, schema = ancestry[-1]
    if not schema.get("grows") or not _FIELD_NAME.fullmatch(key):
        return False
    if _is_misspelling(key, schema["properties"]) or _is_abbreviation(key, schema["properties"]):
        return False
    return not _is_misindented(key, ancestry)


def may_be_newer_choice(value: str, choices: Iterable[str]) -> bool:
    return bool(_CHOICE.fullmatch(value)) and not _is_misspelling(value, choices)


def advise(key: str, ancestry: Ancestry) -> Advice:
    """Suggest the field that was meant: a sibling with a similar name, or the same name at another level.

    A schema's `remedies` come first. They are for fields that users know from other kinds.
    """
    path, schema = ancestry[-1]
    if remedy := schema.get("remedies", {}).get(key):
        return Advice(remedy)
    siblings = schema["properties"]
    match = closest(key, siblings, cutoff=0.8)
    if not match and (home := _nearest_home(key, ancestry)):
        return Advice(f"move it to {format_path(home)}", home)
    if match := match or closest(key, siblings, cutoff=0.6):
        return Advice(f"did you mean {match!r}?", (*path, match))
    if len(siblings) <= 12:
        return Advice(f"remove it; the fields here are {', '.join(siblings)}")
    return Advice("remove it")


def _is_misspelling(word: str, names: Iterable[str]) -> bool:
    alike = [name for name in names if abs(len(name) - len(word)) <= _LONGEST_SLIP]
    return closest(word, alike, cutoff=0.8) is not None


def _is_abbreviation(key: str, names: Iterable[str]) -> bool:
    """As `replicas` is for `minReplicas`, or `claim` for `claimName`."""
    return any(name.startswith(key) or name.endswith(key[0].upper() + key[1:]) for name in names)


def _is_misindented(key: str, ancestry: Ancestry) -> bool:
    """Whether the field belongs to a mapping around this one, or to one just within it."""
    if any(key in schema.get("properties", ()) for _, schema in ancestry[:-1]):
        return True
    path, schema = ancestry[-1]
    return any(_mappings_with(key, path, schema, reach=1))


def _nearest_home(key: str, ancestry: Ancestry) -> FieldPath | None:
    """The nearest place in the object where a field of this name belongs."""
    homes = (
        (climb + descent, (*path, key))
        for climb, (start, schema) in enumerate(reversed(ancestry))
        for descent, path in _mappings_with(key, start, schema, _FARTHEST_MOVE - climb)
    )
    return min(homes, key=lambda home: home[0], default=(0, None))[1]


def _mappings_with(key: str, start: FieldPath, schema: Schema, reach: int) -> Iterator[tuple[int, FieldPath]]:
    """Find the nearest mapping below `start` that has the field, within `reach` levels, and its distance."""
    queue = deque([(0, start, schema)])
    while queue:
        distance, path, schema = queue.popleft()
        if distance > reach or path[:1] == ("status",):
            continue
        if "items" in schema:
            queue.appendleft((distance, (*path, 0), schema["items"]))
        elif "additionalProperties" in schema:
            queue.append((distance + 1, (*path, "*"), schema["additionalProperties"]))
        elif key in schema.get("properties", ()):
            yield distance, path
            return
        else:
            queue.extend(
                (distance + 1, (*path, name), sub) for name, sub in schema.get("properties", {}).items()
            )
