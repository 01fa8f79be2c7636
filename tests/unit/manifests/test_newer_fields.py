"""Pod fields from a newer Kubernetes reach the pod, and mistakes still get their advice."""

import json

import pytest

from slipway.kube.objects import DEPLOYMENT
from tests.builders import job, model, replicated, role, runtime, service, train_job, training_runtime
from tests.unit.world import World

ITEMS = [{"key": "a", "path": "a", "user": 1000}]
KNOWN_POD = {
    "evictionResponders": [{"name": "example.com/saver", "priority": 1}],
    "tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}],
    "volumes": [
        {"name": "scratch", "emptyDir": {"mode": 0o1777}},
        {"name": "settings", "configMap": {"name": "a", "defaultUser": 1000, "items": ITEMS}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t", "user": 1}}]}},
    ],
}
KNOWN_CONTAINER = {
    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "bindMountOptions": ["noexec"]}],
    "livenessProbe": {"httpGet": {"port": 8080, "protocol": "HTTP2"}},
    "startupProbe": {"grpc": {"port": 8080, "mode": "TLS"}},
}
FUTURE_POD = {
    "checkpointPolicy": {"every": "10m"},
    "tolerations": [{"key": "version", "operator": "SemverEq", "value": "1.0.0"}],
    "volumes": [{"name": "scratch", "objectBucket": {"claim": "a"}}],
}
FUTURE_CONTAINER = {"securityContext": {"landlockProfile": "strict"}}
SHAPES = {
    "a job": lambda pod, container: [job(Master=role(pod=pod, **container))],
    "a TrainJob": lambda pod, container: [train_job(), training_runtime(replicated(pod=pod, **container))],
    "a service": lambda pod, container: [service(model(**container), **pod), runtime()],
}


def planned(manifests):
    world = World(manifests[0])
    world.others = manifests[1:]
    world.settle()
    return world


def pod_spec(world):
    if deployments := world.children.get(DEPLOYMENT):
        return next(iter(deployments.values()))["spec"]["template"]["spec"]
    return next(iter(world.pods.values()))["spec"]


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], item) for key, item in part.items())
    if isinstance(part, list):
        return all(any(holds(each, item) for each in whole) for item in part)
    return whole == part


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("pod", "container", "warnings"),
    [(KNOWN_POD, KNOWN_CONTAINER, 0), (FUTURE_POD, FUTURE_CONTAINER, 4)],
    ids=["of 1.37", "not invented yet"],
)
def test_newer_fields_pass_the_check_and_reach_the_pod(cli, shape, pod, container, warnings):
    manifests = SHAPES[shape](pod, container)
    code, out, _ = cli("\n".join(map(json.dumps, manifests)), "check", "-o", "json")
    assert (code, len(json.loads(out)["problems"])) == (0, warnings), out
    assert holds(pod_spec(planned(manifests)), pod | {"containers": [container]})


MISTAKES = {
    "misspelled": ({"nodeSelecter": {"a": "b"}}, "did you mean 'nodeSelector'?"),
    "snake case": ({"host_network": True}, "did you mean 'hostNetwork'?"),
    "cut short": (
        {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "a", "read": True}}]},
        "did you mean 'readOnly'?",
    ),
    "a level too high": ({"workingDir": "/work"}, "move it to"),
    "a level too low": ({"securityContext": {"hostNetwork": True}}, "move it to"),
}


@pytest.mark.parametrize("shape", ["a job", "a service"])
@pytest.mark.parametrize(("pod", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_that_the_crd_keeps_is_refused_by_check_and_by_the_planner(cli, shape, pod, advice):
    manifests = SHAPES[shape](pod, {})
    code, out, _ = cli("\n".join(map(json.dumps, manifests)), "check", "-o", "json")
    (problem,) = json.loads(out)["problems"]
    assert (code, advice in problem["remedy"]) == (2, True)
    world = planned(manifests)
    assert advice in world.message
    assert not any(world.children.values())


def test_a_misspelled_choice_is_no_newer_one(cli):
    code, out, err = cli(json.dumps(job(Master=role(pod={"tolerations": [{"operator": "Equals"}]}))))
    assert (code, "did you mean 'Equal'?" in out + err) == (2, True)
