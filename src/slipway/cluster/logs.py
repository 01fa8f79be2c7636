"""Reads the logs of a workload's pods."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from slipway.api.objects import POD, ContainerStatus, Pod
from slipway.api.output import LAST_LINES, Source, lines_of
from slipway.api.plan import Heard
from slipway.api.progress import Failure
from slipway.cluster.client import STREAM, ApiError, Client, path_of

_FIRST_PAUSE, _LONGEST_PAUSE = 0.3, 2.0
_LISTENING_PATIENCE = 15
_LATELY = timedelta(seconds=1)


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
    source: Source,
    emit: Callable[[str], None],
    more_to_come: Callable[[], bool],
    complain: Callable[[str], None],
    after: str = "",
) -> None:
    """Emit each line stamped later than `after` once, across restarts and dropped connections."""
    newest, pause = after, _FIRST_PAUSE
    while True:
        last_round, seen = not more_to_come(), newest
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
            last_round, pause = last_round or error.status in (401, 403), min(pause * 2, _LONGEST_PAUSE)
        if last_round:
            return
        await asyncio.sleep(pause)


async def listen(client: Client, namespace: str, sources: Sequence[Source]) -> Heard:
    """Find when any of `sources` last wrote a line. One that has only just written spares asking the rest."""
    now, newest = datetime.now(UTC), None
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
        return Heard(
            now,
            now,
            "Slipway's role `logs` is not installed" if needs_role else str(error) or "timed out",
        )
    return Heard(now, newest)


def _holds(pod: Pod, container: ContainerStatus, failure: Failure) -> bool:
    """A replacement under the same name has other things in its log, even if it has failed too."""
    ends = [end.finished_at for end in (container.state.terminated, container.last_state.terminated) if end]
    created = pod.metadata.creation_timestamp
    # The two times come from different clocks, so a container that ended just then is believed.
    replaced = created and failure.time and created >= failure.time and failure.time not in ends
    return container.name == failure.container and bool(ends) and not replaced


async def last_lines(client: Client, namespace: str, failure: Failure | None) -> list[str]:
    """Of the run of the container that failed, as far as the kubelet still has it."""
    if failure is None:
        return []
    if (pod := await client.get(path_of(POD, namespace, failure.replica), Pod)) is None:
        return list(failure.last_lines)
    for container in (each for each in pod.containers if _holds(pod, each, failure)):
        end = container.state.terminated
        if pod.told_to_stop and end and end.finished_at != failure.time and failure.last_lines:
            # Its log is now that of a later run, which the job's end cut short.
            break
        previous = "true" if container.state.running else "false"
        with suppress(ApiError):
            return [
                line
                async for line in read_log(
                    client, namespace, source_of(pod, container), tailLines=LAST_LINES, previous=previous
                )
            ]
    return list(failure.last_lines)
