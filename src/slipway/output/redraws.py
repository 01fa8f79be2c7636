"""Every state of a progress bar, where a `Screen` keeps only the last. Some metrics are only there."""

import re

from slipway.output.screen import Screen, StampedLine

_BREAK = re.compile(r"[\r\n]")
_LONGEST_PIECE = 8000
# A tqdm bar that shows values at its end, as in `[00:03<00:10, 2.5it/s, loss=0.31]`, or in its title.
_BAR_WITH_VALUES = re.compile(r"\[[0-9:]++[^,\]]{0,20}+,[^,\]]{1,30}+,|[=:] ?[-0-9.]{3}.{0,200}?%\|")
_SHORTEST_INTERVAL_SECONDS = 0.05
# A bar is sampled more slowly as its run gets older, so that a week adds about as much as the first hours.
_INTERVAL_PER_SECOND_OF_AGE = 1 / 5000


class RedrawScreen(Screen):
    """A screen on which each redraw is a line of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._piece = StampedLine("", "")

    @property
    def open_rows(self) -> list[StampedLine]:
        return [self._piece] if self._piece.text else []

    def write(self, text: str, stamp: str = "") -> list[StampedLine]:
        *whole, rest = _BREAK.split(self._piece.text + text)
        self._piece = StampedLine(stamp, rest[:_LONGEST_PIECE])
        return [StampedLine(stamp, piece.rstrip("\b")) for piece in whole if piece]

    def close(self) -> list[StampedLine]:
        rows = self.open_rows
        self._piece = StampedLine("", "")
        return rows


class RedrawSampler:
    """Chooses which redraws of one container's bars are worth recording."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._next_at = 0.0
        self._last: tuple[str, ...] = ()
        self._skipped: tuple[str, ...] = ()

    def sample(self, rows: tuple[str, ...], now: float) -> list[str]:
        """`now` is in seconds. When bars end, their last state is returned whatever the time."""
        with_values = tuple(row for row in rows if _BAR_WITH_VALUES.search(row))
        if with_values and now < self._next_at:
            self._skipped = with_values
            return []
        chosen = with_values or self._skipped
        self._skipped = ()
        if not chosen:
            return []
        if self._began is None:
            self._began = now
        interval = (now - self._began) * _INTERVAL_PER_SECOND_OF_AGE
        self._next_at = now + max(interval, _SHORTEST_INTERVAL_SECONDS)
        new = [row for row in chosen if row not in self._last]
        self._last = chosen
        return new
