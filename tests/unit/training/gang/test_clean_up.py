"""What becomes of the pods of a job that has ended, when it names no cleanPodPolicy."""

from datetime import timedelta

import pytest

from slipway.kube.logs import LogSource
from slipway.planning.observed import LogActivity
from slipway.planning.summary import Summary
from tests.builders import (
    exited,
    job,
    mpi_job,
    replicated,
    role,
    running,
    train_job,
    training_runtime,
    waiting,
)
from tests.unit.world import NOON, World, started

SCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
MINUTES = 60


def after_the_masters_success(workers=1, policy="Never", **options):
    world = started(job(Master=role(1, policy), Worker=role(workers, policy), **options)).set_all(running())
    world.set("master-0", exited(0, at=NOON)).settle()
    return world


def read_logs(world, last_line_at=None, error=""):
    """Does a backend's part, if the plan asks for it."""
    sources = world.settle().logs_to_check
    if sources:
        world.log_activity = LogActivity(world.now, last_line_at, error)
        world.settle()
    return sources


def with_sidecar(status):
    sidecar = {"name": "proxy", "state": {"running": {}}}
    return status | {"phase": "Running", "containerStatuses": [*status["containerStatuses"], sidecar]}


def test_a_failure_stops_what_runs_deletes_what_has_not_started_and_keeps_every_log():
    world = started(job(Master=role(1, "Never"), Worker=role(4, "Never")))
    fetching = {"phase": "Pending", "initContainerStatuses": [{"name": "fetch", "state": {"running": {}}}]}
    world.set("master-0", running()).set("worker-0", exited(1)).set("worker-1", fetching)
    world.set("worker-2", waiting("ImagePullBackOff", "")).settle()
    assert (world.state, world.stopped) == ("Failed", ["master-0", "worker-1"])
    assert list(world.pods) == ["job-master-0", "job-worker-0", "job-worker-1"]
    assert not any(each.stopped for each in world.plan().children)


def test_a_worker_that_outlives_its_master_is_left_to_finish():
    world = after_the_masters_success()
    assert (world.state, world.summary.lingering, world.stopped) == ("Succeeded", True, [])
    world.wait(14 * MINUTES).set("worker-0", exited(0, at=world.now))
    assert world.settle().wake_at is None
    assert (world.message, world.summary.settled, world.stopped) == ("succeeded", True, [])


def test_the_first_status_that_tells_of_the_success_tells_of_the_wait_too():
    world = started(job(Master=role(), Worker=role())).set_all(running()).set("master-0", exited(0))
    world.step(converge=False)
    assert (world.state, world.summary.lingering) == ("Succeeded", True)


def test_workers_are_stopped_once_they_have_all_been_silent_for_fifteen_minutes():
    world = after_the_masters_success(workers=2)
    assert world.wait(10).settle().wake_at == NOON + timedelta(minutes=15)
    spoke_at = NOON + timedelta(minutes=10)
    world.now = NOON + timedelta(minutes=15)
    assert read_logs(world, spoke_at) == [LogSource(f"job-worker-{n}", "pytorch") for n in (0, 1)]
    assert (world.stopped, world.plan().wake_at) == ([], spoke_at + timedelta(minutes=15))

    read_logs(world.wait(10 * MINUTES), spoke_at)
    assert (world.state, world.stopped) == ("Succeeded", ["worker-0", "worker-1"])
    assert world.message == "succeeded; stopped job-worker-0 and 1 more after 15m0s of silence"

    # Their end is ours, and no failure of theirs.
    before = world.message
    world.set("worker-0", exited(143, at=world.now)).settle()
    assert (world.message, world.summary.lingering) == (before, True)
    world.set("worker-1", exited(143, at=world.now)).settle()
    assert (world.message, world.summary.lingering) == (before, False)


@pytest.mark.parametrize(("written", "seconds"), [("2h", 7200), ("0s", 0), ("soon", 900)])
def test_the_wait_can_be_changed_and_a_slip_does_not_shorten_it(written, seconds):
    world = started(job(Master=role(), Worker=role())).set_all(running())
    world.manifest["metadata"]["annotations"] = {"slipway.dev/linger": written}
    world.set("master-0", exited(0)).settle()
    if seconds:
        read_logs(world.wait(seconds - 1))
        assert world.stopped == []
        read_logs(world.wait(1))
    assert world.stopped == ["worker-0"]


def test_logs_that_cannot_be_read_are_never_taken_for_silence():
    world = after_the_masters_success().wait(3600)
    read_logs(world, world.now, "forbidden")
    assert (world.stopped, world.events[-1].reason) == ([], "LogsUnreadable")


def test_the_jobs_deadline_holds_for_the_wait_too():
    world = after_the_masters_success(run_policy={"activeDeadlineSeconds": 100})
    world.now = world.wait(10).settle().wake_at
    world.settle()
    assert (world.now, world.state, world.stopped) == (
        NOON + timedelta(seconds=100),
        "Succeeded",
        ["worker-0"],
    )


def test_the_time_to_live_does_not_kill_a_worker_that_is_saving():
    world = after_the_masters_success(run_policy={"ttlSecondsAfterFinished": 0})
    assert not world.wait(60).settle().expired
    assert world.set("worker-0", exited(0)).settle().expired


def test_the_time_to_live_waits_for_a_worker_that_was_told_to_stop():
    world = after_the_masters_success(
        run_policy={"ttlSecondsAfterFinished": 0}, annotations={"slipway.dev/linger": "0s"}
    )
    assert (world.stopped, world.settle().expired) == (["worker-0"], False)
    assert world.set("worker-0", exited(0)).settle().expired


def test_a_worker_that_is_deleted_at_its_work_is_named_and_awaited_until_it_is_stuck():
    world = after_the_masters_success()
    world.delete("job-worker-0")
    assert world.settle(linger=True).wake_at == NOON + timedelta(seconds=60)
    assert world.message == "succeeded, though job-worker-0 was removed while it ran"
    assert world.summary.lingering
    world.wait(60).settle(linger=True)
    assert not world.summary.lingering


def test_a_worker_that_vanishes_is_named_unless_it_had_succeeded():
    world = after_the_masters_success(workers=3)
    world.set("worker-0", exited(0, at=NOON)).settle()
    del world.pods["job-worker-0"]
    world.settle()
    assert "though" not in world.message
    del world.pods["job-worker-1"]
    world.set("worker-2", exited(0, at=NOON)).settle()
    assert world.message == "succeeded, though job-worker-1 went away unfinished"


def test_a_worker_whose_pod_was_never_made_is_named():
    world = started(job(Master=role(), Worker=role())).set("master-0", exited(0))
    del world.pods["job-worker-0"]
    world.settle()
    assert world.message == "succeeded, though job-worker-0 had not started"


def test_under_the_policy_none_a_worker_is_awaited_but_never_stopped():
    world = after_the_masters_success(run_policy={"cleanPodPolicy": "None", "ttlSecondsAfterFinished": 0})
    assert (world.summary.lingering, world.settle().expired) == (True, False)
    read_logs(world.wait(15 * MINUTES))
    assert (world.summary.lingering, world.stopped, world.message) == (False, [], "succeeded")
    assert read_logs(world.wait(15 * MINUTES)) == []


def test_suspending_a_job_stops_the_workers_that_it_waits_for():
    world = after_the_masters_success()
    world.manifest["spec"]["runPolicy"] = {"suspend": True}
    world.settle()
    assert (world.state, world.stopped) == ("Succeeded", ["worker-0"])
    assert world.message == "succeeded; stopped job-worker-0 since the job was suspended"


def test_a_crash_after_the_success_is_named_though_no_operator_was_watching():
    world = started(job(Master=role(), Worker=role())).set_all(running())
    restarted = running(restarts=1)
    last_end = restarted["containerStatuses"][0]["lastState"]["terminated"]
    last_end["finishedAt"] = (NOON + timedelta(seconds=30)).isoformat()
    world.set("master-0", exited(0, at=NOON)).set("worker-0", restarted).wait(10 * MINUTES).settle()
    assert world.message.startswith("succeeded, though job-worker-0 failed with exit code")
    assert world.stopped == ["worker-0"]


def test_a_worker_that_a_probe_kills_after_the_success_is_named():
    probe = {"livenessProbe": {"exec": {"command": ["check"]}}}
    world = started(job(Master=role(), Worker=role(1, "Never", **probe))).set_all(running())
    world.set("master-0", exited(0, at=NOON)).settle()
    subject = {"uid": world.pods["job-worker-0"]["metadata"]["uid"], "fieldPath": "spec.containers{pytorch}"}
    world.others = [
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "kill"}, "involvedObject": subject}
    ]
    world.set("worker-0", exited(0, at=NOON)).settle()
    assert "though job-worker-0 was killed for failing its liveness" in world.message


def test_what_comes_after_a_job_waits_for_its_last_replica():
    world = World(job(Master=role(), annotations={"slipway.dev/after": "TFJob/first"}))
    world.summaries["TFJob", "team", "first"] = Summary("Succeeded", "", "", finished=True, lingering=True)
    world.settle()
    assert (world.pods, world.message) == ({}, "waiting for the last replicas of TFJob/first to end")


def test_a_worker_that_fails_after_the_success_is_named():
    world = after_the_masters_success().wait(30)
    world.set("worker-0", exited(28, at=world.now)).settle()
    del world.pods["job-worker-0"]
    world.settle()
    assert (world.state, world.message) == (
        "Succeeded",
        "succeeded, though job-worker-0 failed with exit code 28",
    )
    assert [each.reason for each in world.events].count("FailedAfterSuccess") == 1


@pytest.mark.parametrize(("crashed", "stopped"), [(-600, []), (30, ["worker-0"])])
def test_a_worker_that_starts_over_with_no_master_is_stopped(crashed, stopped):
    world = after_the_masters_success(policy="OnFailure").wait(40)
    restarted = running(restarts=1)
    last_end = restarted["containerStatuses"][0]["lastState"]["terminated"]
    last_end["finishedAt"] = (NOON + timedelta(seconds=crashed)).isoformat()
    world.set("worker-0", restarted).settle()
    assert world.stopped == stopped


def test_a_pod_that_has_not_started_goes_unless_its_status_may_be_late():
    world = started(job(Worker=role(3), spec={"elasticPolicy": {}}))
    world.set("worker-0", exited(0)).set("worker-1", SCHEDULED)
    wake_at = world.settle().wake_at
    assert list(world.pods) == ["job-worker-0", "job-worker-1"]
    world.now = wake_at
    world.settle()
    assert list(world.pods) == ["job-worker-0"]
    assert world.message == "succeeded, though job-worker-2 had not started"


def test_a_sidecar_is_given_time_but_its_log_is_not_read():
    world = after_the_masters_success().set("worker-0", with_sidecar(exited(0, at=NOON)))
    assert (read_logs(world.wait(14 * MINUTES)), world.stopped) == ([], [])
    assert (read_logs(world.wait(1 * MINUTES)), world.stopped) == ([], ["worker-0"])


def test_under_judge_by_main_container_a_sidecar_is_stopped_at_once():
    world = started(job(Master=role(), annotations={"slipway.dev/judge-by": "main-container"}))
    world.set("master-0", with_sidecar(exited(0, at=NOON))).settle()
    assert (world.state, world.stopped) == ("Succeeded", ["master-0"])


def test_parameter_servers_are_stopped_at_once_and_an_evaluator_is_not():
    world = started(job("TFJob", Chief=role(), PS=role(2), Evaluator=role())).set_all(running("tensorflow"))
    world.set("chief-0", exited(0, "tensorflow")).settle()
    assert (world.stopped, world.summary.lingering) == (["ps-0", "ps-1"], True)


@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_idle_mpi_workers_are_stopped_at_once(version):
    world = started(mpi_job(version)).set_all(running("mpi"))
    world.settle()
    world.set("launcher", exited(0, "mpi")).settle()
    assert (world.stopped, world.message) == (["worker-0", "worker-1"], "succeeded")


def test_a_trainjob_waits_for_its_other_jobs_but_not_for_their_servers():
    jobs = [
        replicated("store", ""),
        replicated(job={"dependsOn": [{"name": "store", "status": "Ready"}]}),
        replicated("saver", ""),
    ]
    world = World(train_job())
    world.others = [
        training_runtime(*jobs, successPolicy={"operator": "All", "targetReplicatedJobs": ["node"]})
    ]
    world.settle()
    world.set_all(running("node")).settle()
    world.set("node-0-0", exited(0, "node")).settle()
    assert (world.state, world.stopped, world.summary.lingering) == ("Complete", ["store-0-0"], True)
    read_logs(world.wait(15 * MINUTES))
    assert world.stopped == ["saver-0-0", "store-0-0"]
    world.set("saver-0-0", exited(143, "node")).settle()
    assert not world.summary.lingering


def test_an_earlier_releases_finished_job_is_not_stopped_before_its_logs_are_read():
    world = after_the_masters_success()
    world.status["slipway"] = {"message": "succeeded", "startedAt": NOON.isoformat()}
    read_logs(world.wait(86400), last_line_at=world.now - timedelta(minutes=1))
    assert (world.stopped, world.summary.lingering) == ([], True)


def test_a_success_is_plain_only_if_no_worker_is_awaited_or_had_to_be_stopped():
    world = after_the_masters_success()
    assert not world.summary.plain_success
    world.set("worker-0", exited(0, at=NOON)).settle()
    assert world.summary.plain_success

    world = after_the_masters_success()
    read_logs(world.wait(15 * MINUTES))
    world.set("worker-0", exited(0, at=world.now)).settle()
    assert (world.summary.settled, world.summary.plain_success) == (True, False)
