"""Draws curves in a terminal, with braille dots."""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise

import plotille

from slipway.backends.comparison import Chart, restarts_of
from slipway.cli.console import DIM, paint, printable
from slipway.curves.model import drawable, format_position, format_value

_HEIGHT = 9
_LABEL_WIDTH = 10
_MAX_RESTARTS_NAMED = 4
_COLOURS = ("36", "33", "35", "32", "34", "31", "96", "93")
# Where there is no colour, these tell the curves apart.
_MARKERS = "*+ox#@%="
_BLANK = "\N{BRAILLE PATTERN BLANK}"


def chart_lines(chart: Chart, labels: Sequence[str], width: int) -> Iterator[str]:
    """`labels` are those of all the jobs that are compared."""
    stretches = [stretch for curve in chart.curves.values() for stretch in curve.stretches]
    left = min(min(stretch.positions) for stretch in stretches)
    right = max(max(stretch.positions) for stretch in stretches)
    low = min(min(stretch.values) for stretch in stretches)
    high = max(max(stretch.values) for stretch in stretches)
    columns = max(width - _LABEL_WIDTH - 3, 20)
    cells = [[" "] * columns for _ in range(_HEIGHT)]
    for place, curve in chart.curves.items():
        for position, _ in restarts_of(curve):
            column = round(_share(position, left, right) * (2 * columns - 1)) // 2
            for row in cells:
                row[column] = row[column].strip() or paint("┊", DIM, sys.stdout)
        canvas = plotille.Canvas(columns, _HEIGHT, xmax=2 * columns, ymax=4 * _HEIGHT)
        for stretch in curve.stretches:
            dots = [
                (
                    _share(position, left, right) * (2 * columns - 1),
                    _share(value, low, high) * (4 * _HEIGHT - 1),
                )
                for position, value in zip(stretch.positions, stretch.values, strict=True)
            ]
            for start, end in pairwise([dots[0], *dots]):
                canvas.line(*start, *end)
        for row, drawn in zip(cells, canvas.plot().splitlines(), strict=True):
            for column, character in enumerate(drawn):
                if character != _BLANK:
                    row[column] = _ink(character, place, len(labels))
    yield paint(chart.name, "1", sys.stdout)
    ticks = {0: high, _HEIGHT // 2: low / 2 + high / 2, _HEIGHT - 1: low}
    for number, row in enumerate(cells):
        tick = f"{format_value(ticks[number])} ┤" if number in ticks else "│"
        yield f"{tick:>{_LABEL_WIDTH + 2}}{''.join(row).rstrip()}"
    yield f"{'└':>{_LABEL_WIDTH + 2}}{'─' * columns}"
    first = f"{chart.axis} {format_position(left)}"
    yield f"{'':{_LABEL_WIDTH + 2}}{first}{format_position(right):>{max(columns - len(first), 1)}}"
    yield from _legend(chart, labels)


def _share(value: float, low: float, high: float) -> float:
    span = drawable(high) - drawable(low)
    return (drawable(value) - drawable(low)) / span if span else 0.5


def _ink(character: str, place: int, count: int) -> str:
    painted = paint(character, _COLOURS[place], sys.stdout)
    return _MARKERS[place] if painted == character and count > 1 else painted


def _legend(chart: Chart, labels: Sequence[str]) -> Iterator[str]:
    for place, curve in chart.curves.items():
        restarts = [f"{what} at {chart.axis} {format_position(at)}" for at, what in restarts_of(curve)]
        if len(restarts) > _MAX_RESTARTS_NAMED:
            restarts[_MAX_RESTARTS_NAMED:] = [f"{len(restarts) - _MAX_RESTARTS_NAMED} more"]
        parts = []
        if len(labels) > 1:
            parts.append(f"{_ink('━', place, len(labels))} {printable(labels[place])}")
        if restarts:
            parts.append(f"┊ {', '.join(restarts)}")
        if parts:
            yield f"{'':{_LABEL_WIDTH + 2}}{'   '.join(parts)}"
