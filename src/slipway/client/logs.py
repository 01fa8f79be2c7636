"""Reads and follows the log of one container."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime

from slipway.attribution.model import LogLine
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, ContainerStatus, Pod
from slipway.output.lines import OutputDecoder, lines_of
from slipway.output.screen import Screen, StampedLine

_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.0
LONGEST_TAIL_LINE = 2_000
# The kubelet's `tailLines` counts a runtime's records. Each is a line, or a piece of at least this size.
_SMALLEST_PIECE = 4096
# A tail that is mostly progress bars is read again from further back, within these limits.
_MAX_TAIL_READS = 4
_MAX_TAIL_GROWTH = 16
_MAX_TAIL_BYTES = 2 * 2**20
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)) ")
_LONGEST_TIMESTAMP = 36


def has_run(container: ContainerStatus) -> bool:
    """Whether the container has ever started, and so has a log."""
    return bool(container.state.running or container.state.terminated or container.last_state.terminated)


def source_of(pod: Pod, container: ContainerStatus) -> LogSource:
    ambiguous = container in pod.status.init_container_statuses or len(pod.status.container_statuses) > 1
    return LogSource(pod.metadata.name, container.name, ambiguous)


async def read_log(
    client: Client, namespace: str, source: LogSource, **params: str | int
) -> AsyncIterator[str]:
    path = path_of(POD, namespace, source.pod, "log")
    params = {"container": source.container, **params}
    async with client.open("GET", path, params=params, limits=STREAM) as response:
        async for line in lines_of(response.content.iter_any()):
            yield line


class _KubeletDecoder(OutputDecoder):
    """Decodes a log in which the kubelet has put a timestamp after each newline."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.newlines = 0
        self._stamp = ""
        # The start of a line, while it is too short to tell its timestamp. None in the rest of a line.
        self._head: str | None = ""

    def _write_text(self, text: str) -> list[StampedLine]:
        *whole, rest = text.split("\n")
        self.newlines += len(whole)
        lines = []
        for piece in whole:
            lines += self.screen.write(self._without_stamp(f"{piece}\n"), self._stamp)
            self._head = ""
        return lines + self.screen.write(self._without_stamp(rest), self._stamp)

    def _without_stamp(self, piece: str) -> str:
        if self._head is None:
            return piece
        text = self._head + piece
        self._head = None
        if timestamp := _TIMESTAMP.match(text):
            self._stamp = timestamp[1]
            return text[timestamp.end() :]
        if len(text) < _LONGEST_TIMESTAMP and not text.endswith("\n"):
            self._head = text
            return ""
        return text


def timed(line: StampedLine) -> LogLine:
    with suppress(ValueError):
        return LogLine(datetime.fromisoformat(line.stamp), line.text)
    return LogLine(None, line.text)


async def _chunks(
    client: Client, namespace: str, source: LogSource, **params: str | int
) -> AsyncGenerator[bytes, None]:
    path = path_of(POD, namespace, source.pod, "log")
    params = {"container": source.container, "timestamps": "true", **params}
    async with client.open("GET", path, params=params, limits=STREAM) as response:
        async for chunk in response.content.iter_chunked(2**16):
            yield chunk


async def read_tail(
    client: Client,
    namespace: str,
    source: LogSource,
    *,
    lines: int,
    previous: bool,
    into: deque[LogLine] | None = None,
    longest_line: int = LONGEST_TAIL_LINE,
) -> list[LogLine]:
    """Return the last lines as a terminal would show them, oldest first. Raise ApiError if it cannot.

    If the call is cancelled or fails, `into` holds the newest lines that had been read.
    """
    tail = deque[LogLine]() if into is None else into
    records = lines
    for _ in range(_MAX_TAIL_READS):
        decoder = _KubeletDecoder(Screen(longest_line))
        newest = deque[StampedLine](maxlen=lines)
        size = 0
        is_complete = False
        chunks = _chunks(client, namespace, source, tailLines=records, previous=str(previous).lower())
        try:
            async for chunk in chunks:
                size += len(chunk)
                newest += decoder.write(chunk)
                # Decoding a large log must not hold up the caller's other work, or its deadline.
                await asyncio.sleep(0)
            is_complete = True
        finally:
            # A later read starts further back, so until its end it has only older lines than the first.
            if is_complete or records == lines:
                newest += decoder.close()
                tail.clear()
                tail.extend(map(timed, newest))
            await chunks.aclose()
        is_whole_log = decoder.newlines + size // _SMALLEST_PIECE + 1 < records
        growth = min(_MAX_TAIL_GROWTH, _MAX_TAIL_BYTES // max(size, 1))
        if len(newest) == lines or is_whole_log or growth < 2:
            break
        records *= growth
    return list(tail)


def split_timestamp(line: str) -> tuple[str, str]:
    """Return the kubelet's timestamp and the text. Text after a carriage return has no timestamp."""
    first_word, _, text = line.partition(" ")
    # As in 2030-01-01T00:00:00.000000000Z.
    if len(first_word) >= 30 and first_word[10] == "T" and first_word[:4].isdecimal():
        return first_word, text
    return "", line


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
    emit: Callable[[str], None],
    more_to_come: Callable[[], bool],
    on_error: Callable[[str], None],
    after: str = "",
) -> None:
    """Emit each line whose timestamp is later than `after` once, across restarts and dropped connections.

    When `more_to_come` says no, the log is read one last time.
    """
    newest = after
    pause = _FIRST_PAUSE
    while True:
        last_round = not more_to_come()
        seen = newest
        since = {"sinceTime": seen} if seen else {}
        try:
            async for line in read_log(client, namespace, source, follow="true", timestamps="true", **since):
                timestamp, text = split_timestamp(line)
                newest = max(newest, timestamp)
                # `sinceTime` counts whole seconds, so the server sends some lines again.
                if newest > seen:
                    emit(text)
            pause = _FIRST_PAUSE
        except ApiError as error:
            is_first_error = pause == _FIRST_PAUSE
            # A pod that is restarting or being deleted has no log for a moment.
            if error.status not in (400, 404) and is_first_error:
                on_error(f"cannot read the log of {source}: {error}")
            last_round = last_round or error.status in (401, 403)
            pause = min(pause * 2, _LONGEST_PAUSE)
        if last_round:
            return
        await asyncio.sleep(pause)
