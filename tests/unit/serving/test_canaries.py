"""Both of KServe's spellings of a canary."""

import msgspec
import pytest

from slipway.kube.objects import AUTOSCALER, SERVICE, Workload
from slipway.registry.summaries import summarize
from tests.builders import model, service, waiting
from tests.unit.serving.cluster import GATEWAY, READY, Cluster
from tests.unit.serving.planning import MAIN, crashed
from tests.unit.serving.test_updates import upgrade

FIRST = "model-predictor"
SECOND = "model-predictor-alt"


def ask(cluster, version, percent, **options):
    cluster.predictor["model"]["storageUri"] = f"s3://a/{version}"
    cluster.predictor["canaryTrafficPercent"] = percent
    # As if the operator were killed after it had written status.
    cluster.step(converge=False)
    return cluster.run(**options)


def stable(**fields):
    return Cluster(service(model(storageUri="s3://a/1"), **fields)).run()


def running_versions(cluster):
    return {
        name: [pod["template"]["spec"]["initContainers"][0]["args"][0][-1] for pod in cluster.pods_of(name)]
        for name in cluster.deployments.keys() - {GATEWAY}
    }


def traffic(cluster):
    entries = cluster.status["components"]["predictor"]["traffic"]
    return {entry["revisionName"][-1]: entry["percent"] for entry in entries}


@pytest.mark.parametrize("fields", [{}, {"minReplicas": 0}])
def test_a_canary_goes_up_and_back_and_loads_one_model(fields):
    cluster = stable(**fields)
    for percent in (0, 10, 50, 100, 50, 0):
        ask(cluster, 2, percent)
        expected = {FIRST: 100 - percent, SECOND: percent} if percent < 100 else {SECOND: 100}
        assert (cluster.weights, cluster.is_fronted()) == (expected, True)
        assert traffic(cluster)["2"] == percent
        assert (cluster.condition("Ready")[0], cluster.condition("LatestDeploymentReady")) == (
            "True",
            ("True", ""),
        )
    assert len(cluster.models_started()) == 2


def test_status_names_the_revisions_as_kserve_does():
    cluster = ask(stable(), 2, 10)
    status = cluster.status["components"]["predictor"]
    assert (status["latestReadyRevision"], status["latestRolledoutRevision"]) == (
        f"{FIRST}-00002",
        f"{FIRST}-00001",
    )
    assert status["traffic"] == [
        {"revisionName": f"{FIRST}-00002", "latestRevision": True, "percent": 10},
        {"revisionName": f"{FIRST}-00001", "latestRevision": False, "percent": 90, "tag": "prev"},
    ]
    status = ask(cluster, 2, 100).status["components"]["predictor"]
    assert (status["latestRolledoutRevision"], status["previousRolledoutRevision"]) == (
        f"{FIRST}-00002",
        f"{FIRST}-00001",
    )


@pytest.mark.parametrize("percent", [10, 100])
def test_a_canary_that_was_never_ready_gets_nothing(percent):
    cluster = ask(stable(), 2, percent, stuck=[SECOND])
    assert (cluster.weights, traffic(cluster)) == ({FIRST: 100, SECOND: 0}, {"1": 100, "2": 0})
    assert (cluster.condition("Ready")[0], cluster.condition("LatestDeploymentReady")[0]) == (
        "True",
        "Unknown",
    )


def test_a_canary_that_loses_its_pods_shows_no_share():
    cluster = ask(stable(), 2, 10)
    cluster.pods_of(SECOND)[0]["status"] = waiting("ImagePullBackOff", "no such image", MAIN)
    cluster.run(stuck=[SECOND])
    assert (traffic(cluster), cluster.condition("Ready")[0]) == ({"1": 100, "2": 0}, "True")
    assert "no such image" in cluster.message


def test_a_further_edit_replaces_the_canary_and_not_the_stable_revision():
    cluster = ask(ask(stable(), 2, 10), 3, 10)
    assert (running_versions(cluster), traffic(cluster)) == (
        {FIRST: ["1"], SECOND: ["3"]},
        {"1": 90, "3": 10},
    )


def test_the_earlier_revision_stops_after_a_promotion_and_starts_for_a_rollback():
    cluster = ask(stable(), 2, 100)
    cluster.now = cluster.plan().wake_at
    cluster.run()
    assert (running_versions(cluster), list(cluster.children[AUTOSCALER])) == (
        {FIRST: [], SECOND: ["2"]},
        [SECOND],
    )
    assert cluster.wait(3600).plan().status == cluster.status

    ask(cluster, 2, 0, stuck=[FIRST])
    assert (cluster.weights, cluster.condition("Ready")[0]) == ({FIRST: 0, SECOND: 100}, "True")
    assert cluster.run().weights == {FIRST: 100, SECOND: 0}
    assert running_versions(cluster)[FIRST] == ["1"]


def test_the_next_canary_takes_the_slot_that_is_free():
    cluster = ask(ask(stable(), 2, 100).wait(60).run(), 3, 20)
    assert (running_versions(cluster), cluster.weights) == (
        {FIRST: ["3"], SECOND: ["2"]},
        {FIRST: 20, SECOND: 80},
    )


@pytest.mark.parametrize("percent", [10, None])
def test_restoring_the_earlier_spec_ends_the_canary_and_reloads_nothing(percent):
    cluster = ask(ask(stable(), 2, 10), 1, percent)
    assert cluster.weights == {FIRST: 100}
    cluster.wait(60).run().wait(60).run()
    assert (running_versions(cluster)[FIRST], cluster.pods_of(SECOND), len(cluster.models_started())) == (
        ["1"],
        [],
        2,
    )


def test_without_the_field_the_service_returns_to_one_deployment():
    cluster = ask(ask(stable(), 2, 10), 2, None, stuck=[FIRST])
    assert cluster.weights == {FIRST: 0, SECOND: 100}
    cluster.run().wait(30).run().wait(30).run()
    assert (running_versions(cluster), list(cluster.children[SERVICE])) == ({FIRST: ["2"]}, [FIRST])
    assert cluster.status["slipway"].keys().isdisjoint({"rollouts", "gateway"})


def test_an_upgrade_of_slipway_is_no_revision():
    cluster = ask(stable(), 2, 10)
    upgrade(cluster).run()
    assert (len(cluster.models_started()), traffic(cluster)) == (2, {"1": 90, "2": 10})
    assert cluster.pods_of(GATEWAY)[0]["template"]["spec"]["containers"][0]["image"] == "slipway:next"


def test_a_first_revision_gets_everything_and_is_mended_in_place():
    cluster = Cluster(service(model(storageUri="s3://a/1"), canaryTrafficPercent=10)).run(stuck=[FIRST])
    ask(cluster, 2, 10)
    assert (running_versions(cluster), traffic(cluster)) == ({FIRST: ["2"]}, {"2": 100})


def test_if_the_stable_deployment_is_deleted_the_canary_gets_all_and_that_is_said():
    cluster = ask(stable(), 2, 10)
    del cluster.deployments[FIRST]
    cluster.run()
    assert (traffic(cluster), "RevisionLost" in [event.reason for event in cluster.events]) == (
        {"2": 100},
        True,
    )
    assert cluster.wait(60).run().selected() == cluster.pods_of(SECOND)


def entry(name="v2", percent=25, **fields):
    return {
        "trafficPercent": percent,
        "predictor": {"name": name, "model": {"storageUri": "s3://a/2"}, **fields},
    }


def test_a_named_canary_takes_its_share_and_replicas_once_it_is_ready():
    cluster = stable(minReplicas=4)
    cluster.manifest["spec"]["canary"] = [entry()]
    cluster.run(stuck=["model-v2-predictor"])
    assert cluster.weights == {FIRST: 100, "model-v2-predictor": 0}
    assert cluster.children[AUTOSCALER][FIRST]["spec"]["minReplicas"] == 4

    cluster.run()
    assert (cluster.weights, running_versions(cluster)["model-v2-predictor"]) == (
        {FIRST: 75, "model-v2-predictor": 25},
        ["2"],
    )
    assert cluster.children[AUTOSCALER][FIRST]["spec"]["minReplicas"] == 3
    (status,) = cluster.status["canaryStatuses"]
    assert (status["name"], status["ready"], status["trafficPercent"]) == ("v2", True, 25)


def test_a_named_canary_that_crashes_is_blamed_while_the_stable_model_still_starts():
    stuck = [FIRST, "model-v2-predictor"]
    cluster = Cluster(service(model(storageUri="s3://a/1"), spec={"canary": [entry()]})).run(stuck=stuck)
    (pod,) = cluster.pods_of("model-v2-predictor")
    pod["status"] = crashed(3)
    summary = summarize(msgspec.convert(cluster.run(stuck=stuck).manifest, Workload))
    assert (summary.failed, summary.message) == (True, f"{pod['metadata']['name']} failed with exit code 3")


def test_a_named_canary_is_promoted_with_its_pods_and_the_old_address_lasts_a_while():
    cluster = stable(spec={"canary": [entry()]})
    pods = cluster.pods_of("model-v2-predictor")
    del cluster.manifest["spec"]["canary"]
    cluster.predictor["name"] = "v2"
    cluster.predictor["model"]["storageUri"] = "s3://a/2"
    cluster.run()
    assert (cluster.selected("model-v2-predictor"), len(cluster.models_started())) == (pods, 2)
    assert (cluster.is_fronted(), cluster.weights) == (True, {"model-v2-predictor": 100})
    assert list(cluster.wait(30).run().children[SERVICE]) == ["model-v2-predictor"]


REFUSED = {
    "canary[0].predictor.name: is required": ([{}], {}),
    "canary[1].predictor.name: is the name of another": ([entry(), entry()], {}),
    "add up to more than 100": ([entry("a", 60), entry("b", 60)], {}),
    "canary[0].trafficPercent": ([entry(percent=-1)], {}),
    "canary[0].predictor.maxReplicas: cannot be set": ([entry(maxReplicas=2)], {}),
    "canary[0].predictor.minReplicas: is above": ([entry(minReplicas=2)], {}),
    "canary[0].predictor.model.runtime: there is no runtime": ([entry(model={"runtime": "none"})], {}),
    "together with the predictor's canaryTrafficPercent": ([entry()], {"canaryTrafficPercent": 5}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_list_of_canaries_is_refused_and_the_model_goes_on(words):
    entries, fields = REFUSED[words]
    cluster = stable()
    cluster.manifest["spec"]["canary"] = entries
    cluster.predictor.update(fields)
    cluster.run()
    assert words in cluster.message
    assert (cluster.condition("Ready")[0], list(cluster.deployments)) == ("True", [FIRST])


def test_a_new_revision_is_not_promoted_onto_too_few_pods():
    cluster = stable(minReplicas=3, annotations={"serving.kserve.io/autoscalerClass": "none"})
    ask(cluster, 2, 100, stuck=[SECOND])
    cluster.pods_of(SECOND)[0]["status"] = READY
    cluster.run(stuck=[SECOND])
    assert (cluster.weights[SECOND], cluster.condition("LatestDeploymentReady")[0]) == (0, "Unknown")
    assert cluster.run().weights == {SECOND: 100}
