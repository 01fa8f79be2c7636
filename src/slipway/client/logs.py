"""Reads and follows the log of one container."""

import asyncio
from collections.abc import AsyncIterator, Callable

from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, ContainerStatus, Pod
from slipway.output.lines import lines_of

_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.0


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
