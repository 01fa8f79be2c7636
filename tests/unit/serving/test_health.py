from datetime import timedelta

import pytest

from tests.builders import condition_of
from tests.unit.serving.planning import UNSCHEDULED, crashed, deployment_of, roll_out, serving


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
