"""One pass over one workload: observe, plan, write the status, converge, and decide when to look again.

The order of these steps is what makes the operator safe to kill. See docs/architecture.md before changing it.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from time import monotonic
from typing import Any, cast

import msgspec

from slipway.client.client import path_of
from slipway.client.informer import Informer
from slipway.kube.limits import Unreadable
from slipway.kube.objects import POD, Child, Resource, Workload
from slipway.kube.pods import Pod
from slipway.operator import metrics
from slipway.operator.budget import OverBudgetError, PlanningBudget
from slipway.operator.child_writer import ChildWriter, WriteAccess
from slipway.operator.converge import ChildrenByKind, Convergence
from slipway.operator.deferred_writes import DeferredStatusWrites
from slipway.operator.drift import RepairBackoff
from slipway.operator.log_activity import read_log_activity
from slipway.operator.log_capture import LogCapture
from slipway.operator.lookup import DependencyTracker, NotListedError
from slipway.operator.platform_hooks import PlatformHooks
from slipway.operator.queue import Requeue
from slipway.operator.set_aside import TOO_SLOW, UnplannableError, describe_crash, set_aside
from slipway.operator.workload_state import WorkloadKey, WorkloadState
from slipway.operator.write_batches import WriteBatches
from slipway.operator.write_limiter import WriteLimiter, WriteSlot
from slipway.output.capture import capture_evidence
from slipway.planning.evidence import Evidence
from slipway.planning.observed import Observed
from slipway.planning.plan import Event, Plan
from slipway.planning.settings import Settings
from slipway.planning.ssh_keys import new_keys
from slipway.registry.kinds import CONTROLLED, KINDS

log = logging.getLogger(__name__)

_LIST_TIMEOUT_SECONDS = 30
# Unless the workload is edited, this long passes before a plan that ran out of time is tried again.
_TOO_SLOW_PAUSE_SECONDS = 60
# A pass takes time in proportion to a job's size, and a large job's pods also change more often. A cooldown
# in proportion to the size keeps the total linear: a job of 1,000 replicas is planned at most ten times a
# second.
_COOLDOWN_SECONDS_PER_CHILD = 50e-6


@dataclass(frozen=True)
class PassResources:
    """The parts of the controller that all passes share."""

    settings: Settings
    # By kind.
    workloads: Mapping[str, Informer[Workload]]
    # By resource, and by the label that selects the children.
    children: Mapping[tuple[Resource, str], Informer[Child]]
    dependencies: DependencyTracker[WorkloadKey]
    platform: PlatformHooks
    budget: PlanningBudget
    access: WriteAccess
    limiter: WriteLimiter
    log_capture: LogCapture
    deferred_writes: DeferredStatusWrites[WorkloadKey]
    repair_backoff: RepairBackoff
    wake: Callable[[WorkloadKey], None]


class ReconcilePass:
    """Brings one workload's status and children in line with one plan. Each object is run once."""

    def __init__(
        self, shared: PassResources, key: WorkloadKey, workload: Workload, state: WorkloadState
    ) -> None:
        self._shared = shared
        self._key = key
        self._workload = workload
        self._state = state
        self._kind = CONTROLLED[key.kind]
        self._previous_refusal = state.refusal
        label = self._kind.child_label
        self._caches = {resource: shared.children[resource, label] for resource in self._kind.children}
        self._slot = shared.limiter.slot(key.namespace)
        self._writer = ChildWriter(
            shared.access, workload, self._caches, label, state.pod_tracker.unconfirmed
        )

    async def run(self) -> Requeue:
        """Raises UnplannableError if no plan can be made."""
        self._state.is_settled = False
        pod_tracker = self._state.pod_tracker
        batches = WriteBatches(
            self._shared.access.recorder,
            self._workload,
            self._slot,
            cautious=bool(self._previous_refusal),
            is_outdated=self._is_outdated,
        )
        while pod_tracker.unconfirmed:
            await self._writer.find_pods(list(pod_tracker.unconfirmed), self._slot)
        children, ended_pods = self._observe()

        try:
            plan = self._plan(children, self._state.evidence)
            if plan.evidence_wanted and not self._state.evidence:
                self._state.evidence = await self._capture_evidence(plan.evidence_wanted.seconds, children)
                plan = self._plan(children, self._state.evidence)
        except NotListedError as not_listed:
            return await self._wait_for_list(not_listed.cache)
        if pod_tracker.is_new and plan.absent and await self._writer.find_pods(plan.absent, self._slot):
            # The plan took a pod for missing that exists after all.
            return Requeue(0)

        # The status goes first, because a failed pod is the only other record of its failure.
        self._slot.size = _work_size(plan, children)
        if self._must_write_status(plan, ended_pods):
            await self._write_status(plan, self._slot)
        self._state.evidence = None
        self._forget_ended_pods(ended_pods)
        if plan.expired:
            await self._delete_workload()
            return Requeue()

        repair_in = await self._converge(plan, children, batches)
        if plan.logs_to_check:
            self._state.log_activity = await read_log_activity(
                self._shared.access.client, self._key.namespace, plan.logs_to_check
            )
        self._state.is_settled = not self._slot.is_used
        return self._next_pass(plan, children, batches, repair_in)

    async def set_aside(self, error: UnplannableError) -> None:
        """Say in the status why the workload cannot be planned, and leave its children as they are."""
        self._shared.deferred_writes.forget(self._key)
        self._state.refusal = None
        plan = set_aside(self._workload, error.observed, error.why)
        if plan.status != self._workload.status:
            await self._write_status(plan, self._shared.limiter.slot(self._key.namespace))
        # The pause begins only now, so that a status that could not be written is tried again.
        if error.ran_out_of_time and not self._is_edited_or_gone():
            self._state.paused_until = monotonic() + _TOO_SLOW_PAUSE_SECONDS

    # Observe

    def _observe(self) -> tuple[ChildrenByKind, Mapping[str, Pod]]:
        """Return the children to plan on, and the pods among them whose end no status records yet."""
        metadata = self._workload.metadata
        children = {
            resource: cache.group(metadata.namespace, metadata.uid)
            for resource, cache in self._caches.items()
        }
        if self._kind.long_running:
            # These pods belong to ReplicaSets, so they are found by the workload's name in their label.
            pods = self._shared.children[POD, self._kind.child_label]
            children[POD] = pods.group(metadata.namespace, metadata.name)
        ended_pods = self._state.pod_tracker.unrecorded_ends(metadata.uid)
        if ended_pods:
            children[POD] |= ended_pods
        return children, ended_pods

    async def _capture_evidence(self, seconds: float, children: ChildrenByKind) -> Evidence:
        """Each workload's passes run in a task of their own, so this wait holds up no other."""
        return await capture_evidence(
            seconds,
            partial(self._plan, children),
            lambda: cast(Mapping[str, Pod], self._observe()[0][POD]),
            partial(self._shared.log_capture.read, self._key.namespace),
        )

    def _is_outdated(self) -> bool:
        """Whether something has happened since the plan was made that may change it."""
        return bool(self._state.pod_tracker.ended_pods) or self._is_edited_or_gone()

    def _is_edited_or_gone(self) -> bool:
        planned = self._workload.metadata
        current = self._shared.workloads[self._key.kind].objects.get((planned.namespace, planned.name))
        if current is None:
            return True
        return current.metadata.uid != planned.uid or current.metadata.generation != planned.generation

    # Plan

    def _plan(self, children: ChildrenByKind, evidence: Evidence | None) -> Plan:
        shared = self._shared
        workload = self._workload
        lookup = shared.dependencies.lookup_for(self._key)
        observed = Observed(
            datetime.now(UTC),
            lookup,
            children,
            self._state.refusal,
            settings=shared.settings,
            manifest_errors=shared.platform.built_ins.errors,
            log_activity=self._state.log_activity,
            evidence=evidence,
            new_keys=new_keys,
        )
        if isinstance(workload, Unreadable):
            raise UnplannableError(observed, f"invalid: {workload.cause}")
        try:
            with shared.budget.planning(self._key.namespace):
                if why := shared.platform.why_switched_off(self._key.kind, lookup):
                    return KINDS[self._key.kind].stand_by(workload, observed, why)
                return self._kind.plan(workload, observed)
        except NotListedError:
            raise
        except OverBudgetError:
            raise UnplannableError(observed, TOO_SLOW, ran_out_of_time=True) from None
        except Exception as error:
            if not isinstance(error, msgspec.ValidationError):
                log.exception("plan crashed", extra={"object": workload.reference})
            raise UnplannableError(observed, describe_crash(error)) from None

    async def _wait_for_list(self, cache: Informer[Any]) -> Requeue:
        with suppress(TimeoutError):
            await asyncio.wait_for(cache.synced.wait(), _LIST_TIMEOUT_SECONDS)
            return Requeue(0)
        message = f"the operator cannot list {cache.resource.plural}: {cache.error or 'no answer yet'}"
        self._shared.access.recorder.record(self._workload, Event("FailedList", message, warning=True))
        return Requeue(failed=True)

    # Write the status

    def _must_write_status(self, plan: Plan, ended_pods: Mapping[str, Pod]) -> bool:
        """False if the status is unchanged, or if it only reports progress and has now been deferred."""
        deferred_writes = self._shared.deferred_writes
        changed = plan.status != self._workload.status
        if changed and plan.routine and not ended_pods and deferred_writes.defer(self._key):
            return False
        deferred_writes.forget(self._key)
        return changed

    async def _write_status(self, plan: Plan, slot: WriteSlot) -> None:
        """Store the status onto the version that was planned on, and then report the plan's events."""
        access = self._shared.access
        workload = self._workload
        cache = self._shared.workloads[self._key.kind]
        change = {"op": "add", "path": "/status", "value": plan.status}
        async with slot.acquire():
            stored = await access.client.amend(
                self._kind.resource, workload.metadata, change, cache.record, "status", guard=access.guard
            )
        cache.remember(stored)
        self._shared.dependencies.changed(workload.kind, workload, stored)
        metrics.count_job(workload, stored)
        for event in plan.events:
            access.recorder.record(workload, event)

    def _forget_ended_pods(self, ended_pods: Mapping[str, Pod]) -> None:
        """The stored status now accounts for these pods, so later passes may go by the cache."""
        pod_tracker = self._state.pod_tracker
        pod_tracker.is_new = False
        if not ended_pods:
            return
        cached = self._caches[POD].group(self._key.namespace, self._workload.metadata.uid)
        cache_is_newer = pod_tracker.mark_recorded(ended_pods, cached)
        if cache_is_newer:
            self._shared.wake(self._key)

    # Converge

    async def _delete_workload(self) -> None:
        access = self._shared.access
        path = path_of(self._kind.resource, self._key.namespace, self._key.name)
        async with self._slot.acquire():
            await access.client.delete(path, self._workload.metadata.uid, guard=access.guard)

    async def _converge(self, plan: Plan, children: ChildrenByKind, batches: WriteBatches) -> float | None:
        """Write the children. If a repair had to be postponed, return the seconds until it is due."""
        convergence = Convergence(
            self._workload, self._caches, self._writer, batches, self._shared.repair_backoff
        )
        if plan.children is not None:
            await convergence.run(plan.children, children)
        await convergence.adopt(plan.adoptions)
        if batches.refusal is None:
            self._state.refusal = None
        elif batches.refusal != self._previous_refusal and batches.refusal_event:
            self._state.refusal = batches.refusal
            self._shared.access.recorder.record(self._workload, batches.refusal_event)
        return convergence.repair_in

    # Decide when to look again

    def _next_pass(
        self, plan: Plan, children: ChildrenByKind, batches: WriteBatches, repair_in: float | None
    ) -> Requeue:
        refused = bool(batches.refusal)
        # The status has yet to say that a refusal has begun or ended, or what the logs showed.
        status_is_stale = refused != bool(self._previous_refusal) or bool(plan.logs_to_check)
        has_writes_left = batches.cut_short and not refused
        if status_is_stale or has_writes_left:
            return Requeue(0, failed=refused)
        delays = (plan.seconds_to_wake(datetime.now(UTC)), repair_in)
        after = min((delay for delay in delays if delay is not None), default=None)
        child_count = sum(map(len, children.values()))
        return Requeue(after, refused, cooldown=_COOLDOWN_SECONDS_PER_CHILD * child_count)


def _work_size(plan: Plan, children: ChildrenByKind) -> float:
    """The size by which the write limiter ranks this pass: see `WriteSlot.size`."""
    missing = sum(child.name not in children[child.resource] for child in plan.children or ())
    if missing == 0 and plan.routine:
        return math.inf
    return missing
