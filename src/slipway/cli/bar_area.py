"""The bottom rows of the terminal, where the replicas' progress bars move."""

import asyncio
import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TextIO

_REDRAW_SECONDS = 0.05
_LONGEST_ROW = 2_000
_USUAL_HEIGHT = 24
_ERASE_BELOW = "\r\x1b[J"
_ERASE_ROW = "\x1b[2K"
# A row that wrapped would take two rows, and the cursor would not find its way back.
_WRAPPING_OFF = "\x1b[?7l"
_WRAPPING_ON = "\x1b[?7h"


class BarArea:
    """Draws bars below the cursor, and leaves the cursor above them. It draws nothing but on a terminal."""

    def __init__(self, stream: TextIO, label: Callable[[str, str], str]) -> None:
        """`label` makes a source's row fit to print."""
        self._stream = stream
        self._label = label
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._bars: dict[str, tuple[str, ...]] = {}
        self._next_draw: asyncio.TimerHandle | None = None

    def show(self, source: str, rows: tuple[str, ...]) -> None:
        if not self.is_terminal:
            return
        if rows:
            self._bars[source] = rows
            self._draw_soon()
        elif self._bars.pop(source, None):
            self.erase()

    def erase(self) -> None:
        """Make way for a line. The bars come back below it in a moment."""
        if self in _drawn:
            _drawn.remove(self)
            self._write(_ERASE_BELOW)
            self._draw_soon()

    def _draw_soon(self) -> None:
        # As the program exits there is no event loop, and no need to draw again.
        with suppress(RuntimeError):
            if self._next_draw is None:
                self._next_draw = asyncio.get_running_loop().call_later(_REDRAW_SECONDS, self._draw)

    def _draw(self) -> None:
        self._next_draw = None
        bars = ((source, row) for source, rows in sorted(self._bars.items()) for row in rows)
        rows = [self._label(source, row[:_LONGEST_ROW]) for source, row in islice(bars, self._room())]
        if hidden := sum(map(len, self._bars.values())) - len(rows):
            rows.append(f"and {hidden} more")
        if rows:
            _drawn.add(self)
            drawing = "".join(f"\r{_ERASE_ROW}{row}\n" for row in rows)
            self._write(f"{_WRAPPING_OFF}{drawing}{_ERASE_BELOW}\x1b[{len(rows)}A{_WRAPPING_ON}")

    def _room(self) -> int:
        """Half of the terminal is left for lines."""
        with suppress(OSError):
            return (os.get_terminal_size(self._stream.fileno()).lines or _USUAL_HEIGHT) // 2
        return 0

    def _write(self, text: str) -> None:
        # The next line that is printed finds out that the terminal has gone.
        with suppress(OSError):
            self._stream.write(text)
            self._stream.flush()


# The areas that are on the terminal now. Notes go to the same terminal through another stream.
_drawn: set[BarArea] = set()


@atexit.register
def erase_bars() -> None:
    for area in list(_drawn):
        area.erase()
