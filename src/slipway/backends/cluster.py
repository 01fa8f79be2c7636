"""The backend for a Kubernetes cluster."""

import dataclasses
import socket
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass

from slipway.backends import callers, cluster_deletion, cluster_life, gateway_metrics, pod_logs
from slipway.backends.base import LogViewer, Note, Opener, ignore_note
from slipway.backends.chat import ProxiedModel
from slipway.backends.cluster_curves import cluster_curves
from slipway.backends.cluster_logs import show_logs
from slipway.backends.cluster_silence import cluster_silences
from slipway.backends.cluster_stacks import cluster_stacks
from slipway.backends.curve_query import CurveQuery
from slipway.backends.failure_logs import last_lines
from slipway.backends.follow import WorkloadFollower
from slipway.backends.forwarding import forward
from slipway.backends.log_query import EVERY_LINE, LogQuery
from slipway.backends.names import Name
from slipway.backends.orders import Copied, CopyOrder, ExecOrder
from slipway.backends.silence import Silence
from slipway.backends.states import shown_summary
from slipway.backends.submit import submit
from slipway.client.client import ApiError, Client, path_of
from slipway.curves.model import JobCurves
from slipway.errors import UserError
from slipway.kube.objects import Workload, WorkloadMetadata
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.summary import Summary
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import KINDS
from slipway.stacks.model import ReplicaStacks
from slipway.submission.callers import is_caller_object


@dataclass(frozen=True)
class ClusterBackend:
    """Submits workloads to an API server and reads them back, with one user's rights.

    The operator runs them. See `Backend` for what each method does. Any of them may raise ApiError.
    """

    client: Client
    # Where names are looked up, and where objects that name no namespace are put.
    namespace: str
    runs_in_this_process = False

    async def submit(
        self, bundle: Bundle, watcher: Watcher, *, replace: bool = False, detach: bool = False
    ) -> list[Workload]:
        if not replace:
            await callers.refuse_to_open(self.client, bundle, self.namespace)
        others = [document for document in bundle.others if not is_caller_object(document)]
        rest = dataclasses.replace(bundle, others=others)
        workloads = await submit(self.client, rest, self.namespace, watcher.note, replace=replace)
        for wrapped in bundle.wrapped:
            if wrapped.own_kinds:
                watcher.note(
                    f"{wrapped.controller} creates the {wrapped.own_kinds} in {wrapped.name}, "
                    "so it is not followed; see `slipway list`"
                )
        if len(others) < len(bundle.others):
            await self._welcome_callers(workloads[0], watcher.note)
        return workloads

    async def _welcome_callers(self, workload: Workload, note: Note) -> None:
        """The service is protected whether or not this succeeds, so a lack of rights is no failure."""
        try:
            await self.allow_callers(workload, note)
        except ApiError as error:
            if error.status != 403:
                raise
            note(f"callers need the token of someone who may `get` this {workload.kind}, since {error}")
        else:
            note(f'callers need the header "Authorization: Bearer $({self.token_command(workload)})"')

    async def follow(self, workload: Workload, watcher: Watcher, *, until_ready: bool = True) -> Outcome:
        return await WorkloadFollower(self.client, workload, watcher, until_ready=until_ready).run()

    def interrupt(self) -> None:
        """Nothing runs in this process."""

    async def wait(self, workload: Workload, note: Note = ignore_note) -> Outcome:
        workload, abandoned = await cluster_life.wait(self.client, workload, note)
        return Outcome(workload, abandoned=abandoned) if abandoned else await self.outcome(workload)

    async def stop(self, workload: Workload, *, wait: bool = True) -> None:
        await cluster_life.stop(self.client, workload, wait=wait)

    async def resume(self, workload: Workload, note: Note = ignore_note) -> Workload:
        return await cluster_life.resume(self.client, workload)

    async def delete(
        self,
        workload: Workload,
        note: Note = ignore_note,
        *,
        claims: Sequence[str] = (),
        dry_run: bool = False,
        wait: bool = True,
    ) -> None:
        await cluster_deletion.delete(self.client, workload, note, claims, dry_run=dry_run, wait=wait)

    async def execute(self, workload: Workload, order: ExecOrder) -> int:
        from slipway.backends.cluster_exec import execute

        return await execute(self.client, workload, order)

    async def copy(self, workload: Workload, order: CopyOrder) -> Copied:
        from slipway.backends.copying.cluster import copy_from_cluster

        return await copy_from_cluster(self.client, workload, order)

    def run_id(self, workload: Workload) -> str:
        return ""

    async def list_workloads(self, kind: str = "", *, all_namespaces: bool = False) -> list[Workload]:
        return await self._list(kind, None if all_namespaces else self.namespace, lambda workload: workload)

    async def _list(
        self, kind: str, namespace: str | None, keep: Callable[[Workload], Workload]
    ) -> list[Workload]:
        kinds = [kind] if kind else list(KINDS)
        workloads: list[Workload] = []
        refusals = []
        for name in kinds:
            try:
                path = path_of(KINDS[name].resource, namespace)
                found, _ = await self.client.list_all(path, Workload, {}, keep)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                refusals.append(error)
            else:
                workloads += found
        # Someone who may see only jobs, or only services, should still see those.
        forbidden = [refusal for refusal in refusals if refusal.status == 403]
        if forbidden and len(refusals) == len(kinds):
            raise forbidden[0]
        return workloads

    async def find(self, name: Name) -> Workload:
        def keep(workload: Workload) -> Workload:
            if name.matches(workload):
                return workload
            # Only its name is needed, as a suggestion.
            return Workload(workload.api_version, workload.kind, WorkloadMetadata(workload.metadata.name))

        return name.pick(await self._list("", self.namespace, keep), f"in namespace {self.namespace}")

    async def get(self, kind: str, namespace: str, name: str, uid: str = "") -> Workload | None:
        return await self.client.get(path_of(KINDS[kind].resource, namespace, name), Workload)

    def summary(self, workload: Workload) -> Summary:
        return shown_summary(workload)

    async def outcome(self, workload: Workload) -> Outcome:
        summary = self.summary(workload)
        namespace = workload.metadata.namespace
        return Outcome(
            workload,
            last_lines=await last_lines(self.client, namespace, summary.first_failure),
            fatal_lines=await last_lines(self.client, namespace, summary.fatal_failure),
        )

    async def logs(self, workload: Workload, watcher: Watcher, query: LogQuery = EVERY_LINE) -> None:
        await show_logs(self.client, workload, self.summary(workload), watcher, query)

    def curves(self, workload: Workload, query: CurveQuery) -> AsyncGenerator[JobCurves, None]:
        return cluster_curves(self.client, workload, query)

    async def silences(self, workload: Workload) -> list[Silence]:
        return await cluster_silences(self.client, workload)

    async def stacks(
        self, workload: Workload, replica: str = "", *, image: str = "", sudo: bool = False
    ) -> list[ReplicaStacks]:
        if sudo:
            raise UserError("--sudo is for a local run")
        return await cluster_stacks(self.client, workload, replica, image)

    async def tail_logs(self, workload: Workload, replica: str, viewer: LogViewer) -> None:
        await pod_logs.tail_logs(self.client, workload, replica, viewer)

    def log_file(self, workload: Workload, replica: str) -> AsyncGenerator[bytes, None]:
        return pod_logs.log_file(self.client, workload, replica)

    def open_model(self, workload: Workload, token: str = "") -> Opener:
        return ProxiedModel(self.client, workload, token).open

    async def caller_token(self, workload: Workload, seconds: int = callers.TOKEN_SECONDS) -> str:
        return await callers.request_token(self.client, workload, seconds)

    def token_command(self, workload: Workload) -> str:
        return callers.token_command(workload)

    async def allow_callers(self, workload: Workload, note: Note = ignore_note) -> None:
        await callers.allow_callers(self.client, workload, note)

    async def gateway_metrics(self, workload: Workload) -> dict[str, str]:
        return await gateway_metrics.of_pods(self.client, workload)

    async def forward(self, workload: Workload, listener: socket.socket, note: Note) -> None:
        """Lead each connection of the listener to a service, until cancelled."""
        await forward(self.client, workload, listener, note)
