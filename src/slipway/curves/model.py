"""What is read from a job's logs: its curves, and how far it has come."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from slipway.kube.durations import duration

_LARGEST_DRAWN = 1e30


class Axis(StrEnum):
    """What a curve's values are placed by."""

    STEP = "step"
    EPOCH = "epoch"
    # The lines name neither, so the values are numbered from 1.
    POINT = "point"


class Stretch(NamedTuple):
    """The part of a curve that was printed between two restarts. All its values are finite."""

    attempt: int
    positions: Sequence[float]
    values: Sequence[float]


class Curve(NamedTuple):
    """One metric of one job, as one replica printed it."""

    name: str
    replica: str
    axis: Axis
    stretches: Sequence[Stretch]
    # How many values were printed. The stretches may hold fewer.
    size: int
    # It may be NaN or infinite.
    last: float


class Progress(NamedTuple):
    """How far a job has come, as its output tells."""

    # As in "step 40/100".
    text: str
    fraction: float
    seconds_left: float | None = None
    # Empty for the whole job. Otherwise what the fraction and the time are of, as in "this epoch".
    scope: str = ""
    # The program's own bar shows as much.
    is_from_bar: bool = False

    def __str__(self) -> str:
        of_scope = f" of {self.scope}" if self.scope else ""
        sentence = f"{self.text} ({int(self.fraction * 100)}%{of_scope})"
        if self.seconds_left is None:
            return sentence
        return f"{sentence}, about {duration(self.seconds_left)} left{' in it' if self.scope else ''}"


class JobCurves(NamedTuple):
    """All that a job's logs have told so far."""

    # The most important first.
    curves: Sequence[Curve] = ()
    progress: Progress | None = None
    # What is missing from the curves, and why.
    notes: Sequence[str] = ()
    # These are from a sample of a long log, which is still being read.
    is_preview: bool = False
    # The job has ended and its logs have gone, so its status knows the last values better.
    has_lost_logs: bool = False


def drawable(value: float) -> float:
    """Bring a value into the range in which no arithmetic of a chart overflows."""
    return min(max(value, -_LARGEST_DRAWN), _LARGEST_DRAWN)


def format_position(position: float) -> str:
    return f"{round(position, 3):.12g}"


def format_value(value: float) -> str:
    """Write a value for people, with four significant digits or as a whole number."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
