"""Log lines on their way to a browser. However fast they come, memory and the browser's work are bounded."""

import re
from collections import deque

from slipway.kube.objects import Json

# How far back a view begins, and the most that one batch brings.
TAIL = 1_000
LONGEST_LINE = 2_000
_BATCH_CHARACTERS = 200_000
_BACKLOG = 3 * TAIL
_GAP = "Lines came too fast to show, and some are left out here. Download has them."
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 1]}…"


def plain(text: str) -> str:
    return shortened(_TERMINAL_CODES.sub("", text))


class Feed:
    def __init__(self) -> None:
        # A note has no source.
        self._lines: deque[tuple[str, str]] = deque(maxlen=_BACKLOG)
        self._overrun = False
        # Set once what the log already held is here.
        self.begun = False

    def line(self, source: str, text: str) -> None:
        self._overrun |= len(self._lines) == _BACKLOG
        self._lines.append((source, shortened(text)))

    def note(self, text: str) -> None:
        self.line("", text)

    def note_gap(self) -> None:
        self.note(_GAP)

    def take(self) -> Json:
        lines = [("", _GAP)] * self._overrun
        room = _BATCH_CHARACTERS
        self._overrun = False
        while self._lines and len(lines) < TAIL and room > 0:
            source, text = self._lines.popleft()
            lines.append((source, plain(text)))
            room -= len(text)
        return {"lines": lines}
