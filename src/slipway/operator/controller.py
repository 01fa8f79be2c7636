"""Ties the caches, the queue and the planners together: one pass for one workload at a time."""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, cast

import msgspec

from slipway.api.platform import DATA_SCIENCE_CLUSTER, StoredCluster
from slipway.client.client import ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.client.lease import LeaseLostError
from slipway.errors import UserError
from slipway.kube.limits import Unreadable
from slipway.kube.objects import POD, Child, Json, Pod, Resource, Workload
from slipway.operator import metrics
from slipway.operator.budget import Budget, OverBudgetError
from slipway.operator.built_ins import BuiltIns
from slipway.operator.converge import Convergence, Writer
from slipway.operator.deferred_writes import DeferredStatusWrites
from slipway.operator.drift import tracked_record
from slipway.operator.events import Recorder
from slipway.operator.log_activity import read_log_activity
from slipway.operator.lookup import DependencyTracker, NotListedError
from slipway.operator.pod_tracker import PodTracker
from slipway.operator.queue import Requeue, WorkQueue
from slipway.operator.set_aside import TOO_SLOW, UnplannableError, describe_crash, set_aside
from slipway.operator.ssh_keys import new_keys
from slipway.operator.write_limiter import WriteLimiter, WriteSlot
from slipway.planning.kind import Controlled
from slipway.planning.observed import LogActivity, Observed, Refusal
from slipway.planning.plan import Event, Plan
from slipway.planning.settings import Settings
from slipway.platform.switches import wanted_manifests, why_off
from slipway.registry.kinds import CONTROLLED, KINDS

log = logging.getLogger(__name__)

_LIST_PATIENCE = 30
# Unless the workload is edited, this long passes before a plan that ran out of time is tried again.
_TOO_SLOW_PAUSE = 60
# A pass costs time in step with a job's size, and a large job's pods bring more news too. Resting in step
# with it keeps the whole linear: a job of 1,000 replicas is planned at most ten times a second.
_REST_PER_CHILD = 50e-6


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str


class Controller:
    def __init__(
        self,
        client: Client,
        kinds: Mapping[str, str],
        settings: Settings,
        namespace: str | None,
        concurrency: int,
        guard: Callable[[], None],
    ) -> None:
        """`kinds` names those to plan, each with its component."""
        self._limiter = WriteLimiter(concurrency)
        self.recorder = Recorder(client, self._limiter, guard)
        self._components = kinds
        self._settings = settings
        self._writer = Writer(client, self.recorder, guard)
        self._queue = WorkQueue(self._work)
        self._budget = Budget()
        self._deferred_writes = DeferredStatusWrites(self._limiter, self._queue.wake)
        # The labels whose children have all been listed.
        self._listed_labels: set[str] = set()
        self._refusals: dict[Key, Refusal] = {}
        # For those whose last plan ran out of time, when the next may be tried.
        self._too_slow: dict[Key, float] = {}
        self._log_activity: dict[Key, LogActivity] = {}
        self._pod_trackers: defaultdict[Key, PodTracker] = defaultdict(PodTracker)
        self._workloads = {
            name: Informer(
                client,
                resource,
                StoredCluster if resource == DATA_SCIENCE_CLUSTER else Workload,
                partial(self._workload_changed, name),
                namespace,
                None,
                lambda _: "",
            )
            for name, resource in ((name, CONTROLLED[name].resource) for name in kinds)
        }
        self._children: dict[tuple[Resource, str], Informer[Child]] = {}
        for name in kinds:
            self._watch_children(CONTROLLED[name], client, namespace)
        self._caches: list[Informer[Any]] = [*self._workloads.values(), *self._children.values()]
        self._built_ins = BuiltIns(client, settings, guard, self._manifests_tried)
        self._dependencies = DependencyTracker(
            client,
            namespace,
            # A child's cache holds only our own, but can tell whether its kind is served, as core kinds are.
            {each.resource: each for each in self._caches if each.resource.group},
            self._queue.wake,
            self._built_ins.missed,
        )

    def present(self) -> metrics.Present:
        caches = {*self._caches, *self._dependencies.caches}
        return metrics.Present(
            workloads=[each for cache in self._workloads.values() for each in cache.objects.values()],
            refused=len(self._refusals),
            queue_depth=len(self._queue),
            longest_pass=self._queue.longest_pass,
            watches=[(each.resource.plural, each.failing) for each in caches],
        )

    @property
    def synced(self) -> bool:
        return all(cache.synced.is_set() for cache in self._caches)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (self._dependencies, self._deferred_writes, self._queue):
                tasks.create_task(part.run())
            await _try_all(tasks, self._workloads.values())
            if switches := self._workloads.get(DATA_SCIENCE_CLUSTER.kind):
                await switches.synced.wait()
            self._ask_for_manifests()
            tasks.create_task(self._built_ins.run())
            # Each label costs the server a walk over all pods, so the one with the most workloads goes alone.
            counts = Counter[str]()
            for name, cache in self._workloads.items():
                counts[CONTROLLED[name].child_label] += len(cache.objects)
            labels = [label for label, _ in counts.most_common()]
            for label in labels:
                tasks.create_task(self._take_up(label))
            for group in (labels[:1], labels[1:]):
                await _try_all(tasks, self._children_with(group))
            for cache in self._caches:
                await cache.synced.wait()
            log.info("caches are in step; reconciling")

    def _children_with(self, labels: list[str]) -> list[Informer[Child]]:
        return [cache for (_, label), cache in self._children.items() if label in labels]

    async def _take_up(self, label: str) -> None:
        """Each label waits by itself, so that a list that keeps failing holds up only those who need it."""
        for cache in self._children_with([label]):
            await cache.synced.wait()
        await self._built_ins.tried.wait()
        self._listed_labels.add(label)
        await self._queue.wake_all(self._newest_first(label))

    def _newest_first(self, label: str) -> list[Key]:
        """What was submitted or edited while no operator ran is likeliest to need one."""
        versions = {
            Key(name, *key): int(workload.metadata.resource_version)
            for name, cache in self._workloads.items()
            if CONTROLLED[name].child_label == label
            for key, workload in cache.objects.items()
        }
        return sorted(versions, key=versions.__getitem__, reverse=True)

    def _watch_children(self, kind: Controlled, client: Client, namespace: str | None) -> None:
        # Selecting by label keeps other people's pods out of our memory.
        label = kind.child_label
        selectors = {"labelSelector": kind.child_label}
        for resource in kind.children:
            on_change = partial(self._child_changed, resource)
            self._children[resource, label] = Informer(
                client, resource, tracked_record(resource), on_change, namespace, selectors
            )
        if kind.long_running:
            on_change = partial(self._server_changed, kind.resource)
            self._children[POD, label] = Informer(
                client, POD, Pod, on_change, namespace, selectors, _service_of
            )

    def _workload_changed(self, kind: str, old: Workload | None, new: Workload | None) -> None:
        self._dependencies.changed(kind, old, new)
        if old and not new:
            metrics.count_job(old, None)
        if kind == DATA_SCIENCE_CLUSTER.kind and self._workloads[kind].synced.is_set():
            self._ask_for_manifests()
        if workload := new or old:
            key = Key(kind, workload.metadata.namespace, workload.metadata.name)
            if key in self._too_slow and not (old and new and _as_written(old) == _as_written(new)):
                del self._too_slow[key]
            if not (old and new and old.metadata.uid == new.metadata.uid):
                self._refusals.pop(key, None)
                self._log_activity.pop(key, None)
            elif key in self._refusals and _as_written(old) == _as_written(new):
                # Writing a refusal down must not cut its own backoff short.
                return
            self._queue.wake(key)

    def _ask_for_manifests(self) -> None:
        if DATA_SCIENCE_CLUSTER.kind in self._components:
            lookup = self._dependencies.view(Key(DATA_SCIENCE_CLUSTER.kind, "", ""))
            # One that cannot be read says so when it is planned. What is loaded stays.
            with suppress(msgspec.ValidationError):
                self._built_ins.want(wanted_manifests(lookup, self._settings.manifest_prefixes))

    def _manifests_tried(self) -> None:
        self._dependencies.changed(DATA_SCIENCE_CLUSTER.kind, None, None)

    def _server_changed(self, served: Resource, old: Child | None, new: Child | None) -> None:
        for pod in filter(None, (old, new)):
            self._queue.wake(Key(served.kind, pod.metadata.namespace, _service_of(pod)))

    def _child_changed(self, resource: Resource, old: Child | None, new: Child | None) -> None:
        if old is new is None:
            self._dependencies.changed(resource.kind, None, None)
        for child in filter(None, (old, new)):
            if (owner := child.metadata.controller) and owner.kind in self._components:
                key = Key(owner.kind, child.metadata.namespace, owner.name)
                # Anyone may make a pod that names as its controller a kind which has no pods.
                is_replica = isinstance(child, Pod) and POD in CONTROLLED[owner.kind].children
                if is_replica and child is (new or old) and not self._is_deleting(key, child):
                    self._pod_trackers[key].saw(cast(Pod | None, old), cast(Pod | None, new))
                self._queue.wake(key)

    def _is_deleting(self, key: Key, pod: Child) -> bool:
        """Whether we have asked for that, and so have accounted for it."""
        return pod.metadata.uid in self._children[POD, CONTROLLED[key.kind].child_label].deleting

    async def _work(self, key: Key) -> Requeue:
        await self._budget.turn(key.namespace)
        workload = self._workloads[key.kind].objects.get((key.namespace, key.name))
        if workload is None or workload.metadata.deletion_timestamp:
            self._dependencies.forget(key)
            self._deferred_writes.forget(key)
            # A pass that was under way when it went may have filled these since.
            for notes in (self._pod_trackers, self._refusals, self._log_activity, self._too_slow):
                notes.pop(key, None)
            return Requeue()
        if CONTROLLED[key.kind].child_label not in self._listed_labels:
            # It would find its pods all missing. It is woken again when they have been listed.
            return Requeue()
        if (pause := self._too_slow.get(key, 0) - monotonic()) > 0:
            return Requeue(pause)
        self._too_slow.pop(key, None)
        result = "error"
        about = {"object": workload.reference}
        try:
            with metrics.PASS_SECONDS.labels(key.kind).time():
                result, again = await self._pass(key, workload)
        except* LeaseLostError:
            raise
        except* (ApiError, UserError) as errors:
            error = errors.exceptions[0]
            if getattr(error, "status", None) in (404, 409):
                result = "stale"
            else:
                log.warning("pass failed", extra={**about, "error": str(error)})
            again = Requeue(failed=True)
        except* Exception as errors:
            # One object that trips a fault of ours must not stop the others.
            log.exception("pass crashed", extra=about)
            again = self._report_crash(key, workload, errors.exceptions[0])
        metrics.PASSES.labels(key.kind, result).inc()
        return again

    async def _pass(self, key: Key, workload: Workload) -> tuple[str, Requeue]:
        """Return how it ended, for the metrics, and when the next is due."""
        try:
            again = await self._reconcile(key, CONTROLLED[key.kind], workload)
        except UnplannableError as error:
            await self._set_aside(key, workload, error)
            # The same object would fail in the same way, so only a change brings another pass.
            return "set_aside", Requeue()
        return "refused" if again.failed else "done", again

    def _report_crash(self, key: Key, workload: Workload, error: Exception) -> Requeue:
        """A child could not be built or written. As with a refusal, the next plan puts that in the status."""
        message = describe_crash(error)
        if self._refusals.get(key) == Refusal(message):
            return Requeue(failed=True)
        self._refusals[key] = Refusal(message)
        self.recorder.record(workload, Event("InternalError", message, warning=True))
        return Requeue(0, failed=True)

    async def _set_aside(self, key: Key, workload: Workload, error: UnplannableError) -> None:
        self._deferred_writes.forget(key)
        self._refusals.pop(key, None)
        plan = set_aside(workload, error.observed, error.why)
        if plan.status != workload.status:
            await self._write_status(
                CONTROLLED[key.kind], workload, plan.status, self._limiter.slot(key.namespace)
            )
            for event in plan.events:
                self.recorder.record(workload, event)
        # Only now, so that a status that could not be written is tried again.
        if error.ran_out_of_time and not self._edited_or_gone(workload):
            self._too_slow[key] = monotonic() + _TOO_SLOW_PAUSE

    async def _reconcile(self, key: Key, kind: Controlled, workload: Workload) -> Requeue:
        metadata = workload.metadata
        known_refusal = self._refusals.get(key)
        caches = {resource: self._children[resource, kind.child_label] for resource in kind.children}
        pod_tracker = self._pod_trackers[key]
        slot = self._limiter.slot(metadata.namespace)
        convergence = Convergence(
            self._writer,
            slot,
            workload,
            caches,
            kind.child_label,
            cautious=bool(known_refusal),
            unconfirmed=pod_tracker.unconfirmed,
            outdated=lambda: bool(pod_tracker.ends) or self._edited_or_gone(workload),
        )
        while pod_tracker.unconfirmed:
            await convergence.look_for(list(pod_tracker.unconfirmed))
        children = {
            resource: cache.group(metadata.namespace, metadata.uid) for resource, cache in caches.items()
        }
        if kind.long_running:
            children[POD] = self._children[POD, kind.child_label].group(metadata.namespace, metadata.name)
        if unjudged := pod_tracker.unjudged(metadata.uid):
            children[POD] |= unjudged
        try:
            plan = self._plan(key, workload, children)
        except NotListedError as unlisted:
            return await self._await_list(unlisted.cache, workload)
        if pod_tracker.newly_arrived and plan.absent and await convergence.look_for(plan.absent):
            return Requeue(0)
        lacking = sum(each.name not in children[each.resource] for each in plan.children or ())
        slot.size = lacking or (math.inf if plan.routine else 0)
        # Status goes first: a failed pod is the only other record of its failure.
        if plan.status == workload.status:
            self._deferred_writes.forget(key)
        elif unjudged or not plan.routine or not self._deferred_writes.put_off(key):
            self._deferred_writes.forget(key)
            await self._write_status(kind, workload, plan.status, slot)
            for event in plan.events:
                self.recorder.record(workload, event)
        pod_tracker.newly_arrived = False
        if unjudged and pod_tracker.judged(unjudged, caches[POD].group(metadata.namespace, metadata.uid)):
            self._queue.wake(key)
        if plan.expired:
            async with slot.turn():
                path = path_of(kind.resource, metadata.namespace, metadata.name)
                await self._writer.client.delete(path, metadata.uid, guard=self._writer.guard)
            return Requeue()

        if plan.children is not None:
            await convergence.run(plan.children, children)
        await convergence.adopt(plan.adoptions)
        refusal = convergence.refusal
        if refusal is None:
            self._refusals.pop(key, None)
        elif refusal != known_refusal and convergence.refusal_event:
            self._refusals[key] = refusal
            self.recorder.record(workload, convergence.refusal_event)
        if plan.logs_to_check:
            self._log_activity[key] = await read_log_activity(
                self._writer.client, metadata.namespace, plan.logs_to_check
            )
        if (
            plan.logs_to_check
            or bool(refusal) != bool(known_refusal)
            or (convergence.cut_short and not refusal)
        ):
            return Requeue(0, failed=bool(refusal))
        waits = plan.seconds_to_wake(datetime.now(UTC)), convergence.repair_in
        after = min((each for each in waits if each is not None), default=None)
        return Requeue(after, bool(refusal), rest=_REST_PER_CHILD * sum(map(len, children.values())))

    def _edited_or_gone(self, workload: Workload) -> bool:
        then = workload.metadata
        now = self._workloads[workload.kind].objects.get((then.namespace, then.name))
        return now is None or (now.metadata.uid, now.metadata.generation) != (then.uid, then.generation)

    def _plan(self, key: Key, workload: Workload, children: Mapping[Resource, Mapping[str, Child]]) -> Plan:
        lookup = self._dependencies.view(key)
        refusal = self._refusals.get(key)
        observed = Observed(
            datetime.now(UTC),
            lookup,
            children,
            refusal,
            settings=self._settings,
            manifest_errors=self._built_ins.errors,
            log_activity=self._log_activity.get(key),
            new_keys=new_keys,
        )
        if isinstance(workload, Unreadable):
            raise UnplannableError(observed, f"invalid: {workload.cause}")
        try:
            with self._budget.planning(key.namespace):
                return self._ask_planner(key, workload, observed)
        except NotListedError:
            raise
        except OverBudgetError:
            raise UnplannableError(observed, TOO_SLOW, ran_out_of_time=True) from None
        except Exception as error:
            if not isinstance(error, msgspec.ValidationError):
                log.exception("plan crashed", extra={"object": workload.reference})
            raise UnplannableError(observed, describe_crash(error)) from None

    def _ask_planner(self, key: Key, workload: Workload, observed: Observed) -> Plan:
        if DATA_SCIENCE_CLUSTER.kind in self._components and (
            why := why_off(self._components[key.kind], observed.lookup)
        ):
            return KINDS[key.kind].stand_by(workload, observed, why)
        return CONTROLLED[key.kind].plan(workload, observed)

    async def _await_list(self, cache: Informer[Any], workload: Workload) -> Requeue:
        with suppress(TimeoutError):
            await asyncio.wait_for(cache.synced.wait(), _LIST_PATIENCE)
            return Requeue(0)
        message = f"the operator cannot list {cache.resource.plural}: {cache.error or 'no answer yet'}"
        self.recorder.record(workload, Event("FailedList", message, warning=True))
        return Requeue(failed=True)

    async def _write_status(
        self, kind: Controlled, workload: Workload, status: Json, slot: WriteSlot
    ) -> None:
        metadata = workload.metadata
        cache = self._workloads[workload.kind]
        change = {"op": "add", "path": "/status", "value": status}
        async with slot.turn():
            stored = await self._writer.client.amend(
                kind.resource, metadata, change, cache.record, "status", guard=self._writer.guard
            )
        cache.remember(stored)
        self._dependencies.changed(workload.kind, workload, stored)
        metrics.count_job(workload, stored)


async def _try_all(tasks: asyncio.TaskGroup, caches: Collection[Informer[Any]]) -> None:
    for cache in caches:
        tasks.create_task(cache.run())
    for cache in caches:
        await cache.tried.wait()


def _service_of(pod: Child) -> str:
    return pod.metadata.labels.service


def _as_written(workload: Workload) -> tuple[object, ...]:
    return workload.spec, workload.metadata.labels, workload.metadata.annotations
