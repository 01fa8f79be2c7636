"""Reads and follows the log of one container."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing

from slipway.attribution.model import LogLine
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.client.log_decoder import KubeletDecoder, timed
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, ContainerStatus, Pod
from slipway.output.lines import Bars, decode_output
from slipway.output.screen import StampedLine

_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.0
LONGEST_TAIL_LINE = 2_000
# The kubelet's `tailLines` counts a runtime's records. Each is a line, or a piece of at least this size.
_SMALLEST_PIECE = 4096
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

    @property
    def lines(self) -> list[LogLine]:
        """The newest lines read so far, with any bars that are still being drawn."""
        rows = [*self.final_lines, *self.decoder.screen.open_rows]
        return [timed(row) for row in rows[max(len(rows) - self._count, 0) :]]

    async def read(
        self, client: Client, namespace: str, source: LogSource, *, previous: bool = False
    ) -> None:
        # Even for no lines, the last record is needed to know where the log ends.
        records = max(self._count, 1)
        reader = self
        for _ in range(_MAX_TAIL_READS):
            size = 0
            chunks = _chunks(client, namespace, source, tailLines=records, previous=str(previous).lower())
            async with aclosing(chunks):
                async for chunk in chunks:
                    size += len(chunk)
                    reader.final_lines += reader.decoder.write(chunk)
            self.final_lines = reader.final_lines
            self.decoder = reader.decoder
            if size and not self.decoder.newest_stamp:
                # The kubelet says that a log has gone with status 200, and in place of the log.
                self.final_lines.clear()
                raise ApiError(404, " ".join(line.text for line in self.decoder.close()) or "it has gone")
            is_whole_log = self.decoder.newlines + size // _SMALLEST_PIECE + 1 < records
            growth = min(_MAX_TAIL_GROWTH, _MAX_TAIL_BYTES // max(size, 1))
            if len(self.lines) == self._count or is_whole_log or growth < 2 or not size:
                return
            records *= growth
            # The next read starts further back, so until its end it has only older lines than this one.
            reader = TailReader(self._count, self._longest_line)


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
    if lines > 1 and tail and reader.decoder.last_length > _SMALLEST_PIECE:
        # A line in several records has the time of its first, and a bar may have begun hours ago.
        last_record = await read_tail(client, namespace, source, lines=1, previous=previous)
        if last_record:
            tail[-1] = tail[-1]._replace(time=last_record[0].time)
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
