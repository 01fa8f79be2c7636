"""Log lines on their way to a browser. However fast they come, memory and the browser's work are bounded."""

from collections import deque
from itertools import islice

from slipway.kube.escapes import ESCAPE_SEQUENCE
from slipway.kube.objects import Json

# How far back a view begins, and the most that one batch brings.
TAIL = 1_000
LONGEST_LINE = 2_000
_BATCH_CHARACTERS = 200_000
_MAX_BARS = 64
_BACKLOG = 3 * TAIL
_GAP = "Lines came too fast to show, and some are left out here. Download has them."


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 1]}…"


def plain(text: str) -> str:
    return shortened(ESCAPE_SEQUENCE.sub("", text))


class Feed:
    """The `LogViewer` of one open page. It queues lines until the page's stream takes the next batch."""

    max_lines = TAIL
    # Each holds a connection to a kubelet.
    max_logs = 32

    def __init__(self) -> None:
        # A note has no source.
        self._lines: deque[tuple[str, str]] = deque(maxlen=_BACKLOG)
        self._overrun = False
        self._bars: dict[str, tuple[str, ...]] = {}
        self._bars_sent: list[tuple[str, str]] = []
        # Set once what the log already held is here.
        self.begun = False

    def line(self, source: str, text: str) -> None:
        if len(self._lines) == _BACKLOG:
            self._overrun = True
        self._lines.append((source, shortened(text)))

    def bars(self, source: str, rows: tuple[str, ...]) -> None:
        if rows:
            self._bars[source] = tuple(map(shortened, rows))
        else:
            self._bars.pop(source, None)

    def note(self, text: str) -> None:
        self.line("", text)

    def shorten(self, text: str) -> str:
        return shortened(text)

    def note_earlier_lines(self, shown: int, *, of_each_log: bool) -> None:
        lines = "lines of each log" if of_each_log else "lines"
        self.note(f"Only the last {shown} {lines} are shown. Download has the rest.")

    def note_gap(self) -> None:
        self.note(_GAP)

    def note_other_logs(self) -> None:
        self.note(f"Only {self.max_logs} logs are merged. Choose a replica to see another.")

    def caught_up(self) -> None:
        self.begun = True

    def take(self) -> Json:
        """Remove the next batch of lines from the queue, and return it as a message for the page."""
        lines = [("", _GAP)] if self._overrun else []
        room = _BATCH_CHARACTERS
        self._overrun = False
        while self._lines and len(lines) < TAIL and room > 0:
            source, text = self._lines.popleft()
            lines.append((source, plain(text)))
            room -= len(text)
        rows = ((source, plain(row)) for source, rows in self._bars.items() for row in rows)
        bars = list(islice(rows, _MAX_BARS))
        if bars == self._bars_sent:
            return {"lines": lines}
        self._bars_sent = bars
        return {"lines": lines, "bars": bars}
