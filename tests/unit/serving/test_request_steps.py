"""`logger`, `batcher` and `explainer`, from the manifest to the gateway's table."""

import pytest

from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, INGRESS, SERVICE
from slipway.traffic.batches import BatchRule
from slipway.traffic.log_events import LogRule
from slipway.traffic.routes import route
from slipway.traffic.table import TABLE_KEY, decode_table
from tests.builders import model, service
from tests.unit.serving.planning import deployment_of, planned, states, template, warnings_of

OWN = {"containers": [{"image": "own:1"}]}
SINK = {"url": "http://sink"}


def table_of(world):
    return decode_table(world.children[CONFIG_MAP]["model-gateway"]["data"][TABLE_KEY])


def fronted(world):
    services = world.children[SERVICE].items()
    return {name for name, each in services if each["spec"]["selector"].get("component") == "gateway"}


def test_a_logger_and_a_batcher_reach_the_table_and_their_settings_leave_the_pods_alone():
    logger = {
        "url": " http://sink ",
        "mode": "request",
        "metadataHeaders": ["X-A"],
        "metadataAnnotations": ["a"],
    }
    annotations = {"a": "1", "b": "2"}
    plain = planned(service(model(), annotations=annotations, batcher={}))
    world = planned(service(model(), annotations=annotations, logger=logger, batcher={"maxLatency": 20}))

    (upstream,) = table_of(world).upstreams
    assert upstream.logger == LogRule(
        "http://sink", "model", "team", "predictor", True, False, ("X-A",), {"a": "1"}
    )
    assert upstream.batcher == BatchRule(32, 20)
    assert "model-predictor" in fronted(world)
    assert deployment_of(world)["spec"] == deployment_of(plain)["spec"]
    assert warnings_of(world) == []


@pytest.mark.parametrize("entry", ["predictor", "transformer"])
def test_explain_goes_from_the_entry_to_the_explainer(entry):
    spec = {"explainer": OWN} | ({"transformer": OWN} if entry == "transformer" else {})
    world = planned(service(model(), spec=spec), ingress_domain="models.test")

    assert world.status["address"]["url"] == f"http://model-{entry}.team.svc.cluster.local"
    assert fronted(world) == {"model-gateway", f"model-{entry}"}
    (listener,) = (each for each in table_of(world).listeners if each.upstream == entry)
    assert route(listener, "/v1/models/model:explain")[0] == "explainer"
    assert route(listener, "/v1/models/model:predict")[0] == entry
    assert states(world)["ExplainerReady"] == "Unknown"
    (container,) = world.children[DEPLOYMENT]["model-explainer"]["spec"]["template"]["spec"]["containers"]
    assert (
        " ".join(container["args"])
        == "--model_name model --predictor_host model-predictor.team --http_port 8080"
    )

    for deployment in world.children[DEPLOYMENT].values():
        deployment["status"] = {"availableReplicas": 1}
    world.settle()
    rules = world.children[INGRESS]["model"]["spec"]["rules"]
    backends = {rule["host"]: rule["http"]["paths"][0]["backend"]["service"]["name"] for rule in rules}
    assert backends["model-team.models.test"] == f"model-{entry}"
    assert backends["model-explainer-team.models.test"] == "model-explainer"


def test_art_runs_kserves_server_with_a_flag_for_each_key():
    art = {
        "type": "SquareAttack",
        "config": {"nb_classes": "10", "max_iter": "5"},
        "runtimeVersion": "v9",
        "storageUri": "s3://a/b",
        "args": ["--own"],
    }
    pod = template(service(model(), spec={"explainer": {"art": art}}), role="explainer")["spec"]
    (container,) = pod["containers"]
    assert container["image"] == "kserve/art-explainer:v9"
    assert container["resources"]["limits"] == {"cpu": "1", "memory": "2Gi"}
    assert " ".join(container["args"]).startswith(
        "--storage_uri /mnt/models --adversary_type SquareAttack --max_iter 5 --nb_classes 10 --own --model"
    )
    assert "s3://a/b" in pod["initContainers"][0]["args"]


WARNED = {
    "spec.predictor.logger.url": {"logger": {}},
    "spec.predictor.logger.batchSize": {"logger": SINK | {"batchSize": 5}},
    "spec.predictor.logger.metadataHeaders[0]": {"logger": SINK | {"metadataHeaders": ["Authorization"]}},
    "spec.predictor.logger.metadataAnnotations[0]": {"logger": SINK | {"metadataAnnotations": ["absent"]}},
    "spec.predictor.batcher.timeout": {"batcher": {"timeout": 60}},
    "spec.canary[0].predictor.logger": {
        "spec": {"canary": [{"predictor": {"name": "b", "logger": SINK, **OWN}, "trafficPercent": 1}]}
    },
}


@pytest.mark.parametrize(("path", "fields"), WARNED.items(), ids=WARNED)
def test_what_has_no_effect_is_named(path, fields):
    assert [text.partition(": ")[0] for text in warnings_of(planned(service(model(), **fields)))] == [path]


def test_a_logger_for_a_bucket_gets_a_warning_and_no_gateway():
    world = planned(service(model(), logger={"url": "s3://logs", "storage": {"path": "a"}}))
    assert list(world.children[DEPLOYMENT]) == ["model-predictor"]
    assert "nothing is logged" in warnings_of(world)[0]


REFUSED = {
    "spec.predictor.logger.url: does not begin": {"logger": {"url": "sink:80"}},
    "spec.predictor.logger.url: has a user": {"logger": {"url": "http://me:hunter2@sink"}},
    "spec.predictor.logger.mode": {"logger": {"mode": "both"}},
    "spec.explainer.containers: is required": {"spec": {"explainer": {}}},
    "spec.explainer.alibi": {"spec": {"explainer": {"alibi": {"type": "AnchorText"}}}},
    "spec.explainer.art.type": {"spec": {"explainer": {"art": {}}}},
}


@pytest.mark.parametrize(("said", "fields"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_work_is_refused_by_field(said, fields):
    world = planned(service(model(), **fields))
    assert world.message.startswith(said)
    assert "hunter2" not in str(world.status)
    assert not world.children[DEPLOYMENT]
