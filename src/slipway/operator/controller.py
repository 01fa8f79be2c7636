"""Watches workloads and their children, and queues a pass over each workload that a change concerns.

The pass itself is in reconcile.py.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from time import monotonic
from typing import Any, cast

from slipway.client.client import ApiError, Client, status_of
from slipway.client.informer import Informer, Stored, one_group
from slipway.client.lease import LeaseLostError
from slipway.errors import UserError
from slipway.kube.objects import POD, Child, Resource, Workload
from slipway.kube.pods import Pod
from slipway.operator import metrics
from slipway.operator.budget import PlanningBudget
from slipway.operator.child_writer import WriteAccess
from slipway.operator.deferred_writes import DeferredStatusWrites
from slipway.operator.drift import RepairBackoff, tracked_record
from slipway.operator.events import Recorder
from slipway.operator.log_capture import LogCapture
from slipway.operator.lookup import DependencyTracker
from slipway.operator.platform_hooks import PlatformHooks, workload_record
from slipway.operator.queue import Requeue, WorkQueue
from slipway.operator.reconcile import PassResources, ReconcilePass
from slipway.operator.set_aside import UnplannableError, describe_crash
from slipway.operator.workload_state import WorkloadKey, WorkloadState
from slipway.operator.write_limiter import WriteLimiter
from slipway.planning.kind import Controlled
from slipway.planning.observed import Refusal
from slipway.planning.plan import Event
from slipway.planning.settings import Settings
from slipway.registry.kinds import CONTROLLED

log = logging.getLogger(__name__)


class Controller:
    """Owns the watch caches and the work queue for as long as this process is the leader."""

    def __init__(
        self,
        client: Client,
        kinds: Mapping[str, str],
        settings: Settings,
        namespace: str | None,
        concurrency: int,
        guard: Callable[[], None],
    ) -> None:
        """`kinds` maps each kind to plan to its component. `guard` raises once we may no longer write."""
        limiter = WriteLimiter(concurrency)
        self.recorder = Recorder(client, limiter, guard)
        self._queue = WorkQueue(self._work)
        self._states: defaultdict[WorkloadKey, WorkloadState] = defaultdict(WorkloadState)
        # The labels whose children have all been listed.
        self._listed_labels: set[str] = set()
        self._workloads: dict[str, Informer[Workload]] = {}
        self._children: dict[tuple[Resource, str], Informer[Child]] = {}
        for name in kinds:
            self._add_informers(CONTROLLED[name], client, namespace)
        self._caches: list[Informer[Any]] = [*self._workloads.values(), *self._children.values()]
        # A cache of children holds only our own, but it can tell whether the server has the kind. Nobody
        # needs to ask that of a core kind.
        shared_caches = {cache.resource: cache for cache in self._caches if cache.resource.group}
        self._dependencies = DependencyTracker(
            client, namespace, shared_caches, self._queue.wake, self._object_deleted
        )
        self._platform = PlatformHooks(client, settings, guard, kinds, self._workloads, self._dependencies)
        self._shared = PassResources(
            settings=settings,
            workloads=self._workloads,
            children=self._children,
            dependencies=self._dependencies,
            platform=self._platform,
            budget=PlanningBudget(),
            access=WriteAccess(client, self.recorder, guard),
            limiter=limiter,
            log_capture=LogCapture(client),
            deferred_writes=DeferredStatusWrites(limiter, self._queue.wake),
            repair_backoff=RepairBackoff(),
            wake=self._queue.wake,
        )

    def gauges(self) -> metrics.ControllerGauges:
        caches = {*self._caches, *self._dependencies.caches}
        return metrics.ControllerGauges(
            workloads=[workload for cache in self._workloads.values() for workload in cache.objects.values()],
            refused=sum(state.refusal is not None for state in self._states.values()),
            queue_depth=len(self._queue),
            longest_pass=self._queue.longest_pass,
            watches=[(cache.resource.plural, cache.failing) for cache in caches],
        )

    @property
    def synced(self) -> bool:
        return all(cache.synced.is_set() for cache in self._caches)

    # Starting

    def _add_informers(self, kind: Controlled, client: Client, namespace: str | None) -> None:
        name = kind.resource.kind
        self._workloads[name] = Informer(
            client,
            kind.resource,
            workload_record(kind.resource),
            partial(self._workload_changed, name),
            namespace,
            group_of=one_group,
        )
        # Selecting by label keeps other people's pods out of our memory.
        label = kind.child_label
        selectors = {"labelSelector": label}
        for resource in kind.children:
            on_change = partial(self._child_changed, resource)
            self._children[resource, label] = Informer(
                client, resource, tracked_record(resource), on_change, namespace, selectors
            )
        if kind.long_running:
            on_change = partial(self._service_pod_changed, kind)
            self._children[POD, label] = Informer(
                client, POD, Pod, on_change, namespace, selectors, partial(_service_of, label)
            )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._dependencies.run())
            tasks.create_task(self._shared.deferred_writes.run())
            tasks.create_task(self._queue.run())
            await _start_and_list(tasks, self._workloads.values())
            await self._platform.start(tasks)
            labels = self._labels_by_workload_count()
            for label in labels:
                tasks.create_task(self._reconcile_once_listed(label))
            # Each label costs the server a scan of all pods, so the one with the most workloads goes alone.
            await _start_and_list(tasks, self._child_caches(labels[:1]))
            await _start_and_list(tasks, self._child_caches(labels[1:]))
            for cache in self._caches:
                await cache.synced.wait()
            log.info("caches are in step; reconciling")

    def _labels_by_workload_count(self) -> list[str]:
        counts = Counter[str]()
        for name, cache in self._workloads.items():
            counts[CONTROLLED[name].child_label] += len(cache.objects)
        return [label for label, _ in counts.most_common()]

    def _child_caches(self, labels: list[str]) -> list[Informer[Child]]:
        return [cache for (_, label), cache in self._children.items() if label in labels]

    async def _reconcile_once_listed(self, label: str) -> None:
        """Each label waits by itself, so a list that keeps failing holds up only the kinds that need it."""
        for cache in self._child_caches([label]):
            await cache.synced.wait()
        await self._platform.built_ins.tried.wait()
        self._listed_labels.add(label)
        await self._queue.wake_all(self._newest_first(label))

    def _newest_first(self, label: str) -> list[WorkloadKey]:
        """What was submitted or edited while no operator ran is the most likely to need a pass."""
        versions = {
            WorkloadKey(name, *key): int(workload.metadata.resource_version)
            for name, cache in self._workloads.items()
            if CONTROLLED[name].child_label == label
            for key, workload in cache.objects.items()
        }
        return sorted(versions, key=versions.__getitem__, reverse=True)

    # Watch events

    def _workload_changed(self, kind: str, old: Workload | None, new: Workload | None) -> None:
        self._dependencies.changed(kind, old, new)
        if old and not new:
            metrics.count_job(old, None)
        self._platform.workload_changed(kind)
        workload = new or old
        if workload is None:
            return
        key = WorkloadKey(kind, workload.metadata.namespace, workload.metadata.name)
        if state := self._states.get(key):
            if state.paused_until and _is_edited(old, new):
                state.paused_until = 0
            if not (old and new and old.metadata.uid == new.metadata.uid):
                state.refusal = None
                state.log_activity = None
                state.evidence = None
            elif state.refusal and not _is_edited(old, new):
                # Writing the refusal into the status must not cut its own backoff short.
                return
        if not self._is_planned_on(key, old, new):
            self._queue.wake(key)

    def _service_pod_changed(self, kind: Controlled, old: Child | None, new: Child | None) -> None:
        for pod in filter(None, (old, new)):
            name = _service_of(kind.child_label, pod)
            self._queue.wake(WorkloadKey(kind.resource.kind, pod.metadata.namespace, name))

    def _child_changed(self, resource: Resource, old: Child | None, new: Child | None) -> None:
        if old is None and new is None:
            self._dependencies.changed(resource.kind, None, None)
        # The change may have moved the child from one owner to another, so both are woken.
        for child in filter(None, (old, new)):
            owner = child.metadata.controller
            if owner is None or owner.kind not in self._workloads:
                continue
            key = WorkloadKey(owner.kind, child.metadata.namespace, owner.name)
            # Anyone may make a pod that names as its controller a kind which has no pods.
            is_replica = isinstance(child, Pod) and POD in CONTROLLED[owner.kind].children
            if is_replica and child is (new or old) and not self._deleted_by_us(key, child):
                self._states[key].pod_tracker.note_change(cast(Pod | None, old), cast(Pod | None, new))
            if not self._is_planned_on(key, old, new):
                self._queue.wake(key)

    def _is_planned_on(self, key: WorkloadKey, old: Stored | None, new: Stored | None) -> bool:
        """Whether a watch event only repeats the reply to one of our writes, which a pass has since seen."""
        state = self._states.get(key)
        if old is not new or state is None:
            return False
        return state.is_settled and not state.pod_tracker.ended_pods

    def _deleted_by_us(self, key: WorkloadKey, pod: Child) -> bool:
        """If we asked for a pod's deletion, the status already accounts for it."""
        return pod.metadata.uid in self._children[POD, CONTROLLED[key.kind].child_label].deleting

    def _object_deleted(self, kind: str) -> None:
        self._platform.built_ins.object_deleted(kind)

    # Running a pass

    async def _work(self, key: WorkloadKey) -> Requeue:
        """Run a pass, if the workload still exists and can be planned now."""
        await self._shared.budget.wait_until_free(key.namespace)
        workload = self._workloads[key.kind].objects.get((key.namespace, key.name))
        if workload is None or workload.metadata.deletion_timestamp:
            self._dependencies.forget(key)
            self._shared.deferred_writes.forget(key)
            # The state is dropped here, and not on the watch event, since a pass may then be using it.
            self._states.pop(key, None)
            return Requeue()
        if CONTROLLED[key.kind].child_label not in self._listed_labels:
            # A pass would find its pods all missing. It is woken again when they have been listed.
            return Requeue()
        state = self._states[key]
        if (pause := state.paused_until - monotonic()) > 0:
            return Requeue(pause)
        state.paused_until = 0
        return await self._run_and_count(key, workload, state)

    async def _run_and_count(self, key: WorkloadKey, workload: Workload, state: WorkloadState) -> Requeue:
        """Turn every failure but the loss of the Lease into a retry, and count how the pass ended."""
        result = "error"
        about = {"object": workload.reference}
        try:
            with metrics.PASS_SECONDS.labels(key.kind).time():
                result, requeue = await _run_or_set_aside(ReconcilePass(self._shared, key, workload, state))
        except* LeaseLostError:
            raise
        except* (ApiError, UserError) as errors:
            error = errors.exceptions[0]
            if status_of(error) in (404, 409):
                result = "stale"
            else:
                log.warning("pass failed", extra={**about, "error": str(error)})
            requeue = Requeue(failed=True)
        except* Exception as errors:
            # One object that trips a bug of ours must not stop the others.
            log.exception("pass crashed", extra=about)
            requeue = self._report_crash(workload, state, errors.exceptions[0])
        metrics.PASSES.labels(key.kind, result).inc()
        return requeue

    def _report_crash(self, workload: Workload, state: WorkloadState, error: Exception) -> Requeue:
        """A child could not be built or written. As with a refusal, the next plan puts that in the status."""
        message = describe_crash(error)
        if state.refusal == Refusal(message):
            return Requeue(failed=True)
        state.refusal = Refusal(message)
        self.recorder.record(workload, Event("InternalError", message, warning=True))
        return Requeue(0, failed=True)


async def _run_or_set_aside(reconcile: ReconcilePass) -> tuple[str, Requeue]:
    """Return how the pass ended, for the metrics, and when the next is due."""
    try:
        requeue = await reconcile.run()
    except UnplannableError as error:
        await reconcile.set_aside(error)
        # The same object would fail in the same way, so only a change brings another pass.
        return "set_aside", Requeue()
    result = "refused" if requeue.failed else "done"
    return result, requeue


async def _start_and_list(tasks: asyncio.TaskGroup, caches: Collection[Informer[Any]]) -> None:
    """Start the informers, and wait until each one's first list has succeeded or failed."""
    for cache in caches:
        tasks.create_task(cache.run())
    for cache in caches:
        await cache.tried.wait()


def _service_of(child_label: str, pod: Child) -> str:
    return pod.metadata.labels.served_workload(child_label)


def _is_edited(old: Workload | None, new: Workload | None) -> bool:
    """Whether the workload was created or deleted, or differs in anything that a user writes."""
    if old is None or new is None:
        return True
    return (
        old.spec != new.spec
        or old.metadata.labels != new.metadata.labels
        or old.metadata.annotations != new.metadata.annotations
    )
