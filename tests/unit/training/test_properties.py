"""Whatever happens to the pods, and wherever the operator dies, some things stay true."""

import random

import pytest

from slipway.api.progress import format_indexes, parse_indexes
from tests.builders import conditions_of, evicted, exited, job, role, running
from tests.unit.world import World


def disturb(world, chance):
    name = chance.choice(list(world.pods) or [None])
    pod = world.pods.get(name)
    ended = pod and pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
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


@pytest.mark.parametrize("seed", range(250))
def test_invariants_hold_under_any_history(seed):
    chance = random.Random(seed)
    limit, policy = chance.randint(1, 3), chance.choice(["ExitCode", "ExitCode", "OnFailure", "Never"])
    run_policy = {"backoffLimit": limit, "cleanPodPolicy": chance.choice(["None", "Running", "All"])}
    annotations = {"slipway.dev/restart": chance.choice(["gang", "replica"])}
    world = World(job(Worker=role(3, policy), run_policy=run_policy, annotations=annotations))
    verdict, succeeded = None, set()
    for _ in range(120):
        disturb(world, chance)
        if chance.random() < 0.3:
            continue
        before = {pod["metadata"]["uid"] for pod in world.pods.values()}
        # Not converging is an operator that died just after it wrote the status.
        world.step(converge=chance.random() < 0.8, linger=True)
        ledger = world.status["slipway"]
        attempt = str(ledger.get("attempt", 0))
        created = [name for name, pod in world.pods.items() if pod["metadata"]["uid"] not in before]

        assert len({pod["metadata"]["labels"]["slipway.dev/attempt"] for pod in world.pods.values()}) <= 1
        replaced = sum(each.get("failures", 0) for each in ledger.get("retries", {}).values())
        assert replaced + ledger.get("recovery", {}).get("restarts", 0) <= limit
        assert not succeeded & {(attempt, name) for name in created}
        succeeded |= {
            (attempt, f"job-worker-{i}")
            for i in parse_indexes(ledger.get("succeeded", {}).get("Worker", ""), 2)
        }
        if verdict:
            assert (world.status["conditions"], created) == (verdict, [])
        elif {("Succeeded", "True"), ("Failed", "True")} & set(conditions_of(world.status)):
            verdict = world.status["conditions"]
            assert world.state in ("Succeeded", "Failed")
            assert "completionTime" in world.status
    world.settle(linger=True)
    assert world.plan().status == world.status


@pytest.mark.parametrize("seed", range(20))
def test_indexes_survive_their_short_form(seed):
    indexes = set(random.Random(seed).sample(range(30), seed))
    assert parse_indexes(format_indexes(indexes), 30) == indexes
