"""Prints the figures, and draws the times."""

import math
import statistics
from collections.abc import Iterator
from html import escape

from bench.operators.contenders import SLIPWAY
from bench.operators.rows import ROWS
from bench.operators.trials import Figures, medians

# By row and contender: the figures of each round.
Results = dict[str, dict[str, list[Figures]]]

_CHARTED = ("big", "many", "big-shared", "half-shared", "many-shared")
_LEFT = 130
_BARS = 430
_RIGHT = 60
_LINE = 18


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _spread(values: list[float]) -> str:
    middle = _number(statistics.median(values))
    return f"{middle} ({_number(min(values))} to {_number(max(values))})" if values[1:] else middle


def lines(results: Results) -> Iterator[str]:
    for name, contenders in results.items():
        yield f"\n{name}: {ROWS[name].title}"
        for contender, rounds in contenders.items():
            noun = "rounds" if len(rounds) > 1 else "round"
            yield f"  {contender}, {len(rounds)} {noun}"
            yield from (
                f"    {figure:32}{_spread([each[figure] for each in rounds])}" for figure in rounds[0]
            )
        middles = {contender: medians(rounds) for contender, rounds in contenders.items()}
        yield from (f"  {goal.verdict(middles)}" for goal in ROWS[name].goals)


def chart(results: Results) -> str:
    """Each group has a linear scale of its own. A bar that would dwarf the others is cut short."""
    shapes = []
    y = 2 * _LINE
    for name in (each for each in _CHARTED if each in results):
        times = {who: medians(rounds)["seconds"] for who, rounds in results[name].items()}
        longest = min(max(times.values()), 5 * times.get(SLIPWAY, math.inf))
        shapes.append(f'<text x="12" y="{y + 12}" font-weight="bold">{escape(ROWS[name].title)}</text>')
        for who, seconds in sorted(times.items(), key=lambda each: each[1]):
            y += _LINE
            end = _LEFT + _BARS * min(seconds / longest, 1)
            colour = "#0b6bcb" if who == SLIPWAY else "#9aa4af"
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y + 11}" text-anchor="end">{escape(who)}</text>',
                f'<rect x="{_LEFT}" y="{y}" width="{end - _LEFT:.0f}" height="14" fill="{colour}"/>',
                f'<text x="{end + 6:.0f}" y="{y + 11}">{seconds:.1f} s</text>',
            ]
            if seconds > longest:
                shapes.append(f'<path d="M{end - 30:.0f} {y + 15}l8 -16h6l-8 16z" fill="#fff"/>')
        y += _LINE + 10
    width = _LEFT + _BARS + _RIGHT
    title = "Seconds until all pods and Services exist"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y}" viewBox="0 0 {width} {y}"'
            ' font-family="sans-serif" font-size="12" fill="#1f2328" role="img">',
            f"<title>{title}</title>",
            f'<rect width="{width}" height="{y}" fill="#fff"/>',
            f'<text x="12" y="20" font-size="14">{title}. Shorter is better.</text>',
            *shapes,
            "</svg>\n",
        ]
    )
