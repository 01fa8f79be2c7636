"""What must hold at every moment, whatever users edit and in whatever order the cluster reacts."""

import random

import pytest

from slipway.kube.objects import CONFIG_MAP
from tests.builders import model, service
from tests.unit.serving.cluster import AUTH, GATEWAY, READY, STARTING, Cluster

# 15 promotes a revision whose pod is ready before its Deployment says so.
SEEDS = [0, 1, 2, 15, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(16, 56))]


def edit_traffic(cluster, chance):
    predictor = cluster.predictor
    choice = chance.randrange(4)
    if choice == 0:
        predictor["model"]["storageUri"] = f"s3://a/{chance.randrange(3)}"
    elif choice == 1:
        predictor["minReplicas"] = chance.randrange(2)
    else:
        predictor["canaryTrafficPercent"] = chance.choice([None, 0, 10, 100])


def edit_anything(cluster, chance):
    choice = chance.randrange(8)
    if choice < 2:
        cluster.annotations[AUTH] = chance.choice(["true", "true", "false"])
    elif choice == 2:
        cluster.predictor["model"]["runtime"] = chance.choice(["none", None, None])
    elif choice == 3:
        cluster.predictor["name"] = chance.choice(["next", None, None])
    elif choice == 4:
        cluster.annotations["serving.kserve.io/disable-auto-update"] = chance.choice(["true", "false"])
    else:
        edit_traffic(cluster, chance)


def moments(cluster, chance, edit):
    """Yield after each thing that happens: True if it was a whole pass of the operator."""
    for _ in range(120):
        event = chance.choices(["edit", "pass", "crash", "control", "ready", "wait"], [3, 6, 1, 5, 4, 1])[0]
        if event == "edit":
            edit(cluster, chance)
        elif event in ("pass", "crash"):
            cluster.step(converge=event == "pass")
        elif event == "ready":
            starting = [pod for pod in cluster.pods.values() if pod["status"] == STARTING]
            for pod in chance.sample(starting, min(len(starting), 1)):
                pod["status"] = READY
        elif event == "wait":
            cluster.wait(chance.choice([5, 40]))
        else:
            cluster.control()
        yield event == "pass"


def begin():
    return Cluster(service(model("gguf", storageUri="s3://a/0"))).run()


def is_guarded(pod):
    return any(each["name"] == "slipway-guard" for each in pod["template"]["spec"].get("initContainers", ()))


def model_pods(pods):
    return [pod for pod in pods if pod["metadata"]["labels"]["component"] != "gateway"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_service_that_asks_for_authentication_is_protected_or_not_ready(seed):
    cluster = begin()
    for was_a_pass in moments(cluster, random.Random(seed), edit_anything):
        if not was_a_pass or cluster.annotations.get(AUTH) != "true":
            continue
        if cluster.condition("Ready")[0] == "True":
            assert all(map(is_guarded, model_pods(cluster.pods.values())))
        for services in (each for kind, each in cluster.children.items() if kind.kind == "Service"):
            assert all(is_guarded(pod) for name in services for pod in model_pods(cluster.selected(name)))
    cluster.annotations[AUTH] = "true"
    cluster.run(stuck=["model-predictor", "model-predictor-alt", "model-next-predictor"])
    assert all(map(is_guarded, model_pods(cluster.pods.values())))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_request_always_has_a_ready_pod_to_go_to(seed):
    cluster = begin()
    for _ in moments(cluster, random.Random(seed), edit_traffic):
        assert cluster.selected()
        if cluster.is_fronted():
            targets = [target for target in cluster.table.targets if target.weight]
            assert sum(target.weight for target in targets) == 100
            assert all(cluster.selected(target.service) for target in targets)
        assert cluster.condition("Ready")[0] == "True"

    cluster.predictor.update(canaryTrafficPercent=None, minReplicas=1)
    cluster.run().wait(60).run().wait(60).run()
    (pod,) = cluster.pods.values()
    assert pod["template"]["spec"]["initContainers"][0]["args"][0] == cluster.predictor["model"]["storageUri"]
    assert (list(cluster.deployments), GATEWAY in cluster.children[CONFIG_MAP]) == (
        ["model-predictor"],
        False,
    )
