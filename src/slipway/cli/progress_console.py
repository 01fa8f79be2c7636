"""The console of `slipway run`, which also says how far each job is and how long it has left."""

import asyncio
from datetime import UTC, datetime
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
        self._next_showing: asyncio.TimerHandle | None = None

    def line(self, source: str, text: str) -> None:
        super().line(source, text)
        self._read(source, text)

    def bars(self, source: str, rows: tuple[str, ...]) -> None:
        super().bars(source, rows)
        if rows:
            self._read(source, rows[0])
        elif source in self._readers:
            self._readers[source].forget_bar()

    def end_progress(self) -> None:
        if self._next_showing:
            self._next_showing.cancel()
        self._bar_area.show(_ROW, ())

    def _read(self, source: str, text: str) -> None:
        if source not in self._readers:
            if len(self._readers) == _MAX_SOURCES:
                # Init containers come first, and count nothing.
                idle = next((name for name, each in self._readers.items() if not each.progress()), None)
                if idle is None:
                    return
                del self._readers[idle]
            self._readers[source] = LogReader()
        self._readers[source].read_progress(text, datetime.now(UTC).isoformat())
        if self._next_showing is None:
            seconds = _REDRAW_SECONDS if self._bar_area.is_terminal else _NOTE_SECONDS
            self._next_showing = asyncio.get_running_loop().call_later(seconds, self._show)

    def _show(self) -> None:
        """The first replica that counts speaks for the job."""
        self._next_showing = None
        found = ((source, reader.progress()) for source, reader in self._readers.items())
        source, progress = next((each for each in found if each[1]), ("", None))
        if progress and not self._bar_area.is_terminal:
            self.note(f"{source} is at {progress}")
        elif progress and not progress.is_from_bar:
            self._bar_area.show(_ROW, (f"{source} is at {progress}",))
        else:
            self._bar_area.show(_ROW, ())
