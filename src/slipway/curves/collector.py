"""Joins what a job's replicas have printed into one set of curves."""

from collections.abc import Collection, Sequence

from slipway.curves.model import JobCurves, Progress
from slipway.curves.names import LONGEST_NAME, importance
from slipway.curves.reader import MAX_NAMES, LogReader
from slipway.curves.series import Series

_MAX_NOTES_ON_VALUES = 5


class CurveCollector:
    """Holds a reader for each log. Each metric comes from the log that has the most of it."""

    def __init__(self, max_points: int | None = None, only: Collection[str] = ()) -> None:
        self._max_points = max_points
        self._only = {name.strip().lower() for name in only}
        self._readers: dict[tuple[str, bool], LogReader] = {}

    def reader(self, source: str, *, of_redraws: bool = False) -> LogReader:
        """`source` is POD or POD/CONTAINER. Where its bars' redraws are kept apart, so is their reader."""
        if (key := (source, of_redraws)) not in self._readers:
            self._readers[key] = LogReader(self._max_points, self._only)
        return self._readers[key]

    def _in_order(self) -> list[tuple[str, bool]]:
        # Leads, such as master, chief and launcher, sort before workers, and worker-2 before worker-10.
        return sorted(self._readers, key=lambda key: ("worker" in key[0], len(key[0]), key))

    def series(self) -> list[tuple[str, Series]]:
        """Return each metric with its source, the most important first."""
        chosen: dict[str, tuple[str, Series]] = {}
        for source, of_redraws in self._in_order():
            for series in self._readers[source, of_redraws].series():
                rival = chosen.get(series.name)
                if rival is None or _is_fuller(series, rival[1], same_source=source == rival[0]):
                    chosen[series.name] = (source, series)
        return [chosen[name] for name in sorted(chosen, key=importance)]

    def progress(self, attempt: int) -> Progress | None:
        readers = (self._readers[source, False] for source, of_redraws in self._in_order() if not of_redraws)
        found = (reader.progress() for reader in readers if reader.run[0] == attempt)
        return next(filter(None, found), None)

    def result(self, attempt: int | None, notes: Sequence[str] = ()) -> JobCurves:
        """`attempt` is the one that is running, if any."""
        series = self.series()
        notes = [*notes, *[note for _, each in series if (note := each.note())][:_MAX_NOTES_ON_VALUES]]
        if any(reader.has_left_out_names for reader in self._readers.values()):
            notes.append(
                f"only the first {MAX_NAMES} losses and scores, and {MAX_NAMES} other names, are read; "
                "`slipway metrics --metric NAME` reads any"
            )
        if any(reader.has_odd_names for reader in self._readers.values()):
            notes.append(
                f"names that hold markup or other signs, or over {LONGEST_NAME} characters, are left out"
            )
        progress = None if attempt is None else self.progress(attempt)
        return JobCurves([each.curve(source) for source, each in series], progress, notes)


def _is_fuller(series: Series, rival: Series, *, same_source: bool) -> bool:
    if same_source:
        return series.size > rival.size
    # Replicas that print alike are a line ahead of each other by turns, which must not count.
    return series.size > 1.5 * rival.size + 1
