"""Reads a job's curves on a cluster: from what the kubelets still have, and what the status keeps."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from slipway.backends.cluster_logs import KubeletLog, choose_logs
from slipway.backends.curve_query import CurveQuery
from slipway.backends.log_query import LogQuery, latest_attempt
from slipway.backends.pod_logs import FATAL_STATUSES
from slipway.backends.pods import list_pods
from slipway.backends.replicas import pick_replica
from slipway.client.client import STREAM, ApiError, Client, path_of
from slipway.client.log_decoder import KubeletDecoder, timed
from slipway.curves.collector import CurveCollector
from slipway.curves.model import JobCurves
from slipway.curves.reader import LogReader
from slipway.kube import katib
from slipway.kube.durations import duration
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, Workload
from slipway.output.redraws import RedrawScreen
from slipway.output.screen import StampedLine
from slipway.planning.summary import State, Summary
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

_MAX_LOGS = 8
_END_RECORDS = 100
_END_SECONDS = 5
_POLL_SECONDS = 1.0
# How long a finished container's stream is given to bring its last lines.
_LAST_LINES_SECONDS = 3
_LONGEST_SILENT_START_SECONDS = 300


async def cluster_curves(
    client: Client, workload: Workload, query: CurveQuery
) -> AsyncGenerator[JobCurves, None]:
    if query.replica:
        names = [pod.metadata.name for pod in await list_pods(client, workload)]
        names += [failure.replica for failure in summarize(workload).failures]
        query = query._replace(replica=pick_replica(query.replica, workload.metadata.name, names))
    reader = _JobReader(client, query)
    if query.only_end:
        yield await _read_end(reader, workload)
        return
    metadata = workload.metadata
    path = path_of(KINDS[workload.kind].resource, metadata.namespace, metadata.name)
    try:
        while True:
            summary = summarize(workload)
            yield await reader.read(workload, summary)
            if not query.follow or summary.settled:
                return
            await asyncio.sleep(_POLL_SECONDS)
            current = await client.get(path, Workload)
            if current is None or current.metadata.uid != metadata.uid:
                return
            workload = current
    finally:
        reader.close()


async def _read_end(reader: "_JobReader", workload: Workload) -> JobCurves:
    """Progress is an extra, for which nobody should wait long, or need a right."""
    try:
        async with asyncio.timeout(_END_SECONDS):
            return await reader.read(workload, summarize(workload))
    except (TimeoutError, ApiError):
        return JobCurves()


class _RedrawDecoder(KubeletDecoder):
    def __init__(self) -> None:
        super().__init__()
        self.screen = RedrawScreen()

    def clear(self) -> list[StampedLine]:
        return self.screen.close()


@dataclass
class _LogPlace:
    """How far the log of one run of one container has been read."""

    decoder: _RedrawDecoder = field(default_factory=_RedrawDecoder)
    stream: asyncio.Task[None] | None = None
    is_finished: bool = False


class _JobReader:
    """Reads each log once, and keeps what it has read when the pod goes."""

    def __init__(self, client: Client, query: CurveQuery) -> None:
        self._client = client
        self._query = query
        self._collector = CurveCollector(query.max_points, query.metrics)
        # By source: the pod's UID, the container's restarts, and the place in that run's log.
        self._current: dict[str, tuple[str, int, _LogPlace]] = {}
        self._has_begun = False
        self._notes: dict[str, None] = {}

    def close(self) -> None:
        for _, _, place in self._current.values():
            if place.stream:
                place.stream.cancel()

    async def read(self, workload: Workload, summary: Summary) -> JobCurves:
        pods = await list_pods(self._client, workload)
        kept, logs = choose_logs(pods, summary, LogQuery(self._query.replica))
        logs = self._chosen([log for log in logs if log.container in log.pod.status.container_statuses])
        if not self._has_begun:
            self._has_begun = True
            self._note_what_has_gone(workload, summary, logs)
            for number, failure in enumerate(kept):
                source = next((log.source for log in logs if log.source.pod == failure.replica), None)
                reader = self._collector.reader(str(source or failure.replica))
                reader.begin_run(failure.attempt or 0, restarts=number)
                for line in failure.last_lines:
                    reader.read(line)
        await self._read_logs(workload.metadata.namespace, logs)
        attempt = latest_attempt(workload) if summary.state is State.RUNNING else None
        reading = self._collector.result(attempt, list(self._notes))
        return reading._replace(has_lost_logs=summary.finished and not logs)

    async def _read_logs(self, namespace: str, logs: Sequence[KubeletLog]) -> None:
        """Containers are read side by side, and the runs of each in order."""

        async def read_runs(source: LogSource) -> None:
            for log in logs:
                if log.source == source:
                    await self._read_log(namespace, log)

        sources = dict.fromkeys(log.source for log in logs)
        for result in await asyncio.gather(*map(read_runs, sources), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _chosen(self, logs: Sequence[KubeletLog]) -> list[KubeletLog]:
        """Programs print on their first rank or, if they are pipelines, on their last."""
        # A lead's name sorts before "worker", but so does that of a parameter server.
        sources = sorted(dict.fromkeys(log.source for log in logs), key=lambda source: "-ps-" in source.pod)
        if len(sources) > _MAX_LOGS:
            self._note(f"only {_MAX_LOGS} logs are read; `slipway metrics -r REPLICA` reads another")
            sources = [*sources[: _MAX_LOGS - 1], sources[-1]]
        return [log for log in logs if log.source in sources and not (log.previous and self._query.only_end)]

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _note_what_has_gone(self, workload: Workload, summary: Summary, logs: Sequence[KubeletLog]) -> None:
        if not logs and summary.finished:
            self._note("its pods have gone, and their logs with them")
        elif all(log.pod.attempt for log in logs) and latest_attempt(workload):
            self._note(
                "the logs of earlier attempts went with their pods, but for the last lines of failures"
            )
        if any(log.container.restart_count > 1 for log in logs):
            self._note("the kubelet keeps only the last two runs of a container that it has restarted")

    async def _read_log(self, namespace: str, log: KubeletLog) -> None:
        source = str(log.source)
        uid = log.pod.metadata.uid
        restarts = log.container.restart_count - 1 if log.previous else log.container.restart_count
        known_uid, known_restarts, place = self._current.get(source, ("", 0, _LogPlace()))
        if known_uid == uid and restarts < known_restarts:
            return
        reader = self._collector.reader(source)
        if (known_uid, known_restarts) != (uid, restarts):
            await _end_stream(place)
            place = _LogPlace()
            self._current[source] = (uid, restarts, place)
            # A pod that replaces another within one attempt is a restart too.
            reader.begin_run(log.pod.attempt, reader.run[1] + 1)
        is_running = bool(log.container.state.running) and not log.previous
        if place.is_finished or (is_running and place.stream and not place.stream.done()):
            return
        await _end_stream(place)
        try:
            await self._request(namespace, log, place, reader, follow=False)
        except ApiError as error:
            if error.status in FATAL_STATUSES:
                raise
            # A pod that is restarting or being deleted has no log for a moment.
            if not (self._query.follow and error.status in (400, 404)):
                self._note(f"cannot read the log of {source}: {error}")
            return
        if not is_running:
            place.is_finished = True
            for line in place.decoder.close():
                _read_line(reader, log, line)
        elif self._query.follow:
            place.stream = asyncio.create_task(self._follow(namespace, log, place, reader))

    async def _follow(self, namespace: str, log: KubeletLog, place: _LogPlace, reader: LogReader) -> None:
        # The next round reads on from the same place, and reports an error that lasts.
        with suppress(ApiError):
            await self._request(namespace, log, place, reader, follow=True)

    async def _request(
        self, namespace: str, log: KubeletLog, place: _LogPlace, reader: LogReader, *, follow: bool
    ) -> None:
        decoder = place.decoder
        is_at_start = not decoder.last_stamp and not self._query.only_end
        params: dict[str, str | int] = {
            "container": log.source.container,
            "timestamps": "true",
            "previous": str(log.previous).lower(),
            "follow": str(follow).lower(),
            **decoder.resume(),
        }
        if self._query.only_end:
            params["tailLines"] = _END_RECORDS
        path = path_of(POD, namespace, log.source.pod, "log")
        async with self._client.open("GET", path, params=params, limits=STREAM) as response:
            async for chunk in response.content.iter_chunked(2**16):
                for line in decoder.write(chunk):
                    if is_at_start:
                        is_at_start = False
                        self._note_a_late_start(log, line)
                    _read_line(reader, log, line)
                for row in decoder.screen.open_rows:
                    reader.read_progress(row.text, row.stamp)
                # Reading a large log must not hold up the caller's other work.
                await asyncio.sleep(0)

    def _note_a_late_start(self, log: KubeletLog, first: StampedLine) -> None:
        """Nothing says that a log has been rotated, but a long silence at its start suggests it."""
        state = log.container.last_state if log.previous else log.container.state
        run = state.running or state.terminated
        began = timed(first).time
        silence = (began - run.started_at).total_seconds() if run and run.started_at and began else 0
        if silence > _LONGEST_SILENT_START_SECONDS:
            self._note(
                f"the log of {log.source} begins {duration(silence)} after its container did; "
                "the kubelet may have rotated earlier lines away"
            )


def _read_line(reader: LogReader, log: KubeletLog, line: StampedLine) -> None:
    is_a_copy = log.source.container == katib.COPYING_COLLECTOR
    text = katib.copied_text(line.text) if is_a_copy else line.text
    if text is not None:
        reader.read(text, line.stamp)


async def _end_stream(place: _LogPlace) -> None:
    """Let a stream bring what it still has, so that no line of one run is taken for the next one's."""
    if place.stream:
        with suppress(TimeoutError):
            await asyncio.wait_for(place.stream, _LAST_LINES_SECONDS)
        place.stream = None
