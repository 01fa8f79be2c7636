"""A container's output as a terminal would show it, without the prefixes that launchers add."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from slipway.attribution.model import LogLine
from slipway.kube.escapes import ESCAPE_SEQUENCE

# These bound the work, whatever the caller has read.
MAX_LINES = 400
MAX_LINE_LENGTH = 2000
_MAX_ESCAPES = 40

TRACEBACK = "Traceback (most recent call last):"

_PREFIX = re.compile(
    # torchrun with --tee.
    r"(?:\[default\d{1,4}\]:)?"
    # mpirun with --tag-output.
    r"(?:\[[^\s,]{1,100},(?P<mpi>\d{1,7})\] ?<std(?:out|err)>: ?)?"
    # PyTorch, once the process has joined a group.
    r"(?:\[rank(?P<torch>\d{1,7})\]: ?)?"
)
# DeepSpeed reaches other hosts through pdsh, which starts each line with the host's name.
_HOST_BEFORE_TRACEBACK = re.compile(r"([\w.-]{1,100}: )(?:\[rank\d{1,7}\]: )?Traceback \(most")


class OutputLine(NamedTuple):
    """One line, and the process that wrote it."""

    time: datetime | None
    text: str
    rank: int | None = None
    # PyTorch puts its prefix on a traceback only if nothing caught the exception.
    marked_by_pytorch: bool = False


def read_lines(log: Sequence[LogLine]) -> list[OutputLine]:
    log = log[-MAX_LINES:]
    texts = [_as_shown(line.text) for line in log]
    hosts = tuple({found[1] for text in texts if (found := _HOST_BEFORE_TRACEBACK.match(text))})
    lines = []
    for line, text in zip(log, texts, strict=True):
        if text.startswith(hosts):
            text = text.partition(": ")[2]
        lines.append(_without_prefix(line.time, text))
    return lines


def seconds_between(earlier: datetime | None, later: datetime | None) -> float:
    """Zero if either is unknown."""
    if earlier is None or later is None:
        return 0
    return (later - earlier).total_seconds()


def _as_shown(text: str) -> str:
    if "\r" in text:
        text = text.rstrip("\r\n").rpartition("\r")[2]
    # Open MPI ends its messages with a null byte.
    text = text[:MAX_LINE_LENGTH].strip("\0").rstrip()
    # Keras rubs out its progress bar with backspaces.
    text = text.rpartition("\b")[2] or text.rstrip("\b")
    if "\x1b" in text:
        text = ESCAPE_SEQUENCE.sub("", text, count=_MAX_ESCAPES)
    if text.endswith(TRACEBACK) and not text.startswith(("[", " ")):
        return _after_unfinished_line(text)
    return text


def _after_unfinished_line(text: str) -> str:
    """A progress bar does not end its line, so a traceback starts behind it."""
    start = text.rfind("[rank")
    if start < 0 or _HOST_BEFORE_TRACEBACK.match(text):
        return text
    return text[start:]


def _without_prefix(time: datetime | None, text: str) -> OutputLine:
    prefix = _PREFIX.match(text) if text.startswith("[") else None
    if prefix is None:
        return OutputLine(time, text)
    rank = prefix["torch"] or prefix["mpi"]
    return OutputLine(time, text[prefix.end() :], int(rank) if rank else None, bool(prefix["torch"]))
