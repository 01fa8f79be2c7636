"""A container's output as a terminal would show it, without the prefixes that launchers add."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from slipway.attribution.loggers import unfolded, without_repeated_prefix
from slipway.attribution.model import TRACEBACK, LogLine
from slipway.kube.escapes import ESCAPE_SEQUENCE

# These bound the work, whatever the caller has read.
MAX_LINES = 400
MAX_LINE_LENGTH = 2000
_MAX_ESCAPES = 40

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
    latest = list(islice(_latest_first(log), MAX_LINES))[::-1]
    texts = [_as_shown(line.text) for line in latest]
    hosts = tuple({found[1] for text in texts if (found := _HOST_BEFORE_TRACEBACK.match(text))})
    lines = []
    for line, text in zip(latest, texts, strict=True):
        if text.startswith(hosts):
            text = text.partition(": ")[2]
        lines.append(_without_prefix(line._replace(text=text)))
    texts = list(without_repeated_prefix([line.text for line in lines]))
    return [line._replace(text=text) for line, text in zip(lines, texts, strict=True)]


def seconds_between(earlier: datetime | None, later: datetime | None) -> float:
    """Zero if either is unknown."""
    if earlier is None or later is None:
        return 0
    return (later - earlier).total_seconds()


def _latest_first(log: Sequence[LogLine]) -> Iterator[OutputLine]:
    for record in reversed(log):
        lines, rank = unfolded(record)
        yield from (OutputLine(line.time, line.text, rank) for line in reversed(lines))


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


def _without_prefix(line: OutputLine) -> OutputLine:
    prefix = _PREFIX.match(line.text) if line.text.startswith("[") else None
    if prefix is None:
        return line
    rank = prefix["torch"] or prefix["mpi"]
    text = line.text[prefix.end() :]
    return OutputLine(line.time, text, int(rank) if rank else line.rank, bool(prefix["torch"]))
