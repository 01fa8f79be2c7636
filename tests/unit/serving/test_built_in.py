"""How a built-in runtime's container gives way to the service, the namespace and the cluster."""

import random
from decimal import Decimal

import msgspec
import pytest

from slipway.kube.limit_ranges import bounds_of, fit
from slipway.kube.objects import DEPLOYMENT, RelatedObject
from slipway.kube.quantities import parse_quantity
from slipway.planning.settings import PROCESSES
from tests.builders import model, runtime, service
from tests.unit.serving.planning import planned, server, template
from tests.unit.world import CompleteLookup

VLLM = model("vLLM", runtime="vllm-cuda-runtime")


@pytest.fixture
def plain_kubernetes(monkeypatch):
    monkeypatch.setattr(CompleteLookup, "has_resource", lambda *_: False)


def limit_range(kind="Container", **item):
    spec = {"limits": [{"type": kind, **item}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}, "spec": spec}


USERS = {
    "the image's own": ({}, {}, {"runAsUser": 2000, "runAsNonRoot": True}),
    "the pod's": ({}, {"runAsUser": 7}, {"runAsNonRoot": True}),
    "root, on the container": ({"runAsUser": 0}, {}, {"runAsUser": 0}),
    "root, on the pod": ({}, {"runAsUser": 0}, {}),
    "whichever the image has": ({"runAsNonRoot": False}, {}, {"runAsNonRoot": False}),
}


@pytest.mark.parametrize(("of_server", "of_pod", "expected"), USERS.values(), ids=USERS)
def test_a_services_choice_of_user_wins(plain_kubernetes, of_server, of_pod, expected):
    context = server(service(VLLM | {"securityContext": of_server}, securityContext=of_pod))[
        "securityContext"
    ]
    assert {key: value for key, value in context.items() if key.startswith("runAs")} == expected


def test_where_there_are_routes_no_user_is_chosen():
    pod = template(service(model("triton", storageUri="oci://a/b:1")))["spec"]
    contexts = [each["securityContext"] for each in pod["containers"] + pod["initContainers"]]
    assert [("runAsUser" in each, each["runAsNonRoot"]) for each in contexts] == [(False, True)] * 3


def test_a_local_server_keeps_its_users_home():
    deployment = planned(service(VLLM), backend=PROCESSES).children[DEPLOYMENT]["model-predictor"]
    names = {each["name"] for each in deployment["spec"]["template"]["spec"]["containers"][0]["env"]}
    assert names & {"HOME", "USER", "HF_HOME"} == {"HF_HOME"}


OVMS = model("onnx", runtime="kserve-ovms", storageUri="pvc://a")
MLSERVER = model("onnx", runtime="mlserver-runtime", storageUri="pvc://a")


@pytest.mark.parametrize(
    ("wanted", "path"),
    [
        (OVMS, "/v2/models/model/ready"),
        (OVMS | {"args": ["--model_name", "other"]}, "/v2/models/other/ready"),
        (OVMS | {"args": ["--config_path=/mnt/models/all.json"]}, "/v2/health/ready"),
        (MLSERVER, "/v2/models/model/ready"),
        (MLSERVER | {"env": [{"name": "MLSERVER_MODEL_NAME", "value": "other"}]}, "/v2/models/other/ready"),
        (model("onnx", runtime="mlserver-runtime"), "/v2/health/ready"),
    ],
)
def test_a_server_that_is_healthy_with_no_model_is_asked_about_its_model(wanted, path):
    assert server(service(wanted))["readinessProbe"]["httpGet"]["path"] == path


def test_only_slipways_own_amounts_are_fitted():
    small = limit_range(max={"cpu": "500m", "memory": "1Gi"})
    manifest = service(model(resources={"limits": {"memory": "3Gi"}}))
    assert server(manifest, small)["resources"]["limits"] == {"cpu": "500m", "memory": "3Gi"}
    assert any("to cpu 500m" in each.message for each in planned(manifest, small).events)
    theirs = {"limits": {"cpu": "2"}}
    assert server(service(model()), small, runtime(container={"resources": theirs}))["resources"] == theirs


def test_a_default_limit_below_our_request_does_not_make_the_pod_invalid():
    resources = server(service(VLLM), limit_range(default={"cpu": "200m", "memory": "9Gi"}))["resources"]
    assert resources == {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}


def test_any_amounts_of_ours_end_within_any_limit_range():
    chance = random.Random(0)
    for _ in range(2000):
        least, default, most = sorted(chance.randint(1, 4000) for _ in range(3))
        request, limit = sorted(chance.randint(1, 4000) for _ in range(2))
        amounts = {"min": f"{least}m", "default": f"{default}m", "max": f"{most}m"}
        amounts["maxLimitRequestRatio"] = chance.choice(["1", "1.5", "3"])
        item = {key: {"cpu": amount} for key, amount in amounts.items() if chance.random() < 0.6}
        before = {"requests": {"cpu": f"{request}m"}} | chance.choice([{}, {"limits": {"cpu": f"{limit}m"}}])

        bounds = bounds_of([msgspec.convert(limit_range(**item), RelatedObject)], "cpu", is_main=True)
        after = fit(before, "cpu", bounds, {})

        rules = {key: parse_quantity(each["cpu"]) for key, each in item.items()}
        asked = parse_quantity(after["requests"]["cpu"])
        by_default = rules.get("default", rules.get("max", Decimal("Infinity")))
        allowed = parse_quantity(after["limits"]["cpu"]) if "limits" in after else by_default
        assert rules.get("min", 0) <= asked <= allowed <= rules.get("max", allowed), (item, before, after)
        assert allowed <= asked * rules.get("maxLimitRequestRatio", Decimal("Infinity")), (
            item,
            before,
            after,
        )
