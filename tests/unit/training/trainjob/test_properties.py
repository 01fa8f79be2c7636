"""The same for a TrainJob, whose jobs wait for each other, retry by themselves, and resume."""

import random

import pytest

from tests.builders import conditions_of, evicted, exited, replicated, running, train_job, training_runtime
from tests.unit.training.gang.test_properties import attempt_of
from tests.unit.world import World

FETCHER = "model-initializer"
LIMIT = 2
RESTARTS = 1


def any_trainjob(chance):
    options = {"pod": {"restartPolicy": "Never"}, "batch": {"backoffLimit": LIMIT}}
    after = {"dependsOn": [{"name": FETCHER, "status": "Complete"}]}
    jobs = replicated(FETCHER, FETCHER, **options), replicated(job=after, **options)
    policy = chance.choice([{}, {"failurePolicy": {"maxRestarts": RESTARTS}}])
    annotations = {"slipway.dev/restart": chance.choice(["gang", "replica"])}
    world = World(train_job(numNodes=2, annotations=annotations))
    world.others.append(training_runtime(*jobs, **policy))
    return world


def has_ended(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def disturb(world, chance):
    name = chance.choice(list(world.pods) or [None])
    pod = world.pods.get(name)
    match chance.choice(["run", "run", "exit", "exit", "evict", "drain", "reap", "reap", "suspend", "wait"]):
        case "run" if pod and not has_ended(pod):
            pod["status"] = running("node")
        case "exit" if pod and not has_ended(pod):
            pod["status"] = exited(chance.choice([0, 0, 1]), "node", at=world.now)
        case "evict" if pod and not has_ended(pod):
            pod["status"] = evicted()
        case "drain" if pod and not has_ended(pod):
            world.delete(name)
        case "reap" if pod and "deletionTimestamp" in pod["metadata"]:
            del world.pods[name]
        case "suspend":
            world.manifest["spec"]["suspend"] = chance.random() < 0.2
        case "wait":
            world.wait(chance.choice([1, 30]))


@pytest.mark.parametrize("seed", range(40))
def test_invariants_hold_under_any_history(seed):
    chance = random.Random(seed)
    world = any_trainjob(chance)
    made = set()
    verdict = None
    for _ in range(150):
        disturb(world, chance)
        if chance.random() < 0.3:
            continue
        world.step(converge=chance.random() < 0.8, linger=True)
        created = [name for name, pod in world.pods.items() if pod["metadata"]["uid"] not in made]
        made |= {pod["metadata"]["uid"] for pod in world.pods.values()}
        job_state = world.status["slipway"]
        fetched = FETCHER in job_state.get("succeeded", {})

        assert len({attempt_of(pod) for pod in world.pods.values() if not has_ended(pod)}) <= 1
        assert all(("-node-" in name) == fetched for name in created)
        assert job_state.get("recovery", {}).get("restarts", 0) <= max(LIMIT, RESTARTS)
        for job in (FETCHER, "node"):
            retries = (each for name, each in job_state.get("retries", {}).items() if f"-{job}-" in name)
            assert sum(each["failures"] for each in retries) <= LIMIT
        if verdict:
            assert (world.status, created) == (verdict, [])
        elif "completionTime" in world.status:
            verdict = world.status
        else:
            assert {kind for kind, _ in conditions_of(world.status)} <= {"Suspended"}
    world.settle(linger=True)
    assert world.plan().status == world.status
