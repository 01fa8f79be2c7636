"""What is wrong with a manifest, where, and what to do about it."""

import difflib
import heapq
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

FieldPath = tuple[str | int, ...]

# Checking stops here, so that a huge bad file is refused as quickly as a small one.
MAX_PROBLEMS = 200
# Of a cause or a remedy. Both end up in a status, and may quote whatever a user wrote.
MAX_TEXT = 1_000
_LONGEST_QUOTE = 80
# Comparing two names takes time in step with the square of their length, or worse.
_MAX_CHOICES = 500
_MAX_COMPARISONS = 5
_LONGEST_COMPARED = 100
_MAX_LISTED = 30


@dataclass(frozen=True)
class Problem:
    """One fault in a manifest: the field, what is wrong with it, and what to do about it."""

    path: FieldPath
    cause: str
    remedy: str
    warning: bool = False
    # Upstream's event reason, where it has one for the same thing.
    reason: str = "FieldIgnored"

    @property
    def described(self) -> str:
        cause = shortened(self.cause)
        return f"{format_path(self.path)}: {cause}" if self.path else cause

    def __str__(self) -> str:
        return f"{self.described}; {shortened(self.remedy)}"


@dataclass(frozen=True)
class Finding:
    """A problem and its place in a file. Line 0 stands for the file as a whole."""

    file: str
    line: int
    problem: Problem

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {'warning' if self.problem.warning else 'error'}: {self.problem}"


class UserError(Exception):
    """Something that the user can mend. It is shown as one line, with exit code 2."""


class BlockedError(Exception):
    """A valid workload cannot be built, because something that it refers to is missing or unusable."""

    def __init__(
        self, path: FieldPath, cause: str, remedy: str, reason: str = "InvalidPredictorSpec"
    ) -> None:
        self.problem = Problem(path, cause, remedy, reason=reason)


class RejectedError(Exception):
    """The manifests cannot be run as they are. Nothing was started."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)


def format_path(path: FieldPath) -> str:
    return "".join(map(_format_step, path)).removeprefix(".")


def _format_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    is_plain = len(step) <= _LONGEST_QUOTE and step.replace("-", "_").isidentifier()
    return f".{step}" if is_plain or step == "*" else f"[{quoted(step)}]"


def shortened(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def quoted(value: object) -> str:
    """Show a user's value on one line, however long or odd it is."""
    return shortened(repr(value), _LONGEST_QUOTE)


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the choice that is most like `word`, if any is alike enough.

    The cost is bounded, so among very many choices a near one may be missed.
    """
    folded = {choice[:_LONGEST_COMPARED].lower(): choice for choice in islice(choices, _MAX_CHOICES)}
    plain = unicodedata.normalize("NFKC", word[:_LONGEST_COMPARED]).lower().replace("_", "")
    matcher = difflib.SequenceMatcher(b=plain[:_LONGEST_COMPARED])
    # Shared letters are cheap to count, and bound the true likeness from above.
    promising = []
    for choice in folded:
        matcher.set_seq1(choice)
        if matcher.real_quick_ratio() >= cutoff and (bound := matcher.quick_ratio()) >= cutoff:
            promising.append((bound, choice))
    near = []
    for _, choice in heapq.nlargest(_MAX_COMPARISONS, promising):
        matcher.set_seq1(choice)
        if (likeness := matcher.ratio()) >= cutoff:
            near.append((likeness, choice))
    return folded[max(near)[1]] if near else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Word the remedy for an unknown name: the nearest choice, or else a list of them."""
    named = [choice for choice in islice(choices, _MAX_CHOICES) if choice]
    if match := closest(word, named):
        return f"did you mean {quoted(match)}?"
    listed = [shortened(choice, _LONGEST_QUOTE) for choice in named[:_MAX_LISTED]]
    if len(named) > _MAX_LISTED:
        listed.append("...")
    return f"use one of: {', '.join(listed)}"
