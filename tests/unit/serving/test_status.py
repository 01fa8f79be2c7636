import copy
import json

import msgspec
import pytest

from slipway.kube.objects import DEPLOYMENT, INGRESS, SERVICE, Workload
from slipway.planning.summary import Summary
from slipway.serving.inference_service import entry_name
from tests.builders import condition_of, model, running, runtime, service, waiting
from tests.unit.serving.planning import CRASH, MAIN, UNSCHEDULED, crashed, planned, roll_out, serving, states
from tests.unit.world import World


def test_a_ready_service_reads_as_kserves_does_and_then_stays_still():
    world = serving()
    assert states(world) == dict.fromkeys(
        ["IngressReady", "LatestDeploymentReady", "PredictorReady", "Ready"], "True"
    ) | {"Stopped": "False"}
    assert (world.status["url"], world.status["address"]) == (
        "http://model-team.models.test",
        {"url": "http://model-predictor.team.svc.cluster.local"},
    )
    assert world.status["components"] == {"predictor": {"url": "http://model-predictor-team.models.test"}}
    assert world.status["modelStatus"] == {
        "transitionStatus": "UpToDate",
        "states": {"activeModelState": "Loaded", "targetModelState": "Loaded"},
        "copies": {"totalCopies": 1, "failedCopies": 0},
    }
    assert [rule["host"] for rule in world.children[INGRESS]["model"]["spec"]["rules"]] == [
        "model-team.models.test",
        "model-predictor-team.models.test",
    ]
    assert [each.reason for each in world.events] == ["InferenceServiceReady"]
    assert world.wait(3600).plan().status == world.status


def fetcher(state, **more):
    return {
        "phase": "Pending",
        "initContainerStatuses": [{"name": "storage-initializer", "state": state, **more}],
    }


FETCH_FAILED = {
    "terminated": {"exitCode": 1, "message": "10 MiB so far\nerror: the bucket has nothing at 'b'\n"}
}
CAUSES = {
    "fetching": (fetcher({"running": {}}), "Loading", "is fetching the model"),
    "a failed fetch": (
        fetcher(CRASH, lastState=FETCH_FAILED),
        "FailedToLoad",
        "storage-initializer: the bucket has nothing at 'b'",
    ),
    "out of memory": (crashed(137, "OOMKilled"), "FailedToLoad", "out of memory"),
    "no image": (waiting("ImagePullBackOff", "not found", MAIN), "Pending", "not found"),
    "no node": (UNSCHEDULED, "Pending", "no GPU"),
    "a failing probe": ({"phase": "Running"}, "Pending", "readiness probe"),
}


@pytest.mark.parametrize(("status", "target", "words"), CAUSES.values(), ids=CAUSES)
def test_ready_turns_false_with_the_pods_own_cause_and_the_way_in_stays(status, target, words):
    world = roll_out(serving(), status)
    ready = condition_of(world.status, "Ready")
    assert (ready["status"], world.status["modelStatus"]["states"]) == ("False", {"targetModelState": target})
    assert words in ready["message"]
    assert (list(world.children[INGRESS]), world.events[-1].reason) == (["model"], "InferenceServiceNotReady")


def test_a_stuck_rollout_is_told_apart_from_the_revision_that_still_serves():
    world = serving()
    world.manifest["spec"]["predictor"]["model"]["storageUri"] = "s3://a/new"
    world.step()
    assert (states(world)["Ready"], states(world)["LatestDeploymentReady"]) == ("True", "Unknown")
    roll_out(world, crashed(1), "b")
    assert (states(world)["Ready"], states(world)["LatestDeploymentReady"]) == ("True", "False")
    assert world.status["modelStatus"]["states"] == {
        "activeModelState": "Loaded",
        "targetModelState": "FailedToLoad",
    }


def test_a_bad_edit_is_reported_and_what_serves_goes_on():
    world = serving()
    world.manifest["spec"]["predictor"]["model"]["runtime"] = "none"
    before = copy.deepcopy(world.children)
    url = world.status["url"]
    world.settle()
    assert world.children == before
    assert (states(world)["Ready"], states(world)["LatestDeploymentReady"]) == ("True", "False")
    assert "an earlier spec still answers" in world.message
    assert world.status["modelStatus"]["transitionStatus"] == "InvalidSpec"
    assert [each.reason for each in world.events if each.warning] == ["RuntimeNotRecognized"]
    summary = world.kind.summarize(msgspec.convert(world.manifest, Workload))
    assert (summary.state, summary.url, summary.failed) == ("Ready", url, True)

    roll_out(world, crashed(1))
    assert condition_of(world.status, "Ready")["reason"] == "RuntimeNotRecognized"


@pytest.mark.parametrize("transformer", [{"containers": []}, {"minReplicas": "many"}])
def test_chat_goes_to_what_serves_and_not_to_what_a_bad_edit_adds(transformer):
    world = serving()
    world.manifest["spec"]["transformer"] = transformer
    world.settle()
    assert states(world)["Ready"] == "True"
    assert entry_name(msgspec.convert(world.manifest, Workload)) == "model-predictor"


def test_a_message_that_quotes_a_huge_value_is_cut():
    formats = [{"name": f"format-{number}"} for number in range(20_000)]
    world = planned(service(model(runtime="mine")), runtime(formats=formats))
    assert len(json.dumps(world.status)) < 20_000


def test_stop_removes_everything_and_its_end_brings_it_back():
    world = serving()
    world.manifest["metadata"]["annotations"] = {"serving.kserve.io/stop": "TRUE"}
    world.step()
    assert not any(world.children[each] for each in world.kind.children)
    assert (
        states(world)["Stopped"],
        condition_of(world.status, "Ready")["reason"],
        "url" in world.status,
    ) == ("True", "Stopped", False)
    assert world.status["clusterServingRuntimeName"]
    world.manifest["metadata"]["annotations"] = {}
    world.step()
    assert world.children[DEPLOYMENT]


def test_disable_auto_update_holds_changes_while_ready():
    world = serving(annotations={"serving.kserve.io/disable-auto-update": "true"})
    world.manifest["spec"]["predictor"]["model"]["storageUri"] = "s3://a/new"
    before = copy.deepcopy(world.children[DEPLOYMENT])
    world.children[SERVICE].clear()
    world.settle()
    assert (world.children[DEPLOYMENT], list(world.children[SERVICE])) == (before, ["model-predictor"])
    assert (states(world)["Ready"], "disable-auto-update" in world.message) == ("True", True)


def test_one_ready_replica_of_two_is_ready():
    world = serving()
    world.children[DEPLOYMENT]["model-predictor"]["status"] |= {
        "replicas": 2,
        "updatedReplicas": 2,
        "conditions": [{"type": "Available", "status": "False"}],
    }
    world.step()
    assert states(world)["Ready"] == "True"


def test_a_renamed_predictor_serves_until_its_successor_does():
    world = serving()
    world.manifest["spec"]["predictor"]["name"] = "next"
    world.settle()
    assert world.children[DEPLOYMENT].keys() == {"model-predictor", "model-next-predictor"}
    assert "model-next-predictor" not in str(world.children[INGRESS])


def test_a_running_service_cannot_be_handed_to_modelmesh_to_dodge_a_stop():
    world = serving()
    world.manifest["metadata"]["annotations"] = {
        "serving.kserve.io/deploymentMode": "ModelMesh",
        "serving.kserve.io/stop": "true",
    }
    world.step()
    assert not world.children[DEPLOYMENT]


def test_renaming_a_service_in_the_dashboard_does_not_load_the_model_again():
    world = serving()
    world.manifest["metadata"]["annotations"] = {"openshift.io/display-name": "Better"}
    world.settle()
    assert states(world)["LatestDeploymentReady"] == "True"


def test_a_service_waits_for_its_job_and_then_outlives_it():
    world = World(service(model(), annotations={"slipway.dev/after": "PyTorchJob/train"}))
    world.step()
    assert (states(world)["Ready"], world.children[DEPLOYMENT]) == ("Unknown", {})
    world.summaries["PyTorchJob", "team", "train"] = Summary("Succeeded", "", "", finished=True)
    world.step()
    world.summaries.clear()
    world.step()
    assert states(roll_out(world, running(MAIN)))["Ready"] == "True"


@pytest.mark.parametrize(
    ("fields", "path"),
    [({"scaleMetricType": "Value"}, "spec.predictor.scaleMetricType")],
)
def test_what_is_not_supported_is_served_without_it_and_warned_of_once(fields, path):
    world = serving(**fields)
    assert [each.message.partition(":")[0] for each in world.events if each.warning] == [path]
    assert states(world)["Ready"] == "True"
