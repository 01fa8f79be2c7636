"""Finds when a job's replicas last wrote to their logs, to tell a working job from a stalled one."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from slipway.client.client import ApiError, Client, status_of
from slipway.client.logs import last_output
from slipway.kube.logs import LogSource
from slipway.planning.observed import LogActivity

_READ_TIMEOUT_SECONDS = 15
_JUST_NOW = timedelta(seconds=1)


async def read_log_activity(client: Client, namespace: str, sources: Sequence[LogSource]) -> LogActivity:
    """Find when any of `sources` last wrote a line. If one has only just written, the rest are not read."""
    now = datetime.now(UTC)
    newest = None
    try:
        for source in sources:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                last = await last_output(client, namespace, source)
            if last and (written_at := last.time):
                newest = max(written_at, newest or written_at)
            if newest and now - newest < _JUST_NOW:
                break
    except (ApiError, TimeoutError) as error:
        cause = str(error) or "timed out"
        if status_of(error) == 403:
            cause = "Slipway's role `logs` is not installed"
        # Logs that cannot be read count as active, so that no job is ended for want of evidence.
        return LogActivity(now, now, cause)
    return LogActivity(now, newest)
