"""The console of `slipway run`, which also says how far each job is and how long it has left."""

from datetime import UTC, datetime
from time import monotonic
from typing import TextIO

from slipway.cli.console import Console
from slipway.curves.reader import LogReader

# The name in front of the row, which is no pod's: those end in a number.
_ROW = "progress"
_REDRAW_SECONDS = 0.5
_NOTE_SECONDS = 60
_MAX_SOURCES = 8


class ProgressConsole(Console):
    """On a terminal, progress is a row below the lines. A pipe gets a note once a minute."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._readers: dict[str, LogReader] = {}
        self._leader = ""
        self._interval = _REDRAW_SECONDS if self._bar_area.is_terminal else _NOTE_SECONDS
        self._shown_at = monotonic()

    def line(self, source: str, text: str) -> None:
        super().line(source, text)
        self._read(source, text)

    def bars(self, source: str, rows: tuple[str, ...]) -> None:
        super().bars(source, rows)
        if rows:
            self._read(source, rows[0])

    def end_progress(self) -> None:
        self._bar_area.show(_ROW, ())

    def _read(self, source: str, text: str) -> None:
        if self._leader not in ("", source):
            return
        if source not in self._readers and len(self._readers) == _MAX_SOURCES:
            return
        if source not in self._readers:
            self._readers[source] = LogReader()
        reader = self._readers[source]
        reader.read_progress(text, datetime.now(UTC).isoformat())
        if monotonic() - self._shown_at < self._interval:
            return
        progress = reader.progress()
        # One replica speaks for the job, for as long as it counts.
        self._leader = source if progress else ""
        if progress:
            self._shown_at = monotonic()
        if not self._bar_area.is_terminal:
            if progress:
                self.note(f"{source} is at {progress}")
        elif progress and not progress.is_from_bar:
            self._bar_area.show(_ROW, (f"{source} is at {progress}",))
        else:
            self.end_progress()
