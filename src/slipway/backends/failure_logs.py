"""Reads the last lines of a container that failed on a cluster."""

from contextlib import suppress

from slipway.api.job_state import Failure
from slipway.client.client import ApiError, Client, path_of
from slipway.client.logs import read_log, source_of
from slipway.kube.logs import LAST_LINES
from slipway.kube.objects import POD, ContainerStatus, Pod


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
