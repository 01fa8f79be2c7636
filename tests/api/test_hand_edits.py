"""What others do to the fields that the operator set is undone. What they add is theirs."""

import json
import time

from tests.api.team import is_rolled_out
from tests.builders import job, model, role, running, service
from tests.harness.waiting import eventually

JOB_NAME = "training.kubeflow.org/job-name"


def edit(team, target, path, value):
    patch = [{"op": "replace", "path": path, "value": value}]
    team.kubectl("patch", target, "--type=json", "-p", json.dumps(patch))


def shapes(team, plurals):
    return {
        (each["kind"], each["metadata"]["name"]): (
            each["metadata"]["uid"],
            each["metadata"].get("labels"),
            each["spec"],
        )
        for each in team.get(plurals)["items"]
    }


def test_a_jobs_children_are_mended_in_place(team, start_operator):
    operator = start_operator()
    team.apply(job(Master=role(), Worker=role(3), annotations={"slipway.dev/restart": "gang"}))
    team.report(running(), *team.pods(4))
    team.says("running")
    before = shapes(team, "pods,services")

    team.kubectl("label", "pod/job-worker-0", "service/job-worker-0", f"{JOB_NAME}-")
    team.patch("service/job-master-0", {"spec": {"selector": {"added": "by-hand"}}})
    eventually(lambda: shapes(team, "pods,services") == before)

    operator.kill()
    edit(team, "service/job-worker-1", "/spec/ports/0/port", 1)
    team.kubectl("label", "pod/job-worker-2", "service/job-worker-2", f"{JOB_NAME}-")
    operator = start_operator()
    eventually(lambda: shapes(team, "pods,services") == before)
    operator.stops_writing()
    assert "attempt" not in team.status()["slipway"]
    team.event("SuccessfulRepairService")


def test_a_services_children_are_mended_and_what_others_added_stays(team, start_operator):
    operator = start_operator()
    fixed = {"serving.kserve.io/autoscalerClass": "none"}
    team.apply(
        service(model(resources={"limits": {"cpu": 2.5}})), service(model(), name="fixed", annotations=fixed)
    )
    team.report(running("kserve-container"), *team.pods(2))
    for name in ("model", "fixed"):
        team.has(f"isvc/{name}", "Ready", "True")
    team.kubectl("scale", "deployment/model-predictor", "--replicas=0")
    team.kubectl("label", "service/model-predictor", "theirs=kept")
    children = "deployments,services,hpa,ingresses"
    before = shapes(team, children)

    operator.kill()
    team.kubectl("set", "image", "deployment/model-predictor", "kserve-container=theirs")
    team.kubectl("scale", "deployment/fixed-predictor", "--replicas=3")
    edit(team, "service/model-predictor", "/spec/ports/0/port", 81)
    edit(team, "hpa/model-predictor", "/spec/maxReplicas", 9)
    team.kubectl("label", "service/fixed-predictor", "serving.kserve.io/inferenceservice-")
    operator = start_operator()
    eventually(lambda: shapes(team, children) == before)
    # Kubernetes follows the repairs in its own time, and what comes late is news for the next operator.
    eventually(lambda: all(map(is_rolled_out, team.all("deployments").values())), 60)
    team.has("isvc/fixed", "LatestDeploymentReady", "True")
    team.has("isvc/model", "LatestDeploymentReady", "False", "is scaled to zero")
    operator.stops_writing()

    operator.kill()
    operator = start_operator().ready()
    eventually(lambda: operator.metric("slipway_reconciles_total", kind="InferenceService") >= 2)
    assert operator.writes() == 0


def test_a_controller_that_undoes_each_repair_is_answered_ever_more_slowly(team, operator):
    team.apply(job(Master=role()))
    team.pods(1)
    repaired_at = []
    for _ in range(3):
        team.patch("service/job-master-0", {"spec": {"selector": {"theirs": "again"}}})
        eventually(lambda: "theirs" not in team.get("service/job-master-0")["spec"]["selector"])
        repaired_at.append(time.monotonic())
    assert repaired_at[2] - repaired_at[0] > 2
