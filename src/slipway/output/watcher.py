"""How a backend hands what it runs to whoever is watching."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from slipway.api.job_state import Failure
from slipway.kube.logs import LAST_LINES, LogSource
from slipway.kube.objects import Workload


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

    def add(self, source: LogSource, text: str) -> None:
        self._lines[source.pod, source.container].append(text)
        self._lines[source.pod, ""].append(text)

    def of(self, failure: Failure | None) -> list[str]:
        """With no container to blame, the lines of all the pod's containers."""
        return list(self._lines[failure.replica, failure.container]) if failure else []
