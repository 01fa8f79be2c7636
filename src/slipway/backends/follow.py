"""Follows a job on the cluster to its end, or a service until it is ready."""

import asyncio
from contextlib import suppress

from slipway.backends.query import is_own
from slipway.client.client import Client
from slipway.client.informer import Informer
from slipway.client.logs import follow_log, has_run, may_write, source_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, Pod, Workload
from slipway.output.watcher import Outcome, Tails, Watcher
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

_OPERATOR_PATIENCE = 10
# Replicas that outlive the job may never stop writing.
_LOG_PATIENCE = 3


class Follower:
    def __init__(
        self, client: Client, workload: Workload, watcher: Watcher, *, until_ready: bool = True
    ) -> None:
        self.workload = workload
        self._until_ready = until_ready
        self._client = client
        self._watcher = watcher
        self._kind = KINDS[workload.kind]
        self._tails = Tails()
        self._over = asyncio.Event()
        self._abandoned = ""
        self._said = ""
        self._streams: dict[tuple[str, str], asyncio.Task[None]] = {}
        name = workload.metadata.name
        namespace = workload.metadata.namespace
        by_name = {"fieldSelector": f"metadata.name={name}"}
        self._own = Informer(client, self._kind.resource, Workload, self._changed, namespace, by_name)
        by_label = {"labelSelector": f"{self._kind.child_label}={name}"}
        self._pods = Informer(client, POD, Pod, self._pod_changed, namespace, by_label)

    async def run(self) -> Outcome:
        watches = [asyncio.create_task(cache.run()) for cache in (self._own, self._pods)]
        reminder = asyncio.get_running_loop().call_later(_OPERATOR_PATIENCE, self._remind)
        try:
            await self._own.synced.wait()
            self._changed(None, next(iter(self._own.objects.values()), None))
            await self._over.wait()
            await self._finish_logs()
        finally:
            reminder.cancel()
            for task in (*watches, *self._streams.values()):
                task.cancel()
        summary = summarize(self.workload)
        return Outcome(
            self.workload,
            self._tails.of(summary.first_failure),
            self._tails.of(summary.fatal_failure),
            self._abandoned,
        )

    async def _finish_logs(self) -> None:
        summary = summarize(self.workload)
        if summary.url and not summary.failed:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pods.synced.wait(), _OPERATOR_PATIENCE)
        if self._streams:
            await asyncio.wait(self._streams.values(), timeout=_LOG_PATIENCE)
        # The log of a container that has ended has an end too, however long it is.
        running = {
            (pod.metadata.uid, each.name)
            for pod in self._pods.objects.values()
            for each in pod.containers
            if each.state.running
        }
        await asyncio.gather(*(stream for key, stream in self._streams.items() if key not in running))

    def _remind(self) -> None:
        if not self.workload.status:
            self._watcher.note(
                f"no operator has looked at {self.workload.metadata.name} yet; is Slipway running?"
            )

    def _changed(self, _: Workload | None, new: Workload | None) -> None:
        if self._over.is_set():
            return
        if new is None or new.metadata.uid != self.workload.metadata.uid:
            self._abandoned = "was deleted before it finished"
            self._over.set()
            return
        self.workload = new
        summary = summarize(new)
        if summary.url and not summary.failed and self._until_ready:
            self._watcher.ready(new.metadata.name, summary.url)
            self._watcher.note(
                f"inside the cluster it is at {new.status['address']['url']}; `slipway chat` needs no route"
            )
        if summary.settled or (self._until_ready and (summary.url or summary.failed)):
            self._over.set()
        elif new.status and summary.message != self._said:
            self._said = summary.message
            self._watcher.note(f"{new.kind} {new.metadata.name}: {summary.message}")

    def _pod_changed(self, _: Pod | None, pod: Pod | None) -> None:
        if pod and is_own(pod, self.workload):
            for container in filter(has_run, pod.containers):
                if (key := (pod.metadata.uid, container.name)) not in self._streams:
                    self._streams[key] = asyncio.create_task(self._stream(pod, source_of(pod, container)))

    async def _stream(self, pod: Pod, source: LogSource) -> None:
        def emit(text: str) -> None:
            self._tails.add(source, text)
            self._watcher.line(str(source), text)

        def more_to_come() -> bool:
            now = self._pods.objects.get((pod.metadata.namespace, pod.metadata.name))
            return not self._over.is_set() and may_write(now, pod.metadata.uid, source.container)

        await follow_log(self._client, pod.metadata.namespace, source, emit, more_to_come, self._watcher.note)
