"""Whatever one tenant stores, the operator stays up and serves the others."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

import pytest

from slipway.client.client import connect
from slipway.client.credentials import Login
from slipway.operator.controller import Controller
from slipway.planning.settings import Settings
from slipway.registry.kinds import CONTROLLED, DEFINITIONS
from slipway.training.kubeflow.framework import JOB_NAME_LABEL
from slipway.training.kubeflow.kind import KubeflowKind
from slipway.training.kubeflow.translation import Translation
from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.builders import job, model, role, running, runtime, service
from tests.harness.waiting import eventually
from tests.odd_objects import (
    DEEP,
    deep_quantity,
    misspelled_mounts,
    odd_objects,
    repeated_annotation,
    with_deep_values,
)

SEED = int(os.environ.get("SEED", "1"))
MARK = "odd-object"


@pytest.fixture
def store(team):
    """Stores objects, and names those that the server took. They go again, since tests share the cluster."""

    def create(*manifests, depth=1_100):
        for each in manifests:
            each["metadata"]["labels"] = {MARK: team.namespace}
        text = with_deep_values("\n".join(map(json.dumps, manifests)), depth)
        return team.kubectl("create", "-f", "-", "-o", "name", input=text, check=False).stdout.split()

    yield create
    plurals = ",".join(f"{each.resource.plural}.{each.resource.group}" for each in DEFINITIONS.values())
    team.kubectl("delete", plurals, f"--selector={MARK}={team.namespace}", "--wait=false")


def field(team, target, path):
    """Python's own JSON reader could not take the whole of some of these."""
    return team.kubectl("get", target, f"-o=jsonpath={{{path}}}").stdout


def says(team, target, words):
    def probe():
        assert words in field(team, target, ".status.slipway.message")
        return True

    eventually(probe, 60)


def a_small_job_starts(team, name):
    team.apply(job(name=name, Master=role()))
    eventually(lambda: team.kubectl("get", f"pod/{name}-master-0", check=False).returncode == 0, 60)


def test_objects_past_each_limit_are_marked_and_the_leader_serves_the_rest(team, start_operator, store):
    flags = ("--leader-elect",)
    first = start_operator(*flags).ready()
    crowded = job(name="crowded", Master=role(args=["a"] * 60_000))
    assert len(store(deep_quantity(), misspelled_mounts(), crowded, *repeated_annotation())) == 5
    assert store(deep_quantity("deepest"), depth=9_000)
    says(team, "jaxjob/deep", "invalid: spec: is nested deeper than the limit of 64 levels")
    says(team, "jaxjob/deepest", "nested deeper")
    says(team, "pytorchjob/mounts", "did you mean 'volume-of-training-data-0'?")
    says(team, "pytorchjob/crowded", "more than the limit of 50,000 values")
    says(team, "isvc/echo", "would pass 1 MiB")
    a_small_job_starts(team, "beside")
    assert "lost the lease" not in first.log_text()
    assert first.metric("slipway_workloads", state="Unreadable") == 3

    # The first met them in a watch. The second meets them in a list.
    first.process.terminate()
    second = start_operator(*flags)
    a_small_job_starts(team, "after")
    eventually(lambda: second.metric("slipway_reconciles_total", result="set_aside") == 3)
    patched = [each["url"] for each in second.log() if each.get("method") == "PATCH"]
    assert not [url for url in patched if "/deep" in url or "/crowded" in url]
    second.process.terminate()
    second.process.wait()

    states = {each["name"]: each["state"] for each in json.loads(team.slipway("list", "-o", "json").stdout)}
    assert (states["deep"], states["beside"]) == ("Unreadable", "Created")
    assert "JAXJob deep is Unreadable: invalid: spec: is nested deeper" in team.slipway("why", "deep").stdout
    assert team.slipway("logs", "beside").returncode == 0


def test_a_job_that_is_edited_past_a_limit_keeps_its_pods_and_goes_on_once_mended(team, operator, store):
    assert store(job(Master=role()))
    team.report(running(), *team.pods(1))
    team.reaches("Running")
    before = team.uids()
    where = "/spec/pytorchReplicaSpecs/Master/template/spec/overhead"
    spoil = with_deep_values(json.dumps([{"op": "add", "path": where, "value": {"cpu": DEEP}}]), 100)
    team.kubectl("patch", "pytorchjob/job", "--type=json", "-p", spoil)
    team.says("nested deeper")
    team.event("SetAside")
    assert team.uids() == before
    team.report({"phase": "Succeeded"}, *before)
    team.kubectl(
        "patch", "pytorchjob/job", "--type=json", "-p", json.dumps([{"op": "remove", "path": where}])
    )
    team.reaches("Succeeded")


def test_a_runtime_that_is_too_deep_stops_only_the_service_that_uses_it(team, operator, store):
    deep = runtime("deep", container={"resources": {"limits": {"cpu": DEEP}}}, formats=[{"name": "deep"}])
    application = {
        "apiVersion": "app.k8s.io/v1beta1",
        "kind": "Application",
        "metadata": {"name": "all"},
        "spec": {"selector": {}, "componentKinds": [{"group": "kubeflow.org", "kind": "JAXJob"}]},
    }
    users = [service(model("deep", runtime="deep"), name="user"), service(model(), name="other")]
    assert len(store(deep, runtime(), *users, deep_quantity(), application)) == 6
    says(team, "isvc/user", "cpu")
    eventually(lambda: list(team.all("deployments")) == ["other-predictor"])
    team.has("application/all", "Ready", "False", "JAXJob deep")


@asynccontextmanager
async def controller_in_this_process(team):
    """For faults that no known object causes, and that a test must therefore plant."""
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        kinds = {"PyTorchJob": "trainingoperator"}
        working = asyncio.create_task(
            Controller(client, kinds, Settings(), team.namespace, 4, lambda: None).run()
        )
        try:
            yield
        finally:
            working.cancel()
            await asyncio.wait([working])


async def test_a_plan_that_never_ends_is_ended_and_not_tried_again_until_an_edit(team, monkeypatch):
    plan = KubeflowKind.plan
    tries = []

    def backtracking(kind, workload, observed):
        if workload.metadata.annotations.get("speed") == "slow":
            tries.append(workload)
            re.search("(z+)+$", "z" * 60 + "!")
        return plan(kind, workload, observed)

    monkeypatch.setattr(KubeflowKind, "plan", backtracking)
    team.apply(job(Master=role(), annotations={"speed": "slow"}))
    async with controller_in_this_process(team):
        await asyncio.to_thread(team.says, "planning it takes more than the limit of 2 seconds")
        await asyncio.to_thread(a_small_job_starts, team, "beside")
        assert len(tries) == 1
        team.kubectl("annotate", "pytorchjob/job", "speed-")
        await asyncio.to_thread(eventually, lambda: "job-master-0" in team.all("pods"))


def test_a_planner_that_crashes_says_so_on_the_object_and_deletes_nothing(team, operator_token, tmp_path):
    cluster = {"server": team.plane.url, "certificate-authority": str(team.plane.ca_file)}
    kubeconfig = write_kubeconfig(tmp_path / "config", cluster, {"token": operator_token})
    # The fixture's operators may log no error.
    operator = OperatorProcess(kubeconfig, tmp_path / "log", f"--namespace={team.namespace}")
    try:
        team.apply(job(Master=role()))
        team.pods(1)
        before = team.uids()
        no_indexes = {"status": {"slipway": {"succeeded": {"Master": "first"}}}}
        team.patch("pytorchjob/job", no_indexes, "--subresource=status")
        team.says("Slipway failed to plan it, with ValueError")
        a_small_job_starts(team, "beside")
        assert before.items() <= team.uids().items()
        assert "invalid literal" in operator.log_text()
    finally:
        operator.kill()


async def test_a_child_that_cannot_be_built_shows_in_the_status_and_is_tried_again(team, monkeypatch):
    def crash(*_):
        raise ZeroDivisionError

    team.apply(job(Master=role()))
    async with controller_in_this_process(team):
        with monkeypatch.context() as patch:
            patch.setattr(Translation, "pod", crash)
            await asyncio.to_thread(team.says, "with ZeroDivisionError")
        await asyncio.to_thread(team.pods, 1)


def test_a_pod_may_name_any_kind_as_its_controller(team, operator):
    labels = {JOB_NAME_LABEL: "forged"}
    for kind in CONTROLLED.values():
        name = kind.resource.kind.lower()
        owner = {"apiVersion": "example.com/v1", "kind": kind.resource.kind, "name": "a", "uid": name}
        metadata = {"name": name, "labels": labels, "ownerReferences": [owner | {"controller": True}]}
        spec = {"containers": [{"name": "a", "image": "a"}]}
        team.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    a_small_job_starts(team, "beside")
    team.kubectl("delete", "pods", f"--selector={JOB_NAME_LABEL}=forged", "--wait=false")
    assert [each for each in operator.log() if each["level"] == "error"] == []


def test_a_small_job_starts_beside_odd_objects_of_every_kind(team, operator, store):
    """Set SEED for other objects. An operator's error, such as a planner's crash, fails this too."""
    seeds = range(100 * SEED, 100 * SEED + 8)
    # A DataScienceCluster may switch jobs off, as is its right.
    objects = [each for seed in seeds for each in odd_objects(seed, most_replicas=3)]
    for each in objects:
        if each["kind"] == "DataScienceCluster":
            switches = ("trainingoperator", "trainer", "kserve")
            each["spec"].setdefault("components", {})
            each["spec"]["components"] |= {name: {"managementState": "Managed"} for name in switches}
    stored = store(*objects)
    assert len({name.partition("/")[0] for name in stored}) == len(DEFINITIONS)
    a_small_job_starts(team, "beside")

    def unanswered():
        listed = json.loads(team.slipway("list", "-o", "json").stdout)
        assert len(listed) > len(seeds)
        return [each["name"] for each in listed if not each["status"] and not is_for_another(each["name"])]

    def is_for_another(name):
        return any(each["metadata"]["name"] == name and "managedBy" in json.dumps(each) for each in objects)

    eventually(lambda: unanswered() == [], 60)
    assert operator.answer("/healthz")[0] == 200
