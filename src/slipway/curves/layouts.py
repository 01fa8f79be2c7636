"""Works out what each number in a line stands for.

A program prints the same few lines again and again, with other numbers. So the numbers are taken out, and
what is left, the line's shape, is studied only once. In the patterns here, `#` stands for a number.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from slipway.curves.dialects import in_plain_words
from slipway.curves.names import LONGEST_NAME, NameKind, is_a_setting
from slipway.curves.pairs import QUOTE, WORD_START, Pair, blank, pairs_in, phase_of, without_odd_names

# Digits within a name, as in `top1`, `top-5` and `acc@1`, are no number.
NUMBER = re.compile(
    r"(?=[-+.0-9nNiI])(?<![\w@.])(?<![A-Za-z]-)(?<![A-Za-z]{2}/)"
    r"((?:(?<=[\s=:(\['\"])[-+])?"
    r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})++(?![0-9.])"
    r"|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
    r"|(?ai:nan|inf(?:inity)?)\b))"
)

_OF_TOTAL = r"(?: *+(?:/|of) *+(?P<total>#))?"
_AFTER_COUNTER = rf"{QUOTE}[ :=]*+{QUOTE}[\[(]? *+(?P<count>#)(?![a-z%]|:#){_OF_TOTAL}"
_EPOCH = re.compile(rf"(?<!per ){WORD_START}(?:\w{{1,16}}/)?epoch{_AFTER_COUNTER}")
_STEP = re.compile(
    rf"(?<!per ){WORD_START}(?:\w{{1,16}}/)?(?:global_|_)?(?:step|iter|iteration){_AFTER_COUNTER}"
)
# How far into its epoch a line is: `[#/#]`, `[#/# (#%)]`, `batch #/#` or `#/# batches`.
_PART = re.compile(r"(?:\[|\bbatch[ :=\[]*+|(?=#/ *+# batches)) *+(?P<count>#) *+/ *+(?P<total>#)")
_RANK = re.compile(rf"(?:{WORD_START}(?:local_|global_)?rank{QUOTE}[ :=]*+|\[gpu )(?P<count>#)")
# Here the digits are a part of the word, and so no number.
_RANK_TAG = re.compile(r"\[(?:rank|gpu|default)[0-9]++\]")
# Such a name holds the step and the loss of an earlier time.
_CHECKPOINT = re.compile(r"(?<!\S)\S+\.(?:ckpt|pth?|h5|keras|safetensors)\b|(?<!\S)\S+#(?:ckpt|pth?)\b")
_TQDM = re.compile(
    r"(?:#%\|[^|]*+\| *+(?P<count>#)[kmg]?/(?P<total>#)[kmg]?|#it) "
    r"\[(?:#:){1,2}#(?:<(?P<left>(?:#:){1,2}#|\?))?,"
)
_KERAS = re.compile(r" *+(?P<count>#)/(?P<total>#) (?:━|\[[=>.]|- #m?s)")
_HEADING = re.compile(r"[\W_]*+epoch")
_RESULT = re.compile(r"(?:(?:train|val|eval|test|total|loss)\w*[_/])?(?:loss|acc|accuracy)|loss/.*")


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
    # It is the mean of an evaluation so far, which the next batch's line will replace.
    is_interim: bool = False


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
    # As in "[rank3]".
    rank_tag: str = ""
    # One of its values has a name that cannot be read.
    has_odd_name: bool = False


def layout_of(texts: Sequence[str]) -> LineLayout | None:
    """`texts` are what stands between a line's numbers. None if the line tells nothing of training."""
    shape = "#".join(text.replace("#", " ") for text in texts).lower()
    if shape.startswith("    ") and " = " in shape:
        # A line of code in a traceback.
        return None
    shape = _CHECKPOINT.sub(lambda name: blank(name[0]), in_plain_words(shape))
    if bar := _TQDM.search(shape):
        end = shape.find("]", bar.end()) + 1
        if not end or "#" not in shape[end:]:
            return _bar_layout(shape, bar)
        # The program has printed a line of its own while the bar was there.
        shape = f"{blank(shape[:end])}{shape[end:]}"
    shape, has_odd_name = without_odd_names(shape)
    epoch = _counter(_EPOCH.search(shape))
    step = _counter(_STEP.search(shape))
    keras = _KERAS.match(shape)
    part = _counter(keras) if keras and not epoch else _part(shape, (epoch, step))
    if step and not epoch:
        part = None
    pairs = pairs_in(shape)
    if _are_settings(pairs):
        return None
    phase = phase_of(shape)
    fields = _fields(pairs, has_counter=bool(step or epoch or keras))
    if part and phase:
        fields = _of_evaluation(fields, pairs, phase)
    # Without an epoch, `[#/#]` may count anything, such as a build's files.
    has_total = any(each and each.total is not None for each in (step, epoch, (epoch or keras) and part))
    if not (fields or has_total or (has_odd_name and step) or (epoch and _HEADING.match(shape))):
        return None
    rank = _counter(_RANK.search(shape))
    tag = _RANK_TAG.search(shape)
    return LineLayout(
        fields,
        step,
        epoch,
        part,
        rank,
        is_keras=bool(keras),
        phase=phase,
        has_total=has_total,
        rank_tag=tag[0] if tag else "",
        has_odd_name=has_odd_name and bool(step or epoch),
    )


def _bar_layout(shape: str, found: re.Match[str]) -> LineLayout:
    first = _place(found, "left") if found["left"] else 0
    time_left = range(first, first + (found["left"] or "").count("#"))
    counter = _counter(found) if found["count"] else None
    title = shape[: found.start()]
    # Values may stand before the bar or after it.
    fields = _fields(pairs_in(f"{title}{blank(found[0])}{shape[found.end() :]}"), has_counter=True)
    epoch = _EPOCH.search(shape)
    step = _counter(_STEP.search(title))
    phase = phase_of(title)
    if any(field.place < title.count("#") for field in fields):
        title = title[: epoch.end()] if epoch and epoch.end() <= len(title) else ""
    bar = Bar(title.strip(" :").replace("=", " "), counter, time_left)
    return LineLayout(fields, step, _counter(epoch), counter, bar=bar, phase=phase, has_total=True)


def _place(found: re.Match[str], group: str) -> int:
    return found.string.count("#", 0, found.start(group))


def _counter(found: re.Match[str] | None) -> Counter | None:
    if found is None:
        return None
    has_total = found.groupdict().get("total")
    return Counter(_place(found, "count"), _place(found, "total") if has_total else None)


def _part(shape: str, others: Sequence[Counter | None]) -> Counter | None:
    return next((part for part in map(_counter, _PART.finditer(shape)) if part not in others), None)


def _are_settings(pairs: Sequence[Pair]) -> bool:
    """A program's arguments may well include an `epoch`, an `lr` and an `aux_loss`."""
    names = {pair.name for pair in pairs}
    return sum(map(is_a_setting, names)) > 1 and not any(map(_RESULT.fullmatch, names))


def _fields(pairs: Sequence[Pair], *, has_counter: bool) -> list[Field]:
    is_about_training = has_counter or any(pair.kind <= NameKind.SCORE for pair in pairs)
    fields: dict[str, Field] = {}
    for pair in pairs:
        if has_counter or not pair.is_doubtful:
            needs_fraction = pair.is_doubtful or not is_about_training
            fields.setdefault(pair.name, Field(pair.name, pair.place, needs_fraction))
    return list(fields.values())


def _of_evaluation(fields: Sequence[Field], pairs: Sequence[Pair], phase: str) -> list[Field]:
    """Of a batch's line, as in `Test: [#/#] Loss # (#)`, take the means, under names of their own."""
    with_mean = {pair.place for pair in pairs if pair.has_mean}
    return [
        Field(
            name if name.startswith(phase[:3]) else f"{phase}_{name}"[:LONGEST_NAME],
            place + 1 if place in with_mean else place,
            needs_fraction,
            is_interim=place in with_mean,
        )
        for name, place, needs_fraction, _ in fields
    ]
