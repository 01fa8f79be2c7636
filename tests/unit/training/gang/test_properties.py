"""Whatever happens to the pods, and wherever the operator dies, some things stay true."""

import os
import random

import pytest

from slipway.api.job_state import format_indexes, parse_indexes
from tests.builders import conditions_of, evicted, exited, job, role, running
from tests.unit.lagging import Operator, Server
from tests.unit.world import World

ENDS = ("Succeeded", "Failed")


def disturb(world, chance):
    name = chance.choice(list(world.pods) or [None])
    pod = world.pods.get(name)
    ended = pod and pod.get("status", {}).get("phase") in ENDS
    match chance.choice(
        ["run"] * 4 + ["exit", "exit", "evict", "drain", "vanish", "vanish", "suspend", "wait", "scale"]
    ):
        case "run" if pod and not ended:
            pod["status"] = running()
        case "exit" if pod and not ended:
            pod["status"] = exited(chance.choice([0, 0, 137, 137, 137, 1]), at=world.now)
        case "evict" if pod and not ended:
            pod["status"] = evicted()
        case "drain" if pod and not ended:
            world.delete(name)
        case "vanish" if pod and "deletionTimestamp" in pod["metadata"]:
            del world.pods[name]
        case "suspend":
            world.manifest["spec"]["runPolicy"]["suspend"] = chance.random() < 0.3
        case "wait":
            world.wait(chance.choice([1, 10]))
        case "scale":
            world.manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = chance.randint(2, 3)


def disturb_sharply(world, chance):
    """Favours what a slow reader gets wrong: pods that come and go between two looks, and changes of mind."""
    leaving = [name for name, pod in world.pods.items() if "deletionTimestamp" in pod["metadata"]]
    ended = [name for name, pod in world.pods.items() if pod.get("status", {}).get("phase") in ENDS]
    policy = world.manifest["spec"]["runPolicy"]
    match chance.choice(["reap", "reap", "tidy", "flip", "other", "other"]):
        case "reap" if leaving:
            del world.pods[chance.choice(leaving)]
        case "tidy" if ended:
            deletion = {"deletionTimestamp": world.wait(1).now.isoformat()}
            pod = world.pods[chance.choice(ended)]
            pod["metadata"] = deletion | pod["metadata"]
        case "flip" if policy.get("suspend") or chance.random() < 0.2:
            policy["suspend"] = not policy.get("suspend")
        case _:
            disturb(world, chance)


def any_job(chance):
    limit = chance.randint(1, 3)
    policy = chance.choice(["ExitCode", "ExitCode", "OnFailure", "Never"])
    run_policy = {"backoffLimit": limit, "cleanPodPolicy": chance.choice(["", "", "None", "Running", "All"])}
    annotations = {"slipway.dev/restart": chance.choice(["gang", "replica"])}
    return World(job(Worker=role(3, policy), run_policy=run_policy, annotations=annotations))


class Invariants:
    """Remembers a job's history, and checks after each pass that nothing impossible has happened."""

    def __init__(self, world):
        self._world = world
        self._verdict = None
        self._succeeded = set()
        self._made = {}

    def note_successes(self):
        """For a pass that sees the pods as they are. The third worker may be scaled away, and come back."""
        for name, pod in self._world.pods.items():
            done = pod.get("status", {}).get("phase") == "Succeeded" and name != "job-worker-2"
            if done and "deletionTimestamp" not in pod["metadata"]:
                self._succeeded.add((attempt_of(pod), name))

    def check(self):
        world = self._world
        job_state = world.status.get("slipway", {})
        created = {name: pod for name, pod in world.pods.items() if pod["metadata"]["uid"] not in self._made}
        self._made |= {pod["metadata"]["uid"]: pod for pod in created.values()}

        assert len({attempt_of(pod) for pod in world.pods.values()}) <= 1
        replaced = sum(each.get("failures", 0) for each in job_state.get("retries", {}).values())
        retries = replaced + job_state.get("recovery", {}).get("restarts", 0)
        assert retries <= world.manifest["spec"]["runPolicy"]["backoffLimit"]
        assert replaced <= sum(pod.get("status", {}).get("phase") == "Failed" for pod in self._made.values())
        assert not self._succeeded & {(attempt_of(pod), name) for name, pod in created.items()}
        self._succeeded |= {
            (job_state.get("attempt", 0), f"job-worker-{i}")
            for i in parse_indexes(job_state.get("succeeded", {}).get("Worker", ""), 2)
        }
        if self._verdict:
            assert (world.status["conditions"], created) == (self._verdict, {})
        elif {("Succeeded", "True"), ("Failed", "True")} & set(conditions_of(world.status)):
            self._verdict = world.status["conditions"]
            assert world.state in ("Succeeded", "Failed")
            assert "completionTime" in world.status


def seeds(count):
    """The first fifty are for every run."""
    return [seed if seed < 50 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(count)]


def attempt_of(pod):
    return int(pod["metadata"]["labels"]["slipway.dev/attempt"])


@pytest.mark.parametrize("seed", seeds(150))
def test_invariants_hold_under_any_history(seed):
    chance = random.Random(seed)
    world = any_job(chance)
    invariants = Invariants(world)
    for _ in range(120):
        disturb_sharply(world, chance)
        if chance.random() < 0.7:
            invariants.note_successes()
            # Not converging is an operator that died just after it wrote the status.
            world.step(converge=chance.random() < 0.8, linger=True)
            invariants.check()
    world.settle(linger=True)
    assert world.plan().status == world.status


@pytest.mark.parametrize("seed", seeds(int(os.environ.get("SEEDS", 200))))
def test_invariants_hold_under_stale_reads_lost_replies_and_restarts(seed):
    chance = random.Random(seed)
    world = any_job(chance)
    server = Server(world)
    invariants = Invariants(world)
    operator = Operator(server, chance)
    for step in range(400):
        if step % 50 == 0:
            # A watch that hangs for a while finds more than one that is always a little late.
            odds = {watch: chance.choice([0, 2, 10]) for watch in operator.news}
            odds |= {"act": 15, "disturb": chance.choice([5, 15]), "relist": 0.2, "restart": 0.2}
        match chance.choices(list(odds), list(odds.values()))[0]:
            case "act":
                operator.act()
            case "disturb":
                disturb_sharply(world, chance)
            case "relist":
                operator.relist(chance.choice(list(operator.news)))
            case "restart":
                operator = Operator(server, chance)
            case watch:
                operator.hear(watch)
        operator.publish()
        invariants.check()
    world.settle(linger=True)
    invariants.check()
    assert world.plan().status == world.status


@pytest.mark.parametrize("seed", range(20))
def test_indexes_survive_their_short_form(seed):
    indexes = set(random.Random(seed).sample(range(30), seed))
    assert parse_indexes(format_indexes(indexes), 30) == indexes
