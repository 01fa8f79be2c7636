"""Carries out one workload's plans on this machine."""

import asyncio
import uuid
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from slipway.api.objects import POD, Json, Workload
from slipway.api.output import Outcome, Source, Tails, Watcher
from slipway.api.plan import Observed, Plan, Summary
from slipway.kinds import KINDS
from slipway.local.pod import LocalPod
from slipway.local.ports import LocalPeers
from slipway.local.sandbox import Sandbox
from slipway.local.site import Scope, Site
from slipway.local.store import Recording

# After the lead's success, the others get this long to write their last lines and files.
_LINGER = 3


class Runner:
    def __init__(self, workload: Workload, site: Site, watcher: Watcher) -> None:
        self.workload = workload
        self._kind, self._site, self._watcher = KINDS[workload.kind], site, watcher
        self._run = site.store.new_run(workload)
        self._recording, self._peers, self._tails = Recording(self._run), LocalPeers(), Tails()
        self._pods: dict[str, LocalPod] = {}
        self._changed = asyncio.Event()
        self._last_lines: Sequence[str] | None = None
        self._abandoned = ""
        self._recording.save(workload)
        site.demand[workload.metadata.uid] = sum(
            template.replicas for template in self._kind.templates(workload)
        )

    def interrupt(self, why: str) -> None:
        """Ask the processes to stop. Asked a second time, kill them."""
        for pod in self._pods.values():
            pod.delete(at_once=bool(self._abandoned))
        self._abandoned = why
        self._changed.set()

    async def run(self) -> Outcome:
        with closing(self._recording), closing(self._peers):
            try:
                summary = await self._follow_plans()
                if summary.finished and not summary.failed and self._pods:
                    await asyncio.wait([pod.task for pod in self._pods.values()], timeout=_LINGER)
            finally:
                for pod in self._pods.values():
                    pod.delete()
                await asyncio.gather(*(pod.task for pod in self._pods.values()))
                self._site.demand.pop(self.workload.metadata.uid, None)
        if error := self._recording.error:
            self._watcher.note(f"the record in {self._run.folder} is incomplete: {error.strerror}")
        return Outcome(self.workload, self._last_lines or (), "" if summary.finished else self._abandoned)

    async def _follow_plans(self) -> Summary:
        while not self._abandoned:
            self._changed.clear()
            self._pods = {name: pod for name, pod in self._pods.items() if not pod.gone}
            pods = {name: pod.observe() for name, pod in self._pods.items()}
            plan = self._kind.plan(self.workload, Observed(datetime.now(UTC), {POD: pods}, peers=self._peers))
            summary = self._record(plan)
            if summary.finished:
                break
            self._converge(plan)
            if not (
                plan.wake_at
                or self._changed.is_set()
                or any(not pod.task.done() for pod in self._pods.values())
            ):
                # On a cluster someone could still edit the job. Here nothing more can happen.
                self._abandoned = f"cannot go on: {summary.message}"
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), plan.seconds_to_wake(datetime.now(UTC)))
        return self._kind.summarize(self.workload)

    def _record(self, plan: Plan) -> Summary:
        before = self._kind.summarize(self.workload)
        if plan.status == self.workload.status:
            return before
        self.workload = replace(self.workload, status=plan.status)
        self._recording.save(self.workload)
        summary = self._kind.summarize(self.workload)
        if (first := summary.first_failure) and self._last_lines is None:
            self._last_lines = self._tails.of(first.replica, first.container)
        if first and not summary.finished and summary.message != before.message:
            self._watcher.note(f"{self.workload.kind} {self.workload.metadata.name}: {summary.message}")
        return summary

    def _converge(self, plan: Plan) -> None:
        if plan.children is None:
            return
        wanted = {each.name: each.build for each in plan.children if each.resource == POD}
        for name in self._pods.keys() - wanted.keys():
            self._pods[name].delete()
        # All are built first, since building is what gives out the ports that a command may name.
        manifests = [build() for name, build in wanted.items() if build and name not in self._pods]
        for manifest in manifests:
            self._pods[manifest["metadata"]["name"]] = self._start(manifest, wanted.keys())

    def _start(self, manifest: Json, replicas: Collection[str]) -> LocalPod:
        metadata = manifest["metadata"]
        metadata["uid"] = str(uuid.uuid4())
        sandbox = Sandbox(
            Scope(self._site, metadata, manifest["spec"]),
            self._run.folder / "volumes" / f"{metadata['name']}-{metadata['uid'][:8]}",
            lambda text, label: self._peers.rewrite(text, replicas, label),
        )
        for note in sandbox.notes:
            self._site.say_once(note, self._watcher)
        return LocalPod(manifest, sandbox, self._peers, self._emit, self._changed.set)

    def _emit(self, source: Source, text: str) -> None:
        self._tails.add(source, text)
        self._recording.line(str(source), text)
        self._watcher.line(str(source), text)
