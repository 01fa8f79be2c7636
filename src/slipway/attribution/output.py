"""Which of the errors in one container's output ended it, and which the program got over."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from slipway.attribution.headlines import headline, is_tangled
from slipway.attribution.launchers import SIGABRT, SIGKILL, SIGTERM, RankExit, read_launcher
from slipway.attribution.lines import read_lines, seconds_between
from slipway.attribution.model import LogLine
from slipway.attribution.ordinary_lines import LINES_AT_EXIT, SECONDS_TO_EXIT, OrdinaryLines
from slipway.attribution.reports import ErrorReport, find_reports
from slipway.attribution.wording import Meaning, meaning_of, meaning_of_last_words, says_it_carries_on

_LINES_AFTER_GIVING_UP = 3
# A launcher's exceptions say only that a process of its own failed.
_LAUNCHER_ERRORS = ("ChildFailedError", "CalledProcessError")
_UNCAUGHT_EXIT_CODE = 1
_MAX_EXITS = 8
_LINES_LOOKED_BACK = 100


class FinalError(NamedTuple):
    """The error with which a process ended."""

    text: str
    meaning: Meaning
    # Of its own line, and of the lines to show with it.
    position: int
    positions: Sequence[int] = ()
    rank: int | None = None
    host: str = ""
    # PyTorch or a launcher confirms that the process did not get over it.
    is_confirmed: bool = False
    # It has the form of an exception that nothing caught.
    looks_uncaught: bool = False
    signal: int | None = None
    # The exceptions that led to it.
    wrapped: Sequence[str] = ()


class ContainerOutput:
    """The last lines of one container."""

    def __init__(self, log: Sequence[LogLine]) -> None:
        self.lines = read_lines(log)
        self.launcher = read_launcher(self.lines)
        reports = find_reports(self.lines, self.launcher.positions)
        self._errors = [
            (report, self._error_of(report))
            for report in reports
            if report.error_position >= self.launcher.start and not report.is_aside
        ]
        self._reported = self.launcher.positions.union(*(report.positions for report in reports))
        self._launchers_own = set(self.launcher.positions)
        for report, error in self._errors:
            if _is_launchers(error):
                self._launchers_own.update(report.positions)

    def final_error(self, code: int | None, ended_at: datetime | None) -> FinalError | None:
        """`code` is negative for a signal, and None if the container still runs."""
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
        )

    def _error_behind(self, ended: RankExit) -> FinalError:
        """What made a launcher's process end, given that PyTorch marked no traceback as its."""
        noticed_at = self.lines[ended.position].time
        errors = [
            error
            for report, error in self._errors
            if not error.is_confirmed
            and not _is_launchers(error)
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
            # What a rank wrote may reach mpirun later than its request to abort.
            end = len(self.lines) if ended.called_abort else ended.position
            position = self._ordinary.last_complaint(end, noticed_at, among_others=True, rank=ended.rank)
            error = self._last_words(position)
        if error is None:
            meaning = Meaning.DOUBTFUL if ended.code == -SIGTERM else Meaning.OWN_ERROR
            error = FinalError(str(ended), meaning, ended.position)
        signal = -ended.code if ended.code < 0 else None
        rank = error.rank if ended.rank is None else ended.rank
        return error._replace(rank=rank, host=ended.host, is_confirmed=True, signal=signal)

    def _error_of_one_process(self, code: int | None, ended_at: datetime | None) -> FinalError | None:
        standing = [
            (report, error)
            for report, error in self._errors
            if not _is_launchers(error) and self._ended_a_process(report, code, ended_at)
        ]
        # Only one exception can leave a process's outermost frame, and what follows it is clean-up.
        uncaught = [error for report, error in standing if report.reaches_top]
        error = next(reversed(uncaught or [error for _, error in standing]), None)
        if code is None:
            return error
        if code < 0 and code != -SIGABRT:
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
        if report.reaches_top and code in (_UNCAUGHT_EXIT_CODE, None):
            if self._ordinary.only_a_buffer_follows(report):
                return True
            return not self._ordinary.went_on(report, 0 if says_it_carries_on(before) else LINES_AT_EXIT)
        if report.reaches_top and (code or 0) < 0:
            # A process may crash as it exits. JAX first waits minutes for its peers, and then aborts.
            return not self._ordinary.went_on(report, 0) and (is_recent or self._ends_with_an_abort())
        if not report.is_traceback and among_others and code is not None and code < 0:
            return is_recent
        if report.is_traceback and (says_it_carries_on(before) or (code or 0) < 0):
            return False
        return is_recent and not self._ordinary.went_on(report, _LINES_AFTER_GIVING_UP)

    def _ends_with_an_abort(self) -> bool:
        report, error = self._errors[-1]
        return not report.is_traceback and error.meaning is not Meaning.OWN_ERROR

    def _last_words(self, position: int | None) -> FinalError | None:
        if position is None:
            return None
        line = self.lines[position]
        return FinalError(line.text, meaning_of_last_words(line.text), position, rank=line.rank)


def _is_launchers(error: FinalError) -> bool:
    return error.text.partition(":")[0].endswith(_LAUNCHER_ERRORS) and not error.is_confirmed


def _first_own(errors: Sequence[FinalError]) -> FinalError | None:
    return next((error for error in errors if error.meaning is Meaning.OWN_ERROR), None)
