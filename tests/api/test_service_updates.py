"""What a running service goes through, with Kubernetes's own controllers rolling it out."""

import json

from tests.api.team import is_rolled_out
from tests.builders import model, running, service
from tests.harness.waiting import eventually

MODEL = "isvc/model"
DEPLOYMENT = "deployment/model-predictor"
MAIN = "kserve-container"
CLASS = "serving.kserve.io/autoscalerClass"


def start(team, manifest, replicas=1):
    team.apply(manifest)
    pods = team.pods(replicas)
    make_ready(team, *pods)
    team.has(MODEL, "LatestDeploymentReady", "True")
    return set(pods)


def make_ready(team, *pods):
    team.report(running(MAIN), *pods)


def endpoints(team):
    """Each pod that the Service selects, and the port it sends to. Kubernetes lists none that has no node."""
    spec = team.get("service/model-predictor")["spec"]
    return {
        name: spec["ports"][0]["targetPort"]
        for name, pod in team.all("pods").items()
        if spec["selector"].items() <= pod["metadata"]["labels"].items()
    }


def fetcher_of(team):
    return team.get(DEPLOYMENT)["spec"]["template"]["spec"]["initContainers"][0]


def test_a_service_follows_a_new_port_only_when_all_its_new_pods_answer(team, operator):
    def on_port(number):
        own = {"name": MAIN, "image": "mine:1", "ports": [{"containerPort": number}]}
        return service(containers=[own], annotations={CLASS: "none"}, minReplicas=2)

    old = start(team, on_port(7000), 2)
    team.apply(on_port(7001))
    first, second = team.pods(4).keys() - old
    make_ready(team, first)
    eventually(lambda: team.get(DEPLOYMENT)["status"]["readyReplicas"] == 3)
    operator.stops_writing()
    assert endpoints(team) == dict.fromkeys(old, 7000)

    make_ready(team, second)
    eventually(lambda: endpoints(team) == {first: 7001, second: 7001})
    team.has(MODEL, "Ready", "True")
    assert team.pods(2).keys() == {first, second}
    eventually(lambda: team.get("service/model-predictor")["spec"]["selector"].keys() == {"app"})
    team.has(MODEL, "LatestDeploymentReady", "True")
    assert team.get(DEPLOYMENT)["spec"]["progressDeadlineSeconds"] == 600


def test_no_change_of_autoscaler_class_takes_a_pod_away(team, operator):
    def become(kind):
        team.kubectl("annotate", "--overwrite", MODEL, f"{CLASS}={kind}")
        eventually(lambda: team.get(DEPLOYMENT)["metadata"]["annotations"][CLASS] == kind)
        eventually(lambda: is_rolled_out(team.get(DEPLOYMENT)))

    pods = start(team, service(model(), annotations={CLASS: "none"}, minReplicas=3), 3)
    for kind in ("hpa", "external", "none", "external"):
        become(kind)
        assert team.all("pods").keys() == pods

    team.kubectl("scale", DEPLOYMENT, "--replicas=2")
    team.pods(2)
    operator.stops_writing()
    assert team.get(DEPLOYMENT)["spec"]["replicas"] == 2


def test_an_upgrade_keeps_the_pods_until_they_are_restarted(team, start_operator):
    operator = start_operator("--storage-image=slipway:1", "--ingress-domain=example.com")
    start(team, service(model(storageUri="s3://a/b"), annotations={CLASS: "none"}))
    team.has(MODEL, "Ready", "True")
    replica_sets = team.all("replicasets").keys()

    for release in (2, 3):
        operator.kill()
        if release == 2:
            # The first release recorded nothing of what a template was made from.
            forget = [{"op": "remove", "path": "/status/slipway/components"}]
            team.kubectl("patch", MODEL, "--subresource=status", "--type=json", "-p", json.dumps(forget))
        images = [
            f"--storage-image=slipway:{release}",
            f"--runtime-image=kserve-sklearnserver-image=sk:{release}",
        ]
        operator = start_operator(*images).ready()
        team.has(MODEL, "LatestDeploymentReady", "True", "UpdateAvailable")
        team.patch(MODEL, {"spec": {"predictor": {"minReplicas": release}}})
        make_ready(team, *team.pods(release))
        status = team.has(MODEL, "LatestDeploymentReady", "True", "UpdateAvailable")
        operator.stops_writing()
        assert team.all("replicasets").keys() == replica_sets
    assert (team.all("ingresses"), status["url"]) == ({}, status["address"]["url"])

    team.kubectl("rollout", "restart", DEPLOYMENT)
    eventually(lambda: fetcher_of(team)["image"] == "slipway:3")
    assert team.get(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]["image"] == "sk:3"


def test_a_canary_or_a_broken_edit_leaves_the_running_model_and_its_address(team, operator):
    pods = start(team, service(model(storageUri="s3://a/old")))
    url = team.status(MODEL)["url"]

    team.apply(service(model(storageUri="s3://a/new"), canaryTrafficPercent=10))
    team.has(MODEL, "LatestDeploymentReady", "Unknown", "model-predictor-00002 is starting")
    broken = json.dumps(service(model(storageUri="s3://a/new", runtime="none")))
    result = team.slipway("run", "--cluster", "-", input=broken)
    assert (result.returncode, "Ready:" in result.stdout) == (1, False), result.stdout + result.stderr
    team.has(MODEL, "Ready", "True")
    assert f"{url} (an earlier spec still answers" in team.slipway("list").stdout
    assert team.all("pods").keys() >= pods

    team.patch(MODEL, {"spec": {"predictor": {"model": {"runtime": None}, "canaryTrafficPercent": None}}})
    eventually(lambda: fetcher_of(team)["args"][0] == "s3://a/new")
