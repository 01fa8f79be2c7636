"""Placeholders for the parts of the installation that depend on the user's values.

Each is written twice: as Python, which `fill` evaluates, and as Helm's language, which chart.py prints.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from slipway.kube.objects import Json

# A key in a mapping, whose TemplateValue's entries are merged into that mapping.
MORE = "<<"


class HelmRelease(NamedTuple):
    """One installation's choices: its namespace, and its values as in Helm's values.yaml."""

    namespace: str
    values: Json


@dataclass(frozen=True)
class TemplateValue:
    """A value that depends on the release, as a Helm expression and as a function that gives the same."""

    helm: str
    read: Callable[[HelmRelease], Any]


@dataclass(frozen=True)
class IfSet:
    """In a mapping: the key is left out while this value is empty."""

    value: TemplateValue


@dataclass(frozen=True)
class When:
    """In a list: items that are there only if the condition holds."""

    condition: TemplateValue
    items: Sequence[Any]


@dataclass(frozen=True)
class Each:
    """In a list: one string for each item of a value."""

    helm_loop: str
    helm_item: str
    read: Callable[[HelmRelease], Iterable[str]]


def value(path: str) -> TemplateValue:
    """The value at a dotted path, such as `image.tag`."""
    return TemplateValue(f".Values.{path}", lambda release: reduce(getitem, path.split("."), release.values))


def unset(condition: TemplateValue) -> TemplateValue:
    return TemplateValue(f"not {condition.helm}", lambda release: not condition.read(release))


def any_of(conditions: Sequence[TemplateValue]) -> TemplateValue:
    operands = [condition.helm for condition in conditions]
    if len(operands) < 2:
        # Helm's `or` is given at least two operands.
        operands.append("false")
    helm = " ".join(["or", *operands])
    return TemplateValue(helm, lambda release: any(condition.read(release) for condition in conditions))


def between(before: str, middle: TemplateValue, after: str = "") -> TemplateValue:
    """A text made of a value with fixed text before and after it."""
    inner = f"({middle.helm})" if " " in middle.helm else middle.helm
    return TemplateValue(
        f'printf "{before}%s{after}" {inner}', lambda release: f"{before}{middle.read(release)}{after}"
    )


def each_of(path: str, before: str = "") -> Each:
    """One string for each item of the list at `path`, with `before` in front of it."""
    return Each(
        f".Values.{path}",
        f'printf "{before}%s" .' if before else ".",
        lambda release: [before + item for item in value(path).read(release)],
    )


def fill(node: Any, release: HelmRelease) -> Any:
    """Return a copy of `node` in which every placeholder has its value for this release."""
    if isinstance(node, TemplateValue):
        return node.read(release)
    if isinstance(node, list):
        return list(_fill_items(node, release))
    if not isinstance(node, dict):
        return node
    filled: Json = {}
    for key, item in node.items():
        if key == MORE:
            filled |= item.read(release)
        elif not isinstance(item, IfSet):
            filled[key] = fill(item, release)
        elif content := item.value.read(release):
            filled[key] = content
    return filled


def _fill_items(items: Sequence[Any], release: HelmRelease) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Each):
            yield from item.read(release)
        elif isinstance(item, When):
            if item.condition.read(release):
                yield from _fill_items(item.items, release)
        else:
            yield fill(item, release)
