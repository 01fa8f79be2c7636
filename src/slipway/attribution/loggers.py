"""Gives back its usual form to a traceback that a logger has folded into one line, or prefixed."""

import json
import re
from collections.abc import Iterator, Sequence

from slipway.attribution.model import TRACEBACK, LogLine

_MAX_RECORD_LENGTH = 16_000

# A record in JSON or in logfmt.
_RECORD = re.compile(r'\{"|\w{1,30}=\S')
_FOLDED = TRACEBACK + r"\n"
_END_OF_FIELD = re.compile(r'(?<!\\)"(?:, ?"|\}| \w{1,30}=|$)')
_ESCAPES = re.compile(r'(?:\\["\\nrt]|\\u[0-9a-f]{4})+')
_RANK = re.compile(r'\b(?:global_)?rank(?:": ?|=)"?(\d{1,7})\b')
_FIRST_FRAME = '  File "'
_MAX_PREFIX_LENGTH = 200
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def unfolded(line: LogLine) -> tuple[list[LogLine], int | None]:
    """The rest of a record, then the lines of its traceback, and the rank that it names."""
    record = line.text[:_MAX_RECORD_LENGTH]
    start = record.find(_FOLDED) if _RECORD.match(record) else -1
    if start < 0:
        return [line], None
    found = _END_OF_FIELD.search(record, start)
    end = found.start() if found else len(record)
    # The middle of a long line has been left out, so the record as a whole may no longer be JSON.
    traceback = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), record[start:end])
    rest = record[:start] + record[end:]
    rank = _RANK.search(rest)
    lines = [LogLine(line.time, text) for text in (rest, *traceback.splitlines())]
    return lines, int(rank[1]) if rank else None


def without_repeated_prefix(texts: Sequence[str]) -> Iterator[str]:
    """Some loggers put the time and the level before each line of a traceback, and not only the first."""
    prefix = ""
    for position, text in enumerate(texts):
        following = texts[position + 1] if position + 1 < len(texts) else ""
        prefix = _prefix_of_traceback(text, following) or prefix
        if prefix and _shape(text[: len(prefix)]).rstrip() == prefix.rstrip():
            yield text[len(prefix) :]
        else:
            yield text


def _prefix_of_traceback(text: str, following: str) -> str:
    length = len(text) - len(TRACEBACK)
    if not (0 < length < _MAX_PREFIX_LENGTH and text.endswith(TRACEBACK)):
        return ""
    prefix = _shape(text[:length])
    # The box around a group of exceptions is no logger's.
    is_repeated = prefix.strip(" |+") and _shape(following).startswith(prefix + _FIRST_FRAME)
    return prefix if is_repeated else ""


def _shape(text: str) -> str:
    return text.translate(_DIGITS_TO_ZERO)
