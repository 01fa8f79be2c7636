from datetime import timedelta

import pytest

from tests.builders import condition_of, model, service
from tests.unit.pod_events import NO_CONFIG_MAP, SCHEDULED, report
from tests.unit.serving.planning import MAIN, UNSCHEDULED, crashed, deployment_of, ready, roll_out, serving


@pytest.mark.parametrize(("minutes", "cause"), [(1, "exit code 3"), (60, "readiness probe")])
def test_a_crash_is_blamed_only_while_it_is_recent(minutes, cause):
    world = serving()
    status = crashed(3)
    restarted = world.now - timedelta(minutes=minutes)
    status["containerStatuses"][0]["state"] = {"running": {"startedAt": restarted.isoformat()}}

    assert cause in condition_of(roll_out(world, status).status, "Ready")["message"]


def test_a_slow_load_keeps_its_cause_after_the_deployment_has_given_up():
    world = roll_out(serving(), {"phase": "Running"})
    gave_up = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
    deployment_of(world)["status"]["conditions"] = [gave_up]
    events = len(world.events)
    world.wait(700).settle()
    assert world.message == "a is running, but its readiness probe on port 8080 does not pass"
    assert world.events[events:] == []


@pytest.mark.parametrize("obstacle", ["no node", "a quota"])
def test_an_update_with_no_room_names_its_own_old_pod_and_the_remedy(obstacle):
    world = serving()
    world.manifest["spec"]["predictor"]["model"]["storageUri"] = "s3://a/new"
    world.step()
    if obstacle == "no node":
        roll_out(world, UNSCHEDULED, "b")
    else:
        refused = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "quota"}
        deployment_of(world)["status"]["conditions"] = [refused]
        world.settle()
    assert "own earlier pod a holds" in world.message
    assert "spec.predictor.deploymentStrategy: {type: Recreate}" in world.message


def test_a_first_pod_with_no_room_blames_no_other():
    assert "Recreate" not in roll_out(serving(), UNSCHEDULED).message


@pytest.mark.parametrize(
    ("event", "reason", "words"),
    [
        (NO_CONFIG_MAP, "FailedMount", 'configmap "code" not found'),
        (("Pulling", 'Pulling image "server:1"'), "NotReady", 'Pulling image "server:1"'),
    ],
)
def test_a_slow_start_is_explained_by_the_pods_events(event, reason, words):
    world = roll_out(serving(), SCHEDULED)
    world.pods["a"]["metadata"]["creationTimestamp"] = world.now.isoformat()
    assert report(world, "a", event).settle().wake_at == world.now + timedelta(seconds=10)
    world.wait(10).settle()
    assert condition_of(world.status, "Ready")["reason"] == reason
    assert words in world.message


def test_a_model_that_its_probe_kills_while_it_loads_says_so():
    world = ready(service(model(storageUri="s3://a/b", livenessProbe={"tcpSocket": {"port": 8080}})))
    report(world, "a", ("Killing", ""), container=MAIN)
    assert "killed for failing its liveness or startup probe" in roll_out(world, crashed(137)).message


def test_a_failed_models_message_has_the_errors_own_line():
    status = crashed(3)
    status["containerStatuses"][0]["lastState"]["terminated"]["message"] = (
        "Traceback (most recent call last):\n"
        '  File "server.py", line 9, in load\n'
        "ModuleNotFoundError: No module named 'peft'\n"
        "INFO:     Waiting for application shutdown.\n"
    )
    world = roll_out(serving(), status)
    failure = world.summary.first_failure
    assert world.message == "a failed with exit code 3: ModuleNotFoundError: No module named 'peft'"
    assert str(failure) == world.message
    assert failure.error.startswith("ModuleNotFoundError")
    assert failure.advice.startswith("A module is missing")
