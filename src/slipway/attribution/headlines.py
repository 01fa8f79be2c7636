"""The one line that stands for a report of an error."""

import re
from collections.abc import Sequence
from itertools import takewhile

from slipway.attribution.model import TRACEBACK
from slipway.attribution.reports import MPI_CALL_FAILED, ErrorReport
from slipway.attribution.wording import Meaning, meaning_of

_MAX_CHAIN = 6
_ABOUT_PEERS = (Meaning.ECHO, Meaning.TIMEOUT)
# Two processes that fail together write the pieces of their lines in turn.
_DOUBLED_CLASS = re.compile(r"([\w.]{1,100}?(?:Error|Exception))\1{1,15}(?=:|$)")
_REPEATED_COLON = re.compile(r"(?:: ){2,}")
_NOT_A_DETAIL = ('File "', "Detected at node", "Node: '", "Traceback", "Original ", "-- Process", "^", '"""')
# TensorFlow writes these where it has no stack to show, and around the name of a node.
_PLACEHOLDERS = ("<stack traces unavailable>", "[[")


def headline(report: ErrorReport) -> tuple[str, Meaning]:
    """That of the last exception, unless that came of a peer's failure or hides an earlier error."""
    first = _first_error(report)
    first_meaning = meaning_of(first)
    if len(report.messages) == 1 or first_meaning in _ABOUT_PEERS:
        return first, first_meaning
    for message in reversed(report.messages[-_MAX_CHAIN:]):
        error = _summary(message)
        meaning = meaning_of(error)
        # Clean-up after an error often runs a collective, which then fails too.
        if meaning not in _ABOUT_PEERS or first_meaning is not Meaning.OWN_ERROR:
            is_wrapper = report.has_direct_cause and first_meaning is Meaning.DOUBTFUL
            return error, meaning_of(f"{error} {first}") if is_wrapper else meaning
    return first, first_meaning


def origin(report: ErrorReport, error: str) -> str:
    """The exception with which a chain began, unless `error` tells it already."""
    first = _first_error(report)
    if adds_nothing(first, error):
        return ""
    return f"caused by {first}" if report.has_direct_cause else f"while handling {first}"


def adds_nothing(earlier: str, error: str) -> bool:
    message = earlier.partition(": ")[2] or earlier
    # JAX chains a copy of the exception, under a class of its own.
    return message in error or error in earlier


def is_tangled(error: str) -> bool:
    """Whether another process wrote into the middle of this line, or cut it short."""
    return ": " not in error or 'File "' in error or TRACEBACK in error or error.count("Error") > 1


def _first_error(report: ErrorReport) -> str:
    message = report.messages[0]
    if not report.wrapped_at:
        return _summary(message)
    parts = [message[0]]
    for text in takewhile(bool, message[1:]):
        would_have_fitted = len(parts[-1]) + len(text.partition(" ")[0]) + 1 < report.wrapped_at
        if would_have_fitted:
            break
        parts.append(text)
    return _summary([" ".join(parts), *message[len(parts) :]])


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
    if (call := MPI_CALL_FAILED.match(error)) and call["open_mpi"]:
        heading = error[call.start("open_mpi") :]
        reasons = (text.partition("*** ")[2] for text in rest if "*** MPI_ERR_" in text)
        return f"{heading}: {next(reasons, '')}".rstrip(": ")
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
        is_filler = words.startswith(_NOT_A_DETAIL + _PLACEHOLDERS) or words.endswith("root error(s) found.")
        if words and not is_filler:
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
