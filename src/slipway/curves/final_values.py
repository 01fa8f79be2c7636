"""The last value of each metric, in the form that a finished job's status keeps."""

from collections.abc import Iterable, Mapping

from slipway.curves.collector import CurveCollector
from slipway.curves.model import format_value
from slipway.curves.names import LONGEST_NAME, NameKind, importance, is_held_out, kind_of_name
from slipway.curves.reader import is_surely_measured

MAX_FINAL_VALUES = 12


def final_values(logs: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Values are text, since JSON has no NaN.

    More people can read a status than a log. So a number that never changed is kept only if it is a loss or
    a score: any other might be a credential.
    """
    collector = CurveCollector()
    for source, lines in logs.items():
        reader = collector.reader(source)
        for line in lines:
            reader.read(line)
    measured = [series for _, series in collector.series() if is_surely_measured(series)]
    return {series.name: f"{series.last:.6g}" for series in measured[:MAX_FINAL_VALUES]}


def kept_values(stored: Mapping[str, str]) -> dict[str, float]:
    """Read what a status keeps, the most important first. Whatever is no number is left out."""
    values = {}
    for name in sorted(stored, key=importance):
        try:
            values[name] = float(stored[name])
        except ValueError:
            continue
    return values


def brief_values(values: Mapping[str, float]) -> list[str]:
    """For a list: the first of `values` and, by preference, a score or else a held-out loss."""

    def rank(name: str) -> tuple[bool, bool]:
        return kind_of_name(name) is not NameKind.SCORE, not is_held_out(name)

    names = list(values)
    names[1:] = sorted(names[1:], key=rank)[:1]
    return [f"{name[:LONGEST_NAME]}={format_value(values[name])}" for name in names]
