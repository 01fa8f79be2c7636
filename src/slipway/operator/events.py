"""Writes core `v1` Events in the background, so that they never hold up a job."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from slipway.client.client import ApiError, Client
from slipway.client.lease import LeaseLostError
from slipway.errors import UserError
from slipway.kube.objects import EVENT, Json, Workload, whole_seconds
from slipway.operator.write_limiter import WriteLimiter
from slipway.planning.plan import Event

log = logging.getLogger(__name__)

_BACKLOG = 5_000
_LONGEST_MESSAGE = 1_000
# How long a normal event gives way to other writes.
_PATIENCE = 1


class Recorder:
    def __init__(self, client: Client, limiter: WriteLimiter, guard: Callable[[], None]) -> None:
        self._client = client
        self._limiter = limiter
        self._guard = guard
        # Warnings go first, and have room of their own, so that a burst's good news cannot crowd them out.
        self._backlog: asyncio.PriorityQueue[tuple[bool, int, Json]] = asyncio.PriorityQueue()
        self._serial = 0

    def record(self, workload: Workload, event: Event) -> None:
        metadata = workload.metadata
        now = whole_seconds(datetime.now(UTC))
        subject = {"kind": workload.kind, "namespace": metadata.namespace, "name": metadata.name}
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s", event.message, extra={"object": workload.reference, "reason": event.reason})
        self._serial = max(self._serial + 1, time.time_ns())
        component = f"{workload.kind.lower()}-controller"
        manifest = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.kind,
            "metadata": {
                "name": f"{metadata.name[:200]}.{self._serial:x}",
                "namespace": metadata.namespace or "default",
            },
            "involvedObject": {**subject, "apiVersion": workload.api_version, "uid": metadata.uid},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_LONGEST_MESSAGE],
            "source": {"component": component},
            "reportingComponent": component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        # Status is the record. An event that cannot be sent is still in the log.
        if self._backlog.qsize() < _BACKLOG * (2 if event.warning else 1):
            self._backlog.put_nowait((not event.warning, self._serial, manifest))

    async def run(self) -> None:
        while True:
            normal, _, manifest = await self._backlog.get()
            if normal:
                await self._limiter.await_room(_PATIENCE)
            try:
                await self._client.create(EVENT, manifest, msgspec.Raw, guard=self._guard)
            except LeaseLostError:
                pass
            except (ApiError, UserError) as error:
                # A namespace that is being deleted takes no more events, and needs none.
                if getattr(error, "status", None) != 404 and "is being terminated" not in str(error):
                    log.warning("cannot write an event", extra={"error": str(error)})
            self._backlog.task_done()

    async def flush(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._backlog.join(), 1)
