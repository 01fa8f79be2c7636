"""Conditions that are valid GJSON, and almost surely do not mean what their writer does."""

import re
from typing import NamedTuple

# The conditions that hold for every document.
ALWAYS = ("[@this]", "@this")


class ConditionMistake(NamedTuple):
    """What a condition really does, and what to write instead."""

    cause: str
    remedy: str


_ESCAPED_OR_QUOTED = re.compile(r'\\.|"(?:\\.|[^\\"])*"')
_INNERMOST_QUERY = re.compile(r"#\([^()]*\)")
_MISTAKES = {
    r"^\$(\.|\[|$)": ConditionMistake("looks for a key named `$`", "begin with the first key"),
    r"\w\[[0-9*]*\]": ConditionMistake("looks for a key with brackets in its name", "write `a.0` for `a[0]`"),
    r"[=<>%]\s*'": ConditionMistake(
        "compares with text that includes the single quotes", 'use "double" ones'
    ),
    r"===|!==|=>|=<|<>": ConditionMistake(
        "has an operator that GJSON lacks, whose end it takes for the value", "use ==, !=, <, <=, > or >="
    ),
    r"(?i)\s(and|or)\s[^()]*[=<>%]": ConditionMistake(
        "takes its second test for a part of the first one's value", "use a step or a node for each"
    ),
    r"=\s*(null|None)\s*\)": ConditionMistake("cannot find a null by comparing", "test for another value"),
    r"=\s*(True|False)\s*\)": ConditionMistake("does not match JSON's booleans", "write true or false"),
    r"(?i)^(true|false)$": ConditionMistake("looks for a key of that name", "for a default, write `[@this]`"),
    r"^#\(": ConditionMistake("holds only if the whole document is an array", "begin with `[@this].`"),
}
_OF_EVERY_ELEMENT = ConditionMistake(
    "holds for any array, since `#.` finds a list even if that is empty", "write `a.#(b)` for `a.#.b`"
)


def likely_mistake(condition: str) -> ConditionMistake | None:
    """For a condition that `check_condition` accepts."""
    text = _ESCAPED_OR_QUOTED.sub("_", condition.strip())
    for pattern, mistake in _MISTAKES.items():
        if re.search(pattern, text):
            return mistake
    while _INNERMOST_QUERY.search(text):
        text = _INNERMOST_QUERY.sub("_", text)
    return _OF_EVERY_ELEMENT if "#." in text else None
