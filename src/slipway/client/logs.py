"""Reads and follows the log of one container."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from slipway.attribution.model import LogLine
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.client.log_decoder import KubeletDecoder, timed
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD
from slipway.kube.pods import ContainerStatus, Pod
from slipway.output.lines import Bars, decode_output
from slipway.output.screen import StampedLine

_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.0
LONGEST_TAIL_LINE = 2_000
# The kubelet's `tailLines` counts a runtime's records. Each is a line, or a piece of at least this size.
_SMALLEST_PIECE = 4096
_LONGEST_BAR = 1_000
# A tail that is mostly progress bars is read again from further back, within these limits.
_MAX_TAIL_READS = 4
_MAX_TAIL_GROWTH = 16
_MAX_TAIL_BYTES = 2 * 2**20


def has_run(container: ContainerStatus) -> bool:
    """Whether the container has ever started, and so has a log."""
    return bool(container.state.running or container.state.terminated or container.last_state.terminated)


def source_of(pod: Pod, container: ContainerStatus) -> LogSource:
    ambiguous = container in pod.status.init_container_statuses or len(pod.status.container_statuses) > 1
    return LogSource(pod.metadata.name, container.name, ambiguous)


async def _chunks(
    client: Client, namespace: str, source: LogSource, **params: str | int
) -> AsyncGenerator[bytes, None]:
    path = path_of(POD, namespace, source.pod, "log")
    params = {"container": source.container, **params, "timestamps": "true"}
    async with client.open("GET", path, params=params, limits=STREAM) as response:
        async for chunk in response.content.iter_chunked(2**16):
            yield chunk
            # Decoding a large log must not hold up the caller's other work, or its deadline.
            await asyncio.sleep(0)


async def read_timed_log(
    client: Client, namespace: str, source: LogSource, **params: str | int
) -> AsyncIterator[LogLine]:
    """Yield the lines that a terminal would be left with."""
    decoder = KubeletDecoder()
    async for chunk in _chunks(client, namespace, source, **params):
        for line in decoder.write(chunk):
            yield timed(line)
    for line in decoder.close():
        yield timed(line)


async def read_log(
    client: Client, namespace: str, source: LogSource, **params: str | int
) -> AsyncIterator[str]:
    async for line in read_timed_log(client, namespace, source, **params):
        yield line.text


class TailReader:
    """Reads the last lines of a log, in bounded memory. Its decoder can then follow the log from there."""

    def __init__(self, count: int, longest_line: int = LONGEST_TAIL_LINE) -> None:
        self.final_lines = deque[StampedLine](maxlen=count)
        self.decoder = KubeletDecoder(longest_line)
        self._count = count
        self._longest_line = longest_line
        self._lines_read = 0
        self._bytes_read = 0

    @property
    def lines(self) -> list[LogLine]:
        """The newest lines read so far, with any bars that are still being drawn."""
        rows = [*self.final_lines, *self.decoder.screen.open_rows]
        return [timed(row) for row in rows[max(len(rows) - self._count, 0) :]]

    async def read(
        self, client: Client, namespace: str, source: LogSource, *, previous: bool = False
    ) -> None:
        # One line more is read, since the first record may be the middle of a line.
        records = self._count + 1
        reader = self
        for _ in range(_MAX_TAIL_READS):
            await reader.read_records(client, namespace, source, records, previous=previous)
            self.final_lines = reader.final_lines
            self.decoder = reader.decoder
            has_enough = reader._lines_read + len(self.decoder.bars.rows) > self._count
            most_records = self.decoder.newlines + reader._bytes_read // _SMALLEST_PIECE + 1
            if has_enough or most_records < records or not reader._bytes_read:
                return
            growth = min(_MAX_TAIL_GROWTH, _MAX_TAIL_BYTES // reader._bytes_read)
            if growth < 2:
                break
            records *= growth
            # The next read starts further back, so until its end it has only older lines than this one.
            reader = TailReader(self._count, self._longest_line)
        if self.final_lines and len((first := self.final_lines[0]).text) > _LONGEST_BAR:
            # Its start was not reached.
            self.final_lines[0] = first._replace(text=f"…{first.text[1:]}")

    async def read_records(
        self, client: Client, namespace: str, source: LogSource, records: int, *, previous: bool
    ) -> None:
        """Make one request."""
        chunks = _chunks(client, namespace, source, tailLines=records, previous=str(previous).lower())
        async with aclosing(chunks):
            async for chunk in chunks:
                lines = self.decoder.write(chunk)
                self.final_lines += lines
                self._lines_read += len(lines)
                self._bytes_read += len(chunk)
        if self._bytes_read and not self.decoder.newest_stamp:
            # The kubelet says that a log has gone with status 200, and in place of the log.
            said = [*self.final_lines, *self.decoder.close()]
            self.final_lines.clear()
            raise ApiError(404, " ".join(line.text for line in said))


async def last_output(
    client: Client, namespace: str, source: LogSource, *, previous: bool = False
) -> LogLine | None:
    """Return the end of a log's last line, and when that was written, with one short request."""
    reader = TailReader(1)
    await reader.read_records(client, namespace, source, 1, previous=previous)
    if not reader.decoder.last_stamp:
        return None
    return timed(StampedLine(reader.decoder.last_stamp, "".join(line.text for line in reader.lines)))


async def read_tail(
    client: Client,
    namespace: str,
    source: LogSource,
    *,
    lines: int,
    previous: bool,
    into: deque[LogLine] | None = None,
) -> list[LogLine]:
    """Return the last lines as a terminal would show them, oldest first. Raise ApiError if it cannot.

    If the call is cancelled or fails, `into` holds the newest lines that had been read.
    """
    tail = deque[LogLine]() if into is None else into
    reader = TailReader(lines)
    try:
        await reader.read(client, namespace, source, previous=previous)
    finally:
        tail.clear()
        tail.extend(reader.lines)
    # A line in several records has the time of its first, and a bar may have begun hours ago.
    is_in_pieces = bool(tail) and reader.decoder.last_length > _SMALLEST_PIECE
    if is_in_pieces and (last := await last_output(client, namespace, source, previous=previous)):
        tail[-1] = tail[-1]._replace(time=last.time)
    return list(tail)


def may_write(pod: Pod | None, uid: str, container: str) -> bool:
    """Whether that container of the pod with `uid` runs, or may run again."""
    if pod is None or pod.metadata.uid != uid or pod.ended:
        return False
    ends = (status.state.terminated for status in pod.containers if status.name == container)
    return not any(end and end.exit_code == 0 for end in ends)


async def follow_log(
    client: Client,
    namespace: str,
    source: LogSource,
    emit: Callable[[LogLine | Bars], None],
    more_to_come: Callable[[], bool],
    on_error: Callable[[str], None],
    decoder: KubeletDecoder,
) -> None:
    """Emit each line that `decoder` has not yet seen once, across restarts and dropped connections.

    When `more_to_come` says no, the log is read one last time.
    """

    def finish_bars() -> None:
        if decoder.bars.rows:
            for line in decoder.clear():
                emit(timed(line))
            emit(Bars())

    pause = _FIRST_PAUSE
    if decoder.bars.rows:
        emit(decoder.bars)
    while True:
        last_round = not more_to_come()
        try:
            chunks = _chunks(client, namespace, source, follow="true", **decoder.resume())
            async for output in decode_output(chunks, decoder):
                emit(output if isinstance(output, Bars) else timed(output))
            finish_bars()
            pause = _FIRST_PAUSE
        except ApiError as error:
            is_first_error = pause == _FIRST_PAUSE
            # A pod that is restarting or being deleted has no log for a moment.
            if error.status not in (400, 404) and is_first_error:
                on_error(f"cannot read the log of {source}: {error}")
            last_round = last_round or error.status in (401, 403)
            pause = min(pause * 2, _LONGEST_PAUSE)
        except asyncio.CancelledError:
            finish_bars()
            raise
        if last_round:
            finish_bars()
            return
        await asyncio.sleep(pause)
