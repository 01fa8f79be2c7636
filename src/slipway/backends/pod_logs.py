"""Reads and follows the logs of all of a workload's pods on a cluster."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from slipway.attribution.model import LogLine
from slipway.backends.base import LogViewer
from slipway.backends.pods import list_pods, own_pods_in_order, pod_selector
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.client.log_decoder import KubeletDecoder
from slipway.client.logs import TailReader, follow_log, has_run, may_write, source_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, Workload
from slipway.kube.pods import Pod
from slipway.output.lines import Bars, show_bars

# No answer, or no right. These hold for every pod, so there is no use in trying the next one.
FATAL_STATUSES = (0, 401, 403)
_FEWEST_TAIL_LINES = 50
_POD_LIST_SECONDS = 10
# Replicas that outlive the job may never stop writing.
_LAST_LINES_SECONDS = 3


class ContainerKey(NamedTuple):
    """One container of one pod. It goes by the pod's UID, since a replacement pod has the same name."""

    pod_uid: str
    container: str
    attempt: int


class PodLogFollower:
    """Watches a workload's pods, and streams the log of each container from the moment that it has one.

    This is the one way in which logs are followed on a cluster, by commands and by the dashboard.
    """

    def __init__(
        self,
        client: Client,
        workload: Workload,
        on_output: Callable[[LogSource, LogLine | Bars], None],
        on_error: Callable[[str], None],
        *,
        select: Callable[[dict[ContainerKey, LogSource]], Iterable[ContainerKey]] = list,
        decoders: Mapping[ContainerKey, KubeletDecoder] | None = None,
    ) -> None:
        """`select` chooses which of the logs that exist are to be followed; by default, all.

        `decoders` holds the place in each log whose start the caller has already read.
        """
        self._client = client
        self._workload = workload
        self._on_output = on_output
        self._on_error = on_error
        self._select = select
        self._decoders = dict(decoders or {})
        self._namespace = workload.metadata.namespace
        self._pods_changed = asyncio.Event()
        self._pods = Informer(
            client, POD, Pod, lambda *_: self._pods_changed.set(), self._namespace, pod_selector(workload)
        )
        self._streams: dict[ContainerKey, asyncio.Task[None]] = {}
        self._finishing = False

    async def run(self) -> None:
        """Follow until cancelled."""
        watch = asyncio.create_task(self._pods.run())
        try:
            while True:
                await self._pods_changed.wait()
                self._pods_changed.clear()
                self._start_new_streams()
        finally:
            for task in (watch, *self._streams.values()):
                task.cancel()

    async def finish(self) -> None:
        """Once the workload has ended, wait for its last lines. Call this before `run` is cancelled."""
        self._finishing = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pods.synced.wait(), _POD_LIST_SECONDS)
        self._start_new_streams()
        if self._streams:
            await asyncio.wait(self._streams.values(), timeout=_LAST_LINES_SECONDS)
        self._start_new_streams()
        # The log of a container that has ended has an end too, so it is read whole, however long it is.
        running = {
            ContainerKey(pod.metadata.uid, container.name, pod.attempt)
            for pod in self._pods.objects.values()
            for container in pod.containers
            if container.state.running
        }
        await asyncio.gather(*(stream for key, stream in self._streams.items() if key not in running))

    def _start_new_streams(self) -> None:
        sources = _sources(own_pods_in_order(self._pods.objects.values(), self._workload))
        for key in self._streams.keys() - sources.keys():
            stream = self._streams[key]
            # The pod has gone. A stream that failed is kept, so that `finish` raises its error.
            if stream.done() and not stream.cancelled() and stream.exception() is None:
                del self._streams[key]
        for key in self._select(sources):
            if key not in self._streams:
                self._streams[key] = asyncio.create_task(self._stream(key, sources[key]))

    async def _stream(self, key: ContainerKey, source: LogSource) -> None:
        def more_to_come() -> bool:
            pod = self._pods.objects.get((self._namespace, source.pod))
            return not self._finishing and may_write(pod, key.pod_uid, key.container)

        await follow_log(
            self._client,
            self._namespace,
            source,
            partial(self._on_output, source),
            more_to_come,
            self._on_error,
            self._decoders.pop(key, KubeletDecoder()),
        )


class _ViewerSelection:
    """Chooses the logs for a viewer: those of one replica or of all, and no more than it has room for."""

    def __init__(self, replica: str, viewer: LogViewer) -> None:
        self._replica = replica
        self._viewer = viewer
        self._chosen: set[ContainerKey] = set()
        # These stay left out when room is made, since they would be read from their first line.
        self._left_out: set[ContainerKey] = set()

    def choose(self, sources: dict[ContainerKey, LogSource]) -> list[ContainerKey]:
        keys = [key for key, source in sources.items() if self._replica in ("", source.pod)]
        self._chosen.intersection_update(keys)
        self._left_out.intersection_update(keys)
        for key in keys:
            if key in self._chosen or key in self._left_out:
                continue
            if len(self._chosen) < self._viewer.max_logs:
                self._chosen.add(key)
                continue
            if not self._left_out:
                self._viewer.note_other_logs()
            self._left_out.add(key)
        return [key for key in keys if key in self._chosen]


def _sources(pods: Iterable[Pod], replica: str = "") -> dict[ContainerKey, LogSource]:
    return {
        ContainerKey(pod.metadata.uid, container.name, pod.attempt): source_of(pod, container)
        for pod in pods
        for container in pod.containers
        if has_run(container) and replica in ("", pod.metadata.name)
    }


async def list_sources(
    client: Client, workload: Workload, replica: str = ""
) -> dict[ContainerKey, LogSource]:
    """Return the containers that have a log, in the order of their pods."""
    return _sources(await list_pods(client, workload), replica)


async def log_file(client: Client, workload: Workload, replica: str) -> AsyncGenerator[bytes, None]:
    """Yield the logs byte for byte, each under a heading if there are several."""
    sources = await list_sources(client, workload, replica)
    for source in sources.values():
        path = path_of(POD, workload.metadata.namespace, source.pod, "log")
        heading = f"==> {source} <==\n".encode() if len(sources) > 1 else b""
        try:
            async with client.open("GET", path, params={"container": source.container}, limits=STREAM) as log:
                yield heading
                async for chunk in log.content.iter_any():
                    yield chunk
        except ApiError as error:
            if error.status in FATAL_STATUSES:
                raise
            yield f"==> cannot read the log of {source}: {error} <==\n".encode()


async def tail_logs(client: Client, workload: Workload, replica: str, viewer: LogViewer) -> None:
    """Show the ends of the logs, merged by time, and then follow them until cancelled."""
    # A list raises if the user lacks the right. The follower's watch would only try again.
    sources = await list_sources(client, workload, replica)
    first_sources = dict(islice(sources.items(), viewer.max_logs))
    decoders = await _show_tails(client, workload.metadata.namespace, first_sources, viewer)
    selection = _ViewerSelection(replica, viewer)
    selection.choose(sources)
    viewer.caught_up()
    follower = PodLogFollower(
        client,
        workload,
        partial(_show, viewer),
        viewer.note,
        select=selection.choose,
        decoders=decoders,
    )
    await follower.run()


def _show(viewer: LogViewer, source: LogSource, output: LogLine | Bars) -> None:
    if isinstance(output, Bars):
        show_bars(viewer, str(source), output)
    else:
        viewer.line(str(source), output.text)


async def _show_tails(
    client: Client, namespace: str, sources: Mapping[ContainerKey, LogSource], viewer: LogViewer
) -> dict[ContainerKey, KubeletDecoder]:
    """Return the place that was reached in each log."""
    count = max(viewer.max_lines // max(len(sources), 1), _FEWEST_TAIL_LINES)
    tails = await asyncio.gather(
        *(_read_tail(client, namespace, source, count) for source in sources.values())
    )
    if any(len(tail.lines) == count for tail in tails):
        viewer.note_earlier_lines(count, of_each_log=True)
    logs = (_in_order(source, tail) for source, tail in zip(sources.values(), tails, strict=True))
    for _, source, text in sorted(chain(*logs), key=lambda line: line[0]):
        viewer.line(source, text)
    return {key: tail.decoder for key, tail in zip(sources, tails, strict=True)}


def _in_order(source: LogSource, tail: TailReader) -> Iterator[tuple[str, str, str]]:
    """Yield each line's timestamp, source and text. No timestamp is earlier than the one before it."""
    newest = ""
    for line in tail.final_lines:
        newest = max(newest, line.stamp)
        yield newest, str(source), line.text


async def _read_tail(client: Client, namespace: str, source: LogSource, count: int) -> TailReader:
    tail = TailReader(count)
    try:
        await tail.read(client, namespace, source)
    except ApiError as error:
        # Otherwise the follower will try again, and say what is wrong with this one log.
        if error.status in FATAL_STATUSES:
            raise
    return tail
