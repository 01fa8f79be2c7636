"""Reads the logs of a workload's pods."""

import asyncio
from collections.abc import AsyncIterator, Callable

from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, ContainerStatus, Pod
from slipway.output.lines import lines_of

_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.0


def has_run(container: ContainerStatus) -> bool:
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


def split_stamp(line: str) -> tuple[str, str]:
    """What follows a carriage return has no stamp of its own."""
    stamp, _, text = line.partition(" ")
    return (stamp, text) if len(stamp) >= 30 and stamp[10] == "T" and stamp[:4].isdecimal() else ("", line)


def may_write(pod: Pod | None, uid: str, container: str) -> bool:
    """Whether that container of the pod with `uid` runs, or may run again."""
    if pod is None or pod.metadata.uid != uid or pod.ended:
        return False
    ends = (each.state.terminated for each in pod.containers if each.name == container)
    return not any(end and end.exit_code == 0 for end in ends)


async def follow_log(
    client: Client,
    namespace: str,
    source: LogSource,
    emit: Callable[[str], None],
    more_to_come: Callable[[], bool],
    complain: Callable[[str], None],
    after: str = "",
) -> None:
    """Emit each line stamped later than `after` once, across restarts and dropped connections."""
    newest = after
    pause = _FIRST_PAUSE
    while True:
        last_round = not more_to_come()
        seen = newest
        since = {"sinceTime": seen} if seen else {}
        try:
            async for line in read_log(client, namespace, source, follow="true", timestamps="true", **since):
                stamp, text = split_stamp(line)
                newest = max(newest, stamp)
                if newest > seen:
                    emit(text)
            pause = _FIRST_PAUSE
        except ApiError as error:
            # A pod that is restarting or going has no log for a moment.
            if error.status not in (400, 404) and pause == _FIRST_PAUSE:
                complain(f"cannot read the log of {source}: {error}")
            last_round = last_round or error.status in (401, 403)
            pause = min(pause * 2, _LONGEST_PAUSE)
        if last_round:
            return
        await asyncio.sleep(pause)
