"""Works out which lines a terminal would keep of a program's output, and which are still being redrawn.

A terminal lets a program go back to any row, but a log must know when a line is final. So a row is kept
open only if there is a sign that it is part of a progress bar:

- tqdm and Keras return to the row's start, and draw it again.
- Nested bars go down with a newline, draw, and come back up. A newline alone therefore ends no bar.
- Once the program works further down, the open rows above are final.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

LONGEST_LINE = 1_000_000
_MAX_OPEN_ROWS = 24
# Of a line that is too long, the end is kept as well as the start, since an error may follow on it.
_KEPT_END = 400
_ROOM_FOR_NOTICE = 60

_MOTION = re.compile(r"[\r\x08]|\x1b\[[0-9]{0,4}[ABFGK]")
_TOKEN = re.compile(
    r"""
      (?P<line_start> \r | \x1b\[[01]?G )
    | (?P<backspaces> \x08+ )
    | \x1b\[ (?P<count> [0-9]{0,4} ) (?P<command> [ABFK] )
    | (?P<style> \x1b\[ [0-?]{0,100} [@-~] )
    | (?P<text> [^\r\x08\x1b]+ | \x1b )
    """,
    re.VERBOSE,
)
_UNFINISHED_SEQUENCE = re.compile(r"\x1b(\[[0-?]{0,100})?\Z")
_LONGEST_SEQUENCE = 102


class StampedLine(NamedTuple):
    """A line, with the stamp that came with the last output that changed it."""

    stamp: str
    text: str


@dataclass
class _Row:
    start: str = ""
    # If the row is too long: how many characters are missing after `start`, and those that follow them.
    left_out: int = 0
    end: str = ""
    stamp: str = ""
    # It was drawn after a return to its start, or after a move up to it.
    is_bar: bool = False
    # The cursor has moved up to it, and has not yet gone down again.
    revisited: bool = False
    # It is a line from the program's other stream, which came between two halves of a bar's update.
    interjected: bool = False

    @property
    def text(self) -> str:
        # The output may have been read from the middle of the line.
        notice = f" [at least {self.left_out:,} characters left out] " if self.left_out else ""
        text = self.start + notice + self.end
        # A bar pads itself with spaces, to cover what it drew before.
        return text.rstrip(" ") if self.is_bar else text

    def append(self, text: str, longest: int) -> None:
        room = longest - _KEPT_END - _ROOM_FOR_NOTICE - len(self.start)
        self.start += text[:room]
        end = self.end + text[room:]
        self.left_out += max(len(end) - _KEPT_END, 0)
        self.end = end[-_KEPT_END:]

    def erase(self, count: int | None = None) -> None:
        """Remove the last `count` characters, or all."""
        kept = "" if count is None or self.left_out else (self.start + self.end)[:-count]
        self.end = kept[len(self.start) :]
        self.start = kept[: len(self.start)]
        self.left_out = 0


def shortened(text: str, longest: int) -> str:
    """Leave out the middle of a line that is too long, and say how much that was."""
    if len(text) <= longest:
        return text
    row = _Row()
    row.append(text, longest)
    return row.text


class Screen:
    """The bottom of a terminal. It follows the cursor's moves, and leaves other escape sequences as text."""

    def __init__(self, longest_line: int = LONGEST_LINE) -> None:
        self._longest_line = longest_line
        self._rows = [_Row()]
        self._cursor = 0
        self._final: list[StampedLine] = []
        self._unfinished_sequence = ""
        self._has_gone_up = False
        self._is_going_up = False
        self._arrive()

    @property
    def open_rows(self) -> list[StampedLine]:
        """What the screen shows below its final lines."""
        return [StampedLine(row.stamp, row.text) for row in self._rows if row.text.strip()]

    @property
    def can_settle(self) -> bool:
        """Whether a bar has been ended by a newline, in output that has never gone back up."""
        return self._cursor > 0 and not self._has_gone_up

    def write(self, text: str, stamp: str = "") -> list[StampedLine]:
        """Take more output, and return the lines that it makes final."""
        *lines, rest = (self._unfinished_sequence + text).split("\n")
        for line in lines:
            if self._is_blank() and len(line) < self._longest_line // 2 and not _MOTION.search(line):
                self._final.append(StampedLine(stamp, line))
            else:
                self._draw(line, stamp)
                self._new_line(stamp)
        unfinished = _UNFINISHED_SEQUENCE.search(rest[-_LONGEST_SEQUENCE:])
        self._unfinished_sequence = unfinished[0] if unfinished else ""
        self._draw(rest.removesuffix(self._unfinished_sequence), stamp)
        return self._take_final()

    def settle(self) -> list[StampedLine]:
        """Stop waiting for the program to go back up, and return the rows above the cursor as final."""
        self._finish_rows(self._cursor)
        return self._take_final()

    def close(self) -> list[StampedLine]:
        """Return what is left at the end of the output."""
        self._finish_rows(self._cursor)
        return self._take_final() + self.open_rows

    def _is_blank(self) -> bool:
        row = self._rows[0]
        return len(self._rows) == 1 and not (row.start or row.is_bar or self._returned or self._styles)

    def _arrive(self, *, passing_through: bool = False) -> None:
        """Begin on another row. `passing_through` means that the last was left without being written to."""
        self._passing_through = passing_through
        self._has_written = False
        # Moving back erases nothing until text follows. A bar often ends by going back.
        self._returned = False
        self._backspaces = 0
        self._styles = ""

    def _draw(self, text: str, stamp: str) -> None:
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._put(token["text"], stamp)
            elif token["line_start"]:
                self._return()
            elif token["backspaces"]:
                self._backspaces += len(token["backspaces"])
            elif token["command"]:
                self._obey(token["command"], int(token["count"] or 0))
            elif self._has_written and not self._returned and not self._backspaces:
                self._rows[self._cursor].append(token["style"], self._longest_line)
            else:
                self._styles = (self._styles + token["style"])[-self._longest_line :]

    def _put(self, text: str, stamp: str) -> None:
        self._stop_going_up()
        row = self._rows[self._cursor]
        if self._returned or (row.revisited and not self._has_written):
            row.erase()
            row.is_bar = True
        elif not self._has_written:
            self._begin_plain_row()
            row = self._rows[self._cursor]
        elif self._backspaces:
            row.erase(self._backspaces)
        row.append(self._styles + text, self._longest_line)
        row.stamp = stamp
        self._arrive()
        self._has_written = True

    def _begin_plain_row(self) -> None:
        if self._passing_through and self._rows[self._cursor].text:
            self._rows.insert(self._cursor, _Row(interjected=True))
        else:
            self._rows[self._cursor] = _Row()

    def _return(self) -> None:
        row = self._rows[self._cursor]
        if self._has_written and not self._returned and row.is_bar and not row.text:
            # The bar has wiped itself, as tqdm does to make way for a message.
            self._rows[self._cursor] = _Row()
            self._arrive()
        else:
            self._returned = True

    def _obey(self, command: str, count: int) -> None:
        steps = min(max(count, 1), _MAX_OPEN_ROWS)
        if command == "K":
            if count or self._returned or not self._has_written:
                self._rows[self._cursor].erase()
        elif command == "B":
            self._cursor = min(self._cursor + steps, len(self._rows) - 1)
            self._arrive()
        else:
            for _ in range(steps):
                self._go_up()

    def _go_up(self) -> None:
        if self._cursor:
            self._cursor -= 1
        elif len(self._rows) < _MAX_OPEN_ROWS:
            # The line that was here is final already, so its next state gets a new row.
            self._rows.insert(0, _Row())
        self._rows[self._cursor].revisited = True
        self._rows[self._cursor].is_bar = True
        self._has_gone_up = True
        self._is_going_up = True
        self._arrive()

    def _stop_going_up(self) -> None:
        """A program goes up as far as its highest bar, so whatever is above that is final."""
        if self._is_going_up:
            self._is_going_up = False
            self._finish_rows(self._cursor)

    def _new_line(self, stamp: str) -> None:
        self._stop_going_up()
        row = self._rows[self._cursor]
        row.stamp = row.stamp or stamp
        has_written = self._has_written
        if not (has_written or row.start or row.is_bar):
            row.append(self._styles, self._longest_line)
        if row.interjected and not row.is_bar:
            self._final.append(StampedLine(row.stamp, self._rows.pop(self._cursor).text))
            self._arrive(passing_through=True)
            return
        self._cursor += 1
        if self._cursor == len(self._rows):
            self._rows.append(_Row())
        if not row.is_bar and (has_written or self._cursor == 1):
            self._finish_rows(self._cursor)
        elif has_written and not row.revisited:
            self._finish_rows(self._cursor - 1)
        elif len(self._rows) > _MAX_OPEN_ROWS:
            self._finish_rows(1)
        row.revisited = False
        self._arrive(passing_through=not has_written)

    def _finish_rows(self, count: int) -> None:
        self._final += [StampedLine(row.stamp, row.text) for row in self._rows[:count] if _is_kept(row)]
        del self._rows[:count]
        self._cursor -= count

    def _take_final(self) -> list[StampedLine]:
        final = self._final
        self._final = []
        return final


def _is_kept(row: _Row) -> bool:
    """A bar that has wiped itself leaves no empty line."""
    return bool(row.text) or not row.is_bar
