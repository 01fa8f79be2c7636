"""Reads the last lines of a container that failed on a cluster."""

from contextlib import suppress

from slipway.api.job_state import Failure
from slipway.client.client import ApiError, Client, path_of
from slipway.client.logs import read_tail, source_of
from slipway.kube.logs import LAST_LINES
from slipway.kube.objects import POD
from slipway.kube.pods import ContainerStatus, Pod


async def last_lines(client: Client, namespace: str, failure: Failure | None) -> list[str]:
    """Return the last lines of the failed run of a container.

    Unless the operator captured them, they come from the kubelet while it still has that log, and otherwise
    from the container's termination message.
    """
    if failure is None:
        return []
    if failure.from_log:
        return list(failure.last_lines)
    pod = await client.get(path_of(POD, namespace, failure.replica), Pod)
    container = _container_with_log(pod, failure) if pod else None
    if pod and container:
        previous = container.state.running is not None
        source = source_of(pod, container)
        with suppress(ApiError):
            lines = await read_tail(client, namespace, source, lines=LAST_LINES, previous=previous)
            return [line.text for line in lines]
    return list(failure.last_lines)


def _container_with_log(pod: Pod, failure: Failure) -> ContainerStatus | None:
    """Return the container that failed, unless its log is no longer that of the run that failed."""
    container = next((status for status in pod.containers if status.name == failure.container), None)
    if container is None:
        return None
    latest_end = container.state.terminated
    end_times = [end.finished_at for end in (latest_end, container.last_state.terminated) if end]
    if not end_times:
        return None
    created = pod.metadata.creation_timestamp
    created_since = created and failure.time and created >= failure.time
    # A pod that was created since is a replacement of the same name. But the two times come from
    # different clocks, so a container that ended at the very time of the failure is believed.
    if created_since and failure.time not in end_times:
        return None
    if pod.told_to_stop and latest_end and latest_end.finished_at != failure.time and failure.last_lines:
        # Its log is now that of a later run, which the job's end cut short.
        return None
    return container
