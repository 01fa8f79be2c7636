from datetime import timedelta

import msgspec
import pytest

from slipway.api.job_state import JobState
from slipway.kube.objects import SERVICE
from slipway.kube.pods import Pod
from slipway.planning.summary import Summary
from slipway.training.gang.model import Gang, Goal, Need, OnFailure, Phase, Role, StoredProgress
from slipway.training.gang.planner import decide
from tests.builders import FRAMEWORKS, conditions_of, evicted, exited, job, role, running, smallest, waiting
from tests.unit.world import NOON, World, started

TF = "tensorflow"


def pair(policy="Never", **run_policy):
    world = started(job(Master=role(1, policy), Worker=role(2, policy), run_policy=run_policy))
    world.set_all(running()).step()
    return world


def uid(world, name):
    return world.pods[f"job-{name}"]["metadata"]["uid"]


SUCCESS = {
    "the master decides": (job(Master=role(), Worker=role()), ["master-0"], True),
    "workers do not, beside a master": (job(Master=role(), Worker=role()), ["worker-0"], False),
    "workers alone must all succeed": (job(Worker=role(2)), ["worker-0"], False),
    "and then do": (job(Worker=role(2)), ["worker-0", "worker-1"], True),
    "any elastic worker will do": (job(Worker=role(2), spec={"elasticPolicy": {}}), ["worker-1"], True),
    "every JAX worker must": (job("JAXJob", Worker=role(2)), ["worker-0"], False),
    "every Paddle server must": (
        job("PaddleJob", Master=role(2), Worker=role()),
        ["master-0", "worker-0"],
        False,
    ),
    "XGBoost's master decides": (job("XGBoostJob", Master=role(), Worker=role()), ["master-0"], True),
    "the chief decides": (
        job("TFJob", Chief=role(), Worker=role(), spec={"successPolicy": "AllWorkers"}),
        ["chief-0"],
        True,
    ),
    "worker 0 decides": (job("TFJob", PS=role(), Worker=role(2)), ["worker-0"], True),
    "worker 1 does not": (job("TFJob", Worker=role(2)), ["worker-1"], False),
    "nor does worker 0 under AllWorkers": (
        job("TFJob", Worker=role(2), spec={"successPolicy": "AllWorkers"}),
        ["worker-0"],
        False,
    ),
    "servers and evaluators never count": (
        job("TFJob", PS=role(), Evaluator=role(), Worker=role()),
        ["ps-0", "evaluator-0"],
        False,
    ),
}


@pytest.mark.parametrize(("manifest", "done", "succeeds"), SUCCESS.values(), ids=SUCCESS)
def test_success_rules(manifest, done, succeeds):
    world = started(manifest).set_all(running())
    for name in done:
        world.set(name, exited(0))
    world.step()
    assert (world.state == "Succeeded") == succeeds


def test_a_plain_success_reads_as_upstreams_does():
    world = pair().wait(60).set("master-0", exited(0))
    world.settle()
    assert conditions_of(world.status) == [("Created", "True"), ("Running", "False"), ("Succeeded", "True")]
    assert [each["reason"] for each in world.status["conditions"]] == [
        f"PyTorchJob{each}" for each in ("Created", "Running", "Succeeded")
    ]
    assert (world.status["startTime"], world.status["completionTime"]) == (
        "2030-01-01T12:00:00Z",
        "2030-01-01T12:01:00Z",
    )
    assert world.status["replicaStatuses"]["Worker"] == {
        "succeeded": 2,
        "selector": "training.kubeflow.org/job-name=job,"
        "training.kubeflow.org/operator-name=pytorchjob-controller,"
        "training.kubeflow.org/replica-type=worker",
    }
    assert [each.reason for each in world.events] == ["ExitedWithCode", "PyTorchJobSucceeded"]


def test_pending_pods_are_not_active():
    world = started(job("TFJob", Worker=role(2)))
    world.step()
    assert (world.state, world.status["replicaStatuses"]) == ("Created", {"Worker": {}})


FAILURES = {
    "Never fails": ("Never", exited(1), "Failed"),
    "Never fails on eviction": ("Never", evicted(), "Failed"),
    "OnFailure replaces": ("OnFailure", evicted(), "Restarting"),
    "Always replaces": ("Always", evicted(), "Restarting"),
    "ExitCode 127 is final": ("ExitCode", exited(127), "Failed"),
    "ExitCode 128 is not": ("ExitCode", exited(128), "Restarting"),
    "ExitCode with no code is not": ("ExitCode", {"phase": "Failed"}, "Restarting"),
}


@pytest.mark.parametrize(("policy", "status", "state"), FAILURES.values(), ids=FAILURES)
def test_restart_policies(policy, status, state):
    world = pair(policy).set("worker-1", status)
    before = {name: uid(world, name) for name in ("master-0", "worker-1")}
    world.step()
    assert world.state == state
    world.settle()
    assert uid(world, "master-0") == before["master-0"]
    assert (uid(world, "worker-1") != before["worker-1"]) == (state == "Restarting")
    assert world.state == ("Running" if state == "Restarting" else "Failed")
    assert ("completionTime" in world.status) == (state == "Failed")


@pytest.mark.parametrize("last_seen", [running(), exited(0, at=NOON + timedelta(seconds=1))])
@pytest.mark.parametrize(
    ("policy", "state"), [("Never", "Failed"), ("OnFailure", "Restarting"), ("ExitCode", "Restarting")]
)
def test_a_drained_pod_has_failed_even_if_it_exits_cleanly(policy, state, last_seen):
    world = pair(policy).set("master-0", last_seen)
    world.delete("job-master-0")
    world.step()
    assert world.state == state


def test_a_dynamic_worker_may_fail():
    world = started(job("TFJob", Worker=role(2), spec={"enableDynamicWorker": True})).set_all(running(TF))
    world.set("worker-1", exited(1, TF)).settle()
    assert (world.state, world.status["replicaStatuses"]["Worker"]) == ("Running", {"active": 1, "failed": 1})


def test_the_first_to_fail_is_blamed_and_not_the_peer_that_it_took_down():
    world = pair().set("master-0", exited(1, at=NOON + timedelta(seconds=2)))
    world.set("worker-1", exited(137, at=NOON, reason="OOMKilled")).step()
    assert world.message == "job-worker-1 failed with exit code 137 (SIGKILL, out of memory)"


@pytest.mark.parametrize(("gap", "state"), [(0, "Succeeded"), (-60, "Succeeded"), (60, "Failed")])
def test_an_operator_that_was_away_judges_by_when_things_ended(gap, state):
    world = (
        pair()
        .set("worker-0", exited(1, at=NOON))
        .set("master-0", exited(0, at=NOON + timedelta(seconds=gap)))
    )
    world.wait(600).step()
    assert world.state == state


@pytest.mark.parametrize(("ended", "state"), [(99, "Succeeded"), (101, "Failed")])
def test_a_deadline_that_passed_unseen_counts_only_if_it_came_first(ended, state):
    world = pair(activeDeadlineSeconds=100).set("master-0", exited(0, at=NOON + timedelta(seconds=ended)))
    world.wait(600).step()
    assert world.state == state


def test_a_success_outlives_its_pod_and_a_lost_running_pod_is_made_again():
    world = pair().set("worker-0", exited(0))
    world.step()
    del world.pods["job-worker-0"], world.pods["job-worker-1"]
    world.settle()
    assert sorted(world.pods) == ["job-master-0", "job-worker-1"]
    assert world.status["replicaStatuses"]["Worker"]["succeeded"] == 1


@pytest.mark.parametrize(
    ("limit", "restarts", "state"), [(0, 0, "Running"), (0, 1, "Failed"), (4, 1, "Running"), (3, 1, "Failed")]
)
def test_restarts_in_place_are_summed_against_the_limit(limit, restarts, state):
    world = pair("OnFailure", backoffLimit=limit).set_all(running(restarts=restarts))
    world.step()
    assert world.state == state


def test_replacements_pause_for_longer_each_time_and_count_against_the_limit():
    world = pair("ExitCode", backoffLimit=4)
    pauses = []
    for _ in range(4):
        wake_at = world.set("worker-0", exited(137)).settle().wake_at
        pauses.append((wake_at - world.now).total_seconds() if wake_at else 0)
        assert ("job-worker-0" in world.pods) == (wake_at is None)
        world.wait(pauses[-1]).settle()
    assert pauses == [0, 1, 2, 4]
    world.set("worker-0", exited(137)).step()
    assert world.state == "Failed"
    assert "backoff limit of 4" in world.message


def test_a_failure_counts_once_however_often_it_is_seen():
    world = pair("ExitCode", backoffLimit=1).set("worker-0", exited(137))
    world.settle(converge=False)
    assert (world.state, world.status["slipway"]["retries"]) == (
        "Restarting",
        {"job-worker-0": {"failures": 1}},
    )


def test_evictions_do_not_use_up_the_limit():
    world = pair("OnFailure", backoffLimit=1)
    for _ in range(3):
        world.set("worker-0", evicted()).settle()
    assert world.state == "Running"


def test_the_deadline_has_a_timer_and_says_what_was_awaited():
    world = started(job(Master=role(), run_policy={"activeDeadlineSeconds": 90}))
    world.set("master-0", waiting("ImagePullBackOff", "no such image"))
    assert world.wait(89).step().wake_at == NOON + timedelta(seconds=90)
    assert (world.state, [each.reason for each in world.events]) == ("Created", ["ImagePullBackOff"])
    world.wait(1).step()
    assert world.state == "Failed"
    assert "deadline of 90 s" in world.message
    assert "no such image" in world.message


@pytest.mark.parametrize(
    ("policy", "flag", "left"),
    [(None, "None", 3), ("Running", "None", 1), ("All", "None", 0), (None, "Running", 1), ("None", "All", 3)],
)
def test_clean_up(policy, flag, left):
    manifest = job(Master=role(), Worker=role(2), run_policy={"cleanPodPolicy": policy} if policy else None)
    world = started(manifest, clean_pod_policy=flag).set("master-0", exited(0)).set("worker-0", running())
    world.settle()
    assert (world.state, len(world.pods)) == ("Succeeded", left)
    assert world.children[SERVICE].keys() == world.pods.keys()


def test_pods_that_outlive_the_job_are_warned_of_once():
    world = pair(cleanPodPolicy="None").set("master-0", exited(0))
    world.now = world.settle().wake_at
    world.settle()
    world.wait(100).settle()
    assert [each.reason for each in world.events].count("LeftoverPods") == 1
    assert (len(world.wait(86400).settle().children), world.stopped) == (6, [])


def test_a_finished_job_expires_on_a_timer():
    world = pair(ttlSecondsAfterFinished=60, cleanPodPolicy="All").set("worker-0", exited(1))
    plan = world.settle()
    assert (plan.wake_at, plan.expired) == (NOON + timedelta(seconds=60), False)
    assert world.wait(60).plan().expired


def test_suspension_and_resumption_as_kueue_does_them():
    world = started(job(Master=role(1, "Never"), run_policy={"suspend": True, "activeDeadlineSeconds": 100}))
    assert (world.state, world.pods, "startTime" in world.status) == ("Suspended", {}, False)
    policy = world.manifest["spec"]["runPolicy"]
    policy["suspend"] = False
    world.wait(500).step()
    world.set_all(running()).step()
    policy["suspend"] = True
    world.step(linger=True)
    assert conditions_of(world.status) == [("Created", "True"), ("Running", "False"), ("Suspended", "True")]
    assert "active" not in world.status["replicaStatuses"]["Master"]
    assert not world.children[SERVICE]

    # Resumed before the old pod has gone: its death is no failure, and it holds the new attempt back.
    policy["suspend"] = False
    world.manifest["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["nodeSelector"] = {
        "pool": "b"
    }
    world.wait(500).set_all(exited(143)).settle(linger=True)
    assert (world.state, list(world.pods), "should have gone" in world.message) == (
        "Suspended",
        ["job-master-0"],
        True,
    )
    world.pods.clear()
    world.step()
    assert world.pods["job-master-0"]["spec"]["nodeSelector"] == {"pool": "b"}
    assert world.status["startTime"] == "2030-01-01T12:16:40Z"
    world.set_all(running()).step()
    world.set_all(exited(0)).step()
    assert conditions_of(world.status) == [
        ("Created", "True"),
        ("Suspended", "False"),
        ("Running", "False"),
        ("Succeeded", "True"),
    ]


def test_scaling_down_and_straight_up_again_fails_nothing():
    world = pair()
    workers = world.manifest["spec"]["pytorchReplicaSpecs"]["Worker"]
    workers["replicas"] = 1
    world.step(linger=True)
    assert "job-worker-1" not in world.children[SERVICE]
    workers["replicas"] = 2
    world.set("worker-1", exited(143)).settle(linger=True)
    del world.pods["job-worker-1"]
    world.settle()
    assert (world.state, len(world.pods)) == ("Running", 3)


def test_a_job_managed_elsewhere_is_left_alone():
    plan = World(job(Master=role(), run_policy={"managedBy": "kueue.x-k8s.io/multikueue"})).plan()
    assert (plan.status, plan.children) == ({}, None)


def test_an_invalid_edit_is_reported_and_touches_nothing():
    world = pair()
    world.manifest["metadata"]["annotations"] = {"slipway.dev/services": "both"}
    before = set(world.pods)
    world.settle()
    assert set(world.pods) == before
    assert "slipway.dev/services" in world.message
    world.manifest["metadata"]["annotations"] = {}
    world.step()
    assert (world.state, world.message) == ("Running", "running")


@pytest.mark.parametrize(
    ("edit", "state"), [({"suspend": True}, "Suspended"), ({"activeDeadlineSeconds": 0}, "Failed")]
)
def test_an_invalid_job_is_still_suspended_and_timed_but_gets_no_new_pod(edit, state):
    world = pair()
    world.manifest["metadata"]["annotations"] = {"slipway.dev/services": "both"}
    del world.pods["job-worker-0"]
    world.settle()
    assert "job-worker-0" not in world.pods
    world.manifest["spec"]["runPolicy"] = edit
    world.step()
    assert world.state == state


def test_a_pod_that_fills_its_own_disk_uses_up_the_limit():
    world = pair("OnFailure", backoffLimit=1)
    for _ in range(2):
        world.set(
            "worker-0", {"phase": "Failed", "reason": "Evicted", "message": "Pod ephemeral storage"}
        ).settle()
    assert world.state == "Failed"


def test_a_sidecar_that_was_stopped_is_not_blamed():
    sidecar = {"name": "proxy", "state": {"terminated": {"exitCode": 143, "finishedAt": NOON.isoformat()}}}
    world = pair().set("master-0", exited(3, at=NOON) | {"initContainerStatuses": [sidecar]})
    world.step()
    assert world.message == "job-master-0 failed with exit code 3"


def test_a_pod_that_is_seen_to_be_deleted_by_force_is_made_again_like_one_that_was_not_seen():
    world = started(job(Master=role(1, "Never"), Worker=role(1, "Never"))).set_all(running())
    world.pods["job-worker-0"]["metadata"]["deletionTimestamp"] = world.now.isoformat()
    world.step()
    del world.pods["job-worker-0"]
    world.settle()
    assert (world.state, len(world.pods)) == ("Running", 2)


def test_a_pod_that_will_not_go_is_named_and_not_forced():
    world = pair("OnFailure")
    world.delete("job-worker-0")
    world.now = world.settle(linger=True).wake_at
    world.settle(linger=True)
    assert "job-worker-0 should have gone" in world.message


def test_a_job_waits_for_the_one_that_it_comes_after_and_then_forgets_it():
    world = World(
        job(
            Master=role(),
            annotations={"slipway.dev/after": "TFJob/first"},
            run_policy={"activeDeadlineSeconds": 9},
        )
    )
    for summary, words in [
        (None, "does not exist"),
        (Summary("Running", "", ""), "to succeed"),
        (Summary("Failed", "", "", finished=True, failed=True), "has failed"),
    ]:
        world.summaries["TFJob", "team", "first"] = summary
        world.wait(100).step()
        assert (world.state, world.pods, world.children[SERVICE], words in world.message) == (
            "Created",
            {},
            {},
            True,
        )
    world.summaries["TFJob", "team", "first"] = Summary("Succeeded", "", "", finished=True)
    world.step()
    world.summaries.clear()
    world.set_all(running()).step()
    assert world.state == "Running"


def test_a_job_that_another_operator_began_keeps_its_pods_and_its_clock():
    world = pair(activeDeadlineSeconds=100)
    del world.status["slipway"]
    for pod in world.pods.values():
        del pod["metadata"]["labels"]["slipway.dev/attempt"]
    before = uid(world, "master-0")
    assert world.wait(50).settle().wake_at == NOON + timedelta(seconds=100)
    assert uid(world, "master-0") == before


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_time_alone_does_not_change_a_running_job(kind):
    world = started(smallest(kind, role())).set_all(running())
    world.step()
    plan = world.wait(86400).plan()
    assert (plan.status, plan.wake_at) == (world.status, None)


@pytest.mark.parametrize(("ready", "starts"), [(1, []), (2, ["launcher"])])
def test_a_role_waits_for_what_it_depends_on(ready, starts):
    workers = Role("Worker", ["a", "b"], {}, "main", OnFailure.FAIL)
    launcher = Role("Launcher", ["launcher"], {}, "main", OnFailure.FAIL, [Goal("Worker", Need.ALL_READY)])
    gang = Gang([workers, launcher], [[Goal("Launcher", Need.ALL_SUCCEEDED)]])
    statuses = {"a": running(), "b": running() if ready == 2 else {}}
    pods = {
        name: msgspec.convert({"metadata": {"name": name}, "status": each}, Pod)
        for name, each in statuses.items()
    }
    assert [
        each.name for each in decide(gang, StoredProgress(Phase.ACTIVE, JobState()), pods, NOON).start
    ] == starts


@pytest.mark.parametrize(
    ("kubelet_says", "advice"),
    [
        ("container has runAsNonRoot and image will run as root", "give the container a runAsUser"),
        ('secret "image-keys" not found', "create what it names"),
    ],
)
def test_a_container_that_cannot_be_configured_gets_the_advice_for_its_cause(kubelet_says, advice):
    world = started(job(Master=role()))
    world.set("master-0", waiting("CreateContainerConfigError", kubelet_says)).settle()
    assert advice in world.message
