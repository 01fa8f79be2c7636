"""A gateway, guards and canaries, as a real API server and Kubernetes's own controllers take them."""

import json

import pytest

from slipway.traffic.table import TABLE_KEY, decode_table
from tests.builders import model, running, service
from tests.harness.rights import revoked
from tests.harness.waiting import eventually

MODEL = "isvc/model"
SERVICE_NAME = "serving.kserve.io/inferenceservice"
GATEWAYS_OWN = "configmaps,serviceaccounts,roles,rolebindings,poddisruptionbudgets"


def make_ready(team, count):
    pods = team.pods(count)
    team.report(running("kserve-container"), *pods)
    return pods


def targets(team):
    table = decode_table(team.get("configmap/model-gateway")["data"][TABLE_KEY])
    return {target.deployment: target for target in table.targets}


def weights(team):
    return {name: target.weight for name, target in targets(team).items()}


def gateway_may(team, *request):
    account = f"--as=system:serviceaccount:{team.namespace}:model-gateway"
    return team.kubectl("auth", "can-i", account, *request, check=False).stdout.strip() == "yes"


def test_a_guarded_model_sleeps_for_free_and_takes_a_canary_in_a_restricted_namespace(team, operator):
    team.plane.kubectl("label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted")
    annotations = {"security.opendatahub.io/enable-auth": "true", "slipway.dev/gateway-replicas": "2"}
    team.apply(service(model(storageUri="s3://a/1"), minReplicas=0, annotations=annotations))
    make_ready(team, 3)
    team.has(MODEL, "Ready", "True")
    team.has(MODEL, "AuthEnforced", "Unknown", "NetworkPolicyOnly")
    eventually(lambda: targets(team)["model-predictor"].scaling.min_replicas == 0)
    assert gateway_may(team, "update", "deployments/model-predictor", "--subresource=scale")
    assert not gateway_may(team, "update", "deployments/model-gateway", "--subresource=scale")
    assert not gateway_may(team, "list", "configmaps")

    team.kubectl("scale", "deployment/model-predictor", "--replicas=0")
    team.says("asleep", MODEL)
    team.event("InferenceServiceReady")
    with operator.writing_nothing():
        team.kubectl("label", MODEL, "helm.sh/chart=next")

    # The earlier revision is applied as the server has it, which must make no new ReplicaSet.
    replica_sets = team.all("replicasets").keys()
    team.patch(
        MODEL, {"spec": {"predictor": {"canaryTrafficPercent": 10, "model": {"storageUri": "s3://a/2"}}}}
    )
    make_ready(team, 3)
    eventually(lambda: weights(team) == {"model-predictor": 90, "model-predictor-alt": 10})
    team.patch(MODEL, {"spec": {"predictor": {"canaryTrafficPercent": 100}}})
    eventually(lambda: weights(team) == {"model-predictor-alt": 100})
    operator.stops_writing()
    assert len(team.all("replicasets").keys() - replica_sets) == 1
    assert team.get("deployment/model-predictor")["spec"]["replicas"] == 0

    team.kubectl("annotate", MODEL, "serving.kserve.io/stop=true")
    kinds = f"{GATEWAYS_OWN},networkpolicies,services,deployments"
    eventually(lambda: not team.kubectl("get", kinds, "-l", SERVICE_NAME, "-o=name").stdout)


@pytest.mark.slow
def test_authentication_stops_an_open_pod_before_its_successor_is_ready(team, operator):
    team.apply(service(model("gguf")))
    (open_pod,) = make_ready(team, 1)
    team.has(MODEL, "Ready", "True")
    team.kubectl("annotate", MODEL, "security.opendatahub.io/enable-auth=true")
    eventually(lambda: open_pod not in team.all("pods"))
    (pod,) = make_ready(team, 1).values()
    assert (
        team.get("service/model-predictor")["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    )
    team.has(MODEL, "AuthEnforced", "True", "Loopback")
    team.has(MODEL, "LatestDeploymentReady", "True")


@pytest.mark.slow
def test_without_the_optional_role_a_running_model_goes_on_and_says_what_is_missing(team, operator):
    team.apply(service(model()))
    make_ready(team, 1)
    account = "--as=system:serviceaccount:slipway-system:slipway"
    with revoked(team.plane, "gateway"):
        eventually(lambda: team.kubectl("auth", "can-i", account, "create", "roles", check=False).returncode)
        team.patch(MODEL, {"spec": {"predictor": {"minReplicas": 0}}})
        team.has(MODEL, "GatewayReady", "False", "optionalRoles.gateway")
        team.has(MODEL, "Ready", "True")
    team.pods(2)


def test_keda_gets_a_scaled_object_where_its_kind_exists(team, foreign_kinds, operator):
    metric = {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}},
    }
    annotations = {"serving.kserve.io/autoscalerClass": "keda"}
    team.apply(service(model(), annotations=annotations, autoScaling={"metrics": [metric]}))
    team.gets_back("scaledobject/model-predictor", SERVICE_NAME)
    assert '"value": "60"' in json.dumps(team.get("scaledobject/model-predictor")["spec"]["triggers"])
    team.kubectl("annotate", MODEL, "serving.kserve.io/autoscalerClass-")
    eventually(lambda: team.all("hpa") and not team.all("scaledobjects"))
