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

_MAX_BACKLOG = 5_000
_MAX_MESSAGE = 1_000
# How long a normal event gives way to other writes.
_YIELD_SECONDS = 1


class Recorder:
    """Logs each event at once, and queues it to be written to the cluster."""

    def __init__(self, client: Client, limiter: WriteLimiter, guard: Callable[[], None]) -> None:
        self._client = client
        self._limiter = limiter
        self._guard = guard
        # Warnings go first and have extra room, so that a burst of normal events cannot displace them.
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
            "message": event.message[:_MAX_MESSAGE],
            "source": {"component": component},
            "reportingComponent": component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        # Status is the record. An event that cannot be sent is still in the log.
        limit = 2 * _MAX_BACKLOG if event.warning else _MAX_BACKLOG
        if self._backlog.qsize() < limit:
            self._backlog.put_nowait((not event.warning, self._serial, manifest))

    async def run(self) -> None:
        while True:
            normal, _, manifest = await self._backlog.get()
            if normal:
                await self._limiter.wait_for_room(_YIELD_SECONDS)
            try:
                await self._client.create(EVENT, manifest, msgspec.Raw, guard=self._guard)
            except LeaseLostError:
                pass
            except (ApiError, UserError) as error:
                if not _namespace_is_going(error):
                    log.warning("cannot write an event", extra={"error": str(error)})
            self._backlog.task_done()

    async def flush(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._backlog.join(), 1)


def _namespace_is_going(error: Exception) -> bool:
    """A namespace that is gone or being deleted takes no more events, and needs none."""
    if not isinstance(error, ApiError):
        return False
    causes = error.details.get("causes") or ()
    return error.status == 404 or any(cause.get("reason") == "NamespaceTerminating" for cause in causes)
