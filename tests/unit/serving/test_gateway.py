"""When a service gets a gateway, how its Service moves there and back, and who scales it."""

import pytest

from slipway.kube.objects import (
    AUTOSCALER,
    DISRUPTION_BUDGET,
    HTTP_ROUTE,
    INGRESS,
    ROLE,
    ROUTE,
    SCALED_OBJECT,
    SERVICE,
)
from slipway.planning.observed import Refusal
from slipway.serving.gateway.children import GATEWAY_KINDS
from tests.builders import model, service, waiting
from tests.unit.serving.cluster import GATEWAY, Cluster
from tests.unit.serving.planning import MAIN, warnings_of

KNATIVE = "autoscaling.knative.dev/"
CLASS = "serving.kserve.io/autoscalerClass"
PREDICTOR = "model-predictor"


def started(**fields):
    return Cluster(service(model(), **fields), ingress_domain="models.test").run()


def asleep(**fields):
    return started(minReplicas=0, **fields).scale(PREDICTOR, 0).run()


def rule_of(cluster):
    return cluster.table.targets[0].scaling


def active_state(cluster):
    return cluster.status["modelStatus"]["states"].get("activeModelState")


# Fields, Knative's annotations, the gateway's (minimum, maximum, metric, target), and the HPA's bounds.
RULES = {
    "zero counts requests": ({"minReplicas": 0}, {}, (0, 1, "concurrency", 100), None),
    "rps": ({"scaleMetric": "rps", "maxReplicas": 3}, {}, (1, 3, "rps", 200), None),
    "a target alone counts requests": (
        {"scaleTarget": 5, "maxReplicas": 3},
        {},
        (1, 3, "concurrency", 5),
        None,
    ),
    "a hard limit is the target": (
        {"containerConcurrency": 4, "maxReplicas": 2},
        {},
        (1, 2, "concurrency", 4),
        None,
    ),
    "a hard limit caps it": (
        {"containerConcurrency": 4, "scaleTarget": 9, "maxReplicas": 2},
        {},
        (1, 2, "concurrency", 4),
        None,
    ),
    "annotations": (
        {},
        {"minScale": "0", "max-scale": "4", "target": "2.5"},
        (0, 4, "concurrency", 2.5),
        None,
    ),
    "a field beats its annotation": (
        {"minReplicas": 2, "maxReplicas": 5, "scaleTarget": 7},
        {"min-scale": "0", "max-scale": "9", "target": "1"},
        (2, 5, "concurrency", 7),
        None,
    ),
    "cpu and zero share the work": (
        {"minReplicas": 0, "maxReplicas": 3, "scaleMetric": "cpu"},
        {},
        (0, 3, "activity", 1),
        (1, 3),
    ),
}


@pytest.mark.parametrize(("fields", "knative", "expected", "bounds"), RULES.values(), ids=RULES)
def test_the_gateway_is_told_how_to_scale_and_replicas_are_never_applied(fields, knative, expected, bounds):
    cluster = started(annotations={KNATIVE + key: value for key, value in knative.items()}, **fields)
    rule = rule_of(cluster)
    assert (rule.min_replicas, rule.max_replicas, rule.metric, rule.target) == expected
    autoscalers = [each["spec"] for each in cluster.children[AUTOSCALER].values()]
    assert [(each["minReplicas"], each["maxReplicas"]) for each in autoscalers] == (
        [bounds] if bounds else []
    )
    assert (cluster.deployments[PREDICTOR]["appliedReplicas"], warnings_of(cluster)) == (None, [])
    assert cluster.condition("Ready") == ("True", "")


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"maxReplicas": 3},
        {"canaryTrafficPercent": 10},
        {"minReplicas": 0, "annotations": {CLASS: "none"}},
        {"minReplicas": 0, "annotations": {CLASS: "external"}},
    ],
)
def test_a_service_that_needs_no_gateway_has_none(fields):
    cluster = started(**fields)
    assert (list(cluster.deployments), list(cluster.children[SERVICE])) == ([PREDICTOR], [PREDICTOR])
    assert (cluster.condition("GatewayReady"), "gateway" in cluster.status["slipway"]) == (None, False)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("window", "2s", "from 6s to 3600s"),
        ("target", "nan", "write a number"),
        ("max-scale", "1e9", "write a whole number"),
        ("class", "hpa.autoscaling.knative.dev", "without Knative"),
        ("windw", "6s", "did you mean 'autoscaling.knative.dev/window'?"),
        ("min_scale", "2", "did you mean 'autoscaling.knative.dev/min-scale'?"),
        ("scale-to-zero-grace-period", "30s", "without Knative"),
        ("target-burst-capacity", "0", "without Knative"),
        ("metric", "queue", "write concurrency"),
    ],
)
def test_an_annotation_that_is_not_followed_is_warned_of(key, value, words):
    cluster = started(minReplicas=0, annotations={KNATIVE + key: value})
    (warning,) = warnings_of(cluster)
    assert (words in warning, rule_of(cluster)) == (True, rule_of(started(minReplicas=0)))


def test_a_target_of_zero_is_warned_of():
    cluster = started(scaleMetric="concurrency", scaleTarget=0, maxReplicas=2)
    assert "scaleTarget: is 0, so the default is used" in str(warnings_of(cluster))


def test_bounds_that_cross_are_blamed_on_the_annotations_that_set_them():
    cluster = started(annotations={KNATIVE + "min-scale": "3", KNATIVE + "max-scale": "2"})
    assert "is 3 by the annotation min-scale, which is above the annotation max-scale" in cluster.message


def test_the_gateway_may_resize_its_own_deployments_and_no_other():
    def names(cluster):
        rules = cluster.children[ROLE][GATEWAY]["rules"]
        return [rule["resourceNames"] for rule in rules if "deployments/scale" in rule["resources"]]

    assert names(started(minReplicas=0)) == [[PREDICTOR, "model-predictor-alt"]]
    assert names(started(containerConcurrency=1)) == []


def test_no_selector_of_the_model_takes_the_gateways_pods():
    cluster = started(minReplicas=0, labels={"team": "a"}, annotations={"prometheus.io/port": "1"})
    (pod,) = cluster.pods_of(GATEWAY)
    assert pod["metadata"]["labels"].keys().isdisjoint({"app", "team"})
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == "9090"
    assert cluster.selected("model-predictor-pods") == cluster.pods_of(PREDICTOR)
    assert cluster.status["modelStatus"]["copies"]["totalCopies"] == 1


@pytest.mark.parametrize(
    ("fields", "replicas"),
    [({}, 1), ({"minReplicas": 2}, 2), ({"annotations": {"slipway.dev/gateway-replicas": "3"}}, 3)],
)
def test_several_gateways_have_a_disruption_budget(fields, replicas):
    cluster = started(scaleMetric="rps", maxReplicas=4, **fields)
    assert (len(cluster.pods_of(GATEWAY)), bool(cluster.children[DISRUPTION_BUDGET])) == (
        replicas,
        replicas > 1,
    )


def test_a_service_moves_to_the_gateway_once_it_answers_and_reloads_nothing():
    cluster = started()
    cluster.predictor["minReplicas"] = 0
    cluster.run(stuck=[GATEWAY])
    assert (cluster.is_fronted(), rule_of(cluster)) == (False, None)
    assert (cluster.condition("Ready")[0], cluster.condition("LatestDeploymentReady")[0]) == (
        "True",
        "Unknown",
    )

    cluster.run()
    # Connections that were open go on to the pod, and are not counted.
    assert (cluster.is_fronted(), rule_of(cluster).min_replicas) == (True, 1)
    cluster.now = cluster.plan().wake_at
    assert rule_of(cluster.run()).min_replicas == 0
    assert (len(cluster.models_started()), cluster.condition("LatestDeploymentReady")) == (1, ("True", ""))


def test_a_sleeping_model_is_woken_before_its_service_leaves_the_gateway():
    cluster = asleep()
    cluster.predictor["minReplicas"] = 1
    # As if the operator were killed after it had written status.
    cluster.step(converge=False)
    cluster.run(stuck=[PREDICTOR])
    assert (cluster.is_fronted(), len(cluster.pods_of(PREDICTOR))) == (True, 1)

    cluster.run()
    assert (cluster.is_fronted(), GATEWAY in cluster.deployments) == (False, True)
    cluster.now = cluster.plan().wake_at
    cluster.run()
    assert {name for kind in GATEWAY_KINDS for name in cluster.children[kind]} == {PREDICTOR}
    assert cluster.condition("GatewayReady") is None


def test_a_renamed_predictor_answers_through_the_gateway_until_its_successor_does():
    cluster = started(minReplicas=0)
    cluster.predictor.update(name="next", minReplicas=1)
    cluster.run(stuck=["model-next-predictor"]).wait(600).run(stuck=["model-next-predictor"])
    assert (cluster.weights, cluster.is_fronted()) == ({PREDICTOR: 100}, True)
    assert len(cluster.selected("model-predictor-pods")) == 1
    assert list(cluster.run().wait(30).run().children[SERVICE]) == ["model-next-predictor"]


def test_a_gateway_fits_a_namespace_that_demands_limits():
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {"limits.cpu": "9"}},
    }
    (pod,) = Cluster(service(model(), minReplicas=0), quota).run().pods_of(GATEWAY)
    assert pod["template"]["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1"}


def test_a_gateway_that_fails_is_not_bypassed_and_its_cause_is_given():
    cluster = started(minReplicas=0)
    cluster.pods_of(GATEWAY)[0]["status"] = waiting("ImagePullBackOff", "no such image", "gateway")
    cluster.run(stuck=[GATEWAY])
    assert (cluster.is_fronted(), cluster.condition("Ready")[0]) == (True, "False")
    assert "no such image" in cluster.message


def test_without_its_role_the_operator_says_what_is_missing():
    cluster = Cluster(service(model(), minReplicas=0))
    cluster.refusal = Refusal("cannot create role model-gateway: forbidden", "Forbidden", ROLE)
    cluster.step(converge=False)
    assert cluster.condition("GatewayReady") == ("False", "RightsMissing")
    assert "optionalRoles.gateway" in cluster.message


def test_a_model_sleeps_only_after_each_revision_has_been_ready():
    cluster = Cluster(service(model(), minReplicas=0)).run(stuck=[PREDICTOR])
    assert (rule_of(cluster).min_replicas, cluster.condition("Ready")[0]) == (1, "False")
    assert rule_of(cluster.run()).min_replicas == 0

    cluster.scale(PREDICTOR, 0).run()
    cluster.predictor["model"]["args"] = ["--new"]
    assert rule_of(cluster.run(stuck=[PREDICTOR])).min_replicas == 1
    assert rule_of(cluster.run()).min_replicas == 0


def test_a_model_is_ready_asleep_and_waking_but_not_when_it_cannot_wake():
    cluster = asleep()
    assert (cluster.condition("Ready")[0], active_state(cluster), bool(cluster.summary.url)) == (
        "True",
        "Standby",
        True,
    )
    plan = cluster.wait(3600).plan()
    assert (plan.status, plan.wake_at) == (cluster.status, None)

    cluster.scale(PREDICTOR, 1).run(stuck=[PREDICTOR])
    assert (cluster.condition("Ready")[0], active_state(cluster), bool(cluster.summary.url)) == (
        "True",
        "Loading",
        True,
    )
    assert (cluster.message.startswith("waking: "), cluster.table.targets[0].cause) == (True, "")

    cluster.pods_of(PREDICTOR)[0]["status"] = waiting("ImagePullBackOff", "no such image", MAIN)
    cluster.run(stuck=[PREDICTOR])
    assert (cluster.condition("Ready")[0], "no such image" in cluster.message) == ("False", True)
    assert "`slipway why`" in cluster.table.targets[0].cause


def test_a_broken_edit_leaves_a_sleeping_model_ready_and_able_to_wake():
    cluster = asleep()
    table = cluster.table
    cluster.predictor["model"]["runtime"] = "none"
    cluster.run()
    assert (cluster.condition("Ready")[0], cluster.table) == ("True", table)
    del cluster.predictor["model"]["runtime"]
    assert (active_state(cluster.run()), cluster.pods_of(PREDICTOR)) == ("Standby", [])


def test_a_frozen_model_still_goes_to_sleep():
    cluster = started(minReplicas=0, annotations={"serving.kserve.io/disable-auto-update": "true"})
    assert rule_of(cluster).min_replicas == 0


def test_pods_that_the_gateway_scales_are_seen_at_once_and_end_gently():
    pod = started(minReplicas=0, timeout=40).deployments[PREDICTOR]["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    assert (pod["terminationGracePeriodSeconds"], server["lifecycle"]) == (
        45,
        {"preStop": {"sleep": {"seconds": 5}}},
    )
    assert (server["startupProbe"]["periodSeconds"], server["startupProbe"]["failureThreshold"]) == (1, 3600)


def test_each_port_of_a_service_has_a_listener():
    ports = [{"containerPort": 7000}, {"name": "grpc", "containerPort": 7100}]
    annotations = {"slipway.dev/balance": "prefix", "slipway.dev/hold-timeout": "2m"}
    cluster = Cluster(service(containers=[{"image": "a:1", "ports": ports}], annotations=annotations)).run()
    outside = {
        port["port"]: port["targetPort"] for port in cluster.children[SERVICE][PREDICTOR]["spec"]["ports"]
    }
    inside = {
        port["name"]: port["targetPort"]
        for port in cluster.children[SERVICE]["model-predictor-pods"]["spec"]["ports"]
    }
    listeners = {each.port: (each.protocol, inside[each.port_name]) for each in cluster.table.listeners}
    assert {port: listeners[target] for port, target in outside.items()} == {
        80: ("HTTP", 7000),
        7100: ("TCP", 7100),
    }
    assert (cluster.table.upstreams[0].balance, cluster.table.upstreams[0].hold_seconds) == ("prefix", 120)


def test_the_longest_name_gives_children_valid_names_of_their_own():
    cluster = Cluster(service(model(), name="m" * 53, minReplicas=0, canaryTrafficPercent=10)).run()
    cluster.predictor["model"]["args"] = ["--new"]
    cluster.run()
    assert [len(name) <= 63 for name in cluster.children[SERVICE]] == [True] * 4
    selectors = [str(each["spec"]["selector"]) for each in cluster.deployments.values()]
    assert len(set(selectors)) == 3


def test_routes_wait_as_long_as_the_gateway_holds():
    manifest = service(model(), minReplicas=0, timeout=20, annotations={"slipway.dev/hold-timeout": "100s"})
    ingress = Cluster(manifest, ingress_domain="a.test").run().children[INGRESS]["model"]
    assert ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-read-timeout"] == "120"
    http_route = Cluster(manifest, gateway="a/b").run().children[HTTP_ROUTE]["model"]
    assert http_route["spec"]["rules"][0]["timeouts"] == {"request": "0s"}
    manifest["metadata"]["labels"] = {"networking.kserve.io/visibility": "exposed"}
    route = Cluster(manifest, missing=()).run().children[ROUTE]["model"]
    assert route["metadata"]["annotations"]["haproxy.router.openshift.io/timeout"] == "120s"


QUEUE = {
    "type": "External",
    "external": {
        "metric": {"backend": "prometheus", "serverAddress": "http://prometheus", "query": "waiting"},
        "target": {"type": "Value", "value": 2.5},
        "authenticationRef": {"authModes": "bearer", "authenticationRef": {"name": "token"}},
    },
}
MEMORY = {
    "type": "Resource",
    "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Gi"}},
}


def with_keda(*metrics, **fields):
    return service(model(), annotations={CLASS: "keda"}, autoScaling={"metrics": list(metrics)}, **fields)


def test_keda_gets_a_scaled_object_and_is_the_only_one_to_scale():
    cluster = Cluster(with_keda(QUEUE, MEMORY, minReplicas=0, maxReplicas=4)).run()
    metadata = {
        "serverAddress": "http://prometheus",
        "query": "waiting",
        "threshold": "2.5",
        "authModes": "bearer",
    }
    assert cluster.children[SCALED_OBJECT][PREDICTOR]["spec"] == {
        "scaleTargetRef": {"name": PREDICTOR},
        "minReplicaCount": 0,
        "maxReplicaCount": 4,
        "triggers": [
            {"type": "prometheus", "metadata": metadata, "authenticationRef": {"name": "token"}},
            {"type": "memory", "metricType": "AverageValue", "metadata": {"value": "1Gi"}},
        ],
    }
    assert (cluster.children[AUTOSCALER], list(cluster.deployments), warnings_of(cluster)) == (
        {},
        [PREDICTOR],
        [],
    )


@pytest.mark.parametrize(
    ("manifest", "missing", "words"),
    [
        (with_keda(QUEUE), (SCALED_OBJECT,), "needs KEDA"),
        (with_keda(QUEUE, scaleMetric="cpu"), (), "scaleMetric: cannot be used"),
        (with_keda({"type": "External", "external": 3}), (), "metrics[0]: cannot be read"),
        (with_keda({"type": "External"}), (), "backend"),
    ],
)
def test_what_keda_cannot_do_is_refused(manifest, missing, words):
    cluster = Cluster(manifest, missing=missing).run()
    assert (cluster.condition("Ready")[0], words in cluster.message) == ("False", True)
