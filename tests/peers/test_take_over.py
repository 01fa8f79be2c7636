"""Jobs that the real operators started, taken over with the real command, and handed back."""

import re
import shlex

import pytest

from slipway.install.model import definition
from slipway.kube.schema import Schema
from tests.api.team import Team
from tests.builders import conditions_of, exited, job, mpi_job, role, running
from tests.harness.installation import slipway
from tests.harness.upstream import MpiOperator, TrainingOperator
from tests.harness.waiting import eventually
from tests.peers.installed import install, slipway_operator

CPU = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
ELASTIC = {"minReplicas": 1, "maxReplicas": 3, "metrics": [{"type": "Resource", "resource": CPU}]}
JOBS = [
    job("PyTorchJob", "torch", Master=role(), Worker=role(2)),
    job("PyTorchJob", "elastic", Worker=role(2), spec={"elasticPolicy": ELASTIC}),
    job("TFJob", "tf", Chief=role(), PS=role(), Worker=role()),
    job("XGBoostJob", "xgboost", Master=role(), Worker=role()),
    job("JAXJob", "jax", Worker=role(2)),
    job("PaddleJob", "paddle", Master=role(), Worker=role()),
    mpi_job("v1", name="mpi"),
]
PODS = 17
CHILDREN = "pods,services,configmaps,secrets,roles,rolebindings,horizontalpodautoscalers,jobs"


def target(manifest):
    return f"{manifest['kind']}/{manifest['metadata']['name']}"


def report(team, status, prefix=""):
    for name, pod in team.all("pods").items():
        if name.startswith(prefix) and pod["status"]["phase"] != "Succeeded":
            team.report(status(pod["spec"]["containers"][0]["name"]), name)


def succeeded(container):
    return exited(0, container)


def children(team):
    return {
        (each["kind"], each["metadata"]["name"]): each["metadata"]["uid"]
        for each in team.get(CHILDREN)["items"]
    }


def take_over(plane, peer):
    """As a user would: try, run the command that the refusal gives, and try again."""
    refusal = install(plane, "--take-over", check=False)
    assert refusal.returncode == 2
    (command,) = re.findall(r"stop it with `kubectl (.*)`", refusal.stderr)
    plane.kubectl(*shlex.split(command))
    peer.stop()
    done = install(plane, "--take-over")
    assert "keeps its pods but" not in done.stderr
    assert plane.get("validatingwebhookconfigurations")["items"] == []


def hand_back(plane, peer):
    plane.kubectl("label", "crds", "--selector=slipway.dev/installation", "slipway.dev/installation-")
    slipway(plane, "uninstall")
    peer.install()
    peer.start()


def complaints(team):
    events = team.get("events")["items"]
    return [
        each["message"]
        for each in events
        if each["type"] == "Warning" and each["involvedObject"]["kind"].endswith("Job")
        if each["reason"] not in ("LeftoverPods", "Unschedulable", "FailedScheduling")
    ]


def test_from_the_training_operator_and_back(spare_plane):
    team = Team(spare_plane, "default")
    later = Team(spare_plane, "later")
    spare_plane.kubectl("create", "namespace", later.namespace)
    waiting = job(name="waiting", Master=role(), run_policy={"suspend": True})
    with TrainingOperator(spare_plane, "--kube-api-qps=200") as upstream:
        team.apply(*JOBS, job(name="done", Master=role()), waiting)
        team.pods(PODS + 1)
        report(team, running)
        report(team, succeeded, "done")
        done = team.reaches("Succeeded", "pytorchjob/done")
        started = {target(each): team.reaches("Running", target(each))["startTime"] for each in JOBS}
        team.kubectl("delete", "events", "--all")
        before = children(team)

        take_over(spare_plane, upstream)
        assert team.get("mpijobs.v2beta1.kubeflow.org/mpi")["spec"]["writtenAs"] == "v1"
        with slipway_operator(spare_plane):
            for each in JOBS:
                team.says("running", target(each))
                assert team.reaches("Running", target(each))["startTime"] == started[target(each)]
            assert children(team) == before
            report(team, succeeded)
            for each in JOBS:
                team.reaches("Succeeded", target(each))
            assert team.uids() == {name: uid for (kind, name), uid in before.items() if kind == "Pod"}
            assert team.status("pytorchjob/done")["conditions"] == done["conditions"]
            assert conditions_of(team.status("pytorchjob/waiting"))[-1] == ("Suspended", "True")
            assert complaints(team) == []
            team.patch("pytorchjob/waiting", {"spec": {"runPolicy": {"suspend": False}}})
            team.pods(PODS + 2)

            later.apply(*JOBS)
            later.pods(PODS - 1)
            report(later, running)
            later.pods(PODS)
            report(later, running)
            for each in JOBS:
                later.reaches("Running", target(each))
            ours = later.uids()

        hand_back(spare_plane, upstream)
        report(later, succeeded)
        for each in JOBS:
            later.reaches("Succeeded", target(each))
        assert later.uids() == ours


def test_from_mpi_operator_and_back(spare_plane):
    team = Team(spare_plane, "default")
    waiting = mpi_job("v2beta1", name="waiting", run_policy={"suspend": True})
    with MpiOperator(spare_plane) as upstream:
        team.apply(mpi_job("v2beta1"), waiting)
        team.pods(3)
        report(team, running)
        team.reaches("Running", "mpijob/job")
        eventually(lambda: team.status("mpijob/waiting"))
        team.kubectl("delete", "events", "--all")
        before = children(team)
        pods = team.uids()

        take_over(spare_plane, upstream)
        assert {each["spec"]["writtenAs"] for each in team.all("mpijobs.v1.kubeflow.org").values()} == {
            "v2beta1"
        }
        with slipway_operator(spare_plane):
            team.says("running, under the Job job-launcher", "mpijob/job")
            assert children(team) == before
            report(team, succeeded, "job-launcher")
            team.reaches("Succeeded", "mpijob/job")
            assert team.uids() == pods
            team.patch("mpijobs.v2beta1.kubeflow.org/waiting", {"spec": {"runPolicy": {"suspend": False}}})
            assert "waiting-launcher" in team.pods(6)
            report(team, succeeded, "waiting-launcher")
            team.reaches("Succeeded", "mpijob/waiting")
            assert complaints(team) == []
            # Its workers never started, so they go when it ends.
            assert "waiting-launcher" in team.pods(4)
            pods = team.uids()

        hand_back(spare_plane, upstream)
        team.apply(mpi_job("v2beta1", name="next"))
        assert pods.items() < {name: pod["metadata"]["uid"] for name, pod in team.pods(7).items()}.items()


def missing(theirs: Schema, ours: Schema, path=""):
    for name, inner in theirs.get("properties", {}).items():
        if mine := ours.get("properties", {}).get(name) or ours.get("additionalProperties"):
            yield from missing(inner, mine, f"{path}.{name}")
        elif not ours.get("x-kubernetes-preserve-unknown-fields"):
            yield f"{path}.{name}"
    for key in ("items", "additionalProperties"):
        if key in theirs and not ours.get("x-kubernetes-preserve-unknown-fields"):
            yield from missing(theirs[key], ours.get(key, {}), f"{path}[]")


def assert_we_have_every_field(crds):
    assert crds
    for crd in crds:
        ours = {each["name"]: each for each in definition(crd["spec"]["names"]["kind"])["spec"]["versions"]}
        for theirs in crd["spec"]["versions"]:
            schemas = (each["schema"]["openAPIV3Schema"] for each in (theirs, ours[theirs["name"]]))
            assert list(missing(*schemas)) == []


@pytest.mark.parametrize("peer", [TrainingOperator, MpiOperator])
def test_our_definitions_have_every_field_of_theirs(spare_plane, peer):
    crds = [each for each in peer(spare_plane).manifests() if each["kind"] == "CustomResourceDefinition"]
    assert_we_have_every_field(crds)
