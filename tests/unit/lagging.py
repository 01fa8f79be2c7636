"""A world that the operator sees only through watches that lag, and changes one guarded write at a time."""

import copy
from collections import deque
from typing import NamedTuple

import msgspec

from slipway.kube.objects import POD, Workload
from slipway.kube.pods import Pod
from slipway.operator.pod_tracker import PodTracker
from slipway.planning.observed import Observed


class Seen(NamedTuple):
    """One version of the job or of a pod, as a watch reports it."""

    version: int
    name: str
    # None once it has gone.
    record: Workload | Pod | None


class Server:
    """Numbers each change to a `World`, as the API server does."""

    def __init__(self, world):
        self.world = world
        self.version = 0
        self.stored = {}
        self._sources = {}

    def publish(self):
        """Returns what has changed since the last call. The job goes by the empty name."""
        current = {"": self.world.manifest, **self.world.pods}
        changes = []
        for name in sorted(current.keys() | self._sources.keys()):
            if (source := current.get(name)) != self._sources.get(name):
                self.version += 1
                self._sources[name] = copy.deepcopy(source)
                record = source and msgspec.convert(self._sources[name], Pod if name else Workload)
                self.stored[name] = Seen(self.version, name, record)
                changes.append(self.stored[name])
        return changes


class Operator:
    """One life of the operator. It keeps the cluster backend's rules, and no others."""

    def __init__(self, server, chance):
        self._server = server
        self._world = server.world
        self._chance = chance
        self._cache = {}
        self._pod_tracker = PodTracker()
        self._pass = iter(())
        self.news = {"job": deque(), "pods": deque()}
        self.relist("job")
        self.relist("pods")

    def publish(self):
        for change in self._server.publish():
            self.news["pods" if change.name else "job"].append(change)

    def hear(self, watch):
        if self.news[watch]:
            self._learn(self.news[watch].popleft())

    def relist(self, watch):
        """What a watch has yet to say is lost, as after a 410."""
        self.publish()
        self.news[watch].clear()
        for seen in self._server.stored.values():
            if bool(seen.name) == (watch == "pods") and seen != self._cache.get(seen.name):
                self._learn(seen)

    def act(self):
        """Goes on to the next request of this pass, or begins another."""
        if next(self._pass, "over") == "over":
            self._pass = self._one_pass()

    def _learn(self, seen):
        old = self._record(seen.name)
        self._remember(seen)
        if seen.name:
            self._pod_tracker.note_change(old, self._record(seen.name))

    def _remember(self, seen):
        if seen and seen.version > self._cache.get(seen.name, Seen(0, "", None)).version:
            self._cache[seen.name] = seen

    def _record(self, name):
        return self._cache[name].record if name in self._cache else None

    def _pods(self):
        return {name: seen.record for name, seen in self._cache.items() if name and seen.record}

    def _look_up(self, name):
        if (seen := self._server.stored.get(name)) and seen.record:
            self._remember(seen)

    def _answered(self, name):
        self.publish()
        if answered := self._chance.random() < 0.7:
            self._look_up(name)
        return answered

    def _one_pass(self):
        world = self._world
        job = self._cache[""]
        while self._pod_tracker.unconfirmed:
            self._look_up(name := min(self._pod_tracker.unconfirmed))
            self._pod_tracker.unconfirmed.remove(name)
        shown = self._pod_tracker.unrecorded_ends(job.record.metadata.uid)
        pods = self._pods() | shown
        plan = world.kind.plan(job.record, Observed(world.now, world.lookup, {POD: pods}))
        yield
        if plan.status != job.record.status:
            if self._server.stored[""].version != job.version:
                return
            world.manifest["status"] = plan.status
            if not self._answered(""):
                return
        self._pod_tracker.mark_recorded(shown, self._pods())
        wanted = {each.name: each.build for each in plan.children if each.resource == POD}
        for name in sorted(pods.keys() - wanted.keys()):
            yield
            if name in world.pods and world.pods[name]["metadata"]["uid"] == pods[name].metadata.uid:
                world.delete(name)
        for name in (name for name, build in wanted.items() if build and name not in pods):
            yield
            if name not in world.pods:
                world.pods[name] = pod = wanted[name]()
                pod["metadata"]["uid"] = f"made-at-{self._server.version}"
            if not self._answered(name):
                self._pod_tracker.unconfirmed.add(name)
                return
