"""An LLMInferenceService's configs, pods, routes and status."""

import json
import os
import subprocess

import pytest

from slipway.cli.main import main as slipway
from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, HTTP_ROUTE, INGRESS, SERVICE, STATEFUL_SET
from slipway.serving.child_names import child_name
from slipway.traffic.table import TABLE_KEY, decode_table
from tests.builders import condition_of, running
from tests.llm_builders import llm_config, llm_service, main, refs
from tests.unit.serving.planning import planned, states, warnings_of

NAME = "chat-kserve"
ACCEPTED = {"parents": [{"conditions": [{"type": "Accepted", "status": "True"}]}]}


def pod_of(world, resource=DEPLOYMENT, name=NAME):
    assert name in world.children[resource], world.message
    return world.children[resource][name]["spec"]["template"]["spec"]


def server_of(manifest, *others, **settings):
    return pod_of(planned(manifest, *others, **settings))["containers"][0]


def variables(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def made_ready(world):
    for name, deployment in world.children[DEPLOYMENT].items():
        template = deployment["spec"]["template"]
        owner = {"kind": "ReplicaSet", "name": f"{name}-1", "uid": name, "controller": True}
        metadata = template["metadata"] | {"name": name, "ownerReferences": [owner]}
        world.pods[name] = {"metadata": metadata, "status": running("main")}
        deployment["status"] = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
    world.settle()
    return world


def table_of(world):
    return decode_table(world.children[CONFIG_MAP]["chat-kserve-gateway"]["data"][TABLE_KEY])


@pytest.fixture
def vllm_arguments(tmp_path):
    """Runs a container's command in a real shell, and returns what a program named vllm is given."""
    (tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (tmp_path / "getent").write_text('#!/bin/sh\necho "10.0.0.7    $2"\n')
    for program in tmp_path.iterdir():
        program.chmod(0o755)

    def run(container, **more):
        # The kubelet turns $$ into $.
        command = [word.replace("$$", "$") for word in (*container["command"], *container.get("args", ()))]
        env = {name: value for name, value in variables(container).items() if value} | more
        env["PATH"] = f"{tmp_path}:{os.defpath}"
        result = subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=30)
        return result.stdout.split("\0")[:-1]

    return run


def test_it_gets_kserves_children_and_conditions():
    world = made_ready(planned(llm_service(replicas=3, labels={"team": "a"})))
    deployment = world.children[DEPLOYMENT][NAME]
    (service,) = world.children[SERVICE].values()
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert service["metadata"]["name"] == "chat-kserve-workload-svc"
    assert [(port["port"], port["targetPort"]) for port in service["spec"]["ports"]] == [(8000, 8000)]
    assert service["spec"]["selector"].items() <= labels.items()
    assert (labels["team"], labels["app.kubernetes.io/name"], deployment["spec"]["replicas"]) == (
        "a",
        "chat",
        3,
    )
    assert "serving.kserve.io/inferenceservice" not in labels
    # An InferenceService's default limit of 2Gi would kill vLLM.
    assert "resources" not in pod_of(world)["containers"][0]
    true = {
        "Ready",
        "WorkloadsReady",
        "MainWorkloadReady",
        "RouterReady",
        "PresetsCombined",
        "LatestDeploymentReady",
    }
    assert states(world) == dict.fromkeys(true, "True") | {"Stopped": "False"}
    assert world.summary.url == "http://chat-kserve-workload-svc.team.svc.cluster.local:8000"
    assert world.status["workloads"]["primary"]["readyReplicas"] == 1
    assert [event.reason for event in world.events if "Ready" in event.reason] == ["LLMInferenceServiceReady"]
    assert world.wait(3600).plan().status == world.status


def test_vllm_gets_the_users_words_as_a_shell_reads_them_and_the_models_name_as_it_is(vllm_arguments):
    odd_name = 'it\'s $(HOME) `id` "a"'
    extra = """--enforce-eager \\\n--kv-transfer-config '{"a": "b c"}'\n--seed 1\n"""
    adapters = {"adapters": [{"name": "sql/v1", "uri": "pvc://adapters/sql"}], "maxRank": 8}
    server = server_of(
        llm_service(
            model={"uri": "hf://a/b", "name": odd_name, "lora": adapters},
            parallelism={"tensor": 2},
            template=main(
                args=["--max-model-len 99"], env=[{"name": "VLLM_ADDITIONAL_ARGS", "value": extra}]
            ),
        )
    )
    modules = [
        json.dumps({"name": name, "path": "/mnt/lora/sql-v1"})
        for name in ("sql/v1", "publishers/team/models/sql/v1")
    ]
    assert vllm_arguments(server) == [
        *("serve", "/mnt/models", "--served-model-name", odd_name, f"publishers/team/models/{odd_name}"),
        *("--port", "8000", "--enable-lora", "--lora-modules", *modules, "--max-lora-rank=8"),
        *("--tensor-parallel-size=2", "--enforce-eager", "--kv-transfer-config", '{"a": "b c"}'),
        *("--seed", "1", "--max-model-len", "99"),
    ]
    assert {"/mnt/models", "/mnt/lora/sql-v1"} <= {mount["mountPath"] for mount in server["volumeMounts"]}


@pytest.mark.parametrize(
    ("parallelism", "workers", "in_both", "in_the_worker"),
    [
        (
            {"data": 12, "dataLocal": 4},
            2,
            {"--data-parallel-size=12", "--data-parallel-size-local=4", "--data-parallel-address=10.0.0.7"},
            "--data-parallel-start-rank=8",
        ),
        (
            {"pipeline": 4},
            3,
            {"--pipeline-parallel-size=4", "--nnodes=4", "--master-addr=10.0.0.7"},
            "--node-rank=2",
        ),
    ],
)
def test_each_pod_of_a_group_is_told_its_rank(vllm_arguments, parallelism, workers, in_both, in_the_worker):
    world = planned(llm_service(parallelism=parallelism, worker={}))
    worker_pod = pod_of(world, STATEFUL_SET, f"{NAME}-worker")
    leader = set(vllm_arguments(pod_of(world)["containers"][0]))
    worker = set(vllm_arguments(worker_pod["containers"][0], LWS_WORKER_INDEX="2"))
    assert world.children[STATEFUL_SET][f"{NAME}-worker"]["spec"]["replicas"] == workers
    assert in_both <= leader & worker
    assert {in_the_worker, "--headless"} <= worker - leader
    assert [each["name"] for each in worker_pod["initContainers"]] == ["storage-initializer"]


def test_configs_are_merged_in_order_by_name_and_then_expanded():
    def setting(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    sidecar = {"name": "log", "image": "log:1"}
    first = llm_config(
        "first", version="v1alpha1", replicas=4, template=main(image="a:1", env=setting(A="1", B="1"))
    )
    second = llm_config(
        "second",
        namespace="opendatahub",
        model={"uri": "", "name": "{{ .Name }}-large"},
        template=main(env=setting(B="2", C="{{ .Spec.Model.Name }} {{- ChildName .ObjectMeta.Name `-x` }}")),
    )
    manifest = llm_service(
        model={"uri": "hf://a/b"},
        baseRefs=refs("first", "second"),
        template={"containers": [sidecar, {"name": "main", "env": setting(A="3")}]},
    )
    world = planned(manifest, first, second)
    server, other = pod_of(world)["containers"]
    assert (server["name"], server["image"], other["name"]) == ("main", "a:1", "log")
    assert {"A": "3", "B": "2", "C": "chat-largechat-x"}.items() <= variables(server).items()
    assert world.children[DEPLOYMENT][NAME]["spec"]["replicas"] == 4
    assert [
        (each["name"], each["source"], each.get("namespace")) for each in world.status["appliedConfigs"]
    ] == [
        ("kserve-config-llm-template", "Preset", None),
        ("first", "UserRef", "team"),
        ("second", "UserRef", "opendatahub"),
    ]


def test_a_config_with_the_presets_name_replaces_it():
    preset = llm_config("kserve-config-llm-template", template=main(image="own:1", command=["serve"]))
    server = server_of(llm_service(), preset)
    assert (server["command"], "startupProbe" in server) == (["serve"], False)


def test_an_edited_config_rolls_the_pods_and_a_missing_one_leaves_them():
    world = made_ready(
        planned(llm_service(baseRefs=refs("base")), llm_config("base", template=main(image="a:1")))
    )
    world.others = [llm_config("base", template=main(image="a:2"))]
    world.settle()
    assert pod_of(world)["containers"][0]["image"] == "a:2"

    world.others = [llm_config("base", namespace="another-team", template=main(image="a:3"))]
    world.settle()
    assert pod_of(world)["containers"][0]["image"] == "a:2"
    assert condition_of(world.status, "PresetsCombined")["reason"] == "ConfigNotFound"
    assert states(world)["Ready"] == "True"


def test_a_new_default_image_reloads_no_running_model():
    world = made_ready(planned(llm_service()))
    before = pod_of(world)
    world.settings = type(world.settings)(runtime_images={"llm-d-image": "newer:1"})
    world.settle()
    assert pod_of(world) == before
    assert condition_of(world.status, "LatestDeploymentReady")["reason"] == "UpdateAvailable"


REFUSED = {
    "spec.model.uri: is required": {"model": {}},
    "spec.worker: needs data or pipeline": {"worker": {}},
    "spec.parallelism.pipeline: is set together": {"parallelism": {"pipeline": 2, "data": 2, "dataLocal": 2}},
    "spec.parallelism.dataLocal: is required": {"parallelism": {"data": 2}, "worker": {}},
    "spec.parallelism.dataLocal: does not divide": {"parallelism": {"data": 5, "dataLocal": 2}, "worker": {}},
    "spec.scaling: is set together": {"replicas": 1, "scaling": {"maxReplicas": 2}},
    "spec.scaling.minReplicas: groups of pods cannot": {
        "scaling": {"minReplicas": 0, "maxReplicas": 1},
        "parallelism": {"pipeline": 2},
        "worker": {},
    },
    "spec.router.route: has only one": {"router": {"route": {"weight": 1}}},
    "spec.router.route.http.spec.rules: cannot be set": {
        "router": {"route": {"http": {"spec": {"rules": []}}}}
    },
    "spec.template.containers[0].args[0]: the action 'if .Spec' is not": {
        "template": main(args=["{{ if .Spec }}"])
    },
    "spec.template.containers[0].args[0]: has a {{ that": {"template": main(args=["{{ .Name"])},
    "spec.template.containers[0].image: is required": {"template": {"containers": [{"name": "vllm"}]}},
    "spec.template.containers[0].imag: unknown field": {"template": main(imag="a")},
}


@pytest.mark.parametrize(("said", "spec"), REFUSED.items(), ids=REFUSED)
def test_a_fault_is_named_by_check_and_in_status(said, spec, tmp_path, capsys):
    (tmp_path / "a.json").write_text(json.dumps(llm_service(**spec)))
    assert slipway(["check", str(tmp_path / "a.json")]) == 2
    assert f"error: {said}" in capsys.readouterr().err
    world = planned(llm_service(**spec))
    assert world.message.startswith(said)
    assert not world.children[DEPLOYMENT]


def test_actions_cannot_blow_a_spec_up():
    manifest = llm_service(
        annotations={"a": "x" * 100_000}, template=main(args=["{{ .Annotations.a }}" * 5000])
    )
    assert "would pass 1 MiB" in planned(manifest).message


IGNORED = {
    "spec.prefill": {"prefill": {}},
    "spec.tracing": {"tracing": {}},
    "spec.kvCacheOffloading": {"kvCacheOffloading": {"cpu": "1Gi"}},
    "spec.model.criticality": {"model": {"uri": "hf://a/b", "criticality": "Critical"}},
    "spec.scaling.wva": {"scaling": {"maxReplicas": 1, "wva": {}}},
    "spec.router.scheduler.config": {"router": {"scheduler": {"config": {"inline": {}}}}},
    "spec.router.route.http.refs": {"router": {"route": {"http": {"refs": refs("mine")}}}},
    "spec.router": {"router": {"route": {}}},
    "spec.labels['llm-d.ai/role']": {"labels": {"llm-d.ai/role": "decode"}},
}


@pytest.mark.parametrize(("path", "spec"), IGNORED.items(), ids=IGNORED)
def test_what_has_no_effect_is_warned_of_and_the_model_is_served(path, spec):
    world = made_ready(planned(llm_service(**spec)))
    assert [warning.partition(": ")[0] for warning in warnings_of(world)] == [path]
    assert states(world)["Ready"] == "True"


@pytest.mark.parametrize(("args", "scheme"), [([], "HTTP"), (["--ssl-certfile=/mine/tls.crt"], "HTTPS")])
def test_a_probe_by_https_reaches_a_server_that_has_no_certificate(args, scheme):
    probe = {"httpGet": {"scheme": "HTTPS"}}
    server = server_of(llm_service(template=main(args=args, livenessProbe=probe)))
    assert server["livenessProbe"]["httpGet"] == {"path": "/health", "port": 8000, "scheme": scheme}


def test_a_scheduler_is_a_gateway_that_balances_by_prefix_and_scales():
    manifest = llm_service(
        router={"scheduler": {"replicas": 3}}, scaling={"minReplicas": 0, "maxReplicas": 4}
    )
    world = made_ready(planned(manifest))
    table = table_of(world)
    (upstream,) = table.upstreams
    (target,) = upstream.targets
    assert (upstream.balance, target.deployment, target.scaling.max_replicas) == ("prefix", NAME, 4)
    assert [route.prefix for route in table.listeners[0].routes] == [
        "/team/chat",
        "/publishers/team/models/owner/model",
    ]
    gateway = world.children[DEPLOYMENT]["chat-kserve-gateway"]["spec"]
    selector = world.children[SERVICE]["chat-kserve-workload-svc"]["spec"]["selector"]
    assert (gateway["replicas"], selector) == (3, gateway["selector"]["matchLabels"])
    assert states(world)["SchedulerWorkloadReady"] == "True"


def test_where_open_data_hub_is_it_asks_for_a_token_unless_told_not_to():
    manifest = llm_service(router={"scheduler": {}})
    assert table_of(planned(manifest)).access is None
    manifest["metadata"]["annotations"] = {}
    world = planned(manifest)
    assert table_of(world).access.resource == "llminferenceservices"
    assert pod_of(world)["containers"][0]["args"] == ["--host=127.0.0.1"]
    assert pod_of(world)["initContainers"][-1]["name"] == "slipway-guard"


def test_its_route_has_its_paths_and_its_gateways_address():
    gateway = {
        "apiVersion": "gateway.networking.k8s.io/v1",
        "kind": "Gateway",
        "metadata": {"name": "edge", "namespace": "infra"},
        "spec": {"listeners": [{"name": "web", "protocol": "HTTP", "port": 8080}]},
        "status": {"addresses": [{"value": "192.0.2.1"}]},
    }
    router = {"route": {}, "gateway": {"refs": [{"name": "edge", "namespace": "infra"}]}}
    world = made_ready(planned(llm_service(router=router), gateway))
    assert "infra/edge has not taken up" in world.message
    route = world.children[HTTP_ROUTE]["chat-kserve-route"]
    route["status"] = ACCEPTED
    world.settle()
    assert world.summary.url == "http://192.0.2.1:8080/team/chat"
    matches = [match for rule in route["spec"]["rules"] for match in rule["matches"]]
    assert [(match["path"]["value"], match.get("headers", [{}])[0].get("value")) for match in matches] == [
        ("/team/chat", None),
        ("/publishers/team/models/owner/model", None),
        ("/v1", "publishers/team/models/owner/model"),
    ]

    world.manifest["spec"]["worker"] = {}
    world.settle()
    assert (list(world.children[HTTP_ROUTE]), states(world)["Ready"]) == (["chat-kserve-route"], "True")
    del world.manifest["spec"]["router"]
    world.settle()
    assert not world.children[HTTP_ROUTE]


def test_it_is_exposed_only_if_it_asks_and_without_a_gateway_by_an_ingress():
    assert not made_ready(planned(llm_service(), ingress_domain="models.test")).children[INGRESS]
    world = made_ready(planned(llm_service(router={"route": {}}), ingress_domain="models.test"))
    (rule,) = world.children[INGRESS]["chat-kserve-route"]["spec"]["rules"]
    assert world.summary.url == f"http://{rule['host']}"
    assert rule["http"]["paths"][0]["backend"]["service"] == {
        "name": "chat-kserve-workload-svc",
        "port": {"number": 8000},
    }


def test_another_runtime_serves_the_model_under_its_name_on_the_same_port():
    manifest = llm_service(
        annotations={"slipway.dev/runtime": "slipway-transformers"},
        template=main(image="vllm:1", args=["--max-model-len 99"], livenessProbe={"httpGet": {"port": 8000}}),
        parallelism={"pipeline": 2},
        worker={},
    )
    world = planned(manifest)
    (server,) = pod_of(world)["containers"]
    assert (server["name"], server["image"].partition(":")[0]) == ("main", "slipway-transformers")
    assert {"--name=owner/model", "--max-model-len", "99"} <= set(server["args"])
    assert server["livenessProbe"]["httpGet"]["port"] == 8080
    (port,) = world.children[SERVICE]["chat-kserve-workload-svc"]["spec"]["ports"]
    assert (port["port"], port["targetPort"], world.children[STATEFUL_SET]) == (8000, 8080, {})
    assert [warning.partition(":")[0] for warning in warnings_of(world)] == [
        "spec.worker",
        "spec.parallelism",
    ]


def test_the_longest_name_gives_children_whose_names_fit_and_differ():
    manifest = llm_service(
        "n" * 63, replicas=12, parallelism={"pipeline": 2}, worker={}, router={"scheduler": {}}
    )
    children = planned(manifest).plan().children
    names = [(child.resource, child.name) for child in children]
    assert len(set(names)) == len(names) > 48
    assert all(len(name) <= (52 if resource == STATEFUL_SET else 63) for resource, name in names)


def test_a_long_name_is_shortened_as_knative_does():
    assert (
        child_name("f" * 63, "-deployment")
        == "ffffffffffffffffffff105d7597f637e83cc711605ac3ea4957-deployment"
    )


def test_a_route_to_a_service_that_speaks_tls_says_what_its_gateway_needs():
    protected = {"security.opendatahub.io/enable-auth": "true", "slipway.dev/tls-secret": "certificate"}
    world = planned(llm_service(annotations=protected, router={"route": {}}), gateway="infra/edge")
    assert any("BackendTLSPolicy" in warning for warning in warnings_of(world))
