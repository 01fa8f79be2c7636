"""Which of the errors in one container's output ended it, and which the program got over."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property

from slipway.attribution.final_error import FinalError
from slipway.attribution.headlines import adds_nothing, headline, is_tangled, origin
from slipway.attribution.launchers import SIGABRT, SIGKILL, SIGTERM, RankExit, read_launcher
from slipway.attribution.lines import read_lines, seconds_between
from slipway.attribution.model import LogLine
from slipway.attribution.ordinary_lines import LINES_AT_EXIT, SECONDS_TO_EXIT, OrdinaryLines
from slipway.attribution.reports import ErrorReport, find_reports
from slipway.attribution.wording import Meaning, meaning_of, meaning_of_last_words, says_it_carries_on

_LINES_AFTER_GIVING_UP = 3
# A launcher's exceptions say only that a process of its own failed.
_LAUNCHER_ERRORS = ("ChildFailedError", "CalledProcessError")
_LOADER_CRASH = re.compile(r"Unexpected [a-z -]{1,30} encountered in worker\..{0,100}")
# C++ says this of a thread that still runs as its process exits, so it does not tell why the process did.
_THREAD_AT_EXIT = "terminate called without an active exception"
_UNCAUGHT_EXIT_CODE = 1
_MAX_EXITS = 8
# In seconds, from a rank to mpirun's own output.
_OUTPUT_LAG = 0.3
_LINES_LOOKED_BACK = 100
# A program works through what a thread had queued, or waits for it, before it misses that thread.
_LINES_TO_MISS_A_THREAD = 20
_SECONDS_TO_MISS_A_THREAD = 120


class ContainerOutput:
    """The last lines of one container. `handled` has the tracebacks that are known to have ended nothing."""

    def __init__(
        self, log: Sequence[LogLine], read_at: datetime | None = None, handled: Collection[str] = ()
    ) -> None:
        self._read_at = read_at
        self.lines = read_lines(log)
        self.launcher = read_launcher(self.lines)
        reports = find_reports(self.lines, self.launcher.positions)
        self._errors = [
            (report, self._error_of(report))
            for report in reports
            if report.error_position >= self.launcher.start
            and not report.is_aside
            and self._text_of(report) not in handled
        ]
        self._reported = self.launcher.positions.union(*(report.positions for report in reports))
        self._launchers_own = set(self.launcher.positions)
        for report, error in self._errors:
            if _is_launchers(error):
                self._launchers_own.update(report.positions)

    def final_error(self, code: int | None, ended_at: datetime | None) -> FinalError | None:
        """`code` is negative for a signal, and None if the container still runs."""
        error = self._final_error(code, ended_at)
        return error and self._with_dead_thread(self._with_dead_loader(self._reason_for_exit(error)))

    def tracebacks_until(self, position: int) -> Counter[str]:
        """The whole text of each traceback whose error's line is at that position or before it."""
        reports = (report for report, _ in self._errors if report.error_position <= position)
        return Counter(self._text_of(report) for report in reports if report.is_traceback)

    def _text_of(self, report: ErrorReport) -> str:
        return "\n".join(self.lines[each].text for each in report.positions if each <= report.error_position)

    def _reason_for_exit(self, error: FinalError) -> FinalError:
        if not error.text.startswith(_THREAD_AT_EXIT):
            return error
        aborted_at = self.lines[error.position].time
        words = self._last_words(
            self._ordinary.last_complaint(
                error.position, aborted_at, among_others=error.is_confirmed, rank=error.rank
            )
        )
        if words is None:
            return error
        return words._replace(rank=error.rank, host=error.host, is_confirmed=error.is_confirmed)

    def _final_error(self, code: int | None, ended_at: datetime | None) -> FinalError | None:
        confirmed = [error for _, error in self._errors if error.is_confirmed]
        if own := _first_own(confirmed):
            return own
        explained = {error.rank for error in confirmed}
        exits = [each for each in self.launcher.exits if each.rank not in explained][:_MAX_EXITS]
        if confirmed:
            # Until its footer, torchrun does not say which rank it means. Code 1 is then the traceback's.
            exits = [each for each in exits if each.rank is not None or each.code not in (1, -SIGABRT)]
        errors = [*map(self._error_behind, exits), *confirmed]
        if errors:
            return min(errors, key=lambda error: error.meaning.value)
        return self._error_of_one_process(code, ended_at)

    def _with_dead_loader(self, error: FinalError) -> FinalError:
        """A program that is fetching a batch when its DataLoader's worker crashes sees a broken socket."""
        positions = error.positions or [error.position]
        was_fetching = any("rebuild_storage_fd" in self.lines[each].text for each in positions)
        if not was_fetching or "DataLoader worker" in error.text:
            return error
        for position in range(max(positions[0] - _LINES_TO_MISS_A_THREAD, 0), error.position):
            if crash := _LOADER_CRASH.search(self.lines[position].text):
                return error._replace(
                    meaning=Meaning.OWN_ERROR,
                    origin=f"after a DataLoader worker crashed: {crash[0]}",
                    positions=sorted({position, *positions}),
                    wrapped=[*error.wrapped, crash[0]],
                )
        return error

    def _with_dead_thread(self, error: FinalError) -> FinalError:
        """An empty queue is all that a program sees of an error in the thread that filled it."""
        if error.meaning is not Meaning.OWN_ERROR or error.signal:
            return error
        positions = error.positions or [error.position]
        for report, death in self._errors:
            is_before = report.in_background and report.positions[-1] < positions[0]
            if (
                not is_before
                or death.meaning is not Meaning.OWN_ERROR
                or adds_nothing(death.text, error.text)
            ):
                continue
            pause = seconds_between(self.lines[death.position].time, self.lines[error.position].time)
            between = self._ordinary.count_between(death.position, error.position)
            if pause < _SECONDS_TO_MISS_A_THREAD and between < _LINES_TO_MISS_A_THREAD:
                after = f"after an error in the background: {death.text}"
                return error._replace(origin=after, positions=[*report.positions, *positions])
        return error

    def has_rank_without_error(self) -> bool:
        """Whether a launcher stopped a process that had reported nothing."""
        reported = {error.rank for _, error in self._errors if error.is_confirmed}
        return self.launcher.stopped > 0 and self.launcher.stopped >= len(reported)

    def programs_own(self, end: int | None = None) -> list[int]:
        """The positions of the lines that no launcher wrote."""
        positions = range(len(self.lines) if end is None else end)
        return [each for each in positions if each not in self._launchers_own and self.lines[each].text]

    @cached_property
    def _ordinary(self) -> OrdinaryLines:
        """They are sought only as far back as can matter."""
        first_error = self._errors[0][1].position if self._errors else len(self.lines)
        start = max(self.launcher.start, min([first_error, *self.launcher.positions]) - _LINES_LOOKED_BACK)
        return OrdinaryLines(self.lines, start, self._reported)

    @cached_property
    def _handled_by_all(self) -> set[str]:
        """The errors that several ranks wrote at once, and after which as many said that they carry on."""
        copies = defaultdict[str, list[int]](list)
        for _, error in self._errors:
            copies[error.text].append(error.position)
        return {
            text
            for text, positions in copies.items()
            if 1 < len(positions) <= self._ordinary.count_carrying_on(positions[0])
        }

    def _after_handled_errors(self) -> list[int]:
        """What follows an error at once is taken for the rest of its message, but may be the program's."""
        handled = (report for report, error in self._errors if error.text in self._handled_by_all)
        return [each for report in handled for each in report.positions if each > report.error_position]

    def _error_of(self, report: ErrorReport) -> FinalError:
        text, meaning = headline(report)
        line = self.lines[report.error_position]
        stop = self.launcher.first_stop
        if meaning is Meaning.OWN_ERROR and stop is not None and report.positions[0] > stop:
            meaning = Meaning.DOUBTFUL
        is_confirmed = line.marked_by_pytorch and (report.is_traceback or meaning is not Meaning.OWN_ERROR)
        return FinalError(
            text,
            meaning,
            report.error_position,
            report.positions,
            line.rank,
            is_confirmed=is_confirmed,
            looks_uncaught=report.reaches_top or not report.is_traceback,
            wrapped=[message[0] for message in report.messages[:-1]] if report.has_direct_cause else (),
            origin=origin(report, text) if meaning in (Meaning.OWN_ERROR, Meaning.DOUBTFUL) else "",
        )

    def _error_behind(self, ended: RankExit) -> FinalError:
        """What made a launcher's process end, given that PyTorch marked no traceback as its."""
        noticed_at = self.lines[ended.position].time
        errors = [
            error
            for report, error in self._errors
            if not error.is_confirmed
            and not _is_launchers(error)
            and error.text not in self._handled_by_all
            and (error.rank is None or ended.rank is None or error.rank == ended.rank)
            and self._ended_a_process(report, ended.code, noticed_at, among_others=True)
        ]
        uncaught = [error for error in errors if error.looks_uncaught]
        uncaught.sort(key=lambda error: is_tangled(error.text))
        error = _first_own(uncaught) or _first_own(errors[::-1]) or next(iter(errors), None)
        if ended.code < 0 and ended.code != -SIGABRT and error and error.meaning is not Meaning.OWN_ERROR:
            # That is what its neighbours wrote when it died.
            error = None
        if error is None and (ended.code > 0 or ended.code == -SIGABRT):
            error = self._last_words(self._complaint_before(ended))
        if error is None:
            meaning = Meaning.DOUBTFUL if ended.code == -SIGTERM else Meaning.OWN_ERROR
            error = FinalError(str(ended), meaning, ended.position)
        signal = -ended.code if ended.code < 0 else None
        rank = error.rank if ended.rank is None else ended.rank
        if len({each.meaning for each in errors}) > 1 and self._others_exited_like(ended):
            # Nothing tells which of those ranks wrote the error, and which the echo.
            rank = error.rank
        return error._replace(rank=rank, host=ended.host, is_confirmed=True, signal=signal)

    def _complaint_before(self, ended: RankExit) -> int | None:
        noticed_at = self.lines[ended.position].time
        ends = [ended.position]
        if ended.called_abort:
            # What a rank wrote may reach mpirun later than its request to abort, and the other ranks write
            # on until they are killed. So the search begins just after the request, and widens.
            after = range(ended.position, len(self.lines))
            late = (
                each for each in after if seconds_between(noticed_at, self.lines[each].time) > _OUTPUT_LAG
            )
            ends = [next(late, len(self.lines)), len(self.lines), ended.position]
        ordinary = self._ordinary.including(self._after_handled_errors())
        found = (ordinary.last_complaint(end, noticed_at, among_others=True, rank=ended.rank) for end in ends)
        return next((position for position in found if position is not None), None)

    def _others_exited_like(self, ended: RankExit) -> bool:
        return sum(each.code == ended.code for each in self.launcher.exits) > 1

    def _error_of_one_process(self, code: int | None, ended_at: datetime | None) -> FinalError | None:
        standing = [
            (report, error)
            for report, error in self._errors
            if not _is_launchers(error) and self._ended_a_process(report, code, ended_at)
        ]
        # Only one exception can leave a process's outermost frame, and what follows it is clean-up.
        uncaught = [error for report, error in standing if report.reaches_top]
        error = next(reversed(uncaught or [error for _, error in standing]), None)
        if code is None or (code < 0 and (code != -SIGABRT or uncaught)):
            return error
        if self.launcher.complaint and error is None:
            position, text = self.launcher.complaint
            return FinalError(text, meaning_of(text), position, range(position, len(self.lines)))
        words = self._last_words(self._ordinary.last_complaint(len(self.lines), ended_at))
        if words and (error is None or self._is_long_after(error, words)):
            return words
        return error or next((error for _, error in reversed(self._errors) if _is_launchers(error)), None)

    def _is_long_after(self, error: FinalError, words: FinalError) -> bool:
        pause = seconds_between(self.lines[error.position].time, self.lines[words.position].time)
        if not error.looks_uncaught:
            return pause > 1
        # A script may add a complaint of its own to its program's, but seldom after other output.
        between = self._ordinary.count_between(error.position, words.position)
        return pause > (1 if between else SECONDS_TO_EXIT)

    def _ended_a_process(
        self, report: ErrorReport, code: int | None, ended_at: datetime | None, among_others: bool = False
    ) -> bool:
        if code == -SIGKILL:
            # It gives no time for last words, but a shell reports it.
            return "Killed" in report.messages[0][0] and report.error_position == len(self.lines) - 1
        is_recent = seconds_between(self.lines[report.positions[-1]].time, ended_at) < SECONDS_TO_EXIT
        before = self.lines[max(report.positions[0] - 1, 0)].text
        if among_others and is_recent and (code or 0) > 0:
            # Where PyTorch marks the uncaught exceptions, one without a mark has been caught.
            has_marks = any(error.is_confirmed for _, error in self._errors)
            was_caught = has_marks or not report.reaches_top or code != _UNCAUGHT_EXIT_CODE
            if was_caught and (says_it_carries_on(before) or self._ordinary.took_another_step(report)):
                return False
            return not self._ordinary.went_on_among_others(report)
        if report.reaches_top and (code or 0) <= 0 and (abort := self._abort_for_peers()):
            # As it exits, JAX waits minutes for its peers, and then aborts.
            return self._ordinary.was_quiet_until(report, abort)
        if report.reaches_top and code in (_UNCAUGHT_EXIT_CODE, None):
            if self._ordinary.only_a_buffer_follows(report):
                return True
            if code is None and not says_it_carries_on(before) and self._hangs_since(report):
                return True
            return not self._ordinary.went_on(report, 0 if says_it_carries_on(before) else LINES_AT_EXIT)
        if report.reaches_top and (code or 0) < 0:
            # A process may crash as it exits.
            return is_recent and not self._ordinary.went_on(report, 0)
        if not report.is_traceback and among_others and code is not None and code < 0:
            return is_recent
        if report.is_traceback and (says_it_carries_on(before) or (code or 0) < 0):
            return False
        return is_recent and not self._ordinary.went_on(report, _LINES_AFTER_GIVING_UP)

    def _hangs_since(self, report: ErrorReport) -> bool:
        """A failed rank's peers report the step that they were at, and then wait for it."""
        last_written = self.lines[-1].time
        return (
            seconds_between(self.lines[report.error_position].time, last_written) < _OUTPUT_LAG
            and seconds_between(last_written, self._read_at) > SECONDS_TO_EXIT
            and not self._ordinary.took_another_step(report)
            and not self._ordinary.count_carrying_on(report.error_position)
        )

    def _abort_for_peers(self) -> ErrorReport | None:
        report, error = self._errors[-1]
        return None if report.is_traceback or error.meaning is Meaning.OWN_ERROR else report

    def _last_words(self, position: int | None) -> FinalError | None:
        if position is None:
            return None
        line = self.lines[position]
        return FinalError(line.text, meaning_of_last_words(line.text), position, rank=line.rank)


def _is_launchers(error: FinalError) -> bool:
    return error.text.partition(":")[0].endswith(_LAUNCHER_ERRORS) and not error.is_confirmed


def _first_own(errors: Sequence[FinalError]) -> FinalError | None:
    return next((error for error in errors if error.meaning is Meaning.OWN_ERROR), None)
