import re
import tracemalloc

import pytest

from slipway.kube.objects import DEPLOYMENT, SERVICE
from slipway.planning.settings import PROCESSES
from tests.builders import env_of, model, runtime, service
from tests.unit.serving.planning import deployment_of, planned, server, template, warnings_of


def offering(name, priority=None, **spec):
    return runtime(
        name, [{"name": "mine", "autoSelect": True} | ({"priority": priority} if priority else {})], **spec
    )


CLUSTER = {"kind": "ClusterServingRuntime"}
CHOICES = {
    "sklearn, v1 by default": (service(sklearn={}), [], "kserve-sklearnserver"),
    "MLServer outranks it for v2": (service(sklearn={"protocolVersion": "v2"}), [], "kserve-mlserver"),
    "a version must match": (service(model("xgboost", "1", protocolVersion="v2")), [], "kserve-mlserver"),
    "onnx as a shorthand means v2": (service(onnx={}), [], "kserve-tritonserver"),
    "vLLM": (service(model("vLLM")), [], "kserve-vllmserver"),
    "huggingface": (service(huggingface={}), [], "kserve-huggingfaceserver"),
    "pytorch": (service(pytorch={}), [], "kserve-torchserve"),
    "the namespace's first": (service(model("mine")), [offering("a", 9, **CLUSTER), offering("b")], "b"),
    "then priority, unset last": (service(model("mine")), [offering("a"), offering("b", 1)], "b"),
    "then the lowest protocol": (
        service(model("mine")),
        [offering("a"), offering("b", protocolVersions=["v1"])],
        "b",
    ),
    "never a disabled or multi-model one": (
        service(model("mine")),
        [offering("a", disabled=True), offering("b", multiModel=True), offering("c")],
        "c",
    ),
    "a named one need not offer itself": (service(model("vLLM", runtime="kserve-vllm")), [], "kserve-vllm"),
}


@pytest.mark.parametrize(("manifest", "others", "expected"), CHOICES.values(), ids=CHOICES)
def test_runtime_choice(manifest, others, expected):
    status = planned(manifest, *others).status
    assert [
        status.get(key) for key in ("servingRuntimeName", "clusterServingRuntimeName") if key in status
    ] == [expected]


def test_locally_a_runtime_that_can_run_there_is_preferred():
    assert (
        planned(service(huggingface={}), backend=PROCESSES).status["clusterServingRuntimeName"]
        == "slipway-transformers"
    )


UNBUILDABLE = {
    "missing": (
        model(runtime="kserve-sklearnservr"),
        "RuntimeNotRecognized",
        "did you mean 'kserve-sklearnserver'?",
    ),
    "disabled": (model("mine", runtime="off"), "RuntimeDisabled", "disabled"),
    "another format": (model(runtime="kserve-vllm"), "NoSupportingRuntime", "its formats are: vLLM"),
    "another protocol": (
        model(runtime="kserve-mlserver", protocolVersion="v1"),
        "NoSupportingRuntime",
        "it speaks v2",
    ),
    "case matters": (model("vllm"), "NoSupportingRuntime", "did you mean 'vLLM'?"),
    "onnx written out means v1": (model("onnx"), "NoSupportingRuntime", "kserve-tritonserver"),
    "an unknown scheme": (model(storageUri="nosuch://a/b"), "InvalidPredictorSpec", "'nosuch'"),
    "a missing connection": (
        model(storage={"key": "k", "path": "p"}),
        "InvalidPredictorSpec",
        "no entry 'k'",
    ),
    "a path out of its claim": (model(storageUri="pvc://c/../x"), "InvalidPredictorSpec", "leads out"),
    "a typo that the CRD let by": (
        model(storageURI="s3://a"),
        "InvalidPredictorSpec",
        "did you mean 'storageUri'?",
    ),
    "PYTHONPATH": (
        model(env=[{"name": "PYTHONPATH", "value": "/mnt/models"}]),
        "InvalidPredictorSpec",
        "PYTHONPATH",
    ),
}


@pytest.mark.parametrize(("wanted", "reason", "words"), UNBUILDABLE.values(), ids=UNBUILDABLE)
def test_what_cannot_be_built_is_said_in_model_status(wanted, reason, words):
    world = planned(service(wanted), offering("off", disabled=True))
    status = world.status["modelStatus"]
    assert (status["transitionStatus"], status["states"]["targetModelState"]) == (
        "InvalidSpec",
        "FailedToLoad",
    )
    assert (status["lastFailureInfo"]["reason"], world.children[DEPLOYMENT]) == (reason, {})
    assert words in status["lastFailureInfo"]["message"]


def test_the_users_container_is_laid_over_the_runtimes():
    theirs = {
        "args": ["--name={{ .Name }}", "--dtype", "half", "--port=8080", "{{.Labels.none}}{{.Other}}"],
        "env": [
            {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "B", "value": "{{.Namespace}}"},
        ],
        "ports": [{"containerPort": 8080}],
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"cpu": "1", "memory": "2Gi"}},
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 3},
        "livenessProbe": {"httpGet": {"port": 8080}},
    }
    mine = {
        "args": ["--dtype=auto", "--port", "9000"],
        "env": [{"name": "A", "value": "{{.Annotations.team}}"}],
        "ports": [{"containerPort": 9000}],
        "resources": {"requests": {"cpu": "4"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"tcpSocket": {}},
    }
    made = server(service(model(**mine), annotations={"team": "<a & b>"}), runtime(container=theirs))
    assert made["args"] == ["--name=model", "{{.Other}}", "--dtype=auto", "--port", "9000"]
    assert made["env"] == [
        {"name": "A", "value": "<a & b>"},
        {"name": "B", "value": "team"},
        {"name": "INFERENCE_SERVICE_NAME", "value": "model"},
    ]
    assert [port["containerPort"] for port in made["ports"]] == [9000, 8080]
    assert made["resources"] == {
        "requests": {"cpu": "4", "memory": "1Gi"},
        "limits": {"cpu": "4", "memory": "1Gi"},
    }
    assert (made["readinessProbe"], made["livenessProbe"]) == (
        {"tcpSocket": {"port": 9000}, "periodSeconds": 3},
        {"httpGet": {"port": 9000}},
    )


PORTS = {
    "gRPC alone": ("triton", [{"name": "h2c", "containerPort": 9000}], [9000, 8080], 8080),
    "the user's order": (
        "sklearn",
        [{"name": "http1", "containerPort": 8080}, {"name": "grpc", "containerPort": 8081}],
        [8080, 8081],
        8080,
    ),
    "a name that the runtime has": (
        "xgboost",
        [{"name": "http", "containerPort": 8000}],
        [8000, 9000, 8082],
        8000,
    ),
}


@pytest.mark.parametrize(("shorthand", "ports", "numbers", "probed"), PORTS.values(), ids=PORTS)
def test_the_users_ports_come_first_and_probes_stay_on_http(shorthand, ports, numbers, probed):
    made = server(
        service(
            **{
                shorthand: {
                    "ports": ports,
                    "protocolVersion": "v1" if shorthand == "sklearn" else "v2",
                    "resources": None,
                }
            }
        )
    )
    assert ([each["containerPort"] for each in made["ports"]], made["readinessProbe"]["httpGet"]["port"]) == (
        numbers,
        probed,
    )


GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
IMAGES = {
    "a version replaces the tag": (
        service(triton={"runtimeVersion": "20.10"}),
        "nvcr.io/nvidia/tritonserver:20.10",
    ),
    "a GPU brings the GPU build": (service(tensorflow=GPU), "tensorflow/serving:2.6.2-gpu"),
    "no GPU brings vLLM's CPU build": (service(model("vLLM")), "vllm/vllm-openai-cpu:v0.33.0"),
    "the user's own is left alone": (
        service(tensorflow=GPU | {"image": "host:5000/mine:1"}),
        "host:5000/mine:1",
    ),
    "and so is a digest": (service(triton={"image": "a@sha256:00", "runtimeVersion": "2"}), "a@sha256:00"),
}


@pytest.mark.parametrize(("manifest", "image"), IMAGES.values(), ids=IMAGES)
def test_images(manifest, image):
    assert server(manifest)["image"] == image


def test_mlserver_is_told_its_model_and_class():
    env = env_of(template(service(xgboost={"protocolVersion": "v2", "storageUri": "gs://a/b"})))
    assert (env["MLSERVER_MODEL_NAME"], env["MLSERVER_MODEL_URI"]) == ("model", "/mnt/models")
    assert env["MLSERVER_MODEL_IMPLEMENTATION"] == "mlserver_xgboost.XGBoostModel"


def test_a_custom_predictor_and_its_transformer():
    own = {
        "image": "mine",
        "env": [{"name": "STORAGE_URI", "value": "s3://a/b"}],
        "resources": {"requests": {"memory": "8Gi"}},
    }
    manifest = service(
        containers=[own],
        spec={"transformer": {"containers": [{"name": "x", "image": "t", "args": ["--model_name=m"]}]}},
    )
    pod = template(manifest)
    (made,) = pod["spec"]["containers"]
    (fetcher,) = pod["spec"]["initContainers"]
    assert (made["name"], env_of(pod)["STORAGE_URI"], fetcher["args"]) == (
        "kserve-container",
        "/mnt/models",
        ["s3://a/b", "/mnt/models"],
    )
    assert made["resources"] == {
        "requests": {"cpu": "1", "memory": "8Gi"},
        "limits": {"cpu": "1", "memory": "8Gi"},
    }
    assert made["readinessProbe"]["tcpSocket"] == {"port": 8080}
    (front,) = template(manifest, role="transformer")["spec"]["containers"]
    assert front["args"] == [
        "--model_name=m",
        "--predictor_host",
        "model-predictor.team",
        "--http_port",
        "8080",
    ]


def test_a_collocated_transformer_is_what_the_service_targets_and_sees_the_model():
    ports = [{"containerPort": 7000}, {"name": "grpc", "containerPort": 7001}]
    world = planned(
        service(
            model(storageUri="pvc://c/a/"),
            containers=[{"name": "transformer-container", "image": "t", "ports": ports}],
        )
    )
    assert world.children[SERVICE]["model-predictor"]["spec"]["ports"] == [
        {"name": "model-predictor", "port": 80, "targetPort": 7000, "protocol": "TCP"},
        {
            "name": "grpc",
            "port": 7001,
            "targetPort": 7001,
            "protocol": "TCP",
            "appProtocol": "kubernetes.io/h2c",
        },
    ]
    containers = world.children[DEPLOYMENT]["model-predictor"]["spec"]["template"]["spec"]["containers"]
    mount = {"name": "kserve-pvc-source", "mountPath": "/mnt/models", "readOnly": True, "subPath": "a"}
    assert [each["volumeMounts"] for each in containers] == [[mount], [mount]]


def test_metadata_reaches_the_pods_but_other_tools_bookkeeping_does_not():
    labels = {"team": "a", "helm.sh/chart": "x-1"}
    annotations = {"note": "b", "argocd.argoproj.io/tracking-id": "x"}
    manifest = service(model(), labels=labels, annotations=annotations)
    manifest["spec"]["predictor"] |= {
        "labels": {"custom-label": "test"},
        "annotations": {"sidecar.istio.io/inject": "false"},
    }
    metadata = template(manifest)["metadata"]
    assert metadata["labels"] == {"team": "a", "custom-label": "test", "component": "predictor"} | {
        "serving.kserve.io/inferenceservice": "model",
        "app": "isvc.model-predictor",
    }
    assert metadata["annotations"].keys() == {
        "note",
        "sidecar.istio.io/inject",
        "prometheus.io/port",
        "prometheus.io/path",
        "slipway.dev/digest",
    }


def profile(namespace):
    identifiers = [
        {"identifier": "cpu", "defaultCount": 2},
        {"identifier": "nvidia.com/gpu", "defaultCount": 1},
    ]
    node = {"nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    return {"apiVersion": "infrastructure.opendatahub.io/v1", "kind": "HardwareProfile"} | {
        "metadata": {"name": "big", "namespace": namespace},
        "spec": {"identifiers": identifiers, "scheduling": {"node": node}},
    }


def using_profile(namespace):
    annotations = {
        "opendatahub.io/hardware-profile-name": "big",
        "opendatahub.io/hardware-profile-namespace": namespace,
    }
    return service(model(resources={"requests": {"cpu": "3"}}), annotations=annotations)


def test_a_hardware_profile_fills_in_what_the_user_left_out():
    pod = template(using_profile("opendatahub"), profile("opendatahub"))["spec"]
    amounts = {"cpu": "3", "memory": "2Gi", "nvidia.com/gpu": 1}
    assert pod["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert (pod["nodeSelector"], pod["tolerations"][0]["key"]) == ({"pool": "gpu"}, "gpu")


def test_a_profiles_gpu_gets_the_gpu_image():
    manifest = using_profile("team")
    manifest["spec"]["predictor"]["model"]["modelFormat"]["name"] = "vLLM"
    assert server(manifest, profile("team"))["image"] == "vllm/vllm-openai:v0.33.0"


def test_a_malformed_profile_is_named():
    assert (
        "is malformed"
        in planned(using_profile("team"), profile("team") | {"spec": {"identifiers": [{}]}}).message
    )


def test_a_profile_is_never_taken_from_another_teams_namespace():
    assert "another team's namespace" in planned(using_profile("rivals"), profile("rivals")).message


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


ENVIRONMENTS = {
    "an override follows what it uses": ({"DIR": "/x"}, {"TOP": "/t", "DIR": "$(TOP)/d"}, {"DIR": "/t/d"}),
    "and comes before what uses it": (
        {"DIR": "/x", "LOG": "$(DIR)/log"},
        {"TOP": "/t", "DIR": "$(TOP)/d"},
        {"LOG": "/t/d/log"},
    ),
    "it may use a later one of the runtime's": (
        {"DIR": "/x", "TOP": "/t"},
        {"DIR": "$(TOP)/d"},
        {"DIR": "/t/d"},
    ),
    "two overrides in the other order": ({"A": "a", "B": "b"}, {"B": "2", "A": "$(B)1"}, {"A": "21"}),
    "a circle loses neither": ({"A": "a", "B": "$(A)"}, {"A": "$(B)"}, {"B": "$(A)"}),
}


@pytest.mark.parametrize(("theirs", "mine", "expected"), ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_variables_expand_as_their_writers_meant(theirs, mine, expected):
    made = server(service(model(env=variables(**mine))), runtime(container={"env": variables(**theirs)}))
    seen = {}
    for each in made["env"]:
        seen[each["name"]] = re.sub(r"\$\((\w+)\)", lambda match: seen.get(match[1], match[0]), each["value"])
    assert expected.items() <= seen.items()
    assert len(made["env"]) == len(theirs | mine) + 1


LISTENS_ON_7000 = {
    "args": ["--port=7000"],
    "ports": [{"name": "web", "containerPort": 7000}],
    "readinessProbe": {"httpGet": {"port": 7000}},
    "livenessProbe": {"httpGet": {"port": "web"}},
}
ADDED_PORTS = {
    "for metrics": ({"ports": [{"name": "metrics", "containerPort": 7100}]}, [7000, 7100]),
    "for metrics, with its flag": (
        {"ports": [{"name": "prom", "containerPort": 7100}], "args": ["--stats-port=7100"]},
        [7000, 7100],
    ),
    "that the server is not told of": ({"ports": [{"containerPort": 7100}]}, [7000, 7100]),
    "that the server is moved to": (
        {"ports": [{"containerPort": 7100}], "args": ["--port=7100"]},
        [7100, 7000],
    ),
    "listed before the one it is moved to": (
        {
            "ports": [{"name": "admin", "containerPort": 7200}, {"containerPort": 7100}],
            "args": ["--port=7100"],
        },
        [7100, 7200, 7000],
    ),
    "the same under another name": ({"ports": [{"name": "api", "containerPort": 7000}]}, [7000]),
}


@pytest.mark.parametrize(("mine", "numbers"), ADDED_PORTS.values(), ids=ADDED_PORTS)
def test_requests_and_probes_go_to_the_port_that_the_server_listens_on(mine, numbers):
    world = planned(service(model(**mine)), runtime(container=LISTENS_ON_7000))
    (made,) = deployment_of(world)["spec"]["template"]["spec"]["containers"]
    named = {each.get("name"): each["containerPort"] for each in made["ports"]}
    probed = [made[probe]["httpGet"]["port"] for probe in ("readinessProbe", "livenessProbe")]
    assert [
        each["targetPort"] for each in world.children[SERVICE]["model-predictor"]["spec"]["ports"]
    ] == numbers
    assert [named.get(port, port) for port in probed] == [numbers[0], numbers[0]]


def test_a_container_that_would_be_huge_is_refused_before_it_is_built():
    manifest = service(model(), annotations={"big": "x" * 200_000})
    repeating = runtime(container={"args": ["{{.Annotations.big}}" * 40] * 50})
    tracemalloc.start()
    try:
        world = planned(manifest, repeating)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert ("would pass 1 MiB" in world.message, world.children[DEPLOYMENT]) == (True, {})
    assert peak < 20 * 2**20
    assert (
        len(server(manifest, runtime(container={"args": ["{{.Annotations.big}}" * 5]}))["args"][0]) == 10**6
    )


def test_too_many_sources_are_refused():
    sources = [{"uri": "s3://a/b", "mountPath": f"/mnt/{number}"} for number in range(101)]
    assert "more than 100 sources" in planned(service(model(), storageUris=sources)).message


@pytest.mark.parametrize("fields", [{}, {"runtimeVersion": "v1"}])
def test_an_amd_gpu_gets_vllms_rocm_build(fields):
    made = server(service(model("vLLM", resources={"limits": {"amd.com/gpu": 1}}, **fields)))
    assert made["image"].startswith("vllm/vllm-openai-rocm:")


def test_an_accelerator_that_no_build_of_vllm_uses_is_warned_of():
    (warning,) = warnings_of(planned(service(model("vLLM", resources={"limits": {"habana.ai/gaudi": 1}}))))
    assert "no image that uses habana.ai/gaudi" in warning
