"""What one container's output and end say about it, before it is compared with its peers."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property

from slipway.attribution.advice import FINISHED_EARLY, HOST_MEMORY, KILLED, advice_for
from slipway.attribution.excerpts import excerpt, shown
from slipway.attribution.final_error import FinalError
from slipway.attribution.launchers import SIGKILL, SIGNALS, SIGTERM
from slipway.attribution.model import ReplicaEvidence, Suspect
from slipway.attribution.output import ContainerOutput
from slipway.attribution.wording import Meaning, is_noise
from slipway.kube.logs import LAST_LINES

# Shells and container runtimes report a signal as this plus its number.
_SIGNAL_BASE = 128
# A process's connections close a moment before the runtime sees it end.
_EXIT_DELAY = timedelta(seconds=0.25)
# Clocks that NTP keeps differ by far less. On one node, only the reading of the output is late.
_CLOCK_DIFFERENCE = timedelta(seconds=0.5)
_READING_DELAY = timedelta(seconds=0.02)


class ReplicaFinding:
    """One container, and how it ended if it did."""

    def __init__(
        self, evidence: ReplicaEvidence, read_at: datetime | None = None, handled: Collection[str] = ()
    ) -> None:
        self.evidence = evidence
        self._read_at = read_at
        self._handled = handled
        self.was_killed = evidence.ended_from_outside or evidence.out_of_memory
        self.failed = bool(evidence.exit_code) or self.was_killed
        self._code = evidence.exit_code
        if self._code is not None and self._code - _SIGNAL_BASE in SIGNALS:
            self._code = _SIGNAL_BASE - self._code

    @cached_property
    def output(self) -> ContainerOutput:
        return ContainerOutput(self.evidence.lines, self._read_at, self._handled)

    @cached_property
    def error(self) -> FinalError | None:
        if not self.evidence.lines or (self._code == 0 and not self.was_killed):
            return None
        error = self.output.final_error(self._code, self.evidence.ended_at)
        if error is None or (self.failed and not self.was_killed):
            return error
        if self.was_killed:
            is_fatal = error.is_confirmed or (self._code or 0) > 0
            return error if is_fatal and error.meaning is Meaning.OWN_ERROR else None
        return error if error.is_confirmed or error.looks_uncaught else None

    @cached_property
    def meaning(self) -> Meaning | None:
        """None if nothing is wrong with it."""
        if self.was_killed:
            return Meaning.OWN_ERROR
        if self.error:
            return self.error.meaning
        if not self.failed:
            return None
        return Meaning.DOUBTFUL if self._code == -SIGTERM else Meaning.OWN_ERROR

    def tracebacks_survived(self) -> Counter[str]:
        """Those after which it still ran, to find that a peer had gone."""
        error = self.error
        if error is None or not error.is_confirmed or error.meaning not in (Meaning.ECHO, Meaning.TIMEOUT):
            return Counter()
        return self.output.tracebacks_until(error.position - 1)

    def discounting(self, survived: Counter[str]) -> "ReplicaFinding":
        """The finding without the tracebacks that a peer survived at least as often.

        A runtime reads standard output and standard error apart, so a handled traceback can be logged last.
        """
        if self.error is None or self.error.is_confirmed:
            return self
        written = self.output.tracebacks_until(self.error.position)
        handled = {text for text, count in written.items() if count <= survived[text]}
        return ReplicaFinding(self.evidence, self._read_at, handled) if handled else self

    @property
    def died_of_a_signal(self) -> bool:
        return (self._code or 0) < 0

    @cached_property
    def period(self) -> tuple[datetime, datetime] | None:
        """The earliest and the latest time at which it may have failed."""
        if self.error and (written := self.output.lines[self.error.position].time):
            if self.error.signal or (self.error.is_confirmed and not self.error.positions):
                # The launcher writes its line after it has stopped the other processes.
                return written - timedelta(seconds=1), written
            return written, written
        ended = self.evidence.ended_at
        if ended is None:
            return None
        return ended - _EXIT_DELAY, ended if ended.microsecond else ended + timedelta(seconds=1)

    def precedes(self, other: "ReplicaFinding") -> bool:
        """Whether it failed first beyond doubt."""
        if self.period is None or other.period is None:
            return False
        shares_clock = self.evidence.node and self.evidence.node == other.evidence.node
        margin = _READING_DELAY if shares_clock else _CLOCK_DIFFERENCE
        return self.period[1] + margin < other.period[0]

    def last_wrote_at(self) -> datetime | None:
        lines = reversed(self.output.lines)
        return next((line.time for line in lines if not is_noise(line.text)), None)

    def suspect(self) -> Suspect:
        suspect = Suspect(self.evidence.replica, self.evidence.container, advice=self._advice())
        error = self.error
        if error is None:
            return suspect._replace(excerpt=self._last_lines(None))
        if len(error.positions) > 1:
            texts = [self.output.lines[position].text for position in error.positions]
            split = error.positions.index(error.position) + 1
            lines = excerpt(texts[:split], texts[split:])
        else:
            lines = self._last_lines(error.position + 1)
        return suspect._replace(error=shown(error.line), excerpt=lines, rank=error.rank, host=error.host)

    def _last_lines(self, end: int | None) -> tuple[str, ...]:
        positions = self.output.programs_own(end)[-LAST_LINES:]
        return excerpt([self.output.lines[position].text for position in positions])

    def _advice(self) -> str:
        if self.evidence.out_of_memory:
            return HOST_MEMORY
        if self.error is None:
            if self._code == -SIGKILL and not self.was_killed:
                return KILLED
            return FINISHED_EARLY if self._code == 0 and not self.was_killed else ""
        # A program often wraps the exception that tells what to do in one of its own.
        wrapped = (advice_for(text) for text in self.error.wrapped)
        return advice_for(self.error.text) or next(filter(None, wrapped), "")
