"""The object that stands for a job or a service in the Python API."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from slipway.backends.base import Backend
from slipway.backends.comparison import MeasuredJob
from slipway.backends.curve_query import CurveQuery, read_curves, read_progress
from slipway.backends.log_query import LogQuery
from slipway.backends.orders import CopyOrder
from slipway.backends.service_facts import facts_of
from slipway.cli.console import printable
from slipway.cli.metric_files import COLUMNS, describe_progress, rows_of
from slipway.cli.why import is_running_job, why_lines
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS
from slipway.sdk.calling import Relay, RunPlace, call, log_line
from slipway.sdk.exceptions import WorkloadFailedError

T = TypeVar("T")
_FEW_POINTS = 200
_TOKEN_SECONDS = 3600


class WorkloadHandle:
    """One run of a job, or one service. It goes on without this object, and without this process.

    Used in a `with` statement, it is stopped at the end of the block.
    """

    # As of the last call.
    _seen: Summary

    def __init__(
        self, place: RunPlace, backend: Backend, workload: Workload, differences: Sequence[str] = ()
    ) -> None:
        self.kind: str = workload.kind
        self.namespace: str = workload.metadata.namespace
        self.name: str = workload.metadata.name
        # What set it apart from other runs of its program. Only `slipway.list` fills this in.
        self.differences: list[str] = list(differences)
        self._place = place
        self._stand_for(backend, workload)

    def __repr__(self) -> str:
        """With the state that was last seen, so that showing it costs no request."""
        words = [self.kind, self.name, self.id, self._seen.state, *self.differences]
        return printable(f"<{' '.join(filter(None, words))}>")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        if not self._is_deleted:
            self.stop()

    @property
    def state(self) -> str:
        """As in `slipway list`: Running, Succeeded, Failed, Ready and so on. Each use asks anew."""
        return str(self._summary().state)

    @property
    def url(self) -> str:
        """Where a service answers, or "" until it does. On a cluster, that may be only from inside."""
        return self._summary().url

    def wait(self, timeout: float | None = None, *, logs: bool = False, check: bool = True) -> Self:
        """Wait until a job has ended, or a service is ready. With `logs`, print its lines meanwhile.

        Raises TimeoutError after `timeout` seconds, and with `check`, WorkloadFailedError if it failed or was
        stopped. Neither a timeout nor an interrupt stops the workload.
        """

        async def work(backend: Backend, workload: Workload, relay: Relay) -> None:
            try:
                async with asyncio.timeout(timeout):
                    outcome = await (
                        _wait_aloud(backend, workload, relay) if logs else backend.wait(workload)
                    )
            except TimeoutError:
                raise TimeoutError(f"{self.kind} {self.name} goes on after {timeout} s") from None
            self._seen = backend.summary(outcome.workload)
            if check and outcome.abandoned:
                raise WorkloadFailedError(f"{self.kind} {self.name} {outcome.abandoned}")
            if check and self._seen.failed:
                raise WorkloadFailedError("\n".join(why_lines(outcome, self._seen, [])))

        self._call(work)
        return self

    def logs(
        self,
        *,
        replica: str = "",
        attempt: int | None = None,
        tail: int | None = None,
        timestamps: bool = False,
    ) -> str:
        """Return what `slipway logs` would print."""

        async def work(backend: Backend, workload: Workload, relay: Relay) -> str:
            collector = _LineCollector(relay)
            await backend.logs(workload, collector, LogQuery(replica, attempt, tail, timestamps))
            return "\n".join(collector.lines)

        return self._call(work)

    def why(self) -> str:
        """Return what `slipway why` would print: why it waits, is silent or has failed."""

        async def work(backend: Backend, workload: Workload, relay: Relay) -> str:
            outcome = await backend.outcome(workload)
            silences = await backend.silences(workload) if is_running_job(self._seen) else []
            progress = await read_progress(backend, workload)
            return "\n".join(why_lines(outcome, self._seen, silences, progress))

        return self._call(work)

    def curves(self, *metrics: str, replica: str = "") -> list[dict[str, Any]]:
        """Return every value that a job has printed, of these metrics or of all, as `slipway metrics -o csv`.

        Each is a dictionary with `job`, `replica`, `metric`, `attempt`, `axis`, `position` and `value`.
        """
        job = self._measure(CurveQuery(replica, metrics))
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows_of(job.label, job.reading)]

    def metrics(self, *, replica: str = "") -> dict[str, float]:
        """Return the last value of each metric. A finished job has them even after its pods have gone."""
        return dict(self._measure(CurveQuery(replica, max_points=_FEW_POINTS)).last_values)

    def progress(self) -> dict[str, Any] | None:
        """Return `text`, `fraction`, `secondsLeft` and `scope`, if a running job's output tells them."""
        return describe_progress(
            self._call(lambda backend, workload, relay: read_progress(backend, workload))
        )

    def _measure(self, query: CurveQuery) -> MeasuredJob:
        async def work(backend: Backend, workload: Workload, relay: Relay) -> MeasuredJob:
            reading = await read_curves(backend, workload, query)
            label = f"{self.name} {self.id}".rstrip()
            for text in reading.notes:
                relay.note(f"{label}: {text}")
            return MeasuredJob(workload, self._seen, label, reading)

        return self._call(work)

    def cp(self, path: str, folder: str | Path = ".", *, replica: str = "", container: str = "") -> Path:
        """Copy a file or a folder of the workload's into `folder`, and return the copy's path."""
        destination = Path(folder).expanduser().absolute()

        async def work(backend: Backend, workload: Workload, relay: Relay) -> Path:
            if destination.exists() and not destination.is_dir():
                raise UserError(f"{folder} is not a folder; name the folder that the copy is to be put in")
            order = CopyOrder(str(path), destination, replica, container, relay.note)
            return (await backend.copy(workload, order)).path

        return self._call(work)

    def request(self, path: str, body: dict[str, Any] | None = None, *, api_key: str = "") -> Any:
        """Send JSON to a service, or without `body` a GET, and return the JSON of its answer.

        On a cluster this goes through the API server, and so needs no route.
        """
        # Imported late, since a local job needs no HTTP client.
        from slipway.backends.model_requests import ask_once

        async def work(backend: Backend, workload: Workload, relay: Relay) -> Any:
            if not self._seen.url:
                raise UserError(f"{self.kind} {self.name} answers no requests: it is {self._seen.state}")
            return await ask_once(backend.open_model(workload), path, body, api_key)

        return self._call(work)

    def token(self) -> str:
        """Return a token for your own client of a service with `auth`. On a cluster it lasts an hour."""

        async def work(backend: Backend, workload: Workload, relay: Relay) -> str:
            if not facts_of(workload).protected:
                raise UserError(f"{self.kind} {self.name} asks for no token, or is not running yet")
            return await backend.caller_token(workload, _TOKEN_SECONDS)

        return self._call(work)

    def stop(self) -> None:
        """Suspend a job or stop a service, and wait until its replicas have ended. A local run is ended."""
        self._call(lambda backend, workload, relay: backend.stop(workload))

    def resume(self) -> Self:
        """Undo `stop`. Locally that starts a new run on the same claims, for which this then stands."""

        async def work(backend: Backend, workload: Workload, relay: Relay) -> None:
            self._stand_for(backend, await backend.resume(workload, relay.note))

        self._call(work)
        return self

    def delete(self, *, claims: str | Sequence[str] = ()) -> None:
        """Delete it with its logs. No claim goes, unless `claims` names it."""
        names = [claims] if isinstance(claims, str) else claims
        self._call(lambda backend, workload, relay: backend.delete(workload, relay.note, claims=names))
        self._is_deleted = True

    def _stand_for(self, backend: Backend, workload: Workload) -> None:
        # Of a local run. It is empty on a cluster.
        self.id: str = backend.run_id(workload)
        self._uid = workload.metadata.uid
        self._seen = backend.summary(workload)
        self._is_deleted = False

    def _summary(self) -> Summary:
        # Every call begins by reading the workload.
        self._call(lambda backend, workload, relay: asyncio.sleep(0))
        return self._seen

    def _call(self, work: Callable[[Backend, Workload, Relay], Awaitable[T]]) -> T:
        async def on_the_workload(backend: Backend, relay: Relay) -> T:
            workload = await backend.get(self.kind, self.namespace, self.name, self._uid)
            # A later workload of the same name may be someone else's.
            if workload is None or workload.metadata.uid != self._uid:
                raise UserError(f"{self.kind} {self.name} has been deleted or replaced")
            self._seen = backend.summary(workload)
            return await work(backend, workload, relay)

        return call(self._place, on_the_workload)


@dataclass
class _LineCollector:
    relay: Relay
    lines: list[str] = field(default_factory=list)

    def line(self, source: str, text: str) -> None:
        self.lines.append(log_line(source, text))

    def note(self, text: str) -> None:
        self.relay.note(text)

    def ready(self, name: str, url: str) -> None:
        """This is no line of the log."""


async def _wait_aloud(backend: Backend, workload: Workload, relay: Relay) -> Outcome:
    following = asyncio.create_task(backend.logs(workload, relay, LogQuery(follow=True)))
    try:
        outcome = await backend.wait(workload, relay.note)
        # Only a finished job's log has an end to wait for.
        if not outcome.abandoned and not KINDS[workload.kind].long_running:
            await following
        return outcome
    finally:
        following.cancel()
