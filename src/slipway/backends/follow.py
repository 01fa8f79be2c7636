"""Follows a job on the cluster to its end, or a service until it is ready."""

import asyncio
from collections.abc import Mapping

from slipway.attribution.model import LogLine
from slipway.backends.log_query import EVERY_LINE, LogQuery
from slipway.backends.pod_logs import ContainerKey, PodLogFollower
from slipway.client.client import Client
from slipway.client.informer import Informer
from slipway.client.log_decoder import KubeletDecoder
from slipway.kube.logs import LogSource
from slipway.kube.objects import Workload
from slipway.output.lines import Bars, show_bars
from slipway.output.watcher import Outcome, Tails, Watcher
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

# If the workload still has no status after this long, there is probably no operator.
_FIRST_STATUS_SECONDS = 10


class WorkloadFollower:
    """Watches one workload on a cluster, and tells a watcher of its pods' lines and of each new status."""

    def __init__(
        self,
        client: Client,
        workload: Workload,
        watcher: Watcher,
        *,
        until_ready: bool,
        query: LogQuery = EVERY_LINE,
        decoders: Mapping[ContainerKey, KubeletDecoder] | None = None,
    ) -> None:
        """`query` names its replica in full. `decoders` holds the place in logs that were read in part."""
        self._query = query
        self._workload = workload
        self._until_ready = until_ready
        self._watcher = watcher
        self._tails = Tails()
        self._done = asyncio.Event()
        self._abandoned = ""
        self._last_message = ""
        self._logs = PodLogFollower(
            client, workload, self._on_output, watcher.note, select=self._select, decoders=decoders
        )
        self._informer = Informer(
            client,
            KINDS[workload.kind].resource,
            Workload,
            self._on_change,
            workload.metadata.namespace,
            {"fieldSelector": f"metadata.name={workload.metadata.name}"},
        )

    async def run(self) -> Outcome:
        tasks = [asyncio.create_task(self._informer.run()), asyncio.create_task(self._logs.run())]
        reminder = asyncio.get_running_loop().call_later(_FIRST_STATUS_SECONDS, self._note_if_no_status)
        try:
            await self._informer.synced.wait()
            # The informer reports no change if the workload was deleted before its first list.
            self._on_change(None, next(iter(self._informer.objects.values()), None))
            await self._done.wait()
            summary = summarize(self._workload)
            if not _is_serving(summary):
                await self._logs.finish()
        finally:
            reminder.cancel()
            for task in tasks:
                task.cancel()
        return Outcome(
            self._workload,
            self._tails.of(summary.first_failure),
            self._tails.of(summary.fatal_failure),
            self._abandoned,
        )

    def _note_if_no_status(self) -> None:
        if not self._workload.status:
            name = self._workload.metadata.name
            self._watcher.note(f"no operator has looked at {name} yet; is Slipway running?")

    def _on_change(self, _old: Workload | None, new: Workload | None) -> None:
        if self._done.is_set():
            return
        if new is None or new.metadata.uid != self._workload.metadata.uid:
            self._abandoned = "was deleted before it finished"
            self._done.set()
            return
        self._workload = new
        summary = summarize(new)
        if self._until_ready and _is_serving(summary):
            self._watcher.ready(new.metadata.name, summary.url)
            self._watcher.note(
                f"inside the cluster it is at {new.status['address']['url']}; `slipway chat` needs no route"
            )
        if summary.settled or (self._until_ready and (summary.url or summary.failed)):
            self._done.set()
        elif new.status and summary.message != self._last_message:
            self._last_message = summary.message
            self._watcher.note(f"{new.kind} {new.metadata.name}: {summary.message}")

    def _select(self, sources: dict[ContainerKey, LogSource]) -> list[ContainerKey]:
        return [key for key, source in sources.items() if self._query.wants(source.pod, key.attempt)]

    def _on_output(self, source: LogSource, output: LogLine | Bars) -> None:
        if isinstance(output, Bars):
            show_bars(self._watcher, str(source), output)
        else:
            self._tails.add(source, output.text)
            self._watcher.line(str(source), self._query.text_of(output))


def _is_serving(summary: Summary) -> bool:
    return bool(summary.url) and not summary.failed
