import pytest

from slipway.kube.objects import AUTOSCALER
from tests.builders import model, runtime, service
from tests.unit.serving.planning import deployment_of, planned, ready, warnings_of

CLASS = "serving.kserve.io/autoscalerClass"
TARGET = "serving.kserve.io/targetUtilizationPercentage"


def autoscaler_of(world):
    return world.children[AUTOSCALER].get("model-predictor", {}).get("spec")


def bounds_of(world):
    scaler = autoscaler_of(world)
    return scaler and (scaler["minReplicas"], scaler["maxReplicas"])


@pytest.mark.parametrize("on_predictor", [False, True])
@pytest.mark.parametrize(
    ("kind", "replicas", "bounds"), [("hpa", None, (2, 5)), ("external", None, None), ("none", 2, None)]
)
def test_only_one_party_sets_the_replicas(kind, replicas, bounds, on_predictor):
    manifest = service(model(), minReplicas=2, maxReplicas=5)
    holder = manifest["spec"]["predictor"] if on_predictor else manifest["metadata"]
    holder["annotations"] = {CLASS: kind}
    world = planned(manifest)
    assert (deployment_of(world)["spec"].get("replicas"), bounds_of(world)) == (replicas, bounds)


@pytest.mark.parametrize("kind", ["hpa", "external"])
def test_fixed_replicas_are_applied_until_someone_else_sets_a_number(kind):
    world = ready(service(model(), annotations={CLASS: "none"}, minReplicas=3))
    world.manifest["metadata"]["annotations"] = {CLASS: kind}
    world.settle()
    assert deployment_of(world)["spec"]["replicas"] == 3

    deployment_of(world)["spec"]["replicas"] = 4
    world.step()
    assert "replicas" not in deployment_of(world)["spec"]


@pytest.mark.parametrize(
    ("before", "after", "fields", "replicas", "bounds"),
    [
        ("hpa", "none", {}, 4, None),
        ("external", "none", {}, 4, None),
        ("external", "hpa", {}, None, (4, 4)),
        ("external", "none", {"minReplicas": 2}, 4, None),
        ("external", "none", {"minReplicas": 1, "maxReplicas": 3}, 3, None),
        ("external", "hpa", {"minReplicas": 1}, None, (4, 4)),
        ("external", "hpa", {"maxReplicas": 6}, None, (1, 6)),
    ],
)
def test_a_new_class_keeps_the_replicas_up_to_the_maximum(before, after, fields, replicas, bounds):
    world = ready(service(model(), annotations={CLASS: before}, **fields))
    deployment_of(world)["spec"]["replicas"] = 4
    world.manifest["metadata"]["annotations"] = {CLASS: after}
    world.settle()
    assert (deployment_of(world)["spec"].get("replicas"), bounds_of(world)) == (replicas, bounds)


@pytest.mark.parametrize("in_the_same_edit", [False, True])
def test_an_edit_of_the_bounds_ends_the_keeping(in_the_same_edit):
    world = ready(service(model(), annotations={CLASS: "external"}, minReplicas=1))
    deployment_of(world)["spec"]["replicas"] = 4
    world.manifest["metadata"]["annotations"] = {CLASS: "none"}
    if not in_the_same_edit:
        world.settle()
        assert "keeps the 4 replicas" in str(warnings_of(world))
    world.manifest["spec"]["predictor"]["minReplicas"] = 2
    world.settle()
    assert (deployment_of(world)["spec"]["replicas"], warnings_of(world)) == (2, [])


TARGETS = {
    "by default": ({}, {}, ("cpu", 80), 0),
    "from fields": ({}, {"scaleMetric": "memory", "scaleTarget": 60}, ("memory", 60), 0),
    "from annotations": ({TARGET: "35", "serving.kserve.io/metrics": "memory"}, {}, ("memory", 35), 0),
    "a field wins": ({TARGET: "35"}, {"scaleMetric": "cpu", "scaleTarget": 60}, ("cpu", 60), 1),
    "not a percentage": ({TARGET: "most"}, {}, ("cpu", 80), 1),
}


@pytest.mark.parametrize(("annotations", "fields", "expected", "warnings"), TARGETS.values(), ids=TARGETS)
def test_the_autoscalers_target(annotations, fields, expected, warnings):
    world = planned(service(model(), annotations=annotations, maxReplicas=3, **fields))
    (metric,) = autoscaler_of(world)["metrics"]
    assert (metric["resource"]["name"], metric["resource"]["target"]["averageUtilization"]) == expected
    assert len(warnings_of(world)) == warnings


@pytest.mark.parametrize(
    ("resources", "most", "warns"), [({}, 3, True), ({}, 1, False), ({"limits": {"cpu": "1"}}, 3, False)]
)
def test_an_autoscaler_with_no_request_to_measure_against_is_warned_of(resources, most, warns):
    world = planned(service(model(resources=resources), maxReplicas=most), runtime())
    assert ("requests no cpu" in str(warnings_of(world))) == warns
