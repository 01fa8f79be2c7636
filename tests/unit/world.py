"""Holds a workload and its children as plain values, and carries plans out on them."""

import copy
import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from slipway.attribution.model import LogLine
from slipway.kube.child_records import child_record
from slipway.kube.events import ObjectEvent
from slipway.kube.objects import POD, KillEvent, Workload
from slipway.planning.evidence import Evidence
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from tests.builders import conditions_of

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class CompleteLookup(FileLookup):
    """Looks objects up in a list of manifests, and takes that list to be all that exists."""

    sees_all_objects = True

    def kill_events(self, namespace):
        return [msgspec.convert(each, KillEvent) for each in self.manifests if each["kind"] == "Event"]

    def events_about(self, resource, namespace, name):
        events = (each for each in self.manifests if each["kind"] == "Event")
        subject = {"kind": resource.kind, "name": name}.items()
        return [
            msgspec.convert(each, ObjectEvent) for each in events if subject <= each["involvedObject"].items()
        ]


class World:
    """A stand-in for a cluster with one workload. The test plays the kubelet and the clock."""

    def __init__(self, manifest, **settings):
        self.manifest = manifest | {"status": manifest.get("status", {})}
        self.manifest["metadata"] |= {"namespace": "team", "uid": "owner"}
        self.kind = KINDS[manifest["kind"]]
        self.settings = Settings(**settings)
        self.now = NOON
        # The manifests of objects that are not children, such as runtimes.
        self.others = []
        # Of other workloads, by kind, namespace and name.
        self.summaries = {}
        self.log_activity = None
        # The lines of each pod, by its name without the job's. The log of any other cannot be read.
        self.logs = {}
        self.logs_read = []
        self.children = {resource: {} for resource in (POD, *self.kind.children)}
        self.events = []
        self.refusal = None
        self._uids = itertools.count()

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
        workload = msgspec.convert(self.manifest, Workload)
        plan = self.kind.plan(workload, observed)
        if plan.evidence_wanted:
            self.logs_read += plan.evidence_wanted.logs
            self.seconds_to_read = plan.evidence_wanted.seconds
            logs = {request: self._log_of(request.pod) for request in plan.evidence_wanted.logs}
            evidence = Evidence(logs, observed.pods)
            plan = self.kind.plan(workload, dataclasses.replace(observed, evidence=evidence))
        return plan

    def _log_of(self, pod):
        lines = self.logs.get(pod.removeprefix(f"{self.manifest['metadata']['name']}-"))
        return None if lines is None else [LogLine(self.now, text) for text in lines]

    def step(self, *, converge=True, linger=False):
        """One pass. With `linger`, deleted pods stay, as they do while a kubelet stops them."""
        plan = self.plan()
        if plan.status != self.status:
            self.manifest["status"] = plan.status
            self.events += plan.events
        if converge and plan.children is not None:
            wanted = {(child.resource, child.name): child for child in plan.children}
            self._delete_unwanted(wanted, linger)
            for child in wanted.values():
                self._write(child)
        return plan

    def _delete_unwanted(self, wanted, linger):
        for resource in self.kind.children:
            for name in list(self.children[resource]):
                if (resource, name) in wanted:
                    continue
                if linger and resource == POD:
                    self.delete(name)
                else:
                    del self.children[resource][name]

    def _write(self, child):
        existing = self.children[child.resource]
        if child.stopped:
            self.pods[child.name].setdefault("spec", {})["activeDeadlineSeconds"] = 1
        if child.build and (child.digest or child.name not in existing):
            manifest = existing.get(child.name, {}) | copy.deepcopy(child.build())
            manifest["metadata"]["uid"] = f"uid-{next(self._uids)}"
            existing[child.name] = manifest

    def settle(self, **options):
        """Make enough passes for a change to take its full effect."""
        for _ in range(3):
            plan = self.step(**options)
        return plan

    def set(self, name, status):
        """Give a pod this status. `name` is without the job's name."""
        self.pods[f"{self.manifest['metadata']['name']}-{name}"]["status"] = status
        return self

    def set_all(self, status):
        for pod in self.pods.values():
            pod["status"] = status
        return self

    def delete(self, name):
        """Mark a pod as being deleted, with the usual grace period."""
        deletion = {
            "deletionTimestamp": (self.now + timedelta(seconds=30)).isoformat(),
            "deletionGracePeriodSeconds": 30,
        }
        self.pods[name]["metadata"] = deletion | self.pods[name]["metadata"]

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self


def started(manifest, **settings):
    world = World(manifest, **settings)
    world.step()
    return world
