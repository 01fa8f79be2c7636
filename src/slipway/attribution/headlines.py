"""The one line that stands for a report of an error."""

import re
from collections.abc import Sequence

from slipway.attribution.lines import TRACEBACK
from slipway.attribution.reports import ErrorReport
from slipway.attribution.wording import Meaning, meaning_of

_MAX_CHAIN = 6
_ABOUT_PEERS = (Meaning.ECHO, Meaning.TIMEOUT)
# Two processes that fail together write the pieces of their lines in turn.
_DOUBLED_CLASS = re.compile(r"([\w.]{1,100}?(?:Error|Exception))\1{1,15}(?=:|$)")
_REPEATED_COLON = re.compile(r"(?:: ){2,}")
_NOT_A_DETAIL = ('File "', "Detected at node", "Node: '", "Traceback", "Original ", "-- Process", "^", '"""')


def headline(report: ErrorReport) -> tuple[str, Meaning]:
    """That of the last exception, unless that came of a peer's failure or hides an earlier error."""
    first = _summary(report.messages[0])
    first_meaning = meaning_of(first)
    if len(report.messages) == 1 or first_meaning in _ABOUT_PEERS:
        return first, first_meaning
    for message in reversed(report.messages[-_MAX_CHAIN:]):
        error = _summary(message)
        meaning = meaning_of(error)
        # Clean-up after an error often runs a collective, which then fails too.
        if meaning not in _ABOUT_PEERS or first_meaning is not Meaning.OWN_ERROR:
            return error, meaning
    return first, first_meaning


def is_tangled(error: str) -> bool:
    """Whether another process wrote into the middle of this line, or cut it short."""
    return ": " not in error or 'File "' in error or TRACEBACK in error or error.count("Error") > 1


def _summary(message: Sequence[str]) -> str:
    error = _untangled(message[0])
    rest = message[1:]
    if "Last error:" in rest[1:-1]:
        # The line above it has NCCL's name for the error, and the line below it says what happened.
        position = rest.index("Last error:", 1)
        return f"{rest[position - 1].partition(':')[0]}: {rest[position + 1]}".rstrip(": ")
    if error.startswith("terminate called"):
        reasons = (text.partition("what():")[2].strip() for text in rest)
        return next(filter(None, reasons), error)
    if "ExceptionGroup: " in error:
        members = (text.lstrip(" |") for text in rest if text.startswith("    | ") and text[6:7] != " ")
        return next((text for text in members if not text.startswith(_NOT_A_DETAIL)), error)
    if error.endswith(":"):
        return f"{error} {_detail(rest)}".rstrip()
    return error


def _detail(rest: Sequence[str]) -> str:
    """The line that a message's heading leads to. TensorFlow puts a whole stack between them."""
    in_frame = False
    for text in rest:
        if in_frame and text.startswith("    "):
            continue
        words = text.strip()
        in_frame = words.startswith('File "')
        if words and not words.startswith(_NOT_A_DETAIL) and not words.endswith("root error(s) found."):
            return words
    return ""


def _untangled(error: str) -> str:
    doubled = _DOUBLED_CLASS.match(error)
    if doubled is None and ": : " not in error[:200]:
        return error
    if doubled:
        error = doubled[1] + error[doubled.end() :]
    kind, colon, text = _REPEATED_COLON.sub(": ", error, count=1).partition(": ")
    period = (text + text).find(text, 1)
    return kind + colon + text[:period]
