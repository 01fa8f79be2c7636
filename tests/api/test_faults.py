import asyncio
import math
import sys
import threading
from collections import Counter
from functools import partial

import msgspec
import pytest

from slipway.api.kubeflow import MAX_REPLICAS
from slipway.client.client import connect
from slipway.client.credentials import Login
from slipway.client.informer import Informer
from slipway.client.lease import Lease, LeaseLostError
from slipway.kube.objects import POD, SERVICE_ACCOUNT, Child, Resource, Workload
from slipway.operator.controller import Controller
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteLimiter
from slipway.planning.plan import Event
from slipway.planning.settings import Settings
from slipway.registry.kinds import KINDS
from slipway.training.kubeflow.framework import JOB_NAME_LABEL
from tests.api.operator import write_kubeconfig
from tests.api.proxy import Proxy
from tests.builders import exited, job, role, running
from tests.harness.commands import run
from tests.harness.daemons import free_port
from tests.harness.installation import minimal_crd
from tests.harness.waiting import eventually


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy


def test_retry_after_is_obeyed_and_a_lost_reply_makes_no_second_pod(team, start_operator, proxy):
    operator = start_operator(cluster=proxy.cluster).ready()
    proxy.faults = ["throttle", "lose the reply"]
    proxy.holds_pod_events = True
    team.apply(job(Master=role()))
    team.report(exited(0), *team.pods(1))
    team.kubectl("label", "pytorchjob/job", "poke=1")
    eventually(lambda: operator.metric("slipway_reconciles_total", result="done"))
    proxy.holds_pod_events = False
    team.reaches("Succeeded")
    assert len(proxy.creations) == 2
    assert proxy.creations[1] - proxy.creations[0] >= 2
    assert operator.warnings() == []


def test_an_end_counts_though_the_pod_has_gone_before_any_pass_could_see_it(team, start_operator, proxy):
    start_operator(cluster=proxy.cluster).ready()
    team.apply(job(Worker=role(3, "ExitCode")))
    team.pods(3)
    proxy.holds = "PATCH"
    team.report(running(), "job-worker-0")
    eventually(lambda: proxy.held)
    team.report(exited(0), "job-worker-1")
    team.report(exited(137), "job-worker-2")
    team.kubectl("delete", "pod/job-worker-1", "pod/job-worker-2", "--wait=false")
    proxy.holds = ""
    assert team.pods(2).keys() == {"job-worker-0", "job-worker-2"}
    job_state = team.status()["slipway"]
    assert (job_state["succeeded"], job_state["retries"].keys()) == ({"Worker": "1"}, {"job-worker-2"})


def test_a_verdict_reached_on_an_old_spec_is_not_stored(team, start_operator, proxy):
    start_operator(cluster=proxy.cluster).ready()
    team.apply(job(Master=role()))
    team.pods(1)
    proxy.holds = "PATCH"
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"activeDeadlineSeconds": 0}}})
    eventually(lambda: proxy.held)
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"activeDeadlineSeconds": None}}})
    proxy.holds = ""
    team.report(running(), "job-master-0")
    team.reaches("Running")


def test_a_late_deletion_spares_a_pod_that_has_since_taken_the_name(team, start_operator, proxy):
    operator = start_operator(cluster=proxy.cluster).ready()
    team.apply(job(Master=role()))
    team.pods(1)
    proxy.holds = "DELETE"
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": True}}})
    eventually(lambda: proxy.held)
    team.kubectl("delete", "pod/job-master-0", "--wait=false")
    team.kubectl("run", "job-master-0", "--image=theirs")
    proxy.holds = ""
    eventually(lambda: operator.metric("slipway_api_requests_total", method="DELETE") == 2)
    assert list(team.all("pods")) == ["job-master-0"]


async def test_a_retry_is_not_sent_once_its_guard_says_that_the_lease_is_lost(team, proxy, tmp_path):
    config = write_kubeconfig(tmp_path / "config", proxy.cluster, {"token": team.plane.token})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": team.namespace}}
    proxy.faults = ["throttle"]
    # The proxy keeps the first try waiting until the loss is known.
    known = threading.Event()
    proxy.at_each_step = partial(known.wait, 60)
    async with connect(Login(str(config))) as client, connect(Login(str(team.plane.kubeconfig))) as direct:
        lease = Lease(direct, team.namespace, "lease")
        await lease.acquire()
        team.patch("lease/lease", {"spec": {"holderIdentity": "another"}})
        creation = asyncio.create_task(client.create(POD, pod, dict, guard=lease.guard))
        await asyncio.to_thread(eventually, lambda: proxy.last_write)
        await lease.renew()
        known.set()
        with pytest.raises(LeaseLostError):
            await creation
    assert len(proxy.creations) == 1


def test_a_lagging_watch_does_not_make_pods_twice(team, start_operator, proxy):
    operator = start_operator(cluster=proxy.cluster).ready()
    proxy.holds_pod_events = True
    team.apply(job(Master=role(), Worker=role()))
    team.pods(2)
    passes = eventually(lambda: operator.metric("slipway_reconciles_total"))
    team.kubectl("label", "pytorchjob/job", "poke=1")
    eventually(lambda: operator.metric("slipway_reconciles_total") > passes)
    assert len(proxy.creations) == 2


def test_late_news_of_our_own_writes_brings_no_pass(team, start_operator, proxy):
    operator = start_operator("--concurrency=4", cluster=proxy.cluster).ready()
    proxy.holds_pod_events = True
    team.apply(job(Master=role(), Worker=role(19)))
    team.pods(20)
    operator.stops_writing()
    passes = operator.metric("slipway_reconciles_total")
    proxy.holds_pod_events = False
    operator.stops_writing()
    assert operator.metric("slipway_reconciles_total") == passes
    team.report(running(), "job-master-0")
    team.reaches("Running")


@pytest.mark.parametrize("source", ["file", "plugin"])
def test_an_expired_token_is_replaced_with_no_restart(team, start_operator, operator_token, tmp_path, source):
    token = tmp_path / "token"
    token.write_text("expired")
    version = "client.authentication.k8s.io/v1"
    status = f"{{'token': open('{token}').read()}}"
    answer = f"{{'apiVersion': '{version}', 'kind': 'ExecCredential', 'status': {status}}}"
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"import json; print(json.dumps({answer}))"],
    }
    operator = start_operator(user={"tokenFile": str(token)} if source == "file" else {"exec": plugin})
    eventually(lambda: operator.metric("slipway_api_requests_total", code="401"), 60)
    assert (operator.answer("/healthz")[0], operator.answer("/readyz")[0]) == (200, 503)
    token.write_text(operator_token)
    team.apply(job(Master=role()))
    team.pods(1)


@pytest.mark.parametrize(("context", "cause"), [("it", "no answer from"), ("other", "other")])
def test_an_unusable_cluster_is_one_line_with_no_secret(tmp_path, context, cause):
    config = write_kubeconfig(
        tmp_path / "config", {"server": f"https://127.0.0.1:{free_port()}"}, {"token": "hunter2"}
    )
    result = run("slipway", "list", "--kubeconfig", config, "--context", context, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr
    assert "hunter2" not in result.stderr


async def test_nothing_is_sent_if_the_lease_runs_out_while_a_connection_is_made(team):
    lease_holds = iter([True])

    def guard():
        if not next(lease_holds, False):
            raise LeaseLostError

    manifest = {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": "a", "namespace": team.namespace},
    }
    workload = msgspec.convert(job(Master=role()) | {"metadata": manifest["metadata"]}, Workload)
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        with pytest.raises(LeaseLostError):
            await client.create(SERVICE_ACCOUNT, manifest, dict, guard=guard)
        recorder = Recorder(client, WriteLimiter(1), guard)
        recorder.record(workload, Event("Late", "from a leader that has been replaced"))
        recording = asyncio.create_task(recorder.run())
        await recorder.flush()
        recording.cancel()
    assert list(team.all("serviceaccounts,events")) == ["default"]


async def test_deleting_the_lease_does_not_make_a_second_leader(team):
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        leader, standby = (Lease(client, team.namespace, "lease") for _ in range(2))
        assert [await leader.renew(), await standby.renew()] == [True, False]
        team.kubectl("delete", "lease/lease", "--wait=false")
        assert [await standby.renew(), await leader.renew()] == [False, True]


async def test_a_watch_that_has_silently_died_is_given_up_and_resumed(team, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("slipway.client.informer._WATCH_SECONDS", (1, 1))
    config = write_kubeconfig(tmp_path / "config", proxy.cluster, {"token": team.plane.token})
    async with connect(Login(str(config))) as client:
        cache = Informer(client, SERVICE_ACCOUNT, Child, lambda *_: None, team.namespace)
        watching = asyncio.create_task(cache.run())
        await asyncio.to_thread(eventually, lambda: proxy.hang_watches("serviceaccounts"))
        team.kubectl("create", "serviceaccount", "new")
        await asyncio.to_thread(eventually, lambda: (team.namespace, "new") in cache.objects)
        watching.cancel()


async def test_a_write_whose_watch_event_was_lost_is_announced_by_the_next_list(team, proxy, tmp_path):
    config = write_kubeconfig(tmp_path / "config", proxy.cluster, {"token": team.plane.token})
    metadata = {"name": "new", "namespace": team.namespace}
    announced = []
    async with connect(Login(str(config))) as client:
        cache = Informer(client, SERVICE_ACCOUNT, Child, lambda _, new: announced.append(new), team.namespace)
        watching = asyncio.create_task(cache.run())
        await asyncio.to_thread(eventually, lambda: proxy.hang_watches("serviceaccounts"))
        cache.remember(written := await client.create(SERVICE_ACCOUNT, {"metadata": metadata}, Child))
        # A watch that is refused is not resumed.
        proxy.weather = partial(next, iter(["fail"]), None)
        proxy.drop_watches()
        await asyncio.to_thread(eventually, lambda: written in announced)
        watching.cancel()


async def test_a_watch_whose_history_has_gone_lists_again(team, proxy, tmp_path):
    config = write_kubeconfig(tmp_path / "config", proxy.cluster, {"token": team.plane.token})
    async with connect(Login(str(config))) as client:
        cache = Informer(client, KINDS["PyTorchJob"].resource, Child, lambda *_: None, team.namespace)
        watching = asyncio.create_task(cache.run())
        await asyncio.to_thread(eventually, lambda: proxy.hang_watches("pytorchjobs"))
        team.apply(job(name="new", Master=role()))
        # From before the kind was defined. The storm gets there by a compaction and a restart.
        cache._version = 1
        proxy.drop_watches()
        await asyncio.to_thread(
            eventually, lambda: (team.namespace, "new") in cache.objects, what="a new list"
        )
        watching.cancel()
    assert "too old resource version" in cache.error


async def test_a_kind_that_arrives_late_is_watched(team):
    crd = minimal_crd("Latecomer", "example.com")
    kind = Resource("example.com/v1", "Latecomer", "latecomers")
    first = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "first"}}
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        cache = Informer(client, kind, Child, lambda *_: None, team.namespace)
        watching = asyncio.create_task(cache.run())
        await asyncio.to_thread(eventually, lambda: not cache.served)
        team.apply(crd)
        eventually(lambda: team.apply(first, check=False).returncode == 0)
        await asyncio.to_thread(
            eventually, lambda: cache.served and cache.objects, what="the kind to be noticed"
        )
        watching.cancel()
    team.kubectl("delete", "crd/latecomers.example.com", "--wait=false")


def test_a_pod_whose_creation_got_no_answer_is_not_left_out_of_a_suspension(team, start_operator, proxy):
    start_operator(cluster=proxy.cluster).ready()
    proxy.faults = ["lose the reply"]
    proxy.holds_pod_events = True
    proxy.holds = "POST"
    team.apply(job(Master=role()))
    eventually(lambda: proxy.held)
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": True}}})
    proxy.holds = ""
    team.reaches("Suspended")
    team.event("SuccessfulDeletePod")
    assert not team.all("pods")


def leave_pod(team, name, owner):
    """The garbage collector knows no such version, and so leaves the pod alone."""
    reference = {
        "apiVersion": "kubeflow.org/v0",
        "kind": "PyTorchJob",
        "name": owner,
        "uid": f"another-{owner}",
    }
    metadata = {
        "name": name,
        "labels": {JOB_NAME_LABEL: owner},
        "ownerReferences": [reference | {"controller": True}],
    }
    team.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        }
    )


def test_what_the_garbage_collector_missed_of_a_predecessor_goes_but_a_successors_stays(
    team, start_operator, proxy
):
    operator = start_operator(cluster=proxy.cluster).ready()
    for name, owner in (("job-master-0", "job"), ("job-worker-7", "job"), ("other-master-0", "other")):
        leave_pod(team, name, owner)
    old = team.uids()
    team.apply(job(Master=role()))
    eventually(lambda: team.uids().get("job-master-0") not in (None, old["job-master-0"]))
    assert team.uids().keys() == {"job-master-0", "other-master-0"}

    # Suspended, so that it has no child whose going would tell the operator that it has been deleted.
    team.apply(job(name="idle", Master=role(), run_policy={"suspend": True}))
    team.reaches("Suspended", "pytorchjob/idle")
    assert proxy.hang_watches("pytorchjobs")
    team.kubectl("delete", "pytorchjob/idle")
    passes = operator.metric("slipway_reconciles_total")
    leave_pod(team, "idle-master-0", "idle")
    eventually(lambda: operator.metric("slipway_reconciles_total") > passes)
    assert "idle-master-0" in team.uids()


def test_an_invalid_job_and_an_enormous_one_delay_no_other_and_still_answer(team, operator):
    too_many = job("TFJob", "too-many", Worker=role(MAX_REPLICAS), PS=role(1))
    refused = job(name="refused", Master=role(pod={"nodeSelector": {"bad key!": "a"}}))
    shared = {"slipway.dev/services": "shared"}
    team.apply(too_many, refused, job(name="huge", Worker=role(MAX_REPLICAS), annotations=shared))
    team.says("past the limit", "tfjob/too-many")
    team.says("bad key!", "pytorchjob/refused")
    team.apply(job(Master=role()))
    eventually(lambda: team.kubectl("get", "pod/job-master-0", check=False).returncode == 0)
    team.report(exited(0), "job-master-0")
    team.reaches("Succeeded")
    team.patch("pytorchjob/huge", {"spec": {"runPolicy": {"suspend": True}}})
    team.reaches("Suspended", "pytorchjob/huge")
    assert 100 < operator.metric("slipway_api_requests_total", method="POST", code="201") < MAX_REPLICAS
    operator.kill()
    assert "too-many" not in team.kubectl("get", "pods", "--output=name").stdout
    team.kubectl("delete", "--raw", f"/api/v1/namespaces/{team.namespace}/pods")


@pytest.mark.parametrize(
    "news",
    [
        "suspended",
        pytest.param("deleted", marks=pytest.mark.slow),
        pytest.param("a pod fails", marks=pytest.mark.slow),
    ],
)
async def test_a_long_pass_ends_on_news_without_waiting_for_its_time_to_run_out(team, monkeypatch, news):
    monkeypatch.setattr("slipway.operator.write_batches._SECONDS_PER_PASS", math.inf)
    team.apply(job(Worker=role(MAX_REPLICAS, "Never"), annotations={"slipway.dev/services": "shared"}))

    def bring_news():
        eventually(lambda: team.kubectl("get", "pod/job-worker-0", check=False).returncode == 0)
        match news:
            case "suspended":
                team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": True}}})
            case "deleted":
                team.kubectl("delete", "pytorchjob/job")
            case _:
                team.report(exited(1), "job-worker-0")

    async with connect(Login(str(team.plane.kubeconfig))) as client:
        answers = Counter()
        kinds = {"PyTorchJob": "trainingoperator"}
        client.on_response = lambda *answer: answers.update([answer])
        controller = Controller(client, kinds, Settings(), team.namespace, 4, lambda: None)
        tasks = [asyncio.create_task(each.run()) for each in (controller, controller.recorder)]
        await asyncio.to_thread(bring_news)
        # It is recorded when the first pass stops making pods.
        await asyncio.to_thread(team.event, "SuccessfulCreatePod")
        for task in tasks:
            task.cancel()
    assert 256 <= answers["POST", 201] < MAX_REPLICAS
    team.kubectl("delete", "--raw", f"/api/v1/namespaces/{team.namespace}/pods")
