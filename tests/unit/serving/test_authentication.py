"""What a service gets when it asks for authentication."""

import pytest

from slipway.kube.objects import INGRESS, NETWORK_POLICY, ROUTE, SERVICE
from slipway.planning.observed import Refusal
from slipway.planning.settings import PROCESSES
from slipway.serving.catalog import cluster_runtimes
from slipway.traffic.guard import decode_guard_rules
from tests.builders import model, service
from tests.unit.serving.cluster import AUTH, Cluster
from tests.unit.serving.planning import warnings_of
from tests.unit.serving.test_updates import upgrade

PREDICTOR = "model-predictor"
LISTEN_ON = "slipway.dev/listen-on"
TRANSFORMER = {"transformer": {"containers": [{"image": "front:1"}]}}


def own_server(annotations=None, pod=None, **container):
    annotations = {AUTH: "true", **(annotations or {})}
    return service(containers=[{"image": "mine:1", **container}], annotations=annotations, **(pod or {}))


def pod_of(cluster, name=PREDICTOR):
    return cluster.deployments[name]["spec"]["template"]["spec"]


def rules_of(cluster, name=PREDICTOR):
    guard = pod_of(cluster, name)["initContainers"][-1]
    assert guard["restartPolicy"] == "Always"
    return decode_guard_rules(guard["env"][0]["value"])


@pytest.mark.parametrize("runtime", cluster_runtimes({}), ids=lambda each: each["metadata"]["name"])
def test_each_built_in_runtime_is_on_loopback_or_behind_a_policy(runtime):
    name = runtime["metadata"]["name"]
    wanted = model(runtime["spec"]["supportedModelFormats"][0]["name"], runtime=name)
    cluster = Cluster(service(wanted, annotations={AUTH: "true"})).run()
    if name == "tgis-grpc-runtime":
        assert (cluster.deployments, "gRPC" in cluster.message) == ({}, True)
    elif LISTEN_ON in runtime["metadata"]["annotations"]:
        server = pod_of(cluster)["containers"][0]
        assert ("127.0.0.1" in str(server), "0.0.0.0" in str([server.get("args"), server["env"]])) == (
            True,
            False,
        )
        assert (cluster.condition("AuthEnforced"), cluster.children[NETWORK_POLICY]) == (
            ("True", "Loopback"),
            {},
        )
        assert rules_of(cluster).port in rules_of(cluster).loopback_ports
    else:
        assert cluster.condition("AuthEnforced") == ("Unknown", "NetworkPolicyOnly")
        (rule,) = cluster.children[NETWORK_POLICY]["model-guard"]["spec"]["ingress"]
        assert [port["port"] for port in rule["ports"]] == [8443, 8643]
        assert "only a NetworkPolicy" in str(warnings_of(cluster))


@pytest.mark.parametrize(
    ("switch", "container", "expected"),
    [
        (None, {"args": ["--host", "0.0.0.0", "-v"]}, {"args": ["--host", "127.0.0.1", "-v"]}),
        (None, {"args": ["--host=database"]}, {"args": ["--host=database"]}),
        ("none", {"args": ["--host=0.0.0.0"]}, {"args": ["--host=0.0.0.0"]}),
        ("--bind", {"command": ["a", "--bind=::"]}, {"command": ["a", "--bind=127.0.0.1"]}),
        (" --a, --b", {"args": ["x"]}, {"args": ["x", "--a=127.0.0.1", "--b=127.0.0.1"]}),
    ],
)
def test_the_server_is_moved_by_the_flags_that_are_named(switch, container, expected):
    cluster = Cluster(own_server({LISTEN_ON: switch} if switch else {}, **container)).run()
    assert expected.items() <= pod_of(cluster)["containers"][0].items()
    assert (cluster.condition("AuthEnforced")[1] == "Loopback") == (container != expected)


def test_probes_and_metrics_go_through_the_guard():
    cluster = Cluster(
        own_server(
            {LISTEN_ON: "HOST", "prometheus.io/port": "7100"},
            ports=[{"name": "web", "containerPort": 7000}, {"containerPort": 7100}],
            readinessProbe={"httpGet": {"port": "web", "path": "ok"}, "periodSeconds": 7},
            livenessProbe={"exec": {"command": ["true"]}},
        )
    ).run()
    (server,) = pod_of(cluster)["containers"]
    rules = rules_of(cluster)
    assert server["readinessProbe"] == {
        "httpGet": {"port": 8643, "path": "/slipway/probes/0"},
        "periodSeconds": 7,
    }
    assert [(probe.port, probe.path) for probe in (*rules.probes, rules.metrics)] == [
        (7000, "/ok"),
        (7100, "/metrics"),
    ]
    assert (rules.loopback_ports, "exec" in server["livenessProbe"]) == ((7000, 7100), True)
    assert [
        (each["port"], each["targetPort"]) for each in cluster.children[SERVICE][PREDICTOR]["spec"]["ports"]
    ] == [(80, 8443)]


def test_a_sidecar_with_a_port_needs_the_policy():
    manifest = own_server({LISTEN_ON: "HOST"})
    manifest["spec"]["predictor"]["containers"].append(
        {"name": "proxy", "image": "a:1", "ports": [{"containerPort": 1}]}
    )
    assert Cluster(manifest).run().condition("AuthEnforced") == ("Unknown", "NetworkPolicyOnly")


def test_it_is_not_ready_without_the_policy_that_it_needs():
    cluster = Cluster(own_server()).run()
    cluster.children[NETWORK_POLICY].clear()
    plan = cluster.step(converge=False)
    assert cluster.condition("Ready") == ("False", "RollingOut")
    kinds = [child.resource.kind for child in plan.children]
    assert kinds.index("NetworkPolicy") < kinds.index("Deployment")


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (own_server(pod={"hostNetwork": True}), "node's address"),
        (own_server(ports=[{"containerPort": 1, "hostPort": 1}]), "node's address"),
        (own_server(ports=[{"containerPort": 8443}]), "port 8443 is needed"),
        (own_server({LISTEN_ON: "--host=a b"}), "is not allowed"),
    ],
)
def test_what_cannot_be_protected_does_not_start(manifest, words):
    cluster = Cluster(manifest).run()
    assert (cluster.deployments, words in cluster.message) == ({}, True)


@pytest.mark.parametrize("annotations", [{}, {"serving.kserve.io/disable-auto-update": "true"}])
def test_open_pods_leave_at_once_and_do_not_wait_for_their_successors(annotations):
    cluster = Cluster(service(model("gguf"), annotations=dict(annotations))).run()
    (open_pod,) = cluster.pods
    cluster.annotations[AUTH] = "true"
    cluster.step()
    assert (cluster.selected(), cluster.condition("Ready")) == ([], ("False", "RollingOut"))
    assert open_pod not in cluster.run(stuck=[PREDICTOR]).pods
    assert cluster.run().condition("Ready") == ("True", "")
    assert cluster.deployments[PREDICTOR]["spec"]["strategy"]["type"] == "RollingUpdate"


def test_open_pods_go_even_if_the_server_refuses_what_would_replace_them():
    cluster = Cluster(service(model())).run()
    cluster.annotations[AUTH] = "true"
    cluster.refusal = Refusal("cannot create networkpolicy", "Forbidden", NETWORK_POLICY)
    cluster.step()
    assert (cluster.deployments, cluster.condition("Ready")[0]) == ({}, "False")


def test_a_broken_spec_keeps_no_pods_that_have_lost_their_policy():
    cluster = Cluster(own_server()).run()
    cluster.predictor["minReplicas"] = "many"
    cluster.children[NETWORK_POLICY].clear()
    assert (cluster.run().pods, cluster.condition("Ready")) == ({}, ("False", "AuthNotEnforced"))


def test_a_pod_cannot_claim_a_guard_by_a_label():
    manifest = service(model())
    manifest["spec"]["predictor"]["labels"] = {"slipway.dev/guarded": "http"}
    cluster = Cluster(manifest).run()
    cluster.annotations[AUTH] = "true"
    cluster.step()
    assert (cluster.selected(), cluster.condition("Ready")[0]) == ([], "False")


def test_guarded_pods_outlast_a_broken_edit_and_an_upgrade():
    cluster = upgrade(Cluster(own_server({LISTEN_ON: "HOST"})).run()).run()
    cluster.predictor["minReplicas"] = "many"
    cluster.run()
    assert (len(cluster.started), cluster.condition("Ready")[0]) == (1, "True")
    assert cluster.condition("AuthEnforced") == ("True", "Loopback")


def test_the_earlier_revision_of_a_canary_gets_a_guard_and_keeps_its_model():
    cluster = Cluster(service(model("gguf", storageUri="s3://a/1"))).run()
    cluster.predictor.update(canaryTrafficPercent=10, model=model("gguf", storageUri="s3://a/2"))
    cluster.run().annotations[AUTH] = "true"
    cluster.run()
    assert (pod_of(cluster)["initContainers"][0]["args"][0], rules_of(cluster).loopback_ports) == (
        "s3://a/1",
        (8080,),
    )
    assert (cluster.condition("AuthEnforced"), cluster.weights[PREDICTOR]) == (("True", "Loopback"), 90)
    assert cluster.table.access.name == "model"


def test_only_a_transformer_is_given_the_token():
    cluster = Cluster(service(model(), annotations={AUTH: "true"}, spec=TRANSFORMER)).run()
    assert (rules_of(cluster).keep_token, rules_of(cluster, "model-transformer").keep_token) == (False, True)


def test_openshift_gets_open_data_hubs_port_certificate_and_route():
    labels = {"networking.kserve.io/visibility": "exposed"}
    cluster = Cluster(
        service(model(), annotations={AUTH: "true"}, labels=labels, minReplicas=0), missing=()
    ).run()
    front = cluster.children[SERVICE][PREDICTOR]
    annotation = front["metadata"]["annotations"]["service.beta.openshift.io/serving-cert-secret-name"]
    assert (annotation, front["spec"]["ports"][0]["name"]) == ("model-predictor-serving-cert", "https")
    assert cluster.status["address"]["url"] == "https://model-predictor.team.svc.cluster.local:8443"
    assert cluster.children[ROUTE]["model"]["spec"]["tls"]["termination"] == "reencrypt"
    table = cluster.table
    assert (table.listeners[0].tls, table.upstreams[0].tls_server_name) == (True, "model-predictor.team.svc")
    assert annotation in str(pod_of(cluster, "model-gateway")["volumes"])


def test_elsewhere_tls_needs_a_secret_and_its_lack_is_warned_of():
    assert "unencrypted" in str(warnings_of(Cluster(own_server()).run()))
    manifest = service(
        model(), annotations={AUTH: "true", "slipway.dev/tls-secret": "mine"}, spec=TRANSFORMER
    )
    cluster = Cluster(manifest, ingress_domain="a.test").run()
    assert ("unencrypted" in str(warnings_of(cluster)), bool(rules_of(cluster).tls)) == (False, True)
    assert "model-predictor.team.svc:8443" in pod_of(cluster, "model-transformer")["containers"][0]["args"]
    (path,) = cluster.children[INGRESS]["model"]["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"]["port"] == {"number": 8443}


def test_the_issuer_in_a_secret_is_trusted_by_the_gateway_and_the_transformer():
    annotations = {AUTH: "true", "slipway.dev/tls-secret": "mine"}
    cluster = Cluster(service(model(), annotations=annotations, spec=TRANSFORMER, minReplicas=0)).run()
    assert cluster.table.tls.issuer == cluster.table.tls.certificate.replace("tls.crt", "ca.crt")
    volumes = {volume["name"]: volume for volume in pod_of(cluster, "model-transformer")["volumes"]}
    secret = volumes["slipway-authority"]["secret"]
    assert [(item["key"], item["path"]) for item in secret["items"]] == [
        ("tls.crt", "trusted.crt"),
        ("ca.crt", "trusted.crt"),
    ]
    assert secret["optional"]


def test_on_one_machine_the_gateway_checks_tokens():
    cluster = Cluster(own_server(command=["serve"]), backend=PROCESSES).run()
    assert (cluster.table.access.name, "initContainers" in pod_of(cluster)) == ("model", False)
    assert (cluster.condition("AuthEnforced"), cluster.status["url"]) == (
        ("True", "LocalGateway"),
        "http://model-gateway:10000",
    )


@pytest.mark.parametrize("name", ["enable_auth", "enableAuth", "enable-auht", "enable-authentication"])
def test_a_misspelt_switch_starts_no_open_model(name):
    cluster = Cluster(service(model(), annotations={f"security.opendatahub.io/{name}": "true"})).run()
    assert (cluster.deployments, f"would leave the model open; write {AUTH}" in cluster.message) == ({}, True)


@pytest.mark.parametrize("key", ["opendatahub.io/enable-route", "opendatahub.io/enable_auth"])
def test_another_switch_or_one_that_is_off_is_only_warned_of(key):
    value = "true" if key.endswith("route") else "false"
    cluster = Cluster(service(model(), annotations={key: value})).run()
    assert (cluster.condition("Ready")[0], "has no effect" in str(warnings_of(cluster))) == ("True", True)


def test_a_switch_under_another_prefix_protects_and_is_not_called_useless():
    cluster = Cluster(service(model(), annotations={"opendatahub.io/enable-auth": "true"})).run()
    assert cluster.condition("AuthEnforced") is not None
    assert "has no effect" not in str(warnings_of(cluster))
