"""Carries out one workload's plans on this machine."""

import asyncio
import dataclasses
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from slipway.errors import UserError
from slipway.kube.objects import ATTEMPT_LABEL, POD, Json, Workload
from slipway.kube.pods import Pod
from slipway.local.children import ServiceChildren
from slipway.local.gateway import is_gateway
from slipway.local.host import Host, PodContext
from slipway.local.pod import DEFAULT_GRACE, LocalPod
from slipway.local.pod_output import PodOutput
from slipway.local.processes import ProcessRuntime
from slipway.local.progress_notes import ProgressNotes
from slipway.local.run_log import Recording
from slipway.local.sandbox import Site
from slipway.local.services import check_edit
from slipway.output.capture import Logs, capture_evidence
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.evidence import Evidence, LogRequest
from slipway.planning.kind import Template
from slipway.planning.observed import LogActivity, Observed
from slipway.planning.plan import Plan
from slipway.planning.ssh_keys import new_keys
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS

_RETRY_SECONDS = 10


class Runner:
    """The local counterpart of the operator, for one workload.

    Whenever a pod changes, it asks the kind's planner for a plan, saves the status, and starts or stops pods.
    """

    def __init__(
        self, workload: Workload, templates: Sequence[Template], host: Host, watcher: Watcher
    ) -> None:
        self.workload = workload
        # True once its last process has gone.
        self.over = False
        # Is called when a service's status has changed, since another may call that service.
        self.on_new_status: Callable[[], None] = lambda: None
        self._kind = KINDS[workload.kind]
        self._host = host
        self._watcher = watcher
        self._templates = templates
        self.record = host.store.new_run(workload)
        self._recording = Recording(self.record.folder)
        self._peers = host.runtime.new_peers(workload)
        self._output = PodOutput(self._recording, watcher)
        self._notes = ProgressNotes(workload, watcher, lambda: None if self._abandoned else self.summary())
        self._pods: dict[str, LocalPod] = {}
        self._children = ServiceChildren(host, self.record, self._peers, self._say_once, self.wake)
        self._log_activity: LogActivity | None = None
        self._replicas: Collection[str] = ()
        self._changed = asyncio.Event()
        self._last_lines: Sequence[str] | None = None
        self._abandoned = ""
        self._has_served = False
        self._recording.save(workload)

    @property
    def interrupted(self) -> bool:
        return bool(self._abandoned)

    @property
    def has_served(self) -> bool:
        return self._has_served

    def wake(self) -> None:
        """Plan again, since something has changed."""
        self._changed.set()

    def interrupt(self, why: str) -> None:
        """Ask the processes to stop. Asked a second time, kill them."""
        if self._children.gateway:
            self._children.gateway.refuse_requests()
        for pod in self._pods.values():
            pod.delete(at_once=bool(self._abandoned))
            if self._children.gateway:
                # Its grace period is made to outlast the longest request, which is too long for Ctrl-C.
                asyncio.get_running_loop().call_later(DEFAULT_GRACE, partial(pod.delete, at_once=True))
        self._abandoned = why
        self.wake()

    def check_edit(self, edited: Workload) -> None:
        """Raise UserError unless the service can take this spec while it runs."""
        if self.over or self.interrupted:
            raise UserError(f"{self.workload.metadata.name} is stopping")
        gateway = self._children.gateway
        check_edit(self.workload, edited, gateway.ports if gateway else ())

    def edit(self, edited: Workload, templates: Sequence[Template]) -> None:
        metadata = replace(
            self.workload.metadata,
            labels=edited.metadata.labels,
            annotations=edited.metadata.annotations,
            generation=self.workload.metadata.generation + 1,
        )
        self.workload = replace(self.workload, metadata=metadata, spec=edited.spec)
        self._templates = templates
        self._recording.save(self.workload)
        self.wake()

    def summary(self) -> Summary:
        return self._kind.summarize(self.workload)

    async def run(self, waits_for_predecessor: Callable[[], bool]) -> Outcome:
        """Run the workload until it ends or is interrupted, and its last process has gone.

        `waits_for_predecessor` says whether the job that this one comes after is still under way.
        """
        with closing(self._recording), closing(self._peers):
            try:
                await self._follow_plans(waits_for_predecessor)
            finally:
                for pod in self._pods.values():
                    pod.delete()
                await asyncio.gather(*(pod.task for pod in self._pods.values()))
                await self._children.close()
                self._host.demand.pop(self.workload.metadata.uid, None)
                self.over = True
        if error := self._recording.error:
            self._watcher.note(f"the record in {self.record.folder} is incomplete: {error.strerror}")
        # To be interrupted is how a service is meant to end.
        complete = self.summary().settled or self._has_served
        return Outcome(
            self.workload,
            self._last_lines or (),
            self._output.recent.last_lines(self.summary().fatal_failure),
            "" if complete else self._abandoned,
        )

    async def _follow_plans(self, waits_for_predecessor: Callable[[], bool]) -> None:
        while not self._abandoned:
            self._changed.clear()
            plan = await self._plan()
            summary = self._save_status(plan)
            # A model that has served is restarted. One that never loaded would only fail again.
            if summary.settled or (summary.failed and not self._has_served):
                return
            if plan.logs_to_check:
                self._log_activity = self._output.activity_in(plan.logs_to_check)
                self.wake()
            if cause := self._why_a_service_cannot_start():
                self._abandoned = f"cannot go on: {cause}"
                return
            new_pods = self._converge(plan)
            # Asked before the pause, in which a pod may end without yet having said so.
            has_live_pods = bool(new_pods) or any(not pod.task.done() for pod in self._pods.values())
            # Lets the workloads that start together all state their demand before cores are shared out.
            await asyncio.sleep(0)
            if not self._abandoned:
                for manifest in new_pods:
                    self._pods[manifest["metadata"]["name"]] = self._start(manifest)
            busy = has_live_pods or self._changed.is_set()
            if plan.hopeless or not (plan.wake_at or busy or waits_for_predecessor()):
                # On a cluster someone could still edit the workload. Here nothing more can happen.
                self._abandoned = f"cannot go on: {summary.message}"
                return
            pauses = [plan.seconds_to_wake(datetime.now(UTC)), self._children.seconds_to_wake()]
            pause = min((seconds for seconds in pauses if seconds is not None), default=None)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), pause)

    def _why_a_service_cannot_start(self) -> str:
        """A service's pod ends only if it could not be set up. If the service has served, try it again."""
        if not self._kind.long_running:
            return ""
        for name, pod in self._observe_pods().items():
            if pod.ended and not pod.metadata.deletion_timestamp:
                cause = f"{name} cannot start: {pod.status.message}"
                if not self._has_served:
                    return cause
                self._say_once(cause)
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._pods[name].delete)
        return ""

    async def _plan(self) -> Plan:
        """Plan, with the replicas' last output if the plan records a failure."""
        observed = self._observe()

        def plan_with(evidence: Evidence | None) -> Plan:
            with_evidence = dataclasses.replace(observed, now=datetime.now(UTC), evidence=evidence)
            return self._kind.plan(self.workload, with_evidence)

        async def read(requests: Sequence[LogRequest], _deadline: float) -> Logs:
            return self._output.recent.read(requests, self._observe().pods)

        plan = plan_with(None)
        if plan.evidence_wanted is None:
            return plan
        return plan_with(
            await capture_evidence(
                plan.evidence_wanted.seconds, plan_with, lambda: self._observe().pods, read, one_clock=True
            )
        )

    def _observe_pods(self) -> dict[str, Pod]:
        self._pods = {name: pod for name, pod in self._pods.items() if not pod.gone}
        return {name: pod.observe() for name, pod in self._pods.items()}

    def _observe(self) -> Observed:
        pods = self._observe_pods()
        lookup = self._host.lookup
        now = datetime.now(UTC)
        return Observed(
            now,
            lookup,
            {POD: pods, **self._children.observe(pods)},
            None,
            self._peers,
            lookup.settings,
            log_activity=self._log_activity,
            new_keys=new_keys,
        )

    def _save_status(self, plan: Plan) -> Summary:
        before = self.summary()
        if plan.status == self.workload.status:
            return before
        self.workload = replace(self.workload, status=plan.status)
        self._recording.save(self.workload)
        if self._kind.long_running:
            self.on_new_status()
        summary = self.summary()
        # A failure that brings its own lines may be a revision of the one that was stored first.
        if (first := summary.first_failure) and (first.from_log or self._last_lines is None):
            self._last_lines = self._output.recent.last_lines(first)
        self._notes.tell(before, summary, plan, has_served=self._has_served)
        if summary.url and not before.url:
            self._has_served = True
        return summary

    def _converge(self, plan: Plan) -> list[Json]:
        """Delete what is not wanted, and return the pods to start."""
        if plan.children is not None:
            self._host.add_children(plan.children, self.workload.metadata.namespace)
        if self._kind.long_running:
            if plan.children is not None and self._children.apply(plan.children):
                self.wake()
            pods = self._children.wanted_pods(self._observe_pods())
        elif plan.children is None:
            return []
        else:
            pods = [child for child in plan.children if child.resource == POD]
        wanted = {child.name: child for child in pods}
        # A gateway needs no core of its own.
        self._host.demand[self.workload.metadata.uid] = len(wanted) - (1 if self._children.gateway else 0)
        self._replicas = list(dict.fromkeys([*wanted, *self._children.names]))
        for name in self._pods.keys() - wanted.keys():
            self._pods[name].delete()
        for name, child in wanted.items():
            if child.stopped:
                self._pods[name].stop()
        # All are built before any starts, since building gives out the ports that a command may name.
        return [child.build() for name, child in wanted.items() if child.build and name not in self._pods]

    def _start(self, manifest: Json) -> LocalPod:
        metadata = manifest["metadata"]
        metadata["uid"] = str(uuid.uuid4())
        self._output.recent.forget(metadata["name"])
        main_containers = {template.main_container for template in self._templates}
        spec = manifest["spec"]
        gateway = self._children.gateway
        gateway_ports = gateway.ports if gateway else ()
        site = Site(self.record.folder, self._peers, self._replicas, main_containers, gateway_ports)
        gpus = self._host.gpus.lend(spec, self._templates)
        # No registry has Slipway's image, and the gateway needs none.
        runtime = ProcessRuntime() if gateway and is_gateway(manifest) else self._host.runtime
        sandbox = runtime.sandbox(PodContext(self._host, metadata, spec, gpus=gpus), site)
        for note in (*sandbox.notes, *gpus.notes):
            self._say_once(note)
        attempt = int(metadata.get("labels", {}).get(ATTEMPT_LABEL, 0))
        pod = LocalPod(manifest, sandbox, partial(self._output.emit, attempt), self.wake)
        pod.task.add_done_callback(lambda _: self._host.gpus.take_back(gpus))
        return pod

    def _say_once(self, note: str) -> None:
        self._host.say_once(note, self._watcher)
