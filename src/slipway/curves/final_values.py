"""The last value of each metric, in the form that a finished job's status keeps."""

from collections.abc import Iterable, Mapping

from slipway.curves.collector import CurveCollector
from slipway.curves.model import format_value
from slipway.curves.names import LONGEST_NAME, NameKind, importance, kind_of_name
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
    """For a list: the first loss and the first score or, failing either, the first two of `values`."""
    firsts: dict[NameKind, str] = {}
    for name in values:
        firsts.setdefault(kind_of_name(name), name)
    names = list(values)[:2]
    if NameKind.LOSS in firsts and NameKind.SCORE in firsts:
        names = [firsts[NameKind.LOSS], firsts[NameKind.SCORE]]
    return [f"{name[:LONGEST_NAME]}={format_value(values[name])}" for name in names]
