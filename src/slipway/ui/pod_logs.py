"""The logs of a workload's pods: their ends merged by time, and then whatever is added."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from functools import partial
from itertools import chain
from operator import itemgetter

from slipway.backends import query
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.client.logs import follow_log, has_run, may_write, read_log, source_of, split_stamp
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, Pod, Workload
from slipway.ui.feed import TAIL, Feed, shortened

# Each holds a connection to a kubelet.
MOST_SOURCES = 32
_Key = tuple[str, str]


def _sources(pods: Iterable[Pod], replica: str) -> dict[_Key, LogSource]:
    return {
        (pod.metadata.uid, container.name): source_of(pod, container)
        for pod in pods
        for container in pod.containers
        if has_run(container) and replica in ("", pod.metadata.name)
    }


class PodLogs:
    def __init__(self, client: Client, workload: Workload, replica: str, feed: Feed) -> None:
        self._client = client
        self._workload = workload
        self._replica = replica
        self._feed = feed
        self._namespace = workload.metadata.namespace
        self._changed = asyncio.Event()
        self._pods = Informer(
            client, POD, Pod, lambda *_: self._changed.set(), self._namespace, query.pod_selector(workload)
        )
        self._streams: dict[_Key, asyncio.Task[None]] = {}
        self._left_out: set[_Key] = set()

    async def run(self) -> None:
        # Unlike the watch, this tells of a missing right.
        sources = _sources(await query.list_pods(self._client, self._workload), self._replica)
        stamps = await self._feed_tails(dict(list(sources.items())[:MOST_SOURCES]))
        if left_out := list(sources)[MOST_SOURCES:]:
            self._leave_out(left_out)
        self._feed.begun = True
        watch = asyncio.create_task(self._pods.run())
        try:
            while await self._changed.wait():
                self._changed.clear()
                self._follow_new(stamps)
        finally:
            for task in (watch, *self._streams.values()):
                task.cancel()

    async def _feed_tails(self, sources: dict[_Key, LogSource]) -> dict[_Key, str]:
        """Return the stamp of each source's last line."""
        count = max(TAIL // (len(sources) or 1), 50)
        tails = await asyncio.gather(*(self._tail(each, count) for each in sources.values()))
        if any(len(each) == count for each in tails):
            self._feed.note(f"Only the last {count} lines of each log are shown. Download has the rest.")
        for _, source, text in sorted(chain(*tails), key=itemgetter(0)):
            self._feed.line(source, text)
        return {key: tail[-1][0] for key, tail in zip(sources, tails, strict=True) if tail}

    async def _tail(self, source: LogSource, count: int) -> deque[tuple[str, str, str]]:
        lines = deque[tuple[str, str, str]](maxlen=count)
        newest = ""
        try:
            async for line in read_log(
                self._client, self._namespace, source, tailLines=count, timestamps="true"
            ):
                stamp, text = split_stamp(line)
                newest = max(newest, stamp)
                lines.append((newest, str(source), shortened(text)))
        except ApiError as error:
            # Following will try again, and say what is wrong with this one source.
            if error.status in (0, 401, 403):
                raise
        return lines

    def _follow_new(self, stamps: dict[_Key, str]) -> None:
        pods = query.own_in_order(self._pods.objects.values(), self._workload)
        sources = _sources(pods, self._replica)
        self._streams = {
            key: task for key, task in self._streams.items() if key in sources or not task.done()
        }
        self._left_out &= sources.keys()
        for key, source in sources.items():
            if key in self._streams or key in self._left_out:
                continue
            if sum(each in sources for each in self._streams) >= MOST_SOURCES:
                self._leave_out([key])
                continue
            emit = partial(self._feed.line, str(source))
            more_to_come = partial(self._may_write, key, source)
            self._streams[key] = asyncio.create_task(
                follow_log(
                    self._client,
                    self._namespace,
                    source,
                    emit,
                    more_to_come,
                    self._feed.note,
                    stamps.get(key, ""),
                )
            )

    def _leave_out(self, keys: list[_Key]) -> None:
        if not self._left_out:
            self._feed.note(f"Only {MOST_SOURCES} logs are merged. Choose a replica to see another.")
        self._left_out.update(keys)

    def _may_write(self, key: _Key, source: LogSource) -> bool:
        return may_write(self._pods.objects.get((self._namespace, source.pod)), *key)


async def whole_log(client: Client, workload: Workload, replica: str) -> AsyncIterator[bytes]:
    sources = _sources(await query.list_pods(client, workload), replica).values()
    for source in sources:
        path = path_of(POD, workload.metadata.namespace, source.pod, "log")
        heading = f"==> {source} <==\n".encode() if len(sources) > 1 else b""
        try:
            async with client.open("GET", path, params={"container": source.container}, limits=STREAM) as log:
                yield heading
                async for chunk in log.content.iter_any():
                    yield chunk
        except ApiError as error:
            if error.status in (0, 401, 403):
                raise
            yield f"==> cannot read the log of {source}: {error} <==\n".encode()
