"""Finds for how long each of a workload's replicas on a cluster has written nothing."""

import asyncio
from datetime import datetime

from slipway.attribution.model import LogLine
from slipway.backends.replica_pods import RunningMain, running_mains
from slipway.backends.silence import Silence, silence_since
from slipway.client.client import ApiError, Client
from slipway.client.logs import last_output
from slipway.kube import katib
from slipway.kube.logs import LogSource
from slipway.kube.objects import Workload

MAX_LOGS = 64
_READ_SECONDS = 5


def spread(count: int) -> set[int]:
    """The indexes of at most MAX_LOGS among `count` replicas, evenly apart, with the first and the last."""
    if count <= MAX_LOGS:
        return set(range(count))
    return {step * (count - 1) // (MAX_LOGS - 1) for step in range(MAX_LOGS)}


async def _last_line(client: Client, namespace: str, main: RunningMain) -> LogLine | None:
    last = await last_output(client, namespace, LogSource(main.pod, main.spec["name"]))
    has_copier = any(each["name"] == katib.COPYING_COLLECTOR for each in main.pod_spec["containers"])
    if last or not has_copier:
        return last
    copy = await last_output(client, namespace, LogSource(main.pod, katib.COPYING_COLLECTOR))
    text = katib.copied_text(copy.text) if copy else None
    return LogLine(copy.time, text) if copy and text is not None else None


async def cluster_silences(client: Client, workload: Workload) -> list[Silence]:
    try:
        mains = await running_mains(client, workload)
    except ApiError as error:
        # Someone who may see a job but not its pods still gets the rest of the explanation.
        if error.status != 403:
            raise
        return []
    chosen = spread(len(mains))

    async def silence_of(index: int, main: RunningMain) -> Silence:
        if index not in chosen:
            return Silence(main.pod, unread=f"only {MAX_LOGS} logs are read")
        try:
            async with asyncio.timeout(_READ_SECONDS):
                last = await _last_line(client, workload.metadata.namespace, main)
        except (ApiError, TimeoutError) as error:
            return Silence(main.pod, unread=str(error) or "its node did not answer in time")
        started_at = main.status["state"]["running"].get("startedAt")
        started = datetime.fromisoformat(started_at) if started_at else None
        return silence_since(main.pod, started, last)._replace(may_hide_a_bar=True)

    return await asyncio.gather(*(silence_of(index, main) for index, main in enumerate(mains)))
