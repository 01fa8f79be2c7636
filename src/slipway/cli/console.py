"""Everything that reaches the terminal: results on standard output, notes on standard error."""

import os
import re
import select
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TextIO

import msgspec

from slipway.api.dump import dump_yaml
from slipway.api.objects import Json
from slipway.api.problems import Finding

RED, GREEN, DIM = "1;31", "1;32", "2"
_REPLICA_COLOURS = ("36", "33", "35", "32", "34", "96", "93", "95", "92", "94")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def paint(text: str, colour: str, stream: TextIO) -> str:
    wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
    return f"\x1b[{colour}m{text}\x1b[0m" if wanted and not os.environ.get("NO_COLOR") else text


def discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable(text: str) -> str:
    """Names and messages come from other people's objects, and must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def note(text: str) -> None:
    with suppress(OSError):
        print(paint(f"slipway: {printable(text)}", DIM, sys.stderr), file=sys.stderr, flush=True)


def show_findings(findings: Iterable[Finding], stream: TextIO) -> None:
    for finding in findings:
        print(printable(str(finding)), file=stream)


def show_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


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
    """Prints replicas' lines, each behind its replica's name and in its colour."""

    def __init__(self, stream: TextIO) -> None:
        self.on_closed: Callable[[], None] | None = None
        self._stream, self._closed = stream, False
        self._prefixes: dict[str, str] = {}

    def line(self, source: str, text: str) -> None:
        if source not in self._prefixes:
            colour = _REPLICA_COLOURS[len(self._prefixes) % len(_REPLICA_COLOURS)]
            self._prefixes[source] = paint(f"[{printable(source)}]", colour, self._stream)
        self._print(f"{self._prefixes[source]} {text}")

    def ready(self, name: str, url: str) -> None:
        self._print(paint(printable(f"Ready: {name} {url}"), GREEN, self._stream))

    def unblock(self) -> None:
        if not select.select([], [self._stream], [], 1)[1]:
            # The write that is stuck starts again after the signal, and then goes through.
            discard(self._stream)

    def _print(self, text: str) -> None:
        try:
            if not self._closed:
                print(text, file=self._stream, flush=True)
        except OSError:
            if self.on_closed is None:
                raise
            self._closed = True
            self.on_closed()

    def note(self, text: str) -> None:
        note(text)
