"""How a backend hands what it runs to whoever is watching."""

import re
from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from time import monotonic
from typing import NamedTuple, Protocol

from slipway.api.objects import Workload
from slipway.api.progress import Failure

LAST_LINES = 15
_LONGEST_LINE = 64 * 1024
_REDRAW_SECONDS = 1.0
# A final carriage return may be half of a CRLF, so it waits for the next chunk.
_LINE_END = re.compile(rb"(\r{0,8}\n|\r(?!\r{0,8}\Z))")


class Source(NamedTuple):
    pod: str
    container: str
    # Whether the pod has other containers that its lines could be taken for.
    ambiguous: bool = False

    def __str__(self) -> str:
        return f"{self.pod}/{self.container}" if self.ambiguous else self.pod


class Watcher(Protocol):
    def line(self, source: str, text: str) -> None: ...

    def note(self, text: str) -> None: ...

    def ready(self, name: str, url: str) -> None: ...

    def unblock(self) -> None:
        """Give up on a reader that has stopped reading. Called from a signal handler."""


class Outcome(NamedTuple):
    workload: Workload
    # Of the container that failed first, and of the one whose later failure ended the job.
    last_lines: Sequence[str] = ()
    fatal_lines: Sequence[str] = ()
    # Why we stopped following a workload that had not finished.
    abandoned: str = ""


class Tails:
    def __init__(self) -> None:
        self._lines: defaultdict[tuple[str, str], deque[str]] = defaultdict(lambda: deque(maxlen=LAST_LINES))

    def add(self, source: Source, text: str) -> None:
        self._lines[source.pod, source.container].append(text)
        self._lines[source.pod, ""].append(text)

    def of(self, failure: Failure | None) -> list[str]:
        """With no container to blame, the lines of all the pod's containers."""
        return list(self._lines[failure.replica, failure.container]) if failure else []


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[str]:
    """Cut output into lines. A progress bar that redraws itself yields one line a second."""
    rest, drawn_at = b"", -_REDRAW_SECONDS
    async for chunk in chunks:
        *parts, rest = _LINE_END.split(rest + chunk)
        for text, end in zip(parts[::2], parts[1::2], strict=True):
            if end == b"\r":
                if not text or monotonic() - drawn_at < _REDRAW_SECONDS:
                    continue
                drawn_at = monotonic()
            yield text.decode(errors="replace")
        if len(rest) > _LONGEST_LINE:
            yield rest.decode(errors="replace")
            rest = b""
    if rest:
        yield rest.rstrip(b"\r").decode(errors="replace")
