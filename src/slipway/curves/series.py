"""The values of one metric as they arrive, in bounded memory if that is asked for."""

import math
from array import array
from bisect import bisect_left
from itertools import pairwise

from slipway.curves.model import Axis, Curve, Stretch

# A count that starts again more often than this is no measure of training.
_MAX_RESTARTS = 30


class Series:
    """Collects one metric of one log."""

    def __init__(self, name: str, axis: Axis, max_points: int | None) -> None:
        """With `max_points`, about so many are kept: the lowest and the highest of each run of values."""
        self.name = name
        self.axis = axis
        self.size = 0
        self.last = math.nan
        # Its lines name their own step or epoch.
        self.has_counter = False
        # Its lines count within an epoch, by steps or by a part of it.
        self.has_step = False
        self.has_part = False
        # Of the process that it is read from, where several write to one log.
        self.rank = ""
        self.not_finite = 0
        self._first_not_finite = (0.0, 0)
        self._max_points = max_points
        self._thin_at = 2 * max_points if max_points else math.inf
        self._first_value = math.nan
        self._positions = array("d")
        self._values = array("d")
        # Which of the printed values each is, counted from 1.
        self._numbers = array("q")
        # For each stretch, the number of its first value, and its attempt.
        self._starts: list[tuple[int, int]] = []
        self._run: tuple[int, int] | None = None
        self._position = -math.inf
        self._position_before = -math.inf
        self._repeats = 0
        self._setbacks = 0
        self._is_interim = False

    @property
    def varies(self) -> bool:
        return self.size > 1 and any(value != self._first_value for value in self._values)

    def add(self, value: float, position: float, run: tuple[int, int], *, is_interim: bool = False) -> None:
        """`run` is the attempt, and the container's restarts within it.

        An interim value gives way to the next one at its position.
        """
        replaces = self._is_interim and (position, run) == (self._position, self._run)
        self._is_interim = is_interim and math.isfinite(value)
        self.last = value
        if replaces and math.isfinite(value):
            self._values[-1] = value
            return
        self.size += 1
        if position <= self._position or run != self._run:
            self._note_break(value, position, run)
        else:
            self._position_before = self._position
            self._position = position
        if not math.isfinite(value):
            if not self.not_finite:
                self._first_not_finite = (position, self.size)
            self.not_finite += 1
            return
        self._positions.append(position)
        self._values.append(value)
        self._numbers.append(self.size)
        if len(self._values) >= self._thin_at:
            self._thin()

    def _note_break(self, value: float, position: float, run: tuple[int, int]) -> None:
        if self._run is None:
            self._first_value = value
        if run != self._run:
            self._run = run
            self._starts.append((self.size, run[0]))
        elif position in (self._position, self._position_before):
            # One of the processes that share this log may lag by a step.
            self._repeats += 1
            return
        else:
            # The program has been started again from a checkpoint, by the kubelet or by its own launcher.
            self._setbacks += 1
            if self._setbacks <= _MAX_RESTARTS:
                self._starts.append((self.size, run[0]))
        self._position = position
        self._position_before = -math.inf

    def _thin(self) -> None:
        """Keep the ends of each stretch, and the extremes between, so that no spike is lost."""
        assert self._max_points
        width = math.ceil(2 * self.size / self._max_points)
        edges = {*range(1, self.size, width), self.size + 1}
        kept = {len(self._values) - 1}
        for number, _ in self._starts[-self._max_points // 8 :]:
            first = bisect_left(self._numbers, number)
            kept.update((max(first - 1, 0), min(first, len(self._values) - 1)))
        for start, end in pairwise(bisect_left(self._numbers, edge) for edge in sorted(edges)):
            if values := self._values[start:end]:
                kept.update((start + values.index(min(values)), start + values.index(max(values))))
        order = sorted(kept | {0})
        self._positions = array("d", map(self._positions.__getitem__, order))
        self._values = array("d", map(self._values.__getitem__, order))
        self._numbers = array("q", map(self._numbers.__getitem__, order))

    def _shown_axis(self) -> Axis:
        # Several processes may print one step. Many values in one epoch would only be drawn over each other.
        may_repeat = self.axis is Axis.STEP and self.has_counter and self._repeats + 1 < self.size
        if self._setbacks > _MAX_RESTARTS or (2 * self._repeats >= self.size and not may_repeat):
            return Axis.POINT
        return self.axis

    def curve(self, replica: str) -> Curve:
        axis = self._shown_axis()
        positions = array("d", self._numbers) if axis is Axis.POINT else self._positions
        starts = self._starts
        if self._setbacks > _MAX_RESTARTS:
            starts = [starts[0], *(start for before, start in pairwise(starts) if start[1] != before[1])]
        edges = [*(bisect_left(self._numbers, number) for number, _ in starts), len(self._values)]
        stretches = [
            Stretch(attempt, positions[start:end], self._values[start:end])
            for (_, attempt), (start, end) in zip(starts, pairwise(edges), strict=True)
            if start < end
        ]
        return Curve(self.name, replica, axis, stretches, self.size, self.last)

    def note(self) -> str:
        """Say which values no curve can show. Empty if there are none."""
        if not self.not_finite:
            return ""
        axis = self._shown_axis()
        position, number = self._first_not_finite
        where = f"{axis} {number if axis is Axis.POINT else position:.10g}"
        times = "once, at" if self.not_finite == 1 else f"{self.not_finite:,} times, first at"
        return f"{self.name} was NaN or infinite {times} {where}; such values are left out"
