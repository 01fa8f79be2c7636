"""Which failure a job's status names, and what it keeps of it. The analysis has tests of its own."""

import json

import pytest

from slipway.planning.observed import LogActivity
from tests.builders import exited, job, mpi_job, role, running, train_job, training_runtime, waiting
from tests.unit.world import NOON, World, started

GANG = {"slipway.dev/restart": "gang"}


def traceback(error):
    return [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "    step()",
        error,
    ]


CAUSE = traceback("ValueError: bad batch")
ECHO = traceback("RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.7]:4242")


def under_way(policy="Never", workers=2, annotations=None, **run_policy):
    roles = {"Master": role(1, policy), "Worker": role(workers, policy)}
    world = started(job(**roles, annotations=annotations, run_policy=run_policy))
    world.set_all(running()).step()
    world.logs = {name.removeprefix("job-"): ["step 1"] for name in world.pods}
    return world


def fail(world, name, lines, code=1):
    world.logs[name] = lines
    world.set(name, exited(code, at=world.now))


def test_the_cause_is_named_though_only_its_echo_has_ended():
    world = under_way()
    world.logs["worker-1"] = CAUSE
    fail(world, "master-0", ECHO)
    world.step()
    assert world.state == "Failed"
    assert world.message == "job-worker-1 failed: ValueError: bad batch"
    assert world.summary.first_failure.last_lines[-1] == "ValueError: bad batch"
    assert world.summary.fatal_failure is None
    assert "ValueError: bad batch" in world.events[-1].message


def test_a_replica_that_finished_while_it_was_needed_is_not_said_to_have_failed():
    world = under_way(workers=1)
    fail(world, "worker-0", ["done"], code=0)
    fail(world, "master-0", ECHO)
    world.step()
    assert (world.state, world.message) == ("Failed", "job-worker-0 finished before its peers")


def test_a_replica_that_kept_its_peer_waiting_is_not_said_to_have_failed_or_been_silent():
    world = under_way(workers=1)
    timeout = "RuntimeError: Timed out waiting 8000ms for recv operation to complete"
    world.logs["master-0"] = ["Validating: 6%|"]
    fail(world, "worker-0", traceback(timeout))
    world.step()
    cause = "job-master-0 was still at work when job-worker-0 timed out waiting for it"
    assert (world.state, world.message) == ("Failed", f"{cause}: {timeout}")
    assert world.summary.first_failure.last_lines == ("Validating: 6%|",)


def test_the_logs_change_the_blame_and_never_the_verdict():
    world = under_way("ExitCode")
    # An exit code below 128 would have failed the job, had this replica ended yet.
    world.logs["worker-1"] = CAUSE
    fail(world, "master-0", ECHO, code=134)
    world.step()
    assert world.state == "Restarting"
    assert world.message == "job-worker-1 failed: ValueError: bad batch; replacing job-master-0"


def test_an_echo_that_ends_a_pass_later_is_no_second_failure():
    world = under_way("ExitCode")
    fail(world, "worker-1", CAUSE, code=134)
    world.step(converge=False)
    fail(world, "master-0", ECHO, code=134)
    world.step()
    assert [failure.replica for failure in world.summary.failures] == ["job-worker-1"]


def test_a_containers_exit_and_then_its_pods_end_are_one_failure():
    world = under_way()
    world.logs["worker-1"] = CAUSE
    world.set("worker-1", exited(1, at=NOON) | {"phase": "Running"}).step()
    assert world.summary.first_failure.error == "ValueError: bad batch"
    reads = len(world.logs_read)
    fail(world.wait(1), "master-0", traceback("OSError: an echo in unknown words"))
    world.set("worker-1", exited(1, at=NOON)).step()
    assert world.state == "Failed"
    assert world.message == "job-worker-1 failed with exit code 1: ValueError: bad batch"
    # Two logs are read for the job's final metrics, and none again for the cause.
    assert (len(world.summary.failures), len(world.logs_read)) == (1, reads + 2)


def test_a_cause_that_was_unclear_is_revised_when_the_culprits_end_is_reported():
    world = under_way()
    world.logs["master-0"] = ECHO
    world.set("master-0", exited(1, at=NOON) | {"phase": "Running"}).step()
    assert world.summary.first_failure.candidates
    world.set("worker-1", exited(137, at=NOON, reason="OOMKilled")).step()
    assert world.message == "job-worker-1 failed with exit code 137 (SIGKILL, out of memory)"
    assert [failure.replica for failure in world.summary.failures] == ["job-worker-1"]


def test_each_failure_keeps_its_own_attempts_lines_and_the_status_stays_small():
    world = under_way(annotations=GANG, backoffLimit=7)
    for attempt in range(8):
        fail(world, "worker-0", ["x" * 2000] * 300 + traceback(f"OSError: flaky disk {attempt}"))
        world.settle()
        world.wait(600).settle()
        world.set_all(running()).step()
    assert world.state == "Failed"
    kept = [(failure.attempt, failure.last_lines[-1]) for failure in world.summary.failures]
    assert kept == [(attempt, f"OSError: flaky disk {attempt}") for attempt in (0, 4, 5, 6, 7)]
    assert world.message.endswith("OSError: flaky disk 7")
    assert len(json.dumps(world.status)) < 32 * 1024


def test_echoes_alone_accuse_nobody():
    world = under_way()
    fail(world, "master-0", ECHO)
    fail(world, "worker-0", ECHO)
    plan = world.step()
    assert "the cause is unclear" in world.message
    assert world.summary.first_failure.candidates
    assert not plan.evidence_wanted.is_settled


def test_an_echo_is_not_blamed_while_its_peers_starts_are_unreported():
    roles = {name: role(1, "Never", pod={"nodeName": "busy"}) for name in ("Master", "Worker")}
    world = started(job(**roles))
    world.logs = {}
    fail(world, "master-0", ECHO)
    world.step()
    assert "the cause is unclear" in world.message


@pytest.mark.parametrize(("policy", "is_brief"), [("Never", False), ("ExitCode", True)])
def test_only_a_failure_that_ends_the_job_may_take_over_two_seconds_to_read(policy, is_brief):
    world = under_way(policy)
    fail(world, "worker-0", CAUSE, code=137)
    world.plan()
    assert (world.seconds_to_read < 2) == is_brief


def test_a_thousand_failures_cost_a_few_reads_and_a_quiet_job_costs_none():
    world = under_way(workers=999)
    assert world.logs_read == []
    for name in world.logs:
        fail(world, name, ECHO)
    world.settle()
    # The last replica's is for the job's final metrics.
    assert len(world.logs_read) == 24 + 1


def test_replicas_that_still_run_are_read_however_many_have_failed():
    world = under_way(workers=99)
    for number in range(98):
        fail(world, f"worker-{number}", ECHO)
    world.logs["worker-98"] = CAUSE
    world.step()
    assert {"job-master-0", "job-worker-98"} <= {request.pod for request in world.logs_read}


def test_the_termination_message_stands_in_for_a_log_that_cannot_be_read():
    world = under_way()
    world.logs = {}
    status = exited(1, at=NOON)
    status["containerStatuses"][0]["state"]["terminated"]["message"] = "\n".join(CAUSE)
    world.set("worker-0", status).step()
    assert world.message == "job-worker-0 failed with exit code 1: ValueError: bad batch"
    assert not world.summary.first_failure.from_log


def test_a_container_that_was_restarted_is_judged_by_its_previous_log():
    world = under_way("OnFailure")
    world.set("worker-0", running(restarts=1)).step()
    assert [request.pod for request in world.logs_read if request.previous] == ["job-worker-0"]


def test_a_crash_loop_names_its_latest_cause_and_reads_each_crash_once():
    world = under_way("OnFailure")
    for restarts, error in enumerate(["KeyError: 'first'", "KeyError: 'second'"]):
        end = {"exitCode": 1, "finishedAt": world.wait(30).now.isoformat(), "message": "a launcher's footer"}
        crashed = waiting("CrashLoopBackOff", "") | {"phase": "Running"}
        crashed["containerStatuses"][0] |= {"lastState": {"terminated": end}, "restartCount": restarts}
        world.logs = {"master-0": ECHO, "worker-0": ECHO, "worker-1": traceback(error)}
        world.set_all(crashed).settle()
        assert world.message == f"job-worker-1 failed with exit code 1: {error}; restarts so far: {restarts}"
    assert [failure.error for failure in world.summary.failures] == [
        "KeyError: 'first'",
        "KeyError: 'second'",
    ]
    assert len(world.logs_read) == 6


def test_a_quick_second_crash_does_not_take_the_place_of_the_first():
    world = under_way("OnFailure", workers=1)
    for restarts, error in enumerate(["KeyError: 'first'", "KeyError: 'second'"]):
        end = {"exitCode": 1, "startedAt": world.now.isoformat(), "finishedAt": world.wait(9).now.isoformat()}
        crashed = waiting("CrashLoopBackOff", "") | {"phase": "Running"}
        crashed["containerStatuses"][0] |= {"lastState": {"terminated": end}, "restartCount": restarts}
        world.logs = {"master-0": ECHO, "worker-0": traceback(error)}
        world.wait(2).set("master-0", crashed).settle()
    assert [failure.error for failure in world.summary.failures] == [
        "KeyError: 'first'",
        "KeyError: 'second'",
    ]


def test_a_stalled_attempt_keeps_its_last_lines_and_blames_nobody():
    world = under_way(annotations=GANG | {"slipway.dev/stall-timeout": "1m"})
    world.wait(61)
    world.log_activity = LogActivity(world.now, NOON)
    world.step()
    assert world.state == "Restarting"
    assert world.summary.first_failure is None
    assert [failure.last_lines for failure in world.summary.failures] == [("step 1",)]


def a_train_job():
    world = World(train_job(numNodes=2))
    world.others = [training_runtime()]
    return world, "node-0-1", "node"


def an_mpi_job(version):
    return World(mpi_job(version, run_policy={"backoffLimit": 0})), "launcher", "mpi"


@pytest.mark.parametrize(
    "make", [a_train_job, lambda: an_mpi_job("v1"), lambda: an_mpi_job("v2beta1")], ids=["train", "v1", "v2"]
)
def test_every_kind_puts_the_errors_line_in_its_status_and_its_events(make):
    world, replica, container = make()
    for _ in range(3):
        world.step()
        world.set_all(running(container))
    world.logs[replica] = traceback("ModuleNotFoundError: No module named 'peft'")
    world.set(replica, exited(1, container, at=NOON)).step()
    assert "No module named 'peft'" in world.message
    assert any("No module named 'peft'" in event.message for event in world.events)
    assert world.summary.first_failure.advice
