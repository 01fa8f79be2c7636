"""Makes other people's text harmless to a terminal, which would obey the control characters in it."""

import re
from collections.abc import Iterator
from itertools import islice

from slipway.kube.escapes import ESCAPE_SEQUENCE

RESET = "\x1b[0m"

# These break a line, or reverse what follows them, though Unicode does not call them controls.
_LAYOUT = r"\u2028-\u202e\u2066-\u2069"
_CONTROLS = rf"\x00-\x08\x0a-\x1f\x7f-\x9f{_LAYOUT}"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_CONTROL_THAT_JSON_ALLOWS = re.compile(rf"[\x7f-\x9f{_LAYOUT}]")

_TOKEN = re.compile(
    rf"""
      (?P<text> [^{_CONTROLS}]+ )
    | \x1b\[ (?P<style> [0-9;:]{{0,100}} ) m
    | (?P<line_start> \r | \x1b\[[01]?G )
    | (?P<backspace> \x08 )
    | {ESCAPE_SEQUENCE.pattern}
    | [{_CONTROLS}]
    """,
    re.VERBOSE,
)

_RESET_AND_WEIGHTS = {0, 1, 2, 22}
_FOREGROUNDS = {*range(30, 38), 39, *range(90, 98)}
_BACKGROUNDS = {*range(40, 48), 49, *range(100, 108)}
_KEPT_CODES = _RESET_AND_WEIGHTS | _FOREGROUNDS | _BACKGROUNDS
# The colour of the foreground, the background or an underline follows these, in a mode's own numbers.
_EXTENDED_CODES = ("38", "48", "58")
_NUMBERS_BY_MODE = {"5": 1, "2": 3}
_BYTE = r"(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_EXTENDED_COLOUR = re.compile(rf"[34]8(?:;5;{_BYTE}|;2(?:;{_BYTE}){{3}}|:5:{_BYTE}|:2:?(?::{_BYTE}){{3}})")


def printable(text: str) -> str:
    """Show each control character as an escape. This is for names and messages, which should have none."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def printable_json(encoded: str) -> str:
    """Escape the control characters that a JSON encoder leaves as they are. The value stays the same."""
    return _CONTROL_THAT_JSON_ALLOWS.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded)


def output_line(line: str, *, colours: bool) -> str:
    """Return a program's line as a terminal would last show it, keeping only its colours and weights."""
    if not _CONTROL.search(line):
        return line
    # Each cell is a character, behind the styles that were set since the one before.
    cells: list[str] = []
    cursor = 0
    styles = ""
    for token in _TOKEN.finditer(line):
        if text := token["text"]:
            # Only new text erases. A progress bar often ends by going back, to be ready for its next state.
            del cells[cursor:]
            cells += [styles + text[0], *text[1:]]
            cursor = len(cells)
            styles = ""
        elif token["line_start"]:
            cursor = 0
        elif token["backspace"]:
            cursor = max(cursor - 1, 0)
        elif colours and token["style"] is not None:
            styles += _kept_styles(token["style"])
    drawn = "".join(cells)
    return drawn + RESET if "\x1b" in drawn else drawn


def _kept_styles(parameters: str) -> str:
    """Rebuild a sequence that sets styles (SGR) with only its colours and weights. Empty if it has none."""
    kept = [style for style in _styles(parameters) if _is_colour_or_weight(style)]
    return f"\x1b[{';'.join(kept)}m" if kept else ""


def _styles(parameters: str) -> Iterator[str]:
    """Split the parameters into styles. An extended colour, such as 38;5;196, is one style."""
    codes = (code or "0" for code in parameters.split(";"))
    for code in codes:
        if code.lstrip("0") not in _EXTENDED_CODES:
            yield code
        elif (mode := next(codes, "")) in _NUMBERS_BY_MODE:
            yield ";".join([code, mode, *islice(codes, _NUMBERS_BY_MODE[mode])])
        else:
            # Terminals disagree on where a colour in another mode ends.
            return


def _is_colour_or_weight(style: str) -> bool:
    if style.isdecimal():
        return int(style) in _KEPT_CODES
    return bool(_EXTENDED_COLOUR.fullmatch(style))
