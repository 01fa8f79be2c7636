"""The places in the model that values fill. Each reads two ways: in Python here, and in Helm's language."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from slipway.kube.objects import Json

# As a mapping's key: the blank's own entries join that mapping.
MORE = "<<"


class HelmRelease(NamedTuple):
    namespace: str
    values: Json


@dataclass(frozen=True)
class TemplateValue:
    helm: str
    read: Callable[[HelmRelease], Any]


@dataclass(frozen=True)
class IfSet:
    """In a mapping: the key is left out while the blank is empty."""

    blank: TemplateValue


@dataclass(frozen=True)
class When:
    """In a list: items that are there only if the condition holds."""

    condition: TemplateValue
    items: Sequence[Any]


@dataclass(frozen=True)
class Each:
    """In a list: one string for each turn of a loop."""

    helm_loop: str
    helm_item: str
    read: Callable[[HelmRelease], Iterable[str]]


def value(path: str) -> TemplateValue:
    return TemplateValue(f".Values.{path}", lambda release: reduce(getitem, path.split("."), release.values))


def unset(blank: TemplateValue) -> TemplateValue:
    return TemplateValue(f"not {blank.helm}", lambda release: not blank.read(release))


def any_of(blanks: Sequence[TemplateValue]) -> TemplateValue:
    helm = " ".join(["or", *(each.helm for each in blanks), *["false"] * (len(blanks) < 2)])
    return TemplateValue(helm, lambda release: any(each.read(release) for each in blanks))


def between(before: str, blank: TemplateValue, after: str = "") -> TemplateValue:
    inner = f"({blank.helm})" if " " in blank.helm else blank.helm
    return TemplateValue(
        f'printf "{before}%s{after}" {inner}', lambda release: f"{before}{blank.read(release)}{after}"
    )


def each_of(path: str, before: str = "") -> Each:
    return Each(
        f".Values.{path}",
        f'printf "{before}%s" .' if before else ".",
        lambda release: [before + item for item in value(path).read(release)],
    )


def fill(node: Any, release: HelmRelease) -> Any:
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
        elif content := item.blank.read(release):
            filled[key] = content
    return filled


def _fill_items(items: Sequence[Any], release: HelmRelease) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Each):
            yield from item.read(release)
        elif not isinstance(item, When):
            yield fill(item, release)
        elif item.condition.read(release):
            yield from _fill_items(item.items, release)
