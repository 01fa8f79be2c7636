"""`slipway logs` on a cluster: what the kubelets still have, and what the status keeps of the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slipway.api.job_state import Failure
from slipway.backends.follow import WorkloadFollower
from slipway.backends.log_query import LogQuery, ending_failure, latest_attempt, resolve
from slipway.backends.pod_logs import FATAL_STATUSES, ContainerKey
from slipway.backends.pods import list_pods
from slipway.client.client import ApiError, Client
from slipway.client.log_decoder import KubeletDecoder, timed
from slipway.client.logs import TailReader, has_run, read_timed_log, source_of
from slipway.kube.logs import LogSource
from slipway.kube.objects import Workload
from slipway.kube.pods import ContainerStatus, Pod
from slipway.output.screen import LONGEST_LINE
from slipway.output.watcher import Watcher
from slipway.planning.summary import Summary


class KubeletLog(NamedTuple):
    """The log of one run of one container. A kubelet keeps those of the last two."""

    pod: Pod
    container: ContainerStatus
    previous: bool

    @property
    def source(self) -> LogSource:
        return source_of(self.pod, self.container)

    @property
    def key(self) -> ContainerKey:
        return ContainerKey(self.pod.metadata.uid, self.container.name, self.pod.attempt)

    def holds(self, failure: Failure) -> bool:
        """Whether this is the run that failed."""
        if failure.replica != self.pod.metadata.name or failure.container not in ("", self.container.name):
            return False
        if failure.attempt not in (None, self.pod.attempt):
            return False
        state = self.container.state
        end = self.container.last_state.terminated if self.previous or state.waiting else state.terminated
        if end and end.finished_at == failure.time:
            return True
        created = self.pod.metadata.creation_timestamp
        is_same_pod = bool(created and failure.time and created < failure.time)
        return is_same_pod and not self.container.restart_count


def _logs_of(pods: Sequence[Pod]) -> Iterator[KubeletLog]:
    for pod in pods:
        for container in filter(has_run, pod.containers):
            # While a container waits to be restarted, both requests give the same log.
            if container.last_state.terminated and not container.state.waiting:
                yield KubeletLog(pod, container, previous=True)
            yield KubeletLog(pod, container, previous=False)


def choose_logs(
    pods: Sequence[Pod], summary: Summary, query: LogQuery
) -> tuple[list[Failure], list[KubeletLog]]:
    """Return the failures of which only the lines in the status are left, and the logs to read."""
    logs = [log for log in _logs_of(pods) if query.wants(log.pod.metadata.name, log.pod.attempt)]
    kept = [
        failure
        for failure in summary.failures
        if failure.last_lines
        and query.wants(failure.replica, failure.attempt or 0)
        and not any(log.holds(failure) for log in logs)
    ]
    if query.tail is None:
        return kept, logs
    ending = ending_failure(summary)
    failed_runs = {log.key: log for log in logs if ending and log.holds(ending)}
    logs = [failed_runs.get(log.key, log) for log in logs if not log.previous]
    if ending and ending in kept:
        return [ending], [log for log in logs if log.pod.metadata.name != ending.replica]
    return [] if logs else kept[-1:], logs


async def show_logs(
    client: Client, workload: Workload, summary: Summary, watcher: Watcher, query: LogQuery
) -> None:
    async def replicas() -> list[str]:
        names = [pod.metadata.name for pod in await list_pods(client, workload)]
        return names + [failure.replica for failure in summary.failures]

    query = await resolve(query, workload, summary, replicas)
    kept, logs = choose_logs(await list_pods(client, workload), summary, query)
    printer = _Printer(client, workload.metadata.namespace, watcher, query)
    for failure in kept:
        printer.show_kept(failure)
    if not (kept or logs or query.follow):
        watcher.note(_why_there_is_none(workload, summary, query))
    elif kept and logs:
        watcher.note("the logs that are left:")
    for log in logs:
        try:
            await printer.show(log)
        except ApiError as error:
            if error.status in FATAL_STATUSES:
                raise
            watcher.note(f"cannot read the log of {log.source}: {error}")
            for failure in filter(log.holds, summary.failures):
                printer.show_kept(failure)
    if query.follow:
        follower = WorkloadFollower(
            client, workload, watcher, until_ready=False, query=query, decoders=printer.decoders
        )
        await follower.run()


def _why_there_is_none(workload: Workload, summary: Summary, query: LogQuery) -> str:
    if query.attempt not in (None, latest_attempt(workload)):
        return f"the pods of attempt {query.attempt} have gone, and none of these lines were kept"
    if query.replica:
        return f"{query.replica} has no log ({summary.message})"
    return f"{workload.metadata.name} has no pod with a log ({summary.message})"


class _Printer:
    """Gives a watcher one log after another, and remembers where a follower is to go on."""

    def __init__(self, client: Client, namespace: str, watcher: Watcher, query: LogQuery) -> None:
        self.decoders: dict[ContainerKey, KubeletDecoder] = {}
        self._client = client
        self._namespace = namespace
        self._watcher = watcher
        self._query = query

    def show_kept(self, failure: Failure) -> None:
        attempt = "" if failure.attempt is None else f" in attempt {failure.attempt}"
        self._watcher.note(f"the log of {failure.replica}{attempt} has gone; these lines were kept:")
        lines = failure.last_lines
        if self._query.tail is not None:
            lines = lines[max(len(lines) - self._query.tail, 0) :]
        for line in lines:
            self._watcher.line(failure.replica, line)

    async def show(self, log: KubeletLog) -> None:
        name = str(log.source)
        is_followed = self._query.follow and not log.previous
        if log.previous:
            self._watcher.note(f"{name} before its last restart:")
        if self._query.tail is not None:
            tail = TailReader(self._query.tail, LONGEST_LINE)
            await tail.read(self._client, self._namespace, log.source, previous=log.previous)
            lines = tail.lines
            if is_followed:
                self.decoders[log.key] = tail.decoder
                lines = [timed(line) for line in tail.final_lines]
            for line in lines:
                self._watcher.line(name, self._query.text_of(line))
        elif not is_followed:
            previous = str(log.previous).lower()
            async for line in read_timed_log(self._client, self._namespace, log.source, previous=previous):
                self._watcher.line(name, self._query.text_of(line))
            if log.previous:
                self._watcher.note(f"{name} since its last restart:")
