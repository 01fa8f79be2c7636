"""Finds when a job's replicas last wrote to their logs, which tells work from silence."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from slipway.client.client import ApiError, Client
from slipway.client.logs import (
    read_log,
)
from slipway.kube.logs import LogSource
from slipway.planning.observed import LogActivity

_LISTENING_PATIENCE = 15
_LATELY = timedelta(seconds=1)


async def read_log_activity(client: Client, namespace: str, sources: Sequence[LogSource]) -> LogActivity:
    """Find when any of `sources` last wrote a line. One that has only just written spares asking the rest."""
    now = datetime.now(UTC)
    newest = None
    try:
        for source in sources:
            async with asyncio.timeout(_LISTENING_PATIENCE):
                lines = [
                    line async for line in read_log(client, namespace, source, tailLines=1, timestamps="true")
                ]
            if lines:
                written_at = datetime.fromisoformat(lines[0].partition(" ")[0])
                newest = max(written_at, newest or written_at)
            if newest and now - newest < _LATELY:
                break
    except (ApiError, TimeoutError, ValueError) as error:
        needs_role = getattr(error, "status", None) == 403
        return LogActivity(
            now,
            now,
            "Slipway's role `logs` is not installed" if needs_role else str(error) or "timed out",
        )
    return LogActivity(now, newest)
