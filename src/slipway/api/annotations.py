"""The `slipway.dev/` annotations. Typed clients drop spec fields that they do not know, but keep these."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slipway.api.problems import Problem, closest, quoted

PREFIX = "slipway.dev/"


class Annotation(NamedTuple):
    key: str
    pattern: str
    remedy: str


SERVICES = Annotation(f"{PREFIX}services", "shared|per-replica", "write shared or per-replica")
AFTER = Annotation(
    f"{PREFIX}after", r"[A-Za-z]+Job/[a-z0-9][-a-z0-9.]*", "write KIND/NAME, as in PyTorchJob/train"
)


def predecessor(annotations: Mapping[str, str]) -> tuple[str, str] | None:
    """The kind and name of the job that a workload comes after."""
    kind, _, name = annotations.get(AFTER.key, "").partition("/")
    return (kind, name) if name else None


def check_annotations(annotations: Mapping[str, str], honoured: Sequence[Annotation]) -> Iterator[Problem]:
    known = {each.key: each for each in honoured}
    for key, value in annotations.items():
        path = ("metadata", "annotations", key)
        if key in known and not re.fullmatch(known[key].pattern, value):
            yield Problem(path, f"{quoted(value)} is not allowed", known[key].remedy)
        elif key.startswith(PREFIX) and key not in known:
            match = closest(key, known, cutoff=0.9)
            remedy = f"did you mean {match!r}?" if match else "remove it"
            yield Problem(path, "has no effect on this kind in this version of Slipway", remedy, warning=True)
