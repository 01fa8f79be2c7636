"""Everything that reaches the terminal: results on standard output, notes on standard error."""

import logging
import os
import select
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TextIO

import msgspec

from slipway.cli.bar_area import BarArea, erase_bars
from slipway.cli.escapes import RESET, output_line, printable_json
from slipway.cli.escapes import printable as printable
from slipway.errors import Finding
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml

RED = "1;31"
GREEN = "1;32"
DIM = "2"
_REPLICA_COLOURS = ("36", "33", "35", "32", "34", "96", "93", "95", "92", "94")


def paint(text: str, colour: str, stream: TextIO) -> str:
    wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
    text = printable(text)
    return f"\x1b[{colour}m{text}{RESET}" if wanted and not os.environ.get("NO_COLOR") else text


def discard(stream: TextIO) -> None:
    """From now on, send whatever is written to the stream nowhere."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def replica_line(text: str) -> str:
    """Make a replica's line safe to print. Its colours are kept even in a pipe, as if it ran by itself."""
    return output_line(text, colours=not os.environ.get("NO_COLOR"))


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def guard_error_output() -> None:
    """Escape control characters in tracebacks and libraries' warnings, which may quote anyone's text."""

    def show_traceback(_kind: object, error: BaseException, _traceback: object) -> None:
        sys.stderr.write(printable_lines("".join(traceback.format_exception(error))))

    sys.excepthook = show_traceback
    if logging.lastResort:
        logging.lastResort.setFormatter(_PrintableFormatter())


def note(text: str) -> None:
    erase_bars()
    with suppress(OSError):
        print(paint(f"slipway: {text}", DIM, sys.stderr), file=sys.stderr, flush=True)


def show_findings(findings: Iterable[Finding], stream: TextIO) -> None:
    for finding in findings:
        print(printable(str(finding)), file=stream)


def show_json(value: Any) -> None:
    print(printable_json(msgspec.json.format(msgspec.json.encode(value)).decode()))


def show_objects(objects: Sequence[Json], output: str) -> None:
    if output == "json":
        show_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        sys.stdout.write(dump_yaml(objects))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class Console:
    """Prints replicas' lines, each behind its replica's name and in its colour.

    On a terminal, their progress bars move below the lines. A pipe gets only the last state of each.
    """

    def __init__(self, stream: TextIO) -> None:
        # Called when the stream can no longer be written to. If it is None, the error is raised instead.
        self.on_closed: Callable[[], None] | None = None
        self._stream = stream
        self._closed = False
        self._prefixes: dict[str, str] = {}
        self._bar_area = BarArea(stream, self._labelled)

    def line(self, source: str, text: str) -> None:
        self._print(self._labelled(source, text))

    def bars(self, source: str, rows: tuple[str, ...]) -> None:
        self._bar_area.show(source, rows)

    def _labelled(self, source: str, text: str) -> str:
        if source not in self._prefixes:
            colour = _REPLICA_COLOURS[len(self._prefixes) % len(_REPLICA_COLOURS)]
            self._prefixes[source] = paint(f"[{source}]", colour, self._stream)
        return f"{self._prefixes[source]} {replica_line(text)}"

    def ready(self, name: str, url: str) -> None:
        self._print(paint(f"Ready: {name} {url}", GREEN, self._stream))

    def unblock(self) -> None:
        """Give up on a reader that has taken nothing for a second. This is called from a signal handler."""
        _, writable, _ = select.select([], [self._stream], [], 1)
        if not writable:
            # The write that is stuck starts again after the signal, and then goes through.
            discard(self._stream)

    def _print(self, text: str) -> None:
        try:
            if not self._closed:
                self._bar_area.erase()
                print(text, file=self._stream, flush=True)
        except OSError:
            if self.on_closed is None:
                raise
            self._closed = True
            self.on_closed()

    def note(self, text: str) -> None:
        note(text)
