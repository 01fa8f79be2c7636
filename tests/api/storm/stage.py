"""What a story can do to a job, and what it then expects of it."""

import asyncio
import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from slipway.api.trainer import TRAINING_RUNTIME
from slipway.kube.objects import POD, SERVICE_ACCOUNT, Workload
from slipway.registry.kinds import KINDS
from tests.api.storm.admin import Admin, until
from tests.api.storm.auditor import NAMESPACE, PREFIX, Auditor, attempt, job_state, name, phase, uid, verdict
from tests.api.storm.node import Node
from tests.builders import job, replicated, role, train_job, training_runtime


@dataclass
class StoryContext:
    """One story's view of the cluster."""

    admin: Admin
    auditor: Auditor
    node: Node
    chance: random.Random
    name: str
    kind: str
    namespace: str = PREFIX

    async def pause(self):
        await asyncio.sleep(self.chance.uniform(0, 0.5))

    async def move_to_a_new_namespace(self, namespace=None):
        self.namespace = namespace or f"{PREFIX}-{self.name}"
        created = await self.admin.create(NAMESPACE, {"metadata": {"name": self.namespace}})
        await self.admin.create(
            SERVICE_ACCOUNT, {"metadata": {"name": "default", "namespace": self.namespace}}
        )
        return created

    async def submit(self, policy, *, workers=None, gang=False, **run_policy):
        workers = workers or self.chance.randint(2, 3)
        options = {"name": self.name, "annotations": {"slipway.dev/restart": "gang" if gang else "replica"}}
        if self.kind == "TrainJob":
            runtime = await self._runtime(run_policy.get("backoffLimit", 0 if policy == "Never" else 6))
            manifest = train_job(spec={"runtimeRef": runtime}, numNodes=workers, **options)
            size = workers
        else:
            roles = {"Worker": role(workers, policy)} | self._lead(policy)
            manifest = job(self.kind, run_policy=run_policy, **options, **roles)
            size = sum(each["replicas"] for each in roles.values())
        # v2beta1 has no ExitCode, and gives the rest of a run policy other meanings.
        if self.kind == "MPIJob" and policy != "ExitCode" and run_policy.keys() <= {"backoffLimit"}:
            manifest["apiVersion"] = f"kubeflow.org/{self.chance.choice(['v1', 'v2beta1', 'v2beta1'])}"
        created = await self.create(KINDS[self.kind].resource, manifest)
        await until(lambda: uid(created) in self.auditor.jobs, "the auditor to see the job")
        return StoryJob(self, created, size)

    async def create(self, resource, manifest):
        manifest["metadata"]["namespace"] = self.namespace
        version = manifest.get("apiVersion", resource.api_version)
        return await self.admin.create(replace(resource, api_version=version), manifest)

    def _lead(self, policy):
        if self.kind == "MPIJob":
            return {"Launcher": role(1, policy, command=["mpirun"])}
        has_master = self.kind == "XGBoostJob" or (self.kind == "PyTorchJob" and self.chance.random() < 0.5)
        return {"Master": role(1, policy)} if has_master else {}

    async def _runtime(self, limit):
        nodes = replicated(batch={"backoffLimit": limit}, pod={"restartPolicy": "Never"})
        created = await self.create(TRAINING_RUNTIME, training_runtime(nodes, name=f"limit-{limit}"))
        return {"kind": TRAINING_RUNTIME.kind, "name": name(created)}


@dataclass
class StoryJob:
    """A job that a story has created, with the attempt and the pods that the story expects of it."""

    stage: StoryContext
    created: dict
    size: int
    attempt: int = 0
    # By attempt and name, the pods that the story has given the operator cause to make.
    runs: Counter = field(default_factory=Counter)
    _ended: set = field(default_factory=set)

    @property
    def resource(self):
        return KINDS[self.stage.kind].resource

    @property
    def stored(self):
        return self.stage.auditor.jobs[uid(self.created)]

    def children(self, resource=POD):
        return self.stage.auditor.children(resource, self.created)

    async def reaches(self, probe, what):
        def result_unless_astray():
            result = probe()
            assert result or not verdict(self.stored), f"it ended while the story waited for {what}"
            again = self.stage.auditor.runs(self.created) - self.runs
            assert not (again.keys() & self.runs.keys()), f"ran twice in one attempt: {again}"
            assert job_state(self.stored).get("attempt", 0) <= self.attempt, "restarted with no cause"
            return result

        return await until(result_unless_astray, what)

    async def running(self, *, recorded=False):
        """Waits for every replica, and returns the pods: the last is never one that decides the job."""

        def probe():
            pods = [
                pod
                for pod in sorted(self.children().values(), key=name)
                if (phase(pod), attempt(pod)) == ("Running", self.attempt) and uid(pod) not in self._ended
            ]
            said = job_state(self.stored).get("attempt", 0), job_state(self.stored).get("message")
            return len(pods) == self.size and (not recorded or said == (self.attempt, "running")) and pods

        pods = await self.reaches(probe, f"attempt {self.attempt} to run")
        self.runs |= Counter((self.attempt, name(pod)) for pod in pods)
        await self.stage.pause()
        return pods

    async def end(self, pod, code):
        self._ended.add(uid(pod))
        await self.stage.node.end(pod, code)

    async def remove(self, pod, **options):
        self._ended.add(uid(pod))
        await self.stage.admin.delete(POD, pod, **options)

    def expect_replacement(self, pod):
        self.runs[self.attempt, name(pod)] += 1

    async def succeed(self, pods=None, *, retries=0):
        for pod in reversed(pods or await self.running()):
            await self.end(pod, 0)
        await self.ends("Succeeded", retries)

    async def ends(self, expected, retries=0):
        await self.reaches(lambda: verdict(self.stored), "its end")
        await self.stage.pause()
        self.stage.auditor.check_outcome(self.created, expected, retries, self.runs)

    async def suspend(self, suspended):
        change = KINDS[self.stage.kind].suspension(msgspec.convert(self.created, Workload), suspended)
        await self.stage.admin.patch(self.resource, self.created, change)

    async def delete(self):
        await self.stage.admin.delete(self.resource, self.created)


def deal(items, chance):
    """Every item once in a random order, and then again."""
    return itertools.chain.from_iterable(chance.sample(items, len(items)) for _ in itertools.count())
