"""Cuts a program's output into lines."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from time import monotonic

_LONGEST_LINE = 64 * 1024
_REDRAW_SECONDS = 1.0
# A final carriage return may be half of a CRLF, so it waits for the next chunk.
_LINE_END = re.compile(rb"(\r{0,8}\n|\r(?!\r{0,8}\Z))")


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[str]:
    """Cut output into lines. A progress bar that redraws itself yields one line a second."""
    rest = b""
    drawn_at = -_REDRAW_SECONDS
    async for chunk in chunks:
        *parts, rest = _LINE_END.split(rest + chunk)
        # The pattern captures, so the parts alternate between a line and its ending.
        for text, end in zip(parts[::2], parts[1::2], strict=True):
            if end == b"\r":
                # A bare carriage return means that the line is about to be drawn again.
                if not text or monotonic() - drawn_at < _REDRAW_SECONDS:
                    continue
                drawn_at = monotonic()
            yield text.decode(errors="replace")
        if len(rest) > _LONGEST_LINE:
            yield rest.decode(errors="replace")
            rest = b""
    if rest:
        yield rest.rstrip(b"\r").decode(errors="replace")
