"""Which changes replace a service's pods, and what answers meanwhile."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import pytest

from slipway.kube.objects import DEPLOYMENT, SERVICE
from tests.builders import condition_of, model, running, runtime, secret, service, waiting
from tests.unit.serving.planning import MAIN, deployment_of, ready, roll_out, serving, states
from tests.unit.world import World


def template_of(world):
    return copy.deepcopy(deployment_of(world)["spec"]["template"])


def fetcher_of(world):
    return template_of(world)["spec"]["initContainers"][0]


def predictor_of(world):
    return world.manifest["spec"]["predictor"]


def upgrade(world, image="slipway:next"):
    world.settings = replace(world.settings, storage_image=image)
    world.settle()
    return world


def built_in(image, stamp):
    made = runtime("stock", kind="ClusterServingRuntime", container={"image": image})
    made["metadata"]["annotations"] = {"slipway.dev/supplied-as": "stock", "slipway.dev/digest": stamp}
    return made


def test_upgrades_keep_the_pods_and_say_how_to_renew_them():
    world = serving()
    before = template_of(world)
    upgrade(upgrade(world), "slipway:later")
    assert template_of(world) == before
    latest = condition_of(world.status, "LatestDeploymentReady")
    assert (latest["status"], latest["reason"]) == ("True", "UpdateAvailable")
    assert "kubectl rollout restart deployment model-predictor" in world.message
    assert world.wait(3600).plan().status == world.status


@pytest.mark.parametrize(("stamp", "image"), [("next", "stock:1"), ("first", "stock:2")])
def test_a_built_in_runtime_changes_pods_only_if_a_person_edited_it(stamp, image):
    world = ready(service(model(runtime="stock")), built_in("stock:1", "first"))
    world.others = [built_in("stock:2", stamp)]
    world.settle()
    assert template_of(world)["spec"]["containers"][0]["image"] == image


def test_a_new_image_for_a_built_in_runtime_keeps_the_pods():
    world = serving()
    before = template_of(world)
    world.settings = replace(world.settings, runtime_images={"kserve-sklearnserver-image": "sklearn:next"})
    world.settle()
    assert template_of(world) == before
    assert condition_of(world.status, "LatestDeploymentReady")["reason"] == "UpdateAvailable"


def test_a_kept_pod_keeps_its_port():
    world = ready(service(model(runtime="stock")), built_in("stock:1", "first"))
    world.others = [built_in("stock:2", "next")]
    world.others[0]["spec"]["containers"][0]["ports"] = [{"containerPort": 9000}]
    world.settle()
    assert way_of(world) == (8080, None)


def test_what_does_not_reach_the_pods_is_applied_without_renewing_them():
    world = serving()
    before = template_of(world)
    upgrade(world)
    world.manifest["metadata"]["annotations"] = {"serving.kserve.io/autoscalerClass": "none"}
    predictor_of(world)["minReplicas"] = 2
    world.others = [runtime("unrelated", [{"name": "other"}])]
    world.settle()
    assert (template_of(world), deployment_of(world)["spec"]["replicas"]) == (before, 2)


def edit_the_model(world):
    predictor_of(world)["model"]["storageUri"] = "s3://a/new"


def annotate(world):
    world.manifest["metadata"]["annotations"] = {"note": "new"}


def shadow_the_runtime(world):
    world.others = [runtime()]


def add_credentials(world):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    keys = secret("keys", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    world.others = [account | {"secrets": [{"name": "keys"}]}, keys]


@pytest.mark.parametrize("while_no_operator_ran", [False, True])
@pytest.mark.parametrize("edit", [edit_the_model, annotate, shadow_the_runtime, add_credentials])
def test_an_edit_brings_the_upgrade_with_it(edit, while_no_operator_ran):
    world = serving() if while_no_operator_ran else upgrade(serving())
    edit(world)
    world.settings = replace(world.settings, storage_image="slipway:next")
    # As if the operator were killed after it had written status.
    world.step(converge=False)
    assert fetcher_of(upgrade(world))["image"] == "slipway:next"


def test_a_restart_brings_the_upgrade():
    world = upgrade(serving())
    deployment_of(world)["spec"]["template"]["metadata"]["annotations"]["restartedAt"] = "now"
    world.settle()
    assert fetcher_of(world)["image"] == "slipway:next"


@pytest.mark.parametrize(
    ("status", "renewed"), [(waiting("ImagePullBackOff", "gone", MAIN), True), ({"phase": "Running"}, False)]
)
def test_pods_that_cannot_start_are_renewed_but_one_that_loads_is_not(status, renewed):
    world = roll_out(upgrade(serving()), status)
    assert (fetcher_of(world)["image"] == "slipway:next") == renewed


def test_an_edit_that_was_held_back_is_not_taken_for_an_upgrade():
    world = serving(annotations={"serving.kserve.io/disable-auto-update": "true"})
    edit_the_model(world)
    upgrade(world)
    world.manifest["metadata"]["annotations"] = {}
    world.settle()
    assert fetcher_of(world)["args"][0] == "s3://a/new"


def raise_the_generation(world):
    edit_the_model(world)
    world.manifest["metadata"]["generation"] = 2


@pytest.mark.parametrize("edit", [None, raise_the_generation, annotate])
def test_a_service_of_the_first_release_keeps_its_pods_unless_it_was_edited(edit):
    stored = Path(__file__).parents[1] / "stored/format-1/service.json"
    manifest, *children = json.loads(stored.read_text())
    world = World(manifest)
    world.children[DEPLOYMENT] = {
        "model-predictor": next(it for it in children if it["kind"] == "Deployment")
    }
    before = template_of(world)
    if edit:
        edit(world)
    world.step(converge=False)
    world.settle()
    assert (template_of(world) == before) == (edit is None)


def rename(world):
    predictor_of(world)["name"] = "next"


@pytest.mark.parametrize("percent", [0, 10])
def test_a_predictor_that_is_renamed_as_a_canary_waits_until_it_is_promoted(percent):
    world = serving()
    before = copy.deepcopy(world.children)
    predictor_of(world)["canaryTrafficPercent"] = percent
    rename(world)
    world.settle()
    assert (world.children, states(world)["Ready"]) == (before, "True")
    assert condition_of(world.status, "LatestDeploymentReady")["reason"] == "CanaryNotSupported"

    predictor_of(world)["canaryTrafficPercent"] = 100
    world.settle()
    assert world.children[DEPLOYMENT] != before[DEPLOYMENT]


def add_a_transformer(world, **fields):
    world.manifest["spec"]["transformer"] = {"containers": [{"image": "front:1"}], **fields}


def test_a_transformer_that_is_added_as_a_canary_waits_too():
    world = serving()
    before = copy.deepcopy(world.children)
    add_a_transformer(world, canaryTrafficPercent=10)
    world.settle()
    assert world.children == before


@pytest.mark.parametrize(
    ("edit", "successor"), [(add_a_transformer, "model-transformer"), (rename, "model-next-predictor")]
)
def test_a_service_stays_ready_at_its_address_until_its_new_entry_answers(edit, successor):
    world = serving()
    address = world.status["address"]
    edit(world)
    world.settle()
    assert (states(world)["Ready"], states(world)["LatestDeploymentReady"]) == ("True", "Unknown")
    assert world.status["address"] == address

    world.children[DEPLOYMENT][successor]["status"] = {"availableReplicas": 1}
    world.settle()
    assert (states(world)["Ready"], successor in world.status["address"]["url"]) == ("True", True)


def test_a_slow_load_is_not_called_timed_out_as_it_ends():
    world = serving()
    timed_out = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
    deployment_of(world)["status"] = {"replicas": 1, "conditions": [timed_out]}
    world.settle()
    assert condition_of(world.status, "Ready")["reason"] == "NotReady"


def test_an_upgrade_is_not_taken_for_a_canary():
    assert states(upgrade(serving(canaryTrafficPercent=10)))["LatestDeploymentReady"] == "True"


def way_of(world):
    """Where port 80 leads, and the ReplicaSet that the Service is pinned to."""
    spec = world.children[SERVICE]["model-predictor"]["spec"]
    return spec["ports"][0]["targetPort"], spec["selector"].get("pod-template-hash")


def listen_on(world, port):
    predictor_of(world)["containers"][0]["ports"] = [{"containerPort": port}]
    world.settle()


def two_pods_on_7000(**fields):
    own = {"image": "mine:1", "ports": [{"containerPort": 7000}]}
    fixed = {"serving.kserve.io/autoscalerClass": "none"}
    world = ready(service(containers=[own], annotations=fixed, minReplicas=2, **fields))
    return roll_out(world, running(MAIN), "a2", "a")


def test_a_new_port_is_taken_up_once_a_full_set_of_pods_answers_on_it():
    world = two_pods_on_7000()
    listen_on(world, 7001)
    assert way_of(world) == (7000, "a")
    roll_out(world, running(MAIN), "b")
    assert way_of(world) == (7000, "a")
    assert deployment_of(world)["spec"]["minReadySeconds"] > 10**6

    roll_out(world, running(MAIN), "b2", "b")
    assert way_of(world) == (7001, "b")
    assert deployment_of(world)["spec"]["minReadySeconds"] > 10**6
    world.now = world.plan().wake_at
    world.settle()
    assert "minReadySeconds" not in deployment_of(world)["spec"]

    del world.pods["a"], world.pods["a2"]
    world.settle()
    assert way_of(world) == (7001, None)
    assert deployment_of(world)["spec"].keys() == {"selector", "strategy", "template", "replicas"}


def test_a_change_of_port_that_is_taken_back_sends_nothing_to_the_abandoned_pods():
    world = two_pods_on_7000()
    listen_on(world, 7001)
    roll_out(world, running(MAIN), "b")
    listen_on(world, 7000)
    assert (way_of(world), "minReadySeconds" in deployment_of(world)["spec"]) == ((7000, "a"), False)
    del world.pods["b"]
    world.settle()
    assert way_of(world) == (7000, None)


def test_an_edit_just_after_the_service_has_moved_waits_for_the_old_pods_to_go():
    world = two_pods_on_7000()
    listen_on(world, 7001)
    roll_out(roll_out(world, running(MAIN), "b"), running(MAIN), "b2", "b")
    moved_to = template_of(world)
    listen_on(world, 7002)
    assert (template_of(world), states(world)["LatestDeploymentReady"]) == (moved_to, "Unknown")

    del world.pods["a"], world.pods["a2"]
    world.wait(11).settle()
    assert (template_of(world) != moved_to, way_of(world)) == (True, (7001, "b"))


def test_a_new_port_is_taken_up_at_once_if_nothing_answers_on_the_old():
    world = two_pods_on_7000()
    listen_on(world, 7001)
    world.set_all({"phase": "Running"}).settle()
    assert way_of(world) == (7001, None)


@pytest.mark.parametrize("lost", ["before the edit", "after it"])
def test_the_service_returns_to_an_old_pod_that_comes_back_before_any_new_one(lost):
    world = two_pods_on_7000()
    old_pod = world.pods["a"]
    if lost == "before the edit":
        world.pods.clear()
    listen_on(world, 7001)
    world.pods.clear()
    roll_out(world, {"phase": "Running"}, "b")
    world.pods["a"] = old_pod
    world.settle()
    assert way_of(world) == (7000, "a")
    assert way_of(roll_out(world, running(MAIN), "b")) == (7001, "b")


def test_recreate_is_obeyed_through_a_change_of_port():
    world = two_pods_on_7000(deploymentStrategy={"type": "Recreate"})
    listen_on(world, 7001)
    assert (way_of(world), deployment_of(world)["spec"]["strategy"]) == ((7001, None), {"type": "Recreate"})


@pytest.mark.parametrize(("name", "pinned"), [("grpc", "a"), ("metrics", None)])
def test_a_second_port_is_moved_with_the_same_care_if_it_takes_requests(name, pinned):
    ports = [{"containerPort": 7000}, {"name": name, "containerPort": 7100}]
    world = ready(service(containers=[{"image": "mine:1", "ports": ports}]))
    ports[1]["containerPort"] = 7101
    world.settle()
    assert way_of(world) == (7000, pinned)
