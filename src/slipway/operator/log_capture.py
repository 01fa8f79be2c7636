"""Reads the ends of a failed job's logs from the kubelets, within limits that all jobs share."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from slipway.attribution.model import LogLine
from slipway.client.client import ApiError, Client
from slipway.client.logs import read_tail
from slipway.kube import katib
from slipway.kube.logs import LogSource
from slipway.output.capture import Logs
from slipway.planning.evidence import LINES_PER_LOG, LogRequest

# One namespace cannot take every connection, even if its nodes never answer.
_READS_PER_NAMESPACE = 24
_READS = 96


class LogCapture:
    """Reads logs side by side. One that is not read by the deadline counts as unreadable."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reads = asyncio.Semaphore(_READS)
        self._reads_by_namespace = WeakValueDictionary[str, asyncio.Semaphore]()

    async def read(self, namespace: str, requests: Sequence[LogRequest], deadline: float) -> Logs:
        logs = await asyncio.gather(*(self._read_one(namespace, request, deadline) for request in requests))
        return dict(zip(requests, logs, strict=True))

    async def _read_one(self, namespace: str, request: LogRequest, deadline: float) -> list[LogLine] | None:
        share = self._reads_by_namespace.setdefault(namespace, asyncio.Semaphore(_READS_PER_NAMESPACE))
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout_at(deadline), share, self._reads:
                source = LogSource(request.pod, request.container)
                lines = await self._tail(namespace, source, previous=request.previous)
                if lines or not request.copier:
                    return lines
                texts = (
                    (line.time, katib.copied_text(line.text))
                    for line in await self._copies(namespace, request)
                )
                return [LogLine(time, text) for time, text in texts if text is not None]
        # The start of a log's end would mislead: it may stop before the error.
        return None

    async def _copies(self, namespace: str, request: LogRequest) -> list[LogLine]:
        source = LogSource(request.pod, request.copier)
        if request.previous:
            # The program may have been restarted before the collector has noticed its end.
            with suppress(ApiError):
                return await self._tail(namespace, source, previous=True)
        return await self._tail(namespace, source, previous=False)

    async def _tail(self, namespace: str, source: LogSource, *, previous: bool) -> list[LogLine]:
        return await read_tail(self._client, namespace, source, lines=LINES_PER_LOG, previous=previous)
