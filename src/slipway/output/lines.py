"""Turns a program's output into lines, and into the progress bars that it is still drawing below them."""

import asyncio
import codecs
from collections.abc import AsyncIterable, AsyncIterator
from time import monotonic
from typing import NamedTuple, Protocol, runtime_checkable

from slipway.output.screen import LONGEST_LINE, Screen, StampedLine

# How long a bar that a newline has ended may still turn out to be the first of several nested ones.
_SETTLE_SECONDS = 1.0


class Bars(NamedTuple):
    """All that a container is still drawing: its progress bars, or a line that it has not ended.

    They replace its earlier bars. When one is finished, it comes once more, as a line.
    """

    rows: tuple[str, ...] = ()


@runtime_checkable
class BarWatcher(Protocol):
    """A watcher that can show lines that move. Other watchers get only the last state of each."""

    def bars(self, source: str, rows: tuple[str, ...]) -> None: ...


def show_bars(watcher: object, source: str, bars: Bars) -> None:
    if isinstance(watcher, BarWatcher):
        watcher.bars(source, bars.rows)


class OutputDecoder:
    """Puts the bytes of one stream of output on a screen."""

    def __init__(self, longest_line: int = LONGEST_LINE) -> None:
        self.screen = Screen(longest_line)
        self._longest_line = longest_line
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def write(self, chunk: bytes) -> list[StampedLine]:
        """Return the lines that this chunk makes final."""
        return self._write_text(self._decoder.decode(chunk))

    def close(self) -> list[StampedLine]:
        return self._write_text(self._decoder.decode(b"", final=True)) + self.clear()

    def clear(self) -> list[StampedLine]:
        """Return what is still on the screen as final, and go on with an empty one."""
        lines = self.screen.close()
        self.screen = Screen(self._longest_line)
        return lines

    @property
    def bars(self) -> Bars:
        return Bars(tuple(row.text for row in self.screen.open_rows))

    def _write_text(self, text: str) -> list[StampedLine]:
        return self.screen.write(text)


async def decode_output(
    chunks: AsyncIterable[bytes], decoder: OutputDecoder
) -> AsyncIterator[StampedLine | Bars]:
    """Yield each line once it is final, and the bars after each chunk. The caller closes the decoder."""
    stream = aiter(chunks)
    bars = decoder.bars
    settle_at = None
    reading = asyncio.ensure_future(anext(stream, None))
    try:
        while True:
            await asyncio.wait([reading], timeout=None if settle_at is None else settle_at - monotonic())
            if not reading.done():
                lines = decoder.screen.settle()
            elif (chunk := reading.result()) is None:
                return
            else:
                lines = decoder.write(chunk)
                reading = asyncio.ensure_future(anext(stream, None))
            if not decoder.screen.can_settle:
                settle_at = None
            elif lines or settle_at is None:
                settle_at = monotonic() + _SETTLE_SECONDS
            for line in lines:
                yield line
            # A bar that is drawn again as it was is still a sign of life.
            if bars.rows or decoder.bars.rows:
                bars = decoder.bars
                yield bars
    finally:
        # Taking the error of a read that has already failed keeps asyncio from reporting it as lost.
        if not reading.cancel() and not reading.cancelled():
            reading.exception()


async def output_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[str | Bars]:
    """Yield the lines and the bars of a stream of output, to its end."""
    decoder = OutputDecoder()
    bars = Bars()
    async for output in decode_output(chunks, decoder):
        if isinstance(output, Bars):
            bars = output
            yield bars
        else:
            yield output.text
    for line in decoder.close():
        yield line.text
    if bars.rows:
        yield Bars()


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncIterator[str]:
    """Yield the lines that a terminal would be left with. A progress bar is one line, in its last state."""
    async for output in output_of(chunks):
        if isinstance(output, str):
            yield output
