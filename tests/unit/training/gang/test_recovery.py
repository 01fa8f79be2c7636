from datetime import timedelta

import pytest

from slipway.planning.observed import LogActivity
from tests.builders import env_of, evicted, exited, job, role, running, waiting
from tests.unit.world import NOON, started

GANG = {"slipway.dev/restart": "gang"}
STALL = {"slipway.dev/stall-timeout": "15m"}


def under_way(annotations, policy=None, **run_policy):
    world = started(
        job(Master=role(1, policy), Worker=role(2, policy), annotations=annotations, run_policy=run_policy)
    )
    world.set_all(running()).step()
    return world


def attempts(world):
    return {pod["metadata"]["labels"]["slipway.dev/attempt"] for pod in world.pods.values()}


ATTEMPT_FAILURES = {
    "an exit": lambda world: world.set("worker-1", exited(1)),
    "an eviction": lambda world: world.set("worker-1", evicted()),
    "a drain": lambda world: world.delete("job-worker-1"),
    "a pod that is simply gone": lambda world: world.pods.pop("job-worker-1"),
}


@pytest.mark.parametrize("attempt_failure", ATTEMPT_FAILURES.values(), ids=ATTEMPT_FAILURES)
@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_one_replicas_end_restarts_all_once_when_the_old_ones_have_gone(attempt_failure, policy):
    world = under_way(GANG, policy).set("worker-0", exited(0))
    assert world.pods["job-master-0"]["spec"]["restartPolicy"] == "Never"
    attempt_failure(world)
    world.step(linger=True)
    world.set_all(exited(143)).settle(linger=True)
    assert (world.state, attempts(world)) == ("Restarting", {"0"})
    assert world.message.startswith("job-worker-1 ")
    world.pods.clear()
    world.step()
    assert (len(world.pods), attempts(world), env_of(world.pods["job-worker-0"])["SLIPWAY_ATTEMPT"]) == (
        3,
        {"1"},
        "1",
    )
    world.set_all(running()).step()
    assert (world.state, world.status["slipway"]["recovery"]["restarts"]) == ("Running", 1)


def test_restarts_pause_for_longer_each_time_and_stop_at_the_limit_even_across_a_suspension():
    world = under_way(GANG, backoffLimit=3)
    pauses = []
    for _ in range(3):
        wake_at = world.set_all(exited(1)).settle().wake_at
        pauses.append((wake_at - world.now).total_seconds() if wake_at else 0)
        assert bool(world.pods) == (wake_at is None)
        world.wait(pauses[-1]).settle()
    for suspend in (True, False):
        world.manifest["spec"]["runPolicy"]["suspend"] = suspend
        world.settle()
    world.set_all(exited(1)).step()
    assert (pauses, world.state, "backoff limit of 3" in world.message) == ([0, 1, 2], "Failed", True)


@pytest.mark.parametrize(("first", "state"), [(137, "Restarting"), (2, "Failed")])
def test_under_exit_code_the_first_to_fail_decides_for_the_gang(first, state):
    world = under_way(GANG, "ExitCode").set("worker-0", exited(first, at=NOON))
    world.set("master-0", exited(1, at=NOON + timedelta(seconds=1))).step()
    assert world.state == state


@pytest.mark.parametrize("linger", [False, True])
def test_scaling_a_gang_is_no_loss(linger):
    world = under_way(GANG)
    for count in (1, 3):
        world.manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = count
        world.settle(linger=linger)
    world.settle()
    assert (len(world.pods), attempts(world)) == (4, {"0"})


def test_the_operators_default_applies_unless_the_job_says_otherwise():
    for annotations, policy in [(None, "Never"), ({"slipway.dev/restart": "replica"}, "OnFailure")]:
        world = started(job(Master=role(), annotations=annotations), job_defaults=GANG)
        assert world.pods["job-master-0"]["spec"]["restartPolicy"] == policy


def test_a_gang_that_does_not_all_start_fails_and_frees_what_it_holds():
    world = started(job(Master=role(), Worker=role(), annotations={"slipway.dev/start-timeout": "1m30s"}))
    world.set("master-0", running()).set("worker-0", waiting("ErrImagePull", "no such image"))
    world.now = world.step().wake_at
    world.settle()
    assert (world.now, world.state, world.pods) == (NOON + timedelta(seconds=90), "Failed", {})
    assert "no such image" in world.message


def test_a_gang_that_has_started_has_no_start_timer():
    world = under_way({"slipway.dev/start-timeout": "1m"}).set("worker-0", evicted())
    assert (world.wait(600).settle().wake_at, world.state) == (None, "Running")


@pytest.mark.parametrize(("policy", "state"), [("Never", "Failed"), ("OnFailure", "Restarting")])
def test_silence_is_a_failure_only_once_the_logs_have_been_read(policy, state):
    world = under_way(STALL, policy)
    world.now = world.plan().wake_at
    assert [str(each) for each in world.step().logs_to_check] == [
        "job-master-0",
        "job-worker-0",
        "job-worker-1",
    ]
    world.log_activity = LogActivity(world.now, NOON + timedelta(minutes=10))
    assert (world.step().wake_at, world.state) == (NOON + timedelta(minutes=25), "Running")
    assert world.wait(600).step().logs_to_check
    world.log_activity = LogActivity(world.now, NOON + timedelta(minutes=10))
    world.step()
    assert (world.state, "no replica has logged for 900 s" in world.message) == (state, True)


def test_unreadable_logs_are_not_silence_and_are_warned_of():
    world = under_way(STALL, "Never").wait(3600)
    world.log_activity = LogActivity(world.now, world.now, "forbidden")
    world.step()
    assert (world.state, world.events[-1].reason) == ("Running", "LogsUnreadable")


@pytest.mark.parametrize(
    ("annotations", "policy", "code", "state"),
    [
        (None, "Never", 0, "Running"),
        *(
            ({"slipway.dev/judge-by": "main-container"}, *row)
            for row in [("Never", 0, "Succeeded"), ("Never", 3, "Failed"), ("OnFailure", 3, "Running")]
        ),
    ],
)
def test_a_lingering_sidecar_need_not_hold_the_verdict(annotations, policy, code, state):
    statuses = [*exited(code)["containerStatuses"], *running("proxy")["containerStatuses"]]
    world = under_way(annotations, policy, cleanPodPolicy="Running")
    world.set("master-0", {"phase": "Running", "containerStatuses": statuses}).settle()
    assert (world.state, bool(world.pods)) == (state, state == "Running")


def test_the_end_of_the_only_replica_that_logs_is_no_stall():
    world = started(job("JAXJob", Worker=role(2), annotations=STALL))
    world.set_all(running("jax")).settle()
    world.wait(890).set("worker-0", exited(0, "jax", at=world.now)).settle()
    assert world.plan().wake_at == world.now + timedelta(minutes=15)


def test_what_a_server_logs_hides_no_stall():
    world = started(job("TFJob", PS=role(1), Worker=role(1), annotations=STALL))
    world.set_all(running("tensorflow")).settle()
    assert [source.pod for source in world.wait(901).plan().logs_to_check] == ["job-worker-0"]


def test_a_pod_that_nodes_keep_turning_away_is_paced_and_spends_no_retry():
    world = started(job(Master=role(), run_policy={"backoffLimit": 1}))
    pauses = []
    turned_away = {"phase": "Failed", "reason": "NodeShutdown"}
    for status in (turned_away, turned_away, turned_away, evicted(), turned_away):
        failed_at = world.now
        world.now = world.set("master-0", status).settle().wake_at or failed_at
        pauses.append((world.now - failed_at).seconds)
        world.settle()
    assert (pauses, list(world.pods)) == ([0, 1, 2, 0, 0], ["job-master-0"])


def judged_by_main():
    return under_way({"slipway.dev/judge-by": "main-container"}, "Never")


@pytest.mark.parametrize("phase", ["Running", "Failed"])
@pytest.mark.parametrize(("drained_after", "state"), [(600, "Succeeded"), (0, "Failed")])
def test_a_main_container_that_ended_before_a_drain_counts_though_no_pass_saw_it(phase, drained_after, state):
    world = judged_by_main()
    world.set("master-0", exited(0, at=world.now) | {"phase": phase})
    world.wait(drained_after).delete("job-master-0")
    world.settle()
    assert world.state == state


def test_a_sidecars_failure_does_not_spoil_the_main_containers_success():
    world = judged_by_main()
    status = exited(1, "proxy")
    status["containerStatuses"] += exited(0)["containerStatuses"]
    world.set("master-0", status).settle()
    assert world.state == "Succeeded"
