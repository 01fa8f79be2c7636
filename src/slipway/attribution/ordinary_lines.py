"""What a program wrote besides its errors, which shows whether it got over them."""

from bisect import bisect, bisect_left
from collections.abc import Sequence
from copy import copy
from datetime import datetime

from slipway.attribution.lines import OutputLine, seconds_between
from slipway.attribution.reports import ErrorReport
from slipway.attribution.wording import is_complaint, is_noise, says_it_carries_on, shows_work, step_in

# A process that has loaded a framework takes seconds to exit, and writes a little meanwhile.
SECONDS_TO_EXIT = 10
LINES_AT_EXIT = 8
# A launcher looks at its processes at least once a second.
_SECONDS_TO_BE_STOPPED = 1.5
_FLUSH_SECONDS = 0.05
_LAST_WORDS_SECONDS = 1


class OrdinaryLines:
    """The lines from `start` on that are no noise, and no part of a report or of a launcher's output."""

    def __init__(self, lines: Sequence[OutputLine], start: int, reported: set[int]) -> None:
        self._lines = lines
        self._positions = [
            position
            for position in range(start, len(lines))
            if position not in reported and not is_noise(lines[position].text)
        ]

    def including(self, positions: Sequence[int]) -> "OrdinaryLines":
        more = copy(self)
        added = (each for each in positions if not is_noise(self._lines[each].text))
        more._positions = sorted({*self._positions, *added})
        return more

    def count_between(self, earlier: int, later: int) -> int:
        return bisect_left(self._positions, later) - bisect(self._positions, earlier)

    def count_carrying_on(self, position: int) -> int:
        return sum(says_it_carries_on(line.text) for line in self._after(position))

    def went_on(self, report: ErrorReport, allowed: int) -> bool:
        """Whether the report is followed by work, or by more than `allowed` lines of any kind."""
        after = self._after(report.error_position)
        return len(after) > allowed or any(shows_work(line.text) for line in after)

    def was_quiet_until(self, report: ErrorReport, abort: ErrorReport) -> bool:
        """A library that gives up after a wait explains itself at length, and a shell may add a line."""
        after = self._after(report.error_position)
        if not after:
            return True
        waited = seconds_between(self._lines[report.error_position].time, after[0].time)
        lead = seconds_between(after[0].time, self._lines[abort.error_position].time)
        return waited > _LAST_WORDS_SECONDS > lead and not any(shows_work(line.text) for line in after)

    def went_on_among_others(self, report: ErrorReport) -> bool:
        """Likewise, where other processes work on until their launcher stops them."""
        after = self._after(report.error_position)
        if not after:
            return False
        pause = seconds_between(self._lines[report.error_position].time, after[-1].time)
        works_on = pause > _SECONDS_TO_BE_STOPPED and any(shows_work(line.text) for line in after[-3:])
        return works_on or says_it_carries_on(after[0].text)

    def took_another_step(self, report: ErrorReport) -> bool:
        """A failed rank's peers may still report the step that it was at, but cannot take the next."""
        after = self._after(report.error_position)[-LINES_AT_EXIT:]
        return len({step_in(line.text) for line in after} - {()}) > 1

    def only_a_buffer_follows(self, report: ErrorReport) -> bool:
        """Standard output may be flushed as a process dies, and so come after its traceback, or inside it."""
        after = self._after(report.positions[0])
        is_inside = self.count_between(report.positions[0], report.error_position) > 0
        if not after or not (report.passes_runpy or is_inside):
            return False
        return seconds_between(after[0].time, after[-1].time) < _FLUSH_SECONDS

    def last_complaint(
        self, end: int, ended_at: datetime | None, *, among_others: bool = False, rank: int | None = None
    ) -> int | None:
        """The position of the line, among the last few before `end`, that reads like a reason to exit."""
        positions = self._positions[: bisect_left(self._positions, end)][-LINES_AT_EXIT:]
        for position in reversed(positions):
            line = self._lines[position]
            if seconds_between(line.time, self._lines[positions[-1]].time) > _LAST_WORDS_SECONDS:
                break
            if seconds_between(line.time, ended_at) > SECONDS_TO_EXIT:
                break
            if rank is not None and line.rank not in (None, rank):
                continue
            if is_complaint(line.text):
                return position
            if says_it_carries_on(line.text) or (shows_work(line.text) and not among_others):
                break
        return None

    def _after(self, position: int) -> list[OutputLine]:
        return [self._lines[each] for each in self._positions[bisect(self._positions, position) :]]
