"""Watches the API server by itself, and holds all that it sees against the operator's promises."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import suppress

import aiohttp

from slipway.client.client import path_of
from slipway.kube.objects import AUTOSCALER, DEPLOYMENT, INGRESS, POD, SERVICE, Resource
from slipway.registry.kinds import KINDS
from tests.api.storm.admin import until

PREFIX = "storm"
NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
CHILDREN = list(
    {POD, SERVICE, DEPLOYMENT, AUTOSCALER, INGRESS}.union(*(each.children for each in KINDS.values()))
)
JOBS = [each.resource for each in KINDS.values() if not each.long_running]
_VERDICTS = {"Succeeded": "Succeeded", "Complete": "Succeeded", "Failed": "Failed"}


def uid(item):
    return item["metadata"]["uid"]


def name(item):
    return item["metadata"]["name"]


def owner(item):
    return next((each["uid"] for each in item["metadata"].get("ownerReferences", ())), None)


def attempt(pod):
    return int(pod["metadata"]["labels"].get("slipway.dev/attempt", 0))


def phase(pod):
    return pod["status"]["phase"]


def holds(item, condition):
    conditions = item.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


def verdict(job):
    return "+".join(word for condition, word in _VERDICTS.items() if holds(job, condition))


def job_state(job):
    return job.get("status", {}).get("slipway", {})


def retries(job):
    replaced = sum(each.get("failures", 0) for each in job_state(job).get("retries", {}).values())
    return replaced + job_state(job).get("recovery", {}).get("restarts", 0)


def _is_a_deployments(item):
    return any(each["kind"] == "ReplicaSet" for each in item["metadata"].get("ownerReferences", ()))


class Auditor:
    """Watches all that the storm makes, and fails as soon as a change breaks one of the guarantees."""

    def __init__(self, admin):
        self._admin = admin
        # By kind of object, then by UID.
        self.present = defaultdict(dict)
        # The last that was seen of each job, even one that has gone.
        self.jobs = {}
        # By job, then by attempt and name, how each pod that was ever made for it was last seen.
        self._runs = defaultdict(lambda: defaultdict(dict))
        self.on_pod = lambda pod: None

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            for resource in {*CHILDREN, *(each.resource for each in KINDS.values()), NAMESPACE}:
                tasks.create_task(self._follow(resource))

    def children(self, resource, parent):
        return {name(each): each for each in self.present[resource].values() if owner(each) == uid(parent)}

    def describe(self, workload):
        for resource, items in self.present.items():
            for each in items.values():
                if name(each).partition("-")[0] == workload:
                    yield f"{resource.kind} {name(each)} {uid(each)} of {owner(each)}: {each.get('status')}"

    def runs(self, job):
        return Counter({key: len(pods) for key, pods in self._runs[uid(job)].items()})

    def check_outcome(self, job, expected_verdict, expected_retries, expected_runs):
        """The job has ended as it would have with no fault. `expected_runs` is by attempt and pod name."""
        job = self.jobs[uid(job)]
        assert verdict(job) == expected_verdict, f"it ended otherwise: {job['status']}"
        assert retries(job) == expected_retries, f"a retry was lost or counted twice: {job['status']}"
        runs = self.runs(job)
        assert runs == expected_runs, (
            f"ran too often: {runs - expected_runs}; too seldom: {expected_runs - runs}"
        )

    async def check_no_orphans(self):
        """To be called when every workload has been deleted."""

        def left():
            found = (
                (each.kind, item)
                for each in CHILDREN
                for item in self.present[each].values()
                if not _is_a_deployments(item)
            )
            # Each namespace comes with an account and a ConfigMap, which have neither.
            return [(kind, name(item)) for kind, item in found if owner(item) or "labels" in item["metadata"]]

        try:
            await until(lambda: not left(), "the last children to go")
        except AssertionError:
            raise AssertionError(f"orphaned: {left()}") from None

    async def _follow(self, resource):
        path = path_of(resource)
        while True:
            if listed := await self._admin.call("GET", path, allow=[404]):
                items = {uid(each): each for each in listed["items"]}
                for each in [each for key, each in self.present[resource].items() if key not in items]:
                    self._saw(resource, each, gone=True)
                for each in items.values():
                    self._saw(resource, each, gone=False)
                await self._watch(resource, path, listed["metadata"]["resourceVersion"])
            await asyncio.sleep(0.1 if listed else 2)

    async def _watch(self, resource, path, version):
        params = {"watch": "true", "resourceVersion": version}
        forever = aiohttp.ClientTimeout()
        with suppress(aiohttp.ClientError):
            async with self._admin.session.get(path, params=params, timeout=forever) as response:
                async for line in response.content:
                    if not (response.ok and line.endswith(b"\n")):
                        return
                    if (event := json.loads(line))["type"] == "ERROR":
                        return
                    self._saw(resource, event["object"], gone=event["type"] == "DELETED")

    def _saw(self, resource, item, gone):
        if not item["metadata"].get("namespace", name(item)).startswith(PREFIX):
            return
        item["metadata"].pop("managedFields", None)
        if resource == POD:
            self._saw_pod(item)
        elif resource in JOBS:
            self._saw_job(item)
        self.present[resource][uid(item)] = item
        if gone:
            del self.present[resource][uid(item)]
        elif resource == POD:
            self.on_pod(item)

    def _saw_pod(self, pod):
        if _is_a_deployments(pod):
            return
        earlier = self._runs[owner(pod)][attempt(pod), name(pod)]
        if uid(pod) not in earlier:
            peers = (each for each in self.present[POD].values() if owner(each) == owner(pod))
            others = [name(each) for each in peers if attempt(each) != attempt(pod)]
            assert not others, f"two attempts alive: {name(pod)} was made beside {others}"
            assert "Succeeded" not in earlier.values(), f"{name(pod)} ran again after it had succeeded"
        earlier[uid(pod)] = phase(pod)

    def _saw_job(self, job):
        before = self.jobs.get(uid(job), {})
        self.jobs[uid(job)] = job
        assert verdict(before) in ("", verdict(job)), f"{name(job)} was revived: {job['status']}"
        assert retries(job) >= retries(before), f"{name(job)} forgot a retry: {job['status']}"
