"""Ends the wait of a service's pods that keep failing, once the cause has been mended.

The kubelet waits longer after each failure, up to five minutes. A pod's replacement starts at once.
"""

from collections.abc import Callable

from slipway.backends.pods import list_pods
from slipway.client.client import Client, path_of
from slipway.kube.objects import POD, Workload
from slipway.kube.pods import ContainerStatus, Pod
from slipway.serving.model_sources.fetcher import INITIALIZER

_BACKING_OFF = ("CrashLoopBackOff", "ErrImagePull", "ImagePullBackOff")


def waits_to_retry(pod: Pod) -> bool:
    """Whether it answers nobody, and one of its containers has failed and is not running again."""
    if pod.ready or pod.ended or pod.metadata.deletion_timestamp:
        return False
    return any(map(_has_failed, pod.containers))


def _has_failed(container: ContainerStatus) -> bool:
    state = container.state
    if state.terminated:
        return state.terminated.exit_code != 0
    return state.waiting is not None and state.waiting.reason in _BACKING_OFF


def fails_to_fetch(pod: Pod) -> bool:
    """Whether its model's download has failed. A try that is under way has read the old settings too."""
    for container in pod.status.init_container_statuses:
        if container.name == INITIALIZER:
            return _has_failed(container) or bool(container.state.running and container.restart_count)
    return False


async def retry_now(client: Client, workload: Workload, is_due: Callable[[Pod], bool]) -> None:
    for pod in filter(is_due, await list_pods(client, workload)):
        metadata = pod.metadata
        await client.delete(path_of(POD, metadata.namespace, metadata.name), metadata.uid)
