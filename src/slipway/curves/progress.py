"""Follows a log's counts of steps and epochs, and its bars, to tell how far a job is and how long is left."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from slipway.curves.layouts import Bar, Counter, LineLayout
from slipway.curves.model import Progress

# The pace is taken from this many seconds in which the count moved.
_SAMPLES = 120
_SHORTEST_SPAN_SECONDS = 2
_LONGEST_ESTIMATE_SECONDS = 10 * 365 * 86400
_LONGEST_TITLE = 40
_LARGEST_COUNT = 1e15
# The length of a timestamp up to its whole seconds.
_TO_THE_SECOND = 19


class Count(NamedTuple):
    """As in 5/100."""

    done: float
    total: float

    def __str__(self) -> str:
        return f"{self.done:.15g}/{self.total:.15g}"

    @property
    def fraction(self) -> float:
        return self.done / self.total


def count_in(numbers: Sequence[str], counter: Counter | None) -> Count | None:
    if counter is None or counter.total is None:
        return None
    done = float(numbers[counter.done])
    total = float(numbers[counter.total])
    return Count(done, total) if 0 <= done <= total and 0 < total < _LARGEST_COUNT else None


class ProgressTracker:
    """The progress of one run of one container. A count of epochs or steps is preferred to a bar."""

    def __init__(self) -> None:
        self._epochs: Count | None = None
        self._epochs_begin_at_zero = False
        # How much of the present epoch is done.
        self._part = 0.0
        self._steps: Count | None = None
        # Until their count is seen not to fit the epochs, the steps may be those of the whole job.
        self._steps_are_of_an_epoch = False
        # An epoch whose total is not printed.
        self._lone_epoch = ""
        self._bar: Progress | None = None
        self._samples = deque[tuple[str, float]](maxlen=_SAMPLES)

    def read(self, layout: LineLayout, numbers: Sequence[str], stamp: str) -> None:
        """`stamp` is the line's time in ISO 8601, or empty."""
        part = count_in(numbers, layout.part)
        steps = count_in(numbers, layout.step)
        if layout.epoch:
            self._read_epoch(layout, numbers)
        if layout.bar:
            self._bar = _bar_progress(layout.bar, numbers, has_epoch=bool(layout.epoch))
            # Any other bar may be that of a download or an evaluation.
            if part and (layout.epoch or layout.fields):
                self._part = part.fraction
        elif part and not self._epochs and self._lone_epoch:
            self._steps = part
            self._steps_are_of_an_epoch = True
        elif part:
            self._part = part.fraction
        if steps:
            self._read_steps(steps)
        if stamp and (fraction := self._fraction()) is not None:
            self._sample(stamp, fraction)

    def forget_bar(self) -> None:
        self._bar = None

    def _read_epoch(self, layout: LineLayout, numbers: Sequence[str]) -> None:
        assert layout.epoch
        self._epochs = count_in(numbers, layout.epoch)
        self._lone_epoch = "" if self._epochs else numbers[layout.epoch.done][:12]
        if self._epochs and not self._epochs.done:
            self._epochs_begin_at_zero = True
        # A heading opens an epoch, and a line of values closes it.
        self._part = 1.0 if layout.fields and not (layout.step or layout.bar) else 0.0

    def _read_steps(self, steps: Count) -> None:
        if self._epochs:
            self._part = steps.fraction
            epochs_done = steps.fraction * self._epochs.total - self._whole_epochs()
            if not -0.01 <= epochs_done <= 1.01:
                self._steps_are_of_an_epoch = True
        elif self._lone_epoch and self._steps and steps.done < self._steps.done:
            self._steps_are_of_an_epoch = True
        self._steps = steps

    def _whole_epochs(self) -> float:
        assert self._epochs
        return self._epochs.done if self._epochs_begin_at_zero else self._epochs.done - 1

    def _fraction(self) -> float | None:
        if self._epochs is None:
            return self._steps.fraction if self._steps else None
        if self._steps and self._whole_epochs() > 0 and not self._steps_are_of_an_epoch:
            return self._steps.fraction
        return min(max(self._whole_epochs() + self._part, 0) / self._epochs.total, 1)

    def _sample(self, stamp: str, fraction: float) -> None:
        samples = self._samples
        if samples and fraction < samples[-1][1]:
            samples.clear()
        if samples and fraction == samples[-1][1]:
            return
        if samples and stamp[:_TO_THE_SECOND] == samples[-1][0][:_TO_THE_SECOND]:
            samples.pop()
        samples.append((stamp, fraction))

    def _seconds_left(self) -> float | None:
        if len(self._samples) < 2:
            return None
        first_stamp, first = self._samples[0]
        last_stamp, last = self._samples[-1]
        try:
            span = (datetime.fromisoformat(last_stamp) - datetime.fromisoformat(first_stamp)).total_seconds()
        except (ValueError, TypeError):
            return None
        if span < _SHORTEST_SPAN_SECONDS:
            return None
        seconds = (1 - last) * span / (last - first)
        return seconds if seconds < _LONGEST_ESTIMATE_SECONDS else None

    def progress(self) -> Progress | None:
        """None if nothing is being counted, or if the count is complete: the program may do anything next."""
        fraction = self._fraction()
        if fraction is None or fraction >= 1:
            return self._bar
        if self._epochs:
            return Progress(f"epoch {self._epochs}", fraction, self._seconds_left())
        if self._steps_are_of_an_epoch:
            text = f"epoch {self._lone_epoch}, {self._steps}"
            return Progress(text, fraction, self._seconds_left(), scope="this epoch")
        return Progress(f"step {self._steps}", fraction, self._seconds_left())


def _bar_progress(bar: Bar, numbers: Sequence[str], *, has_epoch: bool) -> Progress | None:
    # tqdm may shorten its counts, as in 900k/1.2M, so the percentage is what can be relied on.
    if bar.counter is None:
        return None
    percent = float(numbers[bar.counter.done - 1])
    if not 0 <= percent < 100:
        return None
    count = count_in(numbers, bar.counter)
    is_exact = count is not None and abs(count.fraction * 100 - percent) <= 1
    title = bar.title
    for number in numbers[: title.count("#")]:
        title = title.replace("#", number, 1)
    text = title[:_LONGEST_TITLE] or "step"
    if is_exact:
        text += f", {count}" if has_epoch else f" {count}"
    seconds = sum(float(numbers[place]) * 60**power for power, place in enumerate(reversed(bar.time_left)))
    return Progress(
        text,
        count.fraction if count and is_exact else percent / 100,
        seconds if bar.time_left and 0 <= seconds < _LONGEST_ESTIMATE_SECONDS else None,
        scope="this epoch" if has_epoch else "",
        is_from_bar=True,
    )
