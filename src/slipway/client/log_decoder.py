"""Decodes a container's log as the kubelet sends it with `timestamps=true`."""

import re
from contextlib import suppress
from datetime import datetime

from slipway.attribution.model import LogLine
from slipway.output.lines import OutputDecoder
from slipway.output.screen import LONGEST_LINE, StampedLine

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ")
_LONGEST_TIMESTAMP = 36


def timed(line: StampedLine) -> LogLine:
    with suppress(ValueError):
        return LogLine(datetime.fromisoformat(line.stamp), line.text)
    return LogLine(None, line.text)


class KubeletDecoder(OutputDecoder):
    """Takes off the timestamp that follows each newline, and keeps its place in the log between requests."""

    def __init__(self, longest_line: int = LONGEST_LINE) -> None:
        super().__init__(longest_line)
        self.newlines = 0
        self.newest_stamp = ""
        # Of the last line that was read, as the kubelet counts lines.
        self.last_stamp = ""
        self.last_length = 0
        self._last_is_whole = True
        # The start of a line, while it is too short to tell its timestamp. None in the rest of a line.
        self._head: str | None = ""
        self._is_catching_up = False
        # How many characters of the present line were read by an earlier request. None if all were.
        self._seen: int | None = 0

    def resume(self) -> dict[str, str]:
        """Get ready for another request, and return the parameters that make it go on from here."""
        self._decoder.reset()
        self._head = ""
        self._is_catching_up = bool(self.newest_stamp)
        return {"sinceTime": self.last_stamp} if self.last_stamp else {}

    def _write_text(self, text: str) -> list[StampedLine]:
        *whole, rest = text.split("\n")
        self.newlines += len(whole)
        lines = []
        for piece in whole:
            lines += self._write_piece(f"{piece}\n")
            self._head = ""
        return lines + self._write_piece(rest)

    def _write_piece(self, piece: str) -> list[StampedLine]:
        lines = []
        if self._head is not None:
            piece = self._head + piece
            timestamp = _TIMESTAMP.match(piece)
            if not timestamp and len(piece) < _LONGEST_TIMESTAMP and not piece.endswith("\n"):
                self._head = piece
                return []
            self._head = None
            lines = self._begin_line(timestamp[1] if timestamp else self.last_stamp)
            piece = piece[timestamp.end() :] if timestamp else piece
        if self._seen is None:
            return lines
        new = piece[self._seen :]
        self._seen = max(self._seen - len(piece), 0)
        if new:
            self.last_length += len(new)
            self._last_is_whole = new.endswith("\n")
        return lines + self.screen.write(new, self.last_stamp)

    def _begin_line(self, stamp: str) -> list[StampedLine]:
        # `sinceTime` counts whole seconds, so the server sends some lines again.
        if self._is_catching_up and stamp <= self.newest_stamp:
            is_continued = stamp == self.last_stamp and not self._last_is_whole
            self._seen = self.last_length if is_continued else None
            return []
        # If the last line was never ended, the container that wrote it has been restarted.
        lines = [] if self._last_is_whole else self.clear()
        self._is_catching_up = False
        self._seen = 0
        self.last_stamp = stamp
        self.last_length = 0
        self._last_is_whole = False
        self.newest_stamp = max(self.newest_stamp, stamp)
        return lines
