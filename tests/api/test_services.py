import yaml

from tests.builders import exited, job, model, role, running, runtime, secret, service, waiting
from tests.harness.corpus import corpus_file, corpus_files
from tests.harness.waiting import eventually

MODEL = "isvc/model"
MAIN = "kserve-container"
SERVICE_NAME = "serving.kserve.io/inferenceservice"


def image_of(team):
    deployment = team.all("deployments").get("model-predictor")
    return deployment and deployment["spec"]["template"]["spec"]["containers"][0]["image"]


def test_a_service_becomes_ready_idles_for_free_says_why_it_fails_and_stops(team, start_operator):
    operator = start_operator("--ingress-domain=models.test")
    team.apply(service(model(storageUri="s3://a/b"), minReplicas=1, maxReplicas=3))
    team.report(running(MAIN), *team.pods(1))
    assert team.has(MODEL, "Ready", "True")["modelStatus"]["states"]["activeModelState"] == "Loaded"
    assert team.all("ingresses,hpa").keys() == {"model", "model-predictor"}
    assert team.slipway("list").stdout.split()[-1] == f"http://model-{team.namespace}.models.test"

    team.event("InferenceServiceReady")
    with operator.writing_nothing():
        team.kubectl("label", MODEL, "helm.sh/chart=next")

    not_ready = {"conditions": [{"type": "Ready", "status": "False"}]}
    team.report(waiting("ErrImagePull", "it is gone", MAIN) | not_ready | {"phase": "Running"}, *team.pods(1))
    team.has(MODEL, "Ready", "False", "it is gone")

    team.kubectl("annotate", MODEL, "serving.kserve.io/stop=true")
    team.has(MODEL, "Stopped", "True")
    eventually(lambda: not team.all("deployments,services,ingresses,hpa"))


def test_an_edit_keeps_the_replicas_and_the_restart_that_others_set(team, operator):
    team.apply(service(model(), annotations={"serving.kserve.io/autoscalerClass": "external"}))
    eventually(lambda: image_of(team))
    team.kubectl("scale", "deployment/model-predictor", "--replicas=2")
    team.kubectl("rollout", "restart", "deployment/model-predictor")
    team.patch(
        MODEL,
        {
            "spec": {
                "predictor": {"model": {"runtimeVersion": "next"}, "deploymentStrategy": {"type": "Recreate"}}
            }
        },
    )
    eventually(lambda: image_of(team).endswith(":next"))
    spec = team.get("deployment/model-predictor")["spec"]
    assert spec["replicas"] == 2
    assert "kubectl.kubernetes.io/restartedAt" in spec["template"]["metadata"]["annotations"]


def test_a_service_is_woken_by_each_thing_that_it_waits_for(team, operator):
    wanted = model(runtime="mine", storage={"key": "bucket", "path": "a"})
    team.apply(service(wanted, annotations={"slipway.dev/after": "PyTorchJob/job"}))
    team.says("does not exist", MODEL)
    team.apply(job(Master=role(), run_policy={"ttlSecondsAfterFinished": 0}))
    team.report(exited(0), *team.pods(1))
    team.has(MODEL, "Ready", "False", "RuntimeNotRecognized")
    team.apply(runtime())
    team.says("no entry 'bucket'", MODEL)
    team.apply(secret("bucket", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    eventually(lambda: image_of(team) == "mine:1")
    team.apply(runtime(container={"image": "mine:2"}))
    eventually(lambda: image_of(team) == "mine:2")
    assert "hunter2" not in team.kubectl("get", "isvc,deployments,events", "-o", "json").stdout + str(
        operator.log()
    )


def test_what_the_server_refuses_is_written_on_the_service(team, operator):
    team.apply(service(model(), nodeSelector={"bad key!": "a"}))
    assert team.has(MODEL, "Ready", "False", "bad key!")["modelStatus"]["transitionStatus"] == "InvalidSpec"


def test_an_exported_service_applies_and_a_deleted_built_in_runtime_comes_back(team, operator):
    team.apply(
        service(model())
        | {"status": {"components": {"predictor": {"latestReadyRevision": "a", "traffic": []}}}}
    )
    eventually(lambda: image_of(team))
    team.kubectl("delete", "clusterservingruntime/kserve-sklearnserver", "--wait=false")
    eventually(lambda: "kserve-sklearnserver" in team.all("clusterservingruntimes"))


def test_a_first_write_needs_no_read(team, operator):
    team.apply(service(model()))
    team.event("SuccessfulCreateDeployment")
    requests = [each for each in operator.log() if "/model-predictor" in each.get("url", "")]
    assert {(each["method"], each["code"]) for each in requests if each["code"] != 200} == {("PATCH", 201)}


def test_anothers_deployment_of_that_name_is_not_taken_over(team, operator):
    team.kubectl("create", "deployment", "model-predictor", "--image=theirs")
    team.apply(service(model()))
    team.has(MODEL, "Ready", "False", "not this workload's")
    assert image_of(team) == "theirs"


def test_a_child_that_has_lost_its_label_is_found_again(team, start_operator):
    start_operator("--ingress-domain=models.test")
    team.apply(service(model()))
    team.report(running(MAIN), *team.pods(1))
    for child in ("deployment/model-predictor", "hpa/model-predictor", "ingress/model"):
        team.gets_back(child, SERVICE_NAME)


def test_a_route_and_profiles_where_their_kinds_exist(team, foreign_kinds, operator):
    annotations = {"opendatahub.io/hardware-profile-name": "big", "opendatahub.io/accelerator-name": "gpu"}
    team.apply(
        service(model(), labels={"networking.kserve.io/visibility": "exposed"}, annotations=annotations)
    )
    team.says("no AcceleratorProfile", MODEL)
    for version, kind, name, spec in [
        ("dashboard.opendatahub.io/v1", "AcceleratorProfile", "gpu", {"identifier": "amd.com/gpu"}),
        (
            "infrastructure.opendatahub.io/v1",
            "HardwareProfile",
            "big",
            {"identifiers": [{"identifier": "cpu", "defaultCount": 3}]},
        ),
    ]:
        team.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    (pod,) = team.pods(1).values()
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {
        "cpu": "3",
        "memory": "2Gi",
        "amd.com/gpu": "1",
    }
    team.report(running(MAIN), pod["metadata"]["name"])
    team.has(MODEL, "Ready", "False", "no router has admitted")
    assert team.get("route/model")["spec"]["to"]["name"] == "model-predictor"
    admitted = {"host": "model.apps.test", "conditions": [{"type": "Admitted", "status": "True"}]}
    team.patch("route/model", {"status": {"ingress": [admitted]}})
    assert team.has(MODEL, "Ready", "True")["url"] == "https://model.apps.test"
    team.gets_back("route/model", SERVICE_NAME)
    team.kubectl("label", MODEL, "networking.kserve.io/visibility-")
    eventually(lambda: not team.all("routes"))
    labels = team.plane.get("template/vllm-cuda-runtime-template", "-n", "slipway-system")["metadata"][
        "labels"
    ]
    assert labels["opendatahub.io/dashboard"] == "true"
    assert labels["opendatahub.io/ootb"] == "true"


def test_with_a_gateway_http_routes_decide_readiness(team, foreign_kinds, start_operator):
    start_operator("--gateway=infra/main", "--ingress-domain=models.test")
    team.apply(service(model()))
    team.report(running(MAIN), *team.pods(1))
    team.has(MODEL, "Ready", "False", "has not taken up")
    routes = team.all("httproutes")
    assert (routes["model"]["spec"]["hostnames"], team.all("ingresses")) == (
        [f"model-{team.namespace}.models.test"],
        {},
    )
    for name in routes:
        team.patch(
            f"httproute/{name}",
            {"status": {"parents": [{"conditions": [{"type": "Accepted", "status": "True"}]}]}},
        )
    team.has(MODEL, "Ready", "True")
    team.gets_back("httproute/model", SERVICE_NAME)
    team.kubectl("annotate", MODEL, "serving.kserve.io/stop=true")
    eventually(lambda: not team.all("httproutes,services,deployments"))


def test_two_services_that_spell_one_host_each_get_their_own(team, start_operator):
    start_operator("--ingress-domain=models.test")
    hosts = []
    for count, name in enumerate(("risk-predictor", "risk"), 1):
        team.apply(service(model(), name=name))
        team.report(running(MAIN), *team.pods(count))
        team.has(f"isvc/{name}", "Ready", "True")
        hosts += [rule["host"] for rule in team.get(f"ingress/{name}")["spec"]["rules"]]
    assert (hosts[0], len(set(hosts))) == (f"risk-predictor-{team.namespace}.models.test", 4)
    assert team.status("isvc/risk-predictor")["url"] == f"http://{hosts[0]}"


def test_every_serving_file_in_the_corpus_is_served(team, operator):
    corpus_file("README.md")
    team.apply(secret("storage-config", "testkey", "localMinIO"))
    team.kubectl("create", "serviceaccount", "hfserviceacc")
    wanted = set()
    for number, file in enumerate(
        corpus_files("clusterservingruntime", "servingruntime", "inferenceservice")
    ):
        for document in yaml.safe_load_all(file.read_text()):
            manifest = document.get("objects", [document])[0]
            manifest["metadata"].pop("namespace", None)
            if manifest["kind"] == "InferenceService":
                # Several files use one name, but a graph must find its steps.
                if "InferenceGraph" not in file.read_text():
                    manifest["metadata"]["name"] += f"-{number}"
                wanted |= {f"{manifest['metadata']['name']}-{each}" for each in manifest["spec"]}
            if manifest["kind"] == "InferenceGraph":
                wanted.add(manifest["metadata"]["name"])
            # The cluster's own runtimes are shared with other tests.
            dry = ["--dry-run=server"] if manifest["kind"].startswith("Cluster") else []
            team.kubectl("apply", "-f", "-", *dry, input=yaml.safe_dump(manifest))
    eventually(
        lambda: {name for name in team.all("deployments") if not name.endswith("-gateway")} == wanted, 60
    )

    def all_are_ready():
        for name, pod in team.all("pods").items():
            if pod["status"]["phase"] != "Running":
                team.report(running(pod["spec"]["containers"][0]["name"]), name)
        workloads = team.get("isvc,inferencegraphs")["items"]
        assert {each["status"]["slipway"]["message"] for each in workloads} == {"ready"}
        return workloads

    warnings = [
        text
        for each in eventually(all_are_ready, 120)
        for text in each["status"]["slipway"].get("warnings", ())
    ]
    assert not [text for text in warnings if "not supported" in text], warnings
