"""Holds a workload and its children as plain values, and carries plans out on them."""

import copy
import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from slipway.kube.objects import POD, KillEvent, Workload, child_record
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from tests.builders import conditions_of

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class CompleteLookup(FileLookup):
    sees_all_objects = True

    def kill_events(self, namespace):
        return [msgspec.convert(each, KillEvent) for each in self.manifests if each["kind"] == "Event"]


class World:
    def __init__(self, manifest, **settings):
        self.manifest = manifest | {"status": manifest.get("status", {})}
        self.manifest["metadata"] |= {"namespace": "team", "uid": "owner"}
        self.kind, self.settings, self.now = KINDS[manifest["kind"]], Settings(**settings), NOON
        self.others, self.summaries, self.log_activity = [], {}, None
        self.children = {resource: {} for resource in (POD, *self.kind.children)}
        self.events, self.refusal, self._uids = [], None, itertools.count()

    @property
    def status(self):
        return self.manifest["status"]

    @property
    def pods(self):
        return self.children[POD]

    @property
    def stopped(self):
        """The pods that have been told to stop, without the job's name."""
        told = (
            name for name, pod in self.pods.items() if pod.get("spec", {}).get("activeDeadlineSeconds") == 1
        )
        return sorted(name.removeprefix(f"{self.manifest['metadata']['name']}-") for name in told)

    @property
    def state(self):
        return conditions_of(self.status)[-1][0]

    @property
    def message(self):
        return self.status["slipway"]["message"]

    @property
    def summary(self):
        return self.kind.summarize(msgspec.convert(self.manifest, Workload))

    @property
    def lookup(self):
        return CompleteLookup(self.others, "team", self.settings, lambda *key: self.summaries.get(key))

    def plan(self):
        children = {
            resource: {name: msgspec.convert(each, child_record(resource)) for name, each in named.items()}
            for resource, named in self.children.items()
        }
        observed = Observed(
            self.now,
            self.lookup,
            children,
            self.refusal,
            settings=self.settings,
            log_activity=self.log_activity,
        )
        return self.kind.plan(msgspec.convert(self.manifest, Workload), observed)

    def step(self, *, converge=True, linger=False):
        """One pass. With `linger`, deleted pods stay, as they do while a kubelet stops them."""
        plan = self.plan()
        if plan.status != self.status:
            self.manifest["status"] = plan.status
            self.events += plan.events
        if converge and plan.children is not None:
            wanted = {(each.resource, each.name): each for each in plan.children}
            for resource in self.kind.children:
                named = self.children[resource]
                for name in [name for name in named if (resource, name) not in wanted]:
                    self.delete(name) if linger and resource == POD else named.pop(name)
            for resource, name, build, digest, stopped in wanted.values():
                if stopped:
                    self.pods[name].setdefault("spec", {})["activeDeadlineSeconds"] = 1
                if build and (digest or name not in self.children[resource]):
                    child = self.children[resource].get(name, {}) | copy.deepcopy(build())
                    child["metadata"]["uid"] = f"uid-{next(self._uids)}"
                    self.children[resource][name] = child
        return plan

    def settle(self, **options):
        for _ in range(3):
            plan = self.step(**options)
        return plan

    def set(self, name, status):
        self.pods[f"{self.manifest['metadata']['name']}-{name}"]["status"] = status
        return self

    def set_all(self, status):
        for pod in self.pods.values():
            pod["status"] = status
        return self

    def delete(self, name):
        marks = {
            "deletionTimestamp": (self.now + timedelta(seconds=30)).isoformat(),
            "deletionGracePeriodSeconds": 30,
        }
        self.pods[name]["metadata"] = marks | self.pods[name]["metadata"]

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self


def started(manifest, **settings):
    world = World(manifest, **settings)
    world.step()
    return world
