"""Reads the logs of a workload's pods."""

import asyncio
from collections.abc import AsyncIterator, Callable

from slipway.api.objects import POD, ContainerStatus, Pod
from slipway.api.output import Source, lines_of
from slipway.cluster.client import STREAM, ApiError, Client, path_of

_FIRST_PAUSE, _LONGEST_PAUSE = 0.3, 2.0


def has_run(container: ContainerStatus) -> bool:
    return bool(container.state.running or container.state.terminated or container.last_state.terminated)


def source_of(pod: Pod, container: ContainerStatus) -> Source:
    ambiguous = container in pod.status.init_container_statuses or len(pod.status.container_statuses) > 1
    return Source(pod.metadata.name, container.name, ambiguous)


async def read_log(client: Client, namespace: str, source: Source, **params: str | int) -> AsyncIterator[str]:
    path, params = path_of(POD, namespace, source.pod, "log"), {"container": source.container, **params}
    async with client.open("GET", path, params=params, limits=STREAM) as response:
        async for line in lines_of(response.content.iter_any()):
            yield line


async def follow_log(
    client: Client,
    namespace: str,
    source: Source,
    emit: Callable[[str], None],
    more_to_come: Callable[[], bool],
    complain: Callable[[str], None],
) -> None:
    """Emit each line once, across restarts of the container and dropped connections."""
    newest, pause = "", _FIRST_PAUSE
    while True:
        last_round, seen = not more_to_come(), newest
        since = {"sinceTime": seen} if seen else {}
        try:
            async for line in read_log(client, namespace, source, follow="true", timestamps="true", **since):
                stamp, _, text = line.partition(" ")
                # What follows a carriage return has no stamp of its own.
                stamped = len(stamp) >= 30 and stamp[10] == "T" and stamp[:4].isdecimal()
                newest = max(newest, stamp) if stamped else newest
                if newest > seen:
                    emit(text if stamped else line)
            pause = _FIRST_PAUSE
        except ApiError as error:
            # A pod that is restarting or going has no log for a moment.
            if error.status not in (400, 404) and pause == _FIRST_PAUSE:
                complain(f"cannot read the log of {source}: {error}")
            last_round, pause = last_round or error.status in (401, 403), min(pause * 2, _LONGEST_PAUSE)
        if last_round:
            return
        await asyncio.sleep(pause)
