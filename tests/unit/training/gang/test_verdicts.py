"""Ends that are not what they seem: a probe's kill, a node's refusal, a sidecar that runs on."""

from datetime import timedelta

import pytest

from tests.builders import exited, job, role, running
from tests.unit.world import NOON, started

PROBED = {"livenessProbe": {"exec": {"command": ["true"]}}}


def kill_event(world, at=NOON, container="pytorch"):
    subject = {
        "uid": world.pods["job-master-0"]["metadata"]["uid"],
        "fieldPath": f"spec.containers{{{container}}}",
    }
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "job-master-0.1"},
        "involvedObject": subject,
        "lastTimestamp": at.isoformat(),
    }


@pytest.mark.parametrize(
    ("policy", "annotations", "state"),
    [
        ("Never", {}, "Failed"),
        ("Never", {"slipway.dev/judge-by": "main-container"}, "Failed"),
        ("Never", {"slipway.dev/restart": "gang"}, "Restarting"),
        ("ExitCode", {}, "Restarting"),
        ("OnFailure", {}, "Restarting"),
    ],
)
def test_a_clean_exit_in_answer_to_a_probes_kill_is_a_failure(policy, annotations, state):
    world = started(job(Master=role(1, policy, **PROBED), annotations=annotations))
    world.others = [kill_event(world)]
    world.set("master-0", exited(0)).step()
    assert world.state == state
    assert "was killed for failing its liveness or startup probe" in world.message


@pytest.mark.parametrize(("container", "seconds_after_the_start"), [("proxy", 5), ("pytorch", 0)])
def test_a_kill_of_another_container_or_of_an_earlier_run_spoils_no_success(
    container, seconds_after_the_start
):
    world = started(job(Master=role(**PROBED)))
    world.others = [kill_event(world, NOON + timedelta(seconds=seconds_after_the_start), container)]
    status = exited(0)
    status["containerStatuses"][0]["restartCount"] = 1
    status["containerStatuses"][0]["state"]["terminated"]["startedAt"] = NOON.isoformat()
    world.set("master-0", status).step()
    assert world.state == "Succeeded"


def test_a_drain_is_not_taken_for_a_probes_kill():
    world = started(job(Master=role(1, "Never", **PROBED)))
    world.others = [kill_event(world)]
    world.delete("job-master-0")
    world.set("master-0", exited(0, at=NOON)).step()
    assert world.message == "job-master-0 was removed while it ran"


NEVER_STARTED = [
    {"name": "pytorch", "state": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}}
]


@pytest.mark.parametrize("restart", ["replica", "gang"])
@pytest.mark.parametrize("containers", [[], NEVER_STARTED])
@pytest.mark.parametrize(
    "reason", ["OutOfcpu", "OutOfnvidia.com/gpu", "UnexpectedAdmissionError", "NodeAffinity"]
)
def test_a_pod_that_its_node_refuses_is_made_again_and_spends_no_retry(reason, containers, restart):
    options = {"run_policy": {"backoffLimit": 0}, "annotations": {"slipway.dev/restart": restart}}
    world = started(job(Master=role(1, "Never"), Worker=role(1, "Never"), **options))
    world.set("master-0", running()).settle()
    master = world.pods["job-master-0"]["metadata"]["uid"]
    world.set("worker-0", {"phase": "Failed", "reason": reason, "containerStatuses": containers}).step()
    assert f"job-worker-0 was turned away by its node ({reason})" in world.message
    world.settle()
    world.set_all(running()).settle()
    assert (world.state, world.pods["job-master-0"]["metadata"]["uid"]) == ("Running", master)
    assert world.summary.first_failure is None

    # Once it has run, its loss is a loss again.
    del world.pods["job-worker-0"]
    world.settle()
    assert world.state == ("Failed" if restart == "gang" else "Running")


@pytest.mark.parametrize("code", [0, 3])
def test_a_sidecar_that_keeps_a_pod_running_is_named_with_the_remedy(code):
    world = started(job("TFJob", Worker=role()))
    status = exited(code, "tensorflow") | {"phase": "Running"}
    status["containerStatuses"].append({"name": "mesh-proxy", "state": {"running": {}}})
    world.set("worker-0", status).settle()
    for words in (
        f"exit code {code}",
        "mesh-proxy keeps the pod running",
        "slipway.dev/judge-by: main-container",
    ):
        assert words in world.message
    assert [each.reason for each in world.events] == ["MainContainerEnded"]


def test_a_sidecar_that_restarts_does_not_put_a_stall_off():
    world = started(job(Master=role(), annotations={"slipway.dev/stall-timeout": "60s"})).set_all(running())
    world.settle()
    status = running()
    restarted = {"running": {"startedAt": (NOON + timedelta(seconds=50)).isoformat()}}
    status["containerStatuses"].append({"name": "proxy", "state": restarted})
    assert world.wait(55).set_all(status).settle().wake_at == NOON + timedelta(seconds=60)
