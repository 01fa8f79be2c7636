"""How a backend hands what it runs to whoever is watching."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from slipway.api.job_state import Failure
from slipway.kube.logs import LAST_LINES, LogSource
from slipway.kube.objects import Workload
from slipway.output.screen import shortened

_LONGEST_LINE = 2_000


class Watcher(Protocol):
    """Whoever is told what happens while a workload runs. For the command line, that is the terminal."""

    def line(self, source: str, text: str) -> None:
        """A replica wrote a line."""

    def note(self, text: str) -> None:
        """Slipway itself has something to say."""

    def ready(self, name: str, url: str) -> None:
        """A service has begun to answer."""


class Outcome(NamedTuple):
    """A workload as it was last seen, with the output that explains its failure."""

    workload: Workload
    # The last lines of the container that failed first.
    last_lines: Sequence[str] = ()
    # The last lines of the container whose later failure ended the job.
    fatal_lines: Sequence[str] = ()
    # Why we stopped following a workload that had not finished.
    abandoned: str = ""


class Tails:
    """Keeps the last few lines of each container, in case it fails."""

    def __init__(self) -> None:
        self._lines: defaultdict[tuple[str, str], deque[str]] = defaultdict(lambda: deque(maxlen=LAST_LINES))

    def add(self, source: LogSource, text: str) -> None:
        text = shortened(text, _LONGEST_LINE)
        self._lines[source.pod, source.container].append(text)
        self._lines[source.pod, ""].append(text)

    def of(self, failure: Failure | None) -> list[str]:
        """Return the lines of the container that failed, or of its whole pod if the failure names none."""
        if failure is None:
            return []
        return list(
            failure.last_lines if failure.from_log else self._lines[failure.replica, failure.container]
        )
