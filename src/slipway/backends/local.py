"""The backend for this machine: it runs workloads as processes, and reads the runs that a folder keeps."""

import asyncio
import shlex
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import asdict

from slipway.backends import local_life, pruning, recorded_logs
from slipway.backends.base import LogViewer, Note, Opener, ignore_note
from slipway.backends.curve_query import CurveQuery
from slipway.backends.followed_edits import FollowedEdits
from slipway.backends.local_index import RunIndex
from slipway.backends.local_logs import LocalLogs, follow_log, outcome_with_lines
from slipway.backends.log_query import EVERY_LINE, LogQuery, latest_attempt
from slipway.backends.names import Name
from slipway.backends.orders import Copied, CopyOrder, ExecOrder
from slipway.backends.service_facts import facts_of
from slipway.backends.silence import Silence, local_silences
from slipway.curves.model import JobCurves
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.run_choices import RunChoices
from slipway.local.store import Run, Store, run_id
from slipway.local.tokens import read_token, token_file
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.summary import State, Summary
from slipway.registry.kinds import KINDS
from slipway.stacks.model import ReplicaStacks

if TYPE_CHECKING:
    # Imported where they are used, so that no command waits for what only another needs.
    import aiohttp

    from slipway.local.session import LocalSession
    from slipway.registry.bundle import Bundle


class LocalBackend:
    """Runs workloads on this machine, from `folder`, and records each run in its `.slipway/`.

    Use it with `async with`: whatever still runs at the end of the block is stopped. See `Backend` for what
    each method does. A name that has run several times stands for its newest live run, or else its newest.
    """

    runs_in_this_process = True

    def __init__(
        self,
        folder: Path,
        namespace: str = "",
        *,
        claims: Mapping[str, Path] | None = None,
        containers: bool | None = None,
        on_damaged_run: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`namespace`, if given, is the only one in which names are looked up.

        For what is submitted, `claims` names folders to use for claims, and `containers` says whether to run
        images with podman or docker. None means only if a container has no command.
        """
        self.folder = folder
        self.namespace = namespace
        self._choices = RunChoices(dict(claims or {}), containers)
        self._store = Store(folder)
        self._index = RunIndex(self._store, on_damaged_run)
        self._logs = LocalLogs()
        self._sessions: list[LocalSession] = []
        self._edits = FollowedEdits(self)
        self._http: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))
        if self._http:
            await self._http.close()

    async def submit(
        self, bundle: "Bundle", watcher: Watcher, *, replace: bool = False, detach: bool = False
    ) -> list[Workload]:
        if not replace and (edited := await self._edit(bundle, watcher.note)):
            return edited
        if detach:
            return await self._detach(bundle, self._choices, watcher.note, replace=replace)
        from slipway.backends.resubmission import save_submission
        from slipway.local.session import LocalSession

        choices = self._choices
        save = partial(save_submission, choices=choices)
        session = LocalSession(bundle, watcher, self.folder, choices.claims, choices.containers, save)
        self._sessions.append(session)
        make_room = partial(local_life.make_room, self._store, bundle, watcher.note, replace=replace)
        started = await session.start(make_room)
        self._index.remember(started)
        for run, workload in started:
            save(run, workload, bundle)
        return [workload for _, workload in started]

    async def _edit(self, bundle: "Bundle", note: Note) -> list[Workload]:
        # Asked first, so that a job starts no later for the imports.
        if not all(KINDS[workload.kind].long_running for _, workload in bundle.workloads):
            return []
        from slipway.backends.local_edits import edit_in_place

        edited = await edit_in_place(self._store, bundle, note)
        self._index.remember(edited)
        self._edits.add(workload for _, workload in edited)
        return [workload for _, workload in edited]

    async def _detach(
        self, bundle: "Bundle", choices: RunChoices, note: Note, *, replace: bool = False
    ) -> list[Workload]:
        from slipway.backends.detach import DetachOrder, detach

        open_backend = partial(LocalBackend, self.folder, self.namespace, **asdict(choices))
        workloads = await detach(DetachOrder(open_backend, bundle, replace), note)
        self._index.remember(await asyncio.to_thread(self._store.runs, ignore_note))
        return workloads

    async def follow(self, workload: Workload, watcher: Watcher, *, until_ready: bool = True) -> Outcome:
        for session in self._sessions:
            if session.watcher is watcher and session.has(workload):
                # The watcher that it was submitted with gets each line straight from the processes.
                return await session.wait(workload)
        if self._edits.has(workload):
            return await self._edits.follow(workload, watcher)
        await follow_log(self.record_of(workload), workload, watcher)
        # Its status has changed meanwhile.
        runs = await asyncio.to_thread(self._store.runs, lambda message: None)
        return await self.outcome(dict(runs).get(self.record_of(workload), workload))

    def interrupt(self) -> None:
        for session in self._sessions:
            session.interrupt()
        self._edits.interrupt()

    async def wait(self, workload: Workload, note: Note = ignore_note) -> Outcome:
        workload = await local_life.wait(self.record_of(workload), workload, note)
        summary = self.summary(workload)
        if summary.state in (State.INTERRUPTED, State.STOPPED):
            why = "was stopped" if self.record_of(workload).was_stopped else "was interrupted"
            return Outcome(workload, abandoned=why)
        return await self.outcome(workload)

    async def stop(self, workload: Workload, *, wait: bool = True) -> None:
        await local_life.stop(self.record_of(workload), workload, wait=wait)

    async def resume(self, workload: Workload, note: Note = ignore_note) -> Workload:
        from slipway.backends.resubmission import load_submission

        for other in await self.list_running():
            if other.reference == workload.reference:
                return other
        bundle, choices = load_submission(self.record_of(workload))
        (resumed,) = await self._detach(bundle, choices, note)
        return resumed

    async def delete(
        self,
        workload: Workload,
        note: Note = ignore_note,
        *,
        claims: Sequence[str] = (),
        dry_run: bool = False,
        wait: bool = True,
    ) -> None:
        await local_life.delete(
            self._store, self.record_of(workload), workload, note, claims, dry_run=dry_run
        )

    async def execute(self, workload: Workload, order: ExecOrder) -> int:
        from slipway.backends.local_exec import execute

        return await execute(self.record_of(workload), workload.metadata.name, order)

    async def copy(self, workload: Workload, order: CopyOrder) -> Copied:
        from slipway.backends.copying.local import copy_from_run

        return await copy_from_run(self.record_of(workload), workload, order)

    async def prune(self, order: pruning.PruneOrder, note: Note = ignore_note) -> int:
        """Say what will go from `.slipway/`, remove it, and return the bytes freed."""
        return await asyncio.to_thread(pruning.prune, self._store, self.namespace, order, note)

    def run_id(self, workload: Workload) -> str:
        return run_id(workload)

    async def list_workloads(self, kind: str = "", *, all_namespaces: bool = False) -> list[Workload]:
        """Return one workload for each run, oldest first."""
        return await self._index.workloads(kind, "" if all_namespaces else self.namespace)

    async def list_running(self) -> list[Workload]:
        """Return the workloads that some process is running from this folder now."""
        return [workload for workload in await self.list_workloads() if self.record_of(workload).is_live()]

    async def find(self, name: Name) -> Workload:
        return await self._index.find(name, self.namespace)

    async def get(self, kind: str, namespace: str, name: str, uid: str = "") -> Workload | None:
        return await self._index.get(kind, namespace, name, uid)

    def summary(self, workload: Workload) -> Summary:
        return local_life.summary_of(self.record_of(workload), workload)

    async def outcome(self, workload: Workload) -> Outcome:
        return await outcome_with_lines(self.record_of(workload), workload, self.summary(workload))

    async def logs(self, workload: Workload, watcher: Watcher, query: LogQuery = EVERY_LINE) -> None:
        await self._logs.show(self.record_of(workload), workload, self.summary(workload), watcher, query)

    def curves(self, workload: Workload, query: CurveQuery) -> AsyncGenerator[JobCurves, None]:
        from slipway.backends.local_curves import local_curves

        return local_curves(self.record_of(workload), workload, query)

    async def silences(self, workload: Workload) -> list[Silence]:
        return await asyncio.to_thread(local_silences, self.record_of(workload), latest_attempt(workload))

    async def stacks(
        self, workload: Workload, replica: str = "", *, image: str = "", sudo: bool = False
    ) -> list[ReplicaStacks]:
        from slipway.backends.local_stacks import local_stacks

        if image:
            raise UserError("--image is for a job on a cluster")
        return await asyncio.to_thread(local_stacks, self.record_of(workload), replica, sudo=sudo)

    async def tail_logs(self, workload: Workload, replica: str, viewer: LogViewer) -> None:
        await recorded_logs.tail_logs(self.record_of(workload), replica, viewer)

    def log_file(self, workload: Workload, replica: str) -> AsyncGenerator[bytes, None]:
        return recorded_logs.log_file(self.record_of(workload), replica)

    def open_model(self, workload: Workload, token: str = "") -> Opener:
        from slipway.backends.chat import direct_session, open_direct

        if self._http is None:
            self._http = direct_session()
        # Every local model of a folder has the one token, so a user's own could only be refused.
        token = self._token() if facts_of(workload).protected else ""
        return partial(open_direct, self._http, workload.status["url"], token=token)

    async def caller_token(self, workload: Workload, seconds: int = 0) -> str:
        return self._token()

    def token_command(self, workload: Workload) -> str:
        return f"cat {shlex.quote(str(token_file(self._store)))}"

    async def allow_callers(self, workload: Workload, note: Note = ignore_note) -> None:
        """The run has made the token."""

    async def gateway_metrics(self, workload: Workload) -> dict[str, str]:
        from slipway.backends.gateway_metrics import of_run

        return await of_run(self.record_of(workload))

    def _token(self) -> str:
        from slipway.backends.callers import NoTokenError

        if token := read_token(self._store):
            return token
        raise NoTokenError(
            f"{token_file(self._store)} is missing, or not private to you; start the model again"
        )

    def record_of(self, workload: Workload) -> Run:
        """Return where `.slipway/` keeps a workload that this backend has returned."""
        return self._index.record_of(workload)

    async def replica_names(self, workload: Workload) -> list[str]:
        """Return the replicas that have written a line. A run keeps no other record of its pods."""
        return await self._logs.replica_names(self.record_of(workload))
