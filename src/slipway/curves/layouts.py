"""Works out what each number in a line stands for.

A program prints the same few lines again and again, with other numbers. So the numbers are taken out, and
what is left, the line's shape, is studied only once. In the patterns here, `#` stands for a number.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slipway.curves.names import LONGEST_NAME, NameKind, kind_of_name

# Digits within a name, as in `top1`, `top-5` and `acc@1`, are no number.
NUMBER = re.compile(
    r"(?=[-+.0-9nNiI])(?<![\w@.])(?<![A-Za-z]-)(?<![A-Za-z]{2}/)"
    r"((?:(?<=[\s=:(\['\"])[-+])?"
    r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})++(?![0-9.])"
    r"|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
    r"|(?ai:nan|inf(?:inity)?)\b))"
)

_QUOTE = r"""\\?["']?"""
_WORD_START = r"(?<![\w./@-])"
# `name=#`, `name: #`, `"name": "#"`, `name=tensor(#)` and `name #`.
_PAIR = re.compile(
    rf"{_WORD_START}(?P<name>[^\W\d][\w./@-]{{0,{LONGEST_NAME - 1}}}+)"
    rf"(?P<separator>{_QUOTE} *+[:=]\s*+{_QUOTE}(?:(?:tensor|array|np\.float\d+)\(\[?)?| ++(?:is )?)"
    r"(?:#/# \((?=#%))?(?P<value>#)"
    # Not a unit, nor the rest of a time, a date, an address or a version.
    r"(?![\w#]|[-:.,]#|/|\.\d)"
)
_OF_TOTAL = r"(?: *+(?:/|of) *+(?P<total>#))?"
_AFTER_COUNTER = rf"{_QUOTE}[ :=]*+{_QUOTE}[\[(]? *+(?P<count>#)(?![a-z%]|:#){_OF_TOTAL}"
_EPOCH = re.compile(rf"(?<!per ){_WORD_START}(?:\w{{1,16}}/)?epoch{_AFTER_COUNTER}")
_STEP = re.compile(
    rf"(?<!per ){_WORD_START}(?:\w{{1,16}}/)?(?:global_|_)?(?:step|iter|iteration){_AFTER_COUNTER}"
)
# How far into its epoch a line is: `[#/#]`, `[#/# (#%)]`, `batch #/#` or `#/# batches`.
_PART = re.compile(r"(?:\[|\bbatch[ :=\[]*+|(?=#/ *+# batches)) *+(?P<count>#) *+/ *+(?P<total>#)")
_RANK = re.compile(rf"{_WORD_START}rank{_QUOTE}[ :=]*+(?P<count>#)")
_TQDM = re.compile(
    r"(?:#%\|[^|]*+\| *+(?P<count>#)[kmg]?/(?P<total>#)[kmg]?|#it) "
    r"\[(?:#:){1,2}#(?:<(?P<left>(?:#:){1,2}#|\?))?,"
)
_KERAS = re.compile(r" *+(?P<count>#)/(?P<total>#) (?:━|\[[=>.]|- #m?s)")
_PHASE = re.compile(
    rf"{_WORD_START}(train|training|val|valid|validation|eval|evaluation|test|held-out|best|final)(?![\w./@-])"
)
_HEADING = re.compile(r"[\W_]*+epoch")


class Counter(NamedTuple):
    """Where in a line's numbers a count is, as in `step 5/100`, and its total if it has one."""

    done: int
    total: int | None = None


class Field(NamedTuple):
    """A metric, and where in a line's numbers its value is."""

    name: str
    place: int
    # Nothing else in the line speaks of training, so a whole number is more likely a count of something.
    needs_fraction: bool


class Bar(NamedTuple):
    """A tqdm bar."""

    # Its description, with `#` for each number.
    title: str
    # None if it has no total.
    counter: Counter | None
    # Where the hours, minutes and seconds that tqdm expects it to take yet are.
    time_left: range


class LineLayout(NamedTuple):
    """What the numbers in all lines of one shape stand for."""

    fields: Sequence[Field] = ()
    step: Counter | None = None
    epoch: Counter | None = None
    # How far into its epoch the line is.
    part: Counter | None = None
    rank: Counter | None = None
    bar: Bar | None = None
    # The line is Keras's bar, whose values are means so far until it is full.
    is_keras: bool = False
    # Such as "test", if the line names one other than training.
    phase: str = ""
    # It may tell of progress.
    has_total: bool = False


def layout_of(texts: Sequence[str]) -> LineLayout | None:
    """`texts` are what stands between a line's numbers. None if the line tells nothing of training."""
    shape = "#".join(text.replace("#", " ") for text in texts).lower()
    if shape.startswith("    ") and " = " in shape:
        # A line of code in a traceback.
        return None
    if bar := _TQDM.search(shape):
        end = shape.find("]", bar.end()) + 1
        if not end or "#" not in shape[end:]:
            return _bar_layout(shape, bar, _counter(_EPOCH.search(shape)))
        # The program has printed a line of its own while the bar was there.
        shape = f"{_blank(shape[:end])}{shape[end:]}"
    epoch = _counter(_EPOCH.search(shape))
    step = _counter(_STEP.search(shape))
    keras = _KERAS.match(shape)
    part = _part(shape, (epoch, step)) if epoch else _counter(keras)
    fields = _fields(shape, has_counter=bool(step or epoch or keras))
    has_total = any(counter and counter.total is not None for counter in (step, epoch, part))
    if not (fields or has_total or (epoch and _HEADING.match(shape))):
        return None
    rank = _counter(_RANK.search(shape))
    phase = _phase_before(shape, len(shape))
    return LineLayout(fields, step, epoch, part, rank, is_keras=bool(keras), phase=phase, has_total=has_total)


def _bar_layout(shape: str, found: re.Match[str], epoch: Counter | None) -> LineLayout:
    first = _place(found, "left") if found["left"] else 0
    time_left = range(first, first + (found["left"] or "").count("#"))
    counter = _counter(found) if found["count"] else None
    bar = Bar(shape[: found.start()].strip(" :"), counter, time_left)
    # Values may stand before the bar or after it.
    fields = _fields(f"{shape[: found.start()]}{_blank(found[0])}{shape[found.end() :]}", has_counter=True)
    return LineLayout(fields, epoch=epoch, part=counter, bar=bar, has_total=True)


def _blank(shape: str) -> str:
    """Hide what a part of a line says, while the numbers after it keep their places."""
    return "|" + "#" * shape.count("#") + "|"


def _place(found: re.Match[str], group: str) -> int:
    return found.string.count("#", 0, found.start(group))


def _counter(found: re.Match[str] | None) -> Counter | None:
    if found is None:
        return None
    has_total = found.groupdict().get("total")
    return Counter(_place(found, "count"), _place(found, "total") if has_total else None)


def _part(shape: str, others: Sequence[Counter | None]) -> Counter | None:
    return next((part for part in map(_counter, _PART.finditer(shape)) if part not in others), None)


def _fields(shape: str, *, has_counter: bool) -> list[Field]:
    pairs = list(_pairs(shape))
    is_about_training = has_counter or any(kind <= NameKind.SCORE for _, _, kind in pairs)
    fields: dict[str, Field] = {}
    for name, place, _ in pairs:
        fields.setdefault(name, Field(name, place, needs_fraction=not is_about_training))
    return list(fields.values())


def _pairs(shape: str) -> Iterator[tuple[str, int, NameKind]]:
    for pair in _PAIR.finditer(shape):
        name = pair["name"]
        kind = kind_of_name(name)
        separator = pair["separator"]
        # Prose has numbers after all sorts of words, and so has `file.py:12`.
        is_marked = separator != ":" and (":" in separator or "=" in separator)
        is_a_file = name.endswith((".py", ".cc", ".cpp", ".cu", ".h", ".go"))
        if kind is NameKind.NEVER or is_a_file or (kind is NameKind.UNKNOWN and not is_marked):
            continue
        phase = _phase_before(shape, pair.start()) if kind <= NameKind.SCORE else ""
        if phase and not name.startswith((phase[:3], "train")):
            name = f"{phase}_{name}"[:LONGEST_NAME]
        yield name, _place(pair, "value"), kind


def _phase_before(shape: str, end: int) -> str:
    """As in `Test set: Average loss: #`, which is another curve than the training loss."""
    phases = _PHASE.findall(shape, max(end - 200, 0), end)
    return "" if not phases or phases[-1].startswith("train") else str(phases[-1])
