"""Reads one replica's lines, one at a time, into series and progress."""

import math
import re
from collections.abc import Collection, Iterator, Sequence

from slipway.curves.layouts import NUMBER, LineLayout, layout_of
from slipway.curves.model import Axis, Progress
from slipway.curves.names import NameKind, is_a_setting, kind_of_name
from slipway.curves.pairs import phase_of
from slipway.curves.progress import ProgressTracker, count_in
from slipway.curves.series import Series
from slipway.curves.tables import TableReader
from slipway.kube.escapes import ESCAPE_SEQUENCE

LONGEST_LINE = 4000
# As many again are read of losses and scores, so that a flood of other names cannot crowd those out.
MAX_NAMES = 50
_MAX_SHAPES = 256
# tqdm ends each redraw of a bar within another by going back up.
_CURSOR_UP = "\x1b[A"
# A line of its own, as in "Test Error:".
_EVALUATION_HEADING = re.compile(r"(?i)\W*+(?:test|val|validation|eval|evaluation)\b[a-z ]{0,12}:\s*+")
# Boosting libraries follow this by an earlier round's line.
_BEFORE_A_REPEAT = ("best iteration is:", "Best iteration:")


class LogReader:
    """Takes the lines of one container, through all its restarts. A bar's redraws count as lines."""

    def __init__(self, max_points: int | None = None, only: Collection[str] = ()) -> None:
        """`only` names the metrics to keep, if not all are wanted."""
        self.has_left_out_names = False
        self.has_odd_names = False
        self._max_points = max_points
        self._only = only
        self._series: dict[str, Series] = {}
        self._names_of_scores = 0
        self._layouts: dict[tuple[str, ...], LineLayout | None] = {}
        self.run = (0, 0)
        # 0 or 1, once a line has told how far into its epoch it is.
        self._first_epoch: int | None = None
        self._begin()

    def begin_run(self, attempt: int, restarts: int = 0) -> None:
        """The lines that follow are of this attempt, after so many restarts of the container within it."""
        if (attempt, restarts) != self.run:
            self.run = (attempt, restarts)
            self._begin()
            for series in self._series.values():
                # Another process may be the one that prints now.
                series.rank = ""

    def _begin(self) -> None:
        self._tracker = ProgressTracker()
        self._axis = Axis.POINT
        self._positions = dict.fromkeys(Axis, 0.0)
        self._phase = ""
        # The latest that a line has named.
        self._epoch: float | None = None
        self._table = TableReader()
        self._expects_repeat = False
        # By counter: its last count, the epoch of that, and the steps of its earlier rounds.
        self._rounds: dict[str, tuple[float, float, float]] = {}

    def read(self, text: str, stamp: str = "") -> None:
        """`stamp` is the line's time in ISO 8601, if it is known."""
        if self._expects_repeat:
            self._expects_repeat = False
        elif parsed := self._parse(text):
            layout, numbers = parsed
            if layout.has_total and not text.endswith(_CURSOR_UP):
                self._tracker.read(layout, numbers, stamp)
            if not layout.is_keras or _is_full(layout, numbers):
                self._read_values(layout, numbers)
        elif text.isspace():
            # A bar wipes itself with spaces.
            self.forget_bar()
        elif text.rstrip().endswith(_BEFORE_A_REPEAT):
            self._expects_repeat = True
        elif _EVALUATION_HEADING.fullmatch(text):
            self._phase = phase_of(text.lower())

    def forget_bar(self) -> None:
        """No bar is drawn any more, so the last one that was says nothing of progress."""
        self._tracker.forget_bar()

    def read_progress(self, text: str, stamp: str = "") -> None:
        """Take only the progress from a bar that is still being drawn, or a line that may be unfinished."""
        if (parsed := self._parse(text)) and not text.endswith(_CURSOR_UP):
            layout, numbers = parsed
            if layout.has_total:
                self._tracker.read(layout, numbers, stamp)

    def _parse(self, text: str) -> tuple[LineLayout, list[str]] | None:
        if "\x1b" in text:
            text = ESCAPE_SEQUENCE.sub("", text[: 2 * LONGEST_LINE])
        if len(text) > LONGEST_LINE:
            # The cut may fall within a number.
            text = text[:LONGEST_LINE].rpartition(" ")[0]
        parsed = self._split(text)
        if not (parsed and parsed[0].fields) and (row := self._table.as_pairs(text)):
            return self._split(row)
        return parsed

    def _split(self, text: str) -> tuple[LineLayout, list[str]] | None:
        pieces = NUMBER.split(text)
        if len(pieces) == 1 or (layout := self._layout(tuple(pieces[::2]))) is None:
            return None
        numbers = pieces[1::2]
        if "," in text:
            numbers = [number.replace(",", "") for number in numbers]
        return layout, numbers

    def _layout(self, texts: tuple[str, ...]) -> LineLayout | None:
        if texts not in self._layouts:
            if len(self._layouts) >= _MAX_SHAPES:
                self._layouts.clear()
            self._layouts[texts] = layout_of(texts)
        return self._layouts[texts]

    def _read_values(self, layout: LineLayout, numbers: Sequence[str]) -> None:
        has_counter = self._move(layout, numbers)
        self.has_odd_names |= layout.has_odd_name
        rank = numbers[layout.rank.done] if layout.rank else layout.rank_tag
        for name, place, needs_fraction, is_interim in layout.fields:
            if needs_fraction and numbers[place].lstrip("+-").isdecimal():
                continue
            series = self._series.get(name) or self._new_series(name, layout, has_counter)
            if series and (prefix := self._summary_of(series, layout, has_counter)):
                name = f"{prefix}_{name}"
                series = self._series.get(name) or self._new_series(name, layout, has_counter)
            if series is None or (rank and series.rank not in ("", rank)):
                continue
            series.rank = series.rank or rank
            value = float(numbers[place])
            # A bar repeats each value until it has a new one.
            if not (layout.bar and series.size and repr(value) == repr(series.last)):
                position = series.size + 1 if series.axis is Axis.POINT else self._positions[series.axis]
                series.add(value, position, self.run, is_interim=is_interim)
        if has_counter or layout.phase:
            self._phase = layout.phase

    def _summary_of(self, series: Series, layout: LineLayout, has_counter: bool) -> str:
        """Say what a line sums up, if it does so under a name that the lines of single steps use."""
        if series.has_counter and not has_counter and self._phase and not layout.phase:
            return self._phase
        if self._epoch is None or layout.part or layout.bar or layout.phase:
            return ""
        is_coarser = series.has_part or (series.has_step and not layout.step)
        return "epoch" if is_coarser and kind_of_name(series.name) <= NameKind.SCORE else ""

    def _move_within_epoch(self, layout: LineLayout, numbers: Sequence[str]) -> bool:
        """False if the line names no epoch, nor a part of the present one."""
        part = count_in(numbers, layout.part) if layout.part else None
        if layout.epoch and math.isfinite(epoch := float(numbers[layout.epoch.done])):
            if part and layout.phase and epoch == self._epoch:
                # An evaluation counts its own batches, while training stands still.
                return True
        elif part and self._epoch is not None and not (layout.phase or layout.bar or layout.is_keras):
            epoch = self._epoch
        else:
            return False
        self._epoch = epoch
        if part:
            if self._first_epoch is None:
                has_total = layout.epoch and layout.epoch.total is not None
                self._first_epoch = 1 if epoch == 1 or (epoch and has_total) else 0
            # Halfway through the first epoch is 0.5, whatever the program calls that epoch.
            epoch += part.fraction - self._first_epoch
        self._positions[Axis.EPOCH] = epoch
        self._axis = Axis.EPOCH
        return True

    def _move(self, layout: LineLayout, numbers: Sequence[str]) -> bool:
        """Take the step and the epoch that the line names. False if it names neither."""
        has_epoch = self._move_within_epoch(layout, numbers)
        counter = layout.step
        if layout.bar and layout.fields and not (has_epoch or counter):
            counter = layout.bar.counter
            if counter is None:
                self._axis = Axis.POINT
        if counter is None or not math.isfinite(step := float(numbers[counter.done])):
            return has_epoch
        name = f"{layout.phase} bar" if layout.bar else layout.phase
        epoch = self._epoch or 0.0
        last_step, last_epoch, earlier = self._rounds.get(name, (step, epoch, 0.0))
        if step < last_step and (layout.bar or epoch > last_epoch):
            # The count starts again in each epoch.
            count = count_in(numbers, counter)
            earlier += count.total if count else last_step
        self._rounds[name] = (step, epoch, earlier)
        self._positions[Axis.STEP] = earlier + step
        self._axis = Axis.STEP
        return True

    def _new_series(self, name: str, layout: LineLayout, has_counter: bool) -> Series | None:
        if self._only and name not in self._only:
            return None
        is_a_score = kind_of_name(name) <= NameKind.SCORE
        others = len(self._series) - self._names_of_scores
        if (self._names_of_scores if is_a_score else others) >= MAX_NAMES:
            self.has_left_out_names = True
            return None
        if is_a_score:
            self._names_of_scores += 1
        series = self._series[name] = Series(name, self._axis, self._max_points)
        series.has_counter = has_counter
        series.has_step = bool(layout.step)
        series.has_part = bool(layout.part) and not layout.is_keras
        return series

    def series(self) -> Iterator[Series]:
        """Leave out what is more likely a setting: a number that never changes, outside any step."""
        for series in self._series.values():
            is_of_a_step = series.has_counter and not is_a_setting(series.name)
            if self._only or is_of_a_step or is_surely_measured(series):
                yield series

    def progress(self) -> Progress | None:
        return self._tracker.progress()


def is_surely_measured(series: Series) -> bool:
    return kind_of_name(series.name) <= NameKind.SCORE or series.varies


def _is_full(layout: LineLayout, numbers: Sequence[str]) -> bool:
    part = count_in(numbers, layout.part)
    return part is not None and part.done == part.total
