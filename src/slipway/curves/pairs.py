"""Finds the names that a line's shape gives its numbers. In the patterns, `#` stands for a number."""

import re
from collections import Counter
from typing import NamedTuple

from slipway.curves.names import LONGEST_NAME, NameKind, kind_of_name

QUOTE = r"""\\?["']?"""
WORD_START = r"(?<![\w./@?&-])"
# `name=#`, `name: #`, `"name": "#"`, `name=tensor(#)` and `name #`.
_PAIR = re.compile(
    rf"{WORD_START}(?<!from )(?P<name>[^\W\d][\w./@-]{{0,{LONGEST_NAME - 1}}}+)"
    rf"(?P<separator>{QUOTE} *+[:=]\s*+{QUOTE}(?:(?:tensor|array|np\.float\d+)\(\[?)?| ++(?:is )?)"
    r"(?:#/# \((?=#%))?(?P<value>#)"
    # Not a unit, nor the rest of a time, a date, an address or a version.
    r"(?![\w#]|[-:.,]#|/|\.\d| (?:m?s|secs?|seconds|minutes|hours|[kmg]i?b)\b(?![=:/]| #))"
    r"(?P<mean> \( *+#\))?"
)
_PHASE_WORD = r"(?:train|training|val|valid|validation|eval|evaluation|test|held-out|best|final)"
_PHASE = re.compile(rf"{WORD_START}{_PHASE_WORD}(?:\.? {_PHASE_WORD})?(?![\w/@-]|\.\S)")
_LONGEST_REACH = 200
# The words of a name that has spaces, as in `| global batch size: #`.
_LEADING_WORDS = re.compile(r"(?:[|,\t]|  ) *+((?:[a-z]++ ){1,3})$")
_LAST_WORD = re.compile(rf"{WORD_START}([a-z]\w*+) $")
_KEY = re.compile(r"""(?<!\w)(["'])(?P<key>(?:(?!\1).){1,200}+)\1(?=: ?["']?#)""")
_PLAIN_KEY = re.compile(rf"[^\W\d][\w ./@-]{{0,{LONGEST_NAME - 1}}}\\?")
_AFTER_MARKUP = re.compile(r"\w>[=:] ?#")
_SOURCE_FILES = (".py", ".cc", ".cpp", ".cu", ".h", ".go")


class Pair(NamedTuple):
    """A name, and where in a line's numbers its value is."""

    name: str
    kind: NameKind
    place: int
    # The next number is in brackets, as a meter prints its mean so far.
    has_mean: bool
    # An unfamiliar name and a bare colon, as in `host:80`.
    is_doubtful: bool


def without_odd_names(shape: str) -> tuple[str, bool]:
    """Make one word of each quoted name, or hide it if it can be no name. Say whether any is left out."""
    has_odd_name = bool(_AFTER_MARKUP.search(shape))

    def plain(match: re.Match[str]) -> str:
        nonlocal has_odd_name
        if _PLAIN_KEY.fullmatch(match["key"]):
            return match[0].replace(" ", "_")
        has_odd_name = True
        return blank(match[0])

    return _KEY.sub(plain, shape), has_odd_name


def blank(shape: str) -> str:
    """Hide what a part of a line says, while the numbers after it keep their places."""
    return "|" + "#" * shape.count("#") + "|"


def pairs_in(shape: str) -> list[Pair]:
    found = [(match, pair) for match in _PAIR.finditer(shape) if (pair := _pair(match))]
    counts = Counter(pair.name for _, pair in found)
    # In `policy loss: #, value loss: #`, only the word before tells them apart.
    return [_with_last_word(pair, match) if counts[pair.name] > 1 else pair for match, pair in found]


def _pair(match: re.Match[str]) -> Pair | None:
    name = match["name"]
    kind = kind_of_name(name)
    separator = match["separator"]
    may_have_spaces = kind is NameKind.UNKNOWN and ":" in separator
    if may_have_spaces and (words := _LEADING_WORDS.search(_before(match)[-LONGEST_NAME:])):
        name = f"{words[1].replace(' ', '_')}{name}"
        kind = kind_of_name(name)
    # Prose has numbers after all sorts of words.
    is_prose = kind is NameKind.UNKNOWN and ":" not in separator and "=" not in separator
    if kind is NameKind.NEVER or is_prose or name.endswith(_SOURCE_FILES):
        return None
    if kind <= NameKind.SCORE:
        name = _with_phase(name, _before(match))
    place = match.string.count("#", 0, match.start("value"))
    is_doubtful = kind is NameKind.UNKNOWN and separator == ":"
    return Pair(name[:LONGEST_NAME], kind, place, bool(match["mean"]), is_doubtful)


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - _LONGEST_REACH, 0) : match.start()]


def _with_phase(name: str, before: str) -> str:
    phase = phase_of(before)
    # A program that prints a `train loss` may print another `loss` too.
    if not phase and before.endswith(("train ", "training ")):
        phase = "train"
    return f"{phase}_{name}" if phase and not name.startswith((phase[:3], "train")) else name


def _with_last_word(pair: Pair, match: re.Match[str]) -> Pair:
    word = _LAST_WORD.search(_before(match))
    if word is None or _PHASE.fullmatch(word[1]) or not pair.name.endswith(match["name"]):
        return pair
    name = f"{pair.name.removesuffix(match['name'])}{word[1]}_{match['name']}"
    return pair._replace(name=name[:LONGEST_NAME])


def phase_of(text: str) -> str:
    """The last that is named, as in `Test set: Average loss`. Empty if that is training."""
    phases = _PHASE.findall(text[-_LONGEST_REACH:])
    words = phases[-1].replace(".", "").split() if phases else []
    return "_".join(word for word in words if not word.startswith("train"))
