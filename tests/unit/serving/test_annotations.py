import pytest

from slipway.kube.objects import GUARD_LABEL, SERVICE
from slipway.serving.catalog import cluster_runtimes
from tests.builders import condition_of, model, runtime, service
from tests.unit.serving.planning import deployment_of, planned, ready, warnings_of

AUTH = "security.opendatahub.io/enable-auth"
SCRAPE = "serving.kserve.io/enable-prometheus-scraping"
PLACES = ["service", "predictor", "transformer", "runtime", "runtime's pod"]


def with_everything():
    transformer = {"containers": [{"image": "front:1"}]}
    return service(model(), spec={"transformer": transformer}), runtime()


def put(place, manifest, its_runtime, group, values):
    holders = {
        "service": manifest["metadata"],
        "predictor": manifest["spec"]["predictor"],
        "transformer": manifest["spec"]["transformer"],
        "runtime": its_runtime["metadata"],
        "runtime's pod": its_runtime["spec"],
    }
    holders[place][group] = values


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("group", ["annotations", "labels"])
@pytest.mark.parametrize("place", PLACES)
def test_a_service_that_asks_for_authentication_is_never_left_open(place, group, broken):
    manifest, its_runtime = with_everything()
    world = ready(manifest, its_runtime)
    put(place, world.manifest, its_runtime, group, {AUTH: "True"})
    if broken:
        world.manifest["spec"]["transformer"]["minReplicas"] = "many"
    # As if the operator were killed after it had written status.
    world.step(converge=False)
    world.step()
    assert condition_of(world.status, "Ready")["status"] == "False"
    if broken:
        assert not any(world.children[each] for each in world.kind.children)
        assert condition_of(world.status, "Ready")["reason"] == "AuthNotEnforced"
    else:
        assert [GUARD_LABEL in each["spec"]["selector"] for each in world.children[SERVICE].values()] == [
            True,
            True,
        ]


@pytest.mark.parametrize(
    ("annotations", "is_open"),
    [({AUTH: "yes"}, False), ({"enable-auth": "true"}, False), ({AUTH: "False"}, True)],
)
def test_only_a_plain_no_declines_authentication(annotations, is_open):
    explainer = {"annotations": annotations, "containers": [{"image": "own:1"}]}
    world = planned(service(model(), spec={"explainer": explainer}))
    assert (GUARD_LABEL not in deployment_of(world)["spec"]["template"]["metadata"]["labels"]) == is_open


@pytest.mark.parametrize(
    "key", ["serving.kserve.io/enable-tag-routing", "a.opendatahub.io/b", "opendatahub.io/c", "slipway.dev/d"]
)
@pytest.mark.parametrize("place", PLACES)
def test_an_annotation_that_does_nothing_is_named_once(place, key):
    manifest, its_runtime = with_everything()
    put(place, manifest, its_runtime, "annotations", {key: "true"})
    (warning,) = warnings_of(planned(manifest, its_runtime))
    assert key in warning


def test_an_annotation_in_the_wrong_place_is_told_where_to_go():
    manifest, its_runtime = with_everything()
    put("predictor", manifest, its_runtime, "annotations", {"serving.kserve.io/stop": "true"})
    (warning,) = warnings_of(planned(manifest, its_runtime))
    assert "move it to the InferenceService's metadata.annotations" in warning


def test_what_only_describes_is_not_warned_of():
    manifest, its_runtime = with_everything()
    manifest["metadata"]["annotations"] = {
        "opendatahub.io/model-type": "predictive",
        "modelregistry.opendatahub.io/name": "registry",
        "serving.kserve.io/enable-metric-aggregation": "false",
        "example.com/serving.kserve.io": "theirs",
        AUTH: "false",
    }
    its_runtime["metadata"]["annotations"] = {
        "opendatahub.io/template-name": "mine",
        "opendatahub.io/accelerator-name": "",
        "slipway.dev/supplied-as": "another",
    }
    assert warnings_of(planned(manifest, its_runtime)) == []


@pytest.mark.parametrize("built_in", cluster_runtimes({}), ids=lambda each: each["metadata"]["name"])
def test_no_built_in_runtime_is_warned_of(built_in):
    wanted = model(built_in["spec"]["supportedModelFormats"][0]["name"], runtime=built_in["metadata"]["name"])
    assert [each for each in warnings_of(planned(service(wanted))) if "has no effect" in each] == []


SCRAPING = {
    "the runtime's port and path": (
        {"prometheus.kserve.io/port": "9", "prometheus.kserve.io/path": "/m"},
        {},
        "9/m",
    ),
    "else the server's": ({}, {}, "8080/metrics"),
    "the service's over the runtime's": (
        {"prometheus.io/port": "9"},
        {"prometheus.kserve.io/port": "7"},
        "7/metrics",
    ),
}


@pytest.mark.parametrize(("theirs", "mine", "expected"), SCRAPING.values(), ids=SCRAPING)
def test_a_pod_that_asks_to_be_scraped_says_so_in_prometheuss_words(theirs, mine, expected):
    world = planned(service(model(), annotations=mine), runtime(annotations=theirs | {SCRAPE: "true"}))
    made = deployment_of(world)["spec"]["template"]["metadata"]["annotations"]
    assert "prometheus.io/scrape" not in world.children[SERVICE]["model-predictor"]["metadata"]["annotations"]
    assert made["prometheus.io/scrape"] == "true"
    assert made["prometheus.io/port"] + made["prometheus.io/path"] == expected


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("serving.kserve.io/stop", "yes", "'yes' has no effect"),
        ("serving.kserve.io/disable-auto-update", "1", "'1' has no effect"),
        ("serving.kserve.io/storageSecretName", "keys", "names no storage"),
        ("opendatahub.io/connection-path", "models/a", "names no storage"),
        ("opendatahub.io/hardware-profile-namespace", "team", "without opendatahub.io/hardware-profile-name"),
    ],
)
def test_a_known_annotation_that_can_do_nothing_here_gets_a_warning(key, value, words):
    world = planned(service(containers=[{"image": "mine:1"}], annotations={key: value}))
    (warning,) = warnings_of(world)
    assert words in warning
