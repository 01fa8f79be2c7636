"""`install --take-over`, among stand-ins for other operators. tests/peers has the real ones."""

import json
import re
import subprocess

import pytest

from tests.api.team import Team
from tests.builders import job, model, mpi_job, role, running, runtime, service, train_job, training_runtime
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import empty, minimal_crd, slipway, wait_for_definitions
from tests.harness.waiting import eventually
from tests.llm_builders import llm_config, llm_service, main, refs
from tests.peers.installed import IMAGE, slipway_operator

INSTALL = ("install", "--no-wait", "--components=trainingoperator,kserve")
WATCHED = "crds,validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles"


@pytest.fixture(scope="module")
def spare_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def old(spare_plane):
    team = Team(spare_plane, "default")
    yield team
    empty(spare_plane)
    # The garbage collector leaves children whose owner's kind has gone.
    team.kubectl("delete", "deployments,replicasets,pods", "--all", "--force", "--wait=false")
    eventually(lambda: not team.all("pods"), 60)


def definition(kind, group, stored, *served):
    crd = minimal_crd(kind, group)
    (version,) = crd["spec"]["versions"]
    versions = [version | {"name": each, "storage": each == stored} for each in (stored, *served)]
    return crd | {"spec": crd["spec"] | {"versions": versions}}


def define(team, *crds):
    team.apply(*crds)
    wait_for_definitions(team.plane)


def controller(name, image, labels, *args):
    template = {
        "metadata": {"labels": labels},
        # A pod on a node stays until its kubelet has stopped it.
        "spec": {"nodeName": "node", "containers": [{"name": "manager", "image": image, "args": args}]},
    }
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


# There is no such Service, as if its controller had stopped.
CALL = {"clientConfig": {"service": {"name": "stopped", "namespace": "default"}}}


def webhooks(kind, name, plural, policies):
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "resources": [plural],
        "operations": ["CREATE", "UPDATE"],
    }
    entry = CALL | {"admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule]}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [entry | {"name": each, "failurePolicy": policy} for each, policy in policies.items()],
    }


def state(team):
    """What a refusal must leave as it is."""
    found = team.get(WATCHED)["items"]
    return {each["metadata"]["name"]: each["metadata"].get("generation") for each in found}


def refusal(team, *flags, code=2):
    before = state(team)
    result = slipway(team.plane, *INSTALL, *flags, check=False)
    assert result.returncode == code, result.stderr
    assert state(team) == before
    return result


def test_a_take_over_waits_until_it_is_safe_survives_an_interruption_and_can_be_undone(old):
    jobs = definition("PyTorchJob", "kubeflow.org", "v1", "v1beta2")
    converter = {"strategy": "Webhook", "webhook": CALL | {"conversionReviewVersions": ["v1"]}}
    services = definition("InferenceService", "serving.kserve.io", "v1beta1")
    define(old, jobs | {"spec": jobs["spec"] | {"conversion": converter}}, services)
    sklearn = model(storageUri="pvc://models/it")
    held = service(sklearn)
    held["metadata"]["finalizers"] = ["inferenceservice.finalizers", "example.com/mine"]
    held["status"] = {"deploymentMode": "Serverless"}
    serving = controller("serving", "mirror/other", {"control-plane": "kserve-controller-manager"})
    serving["metadata"]["annotations"] = {"argocd.argoproj.io/tracking-id": "serving"}
    old.apply(
        job(Master=role(), spec={"forkOnly": 1}),
        job(name="invalid", Master=role(2)),
        held,
        service(sklearn, name="guarded", annotations={"security.opendatahub.io/enable-auth": "true"}),
        controller(
            "renamed", "mirror:5000/training-operator:v1", {"a": "b"}, "--gang-scheduler-name=volcano"
        ),
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}},
        serving,
        webhooks(
            "Validating", "all-old", "pytorchjobs", {"validator.a.training-operator.kubeflow.org": "Fail"}
        ),
        webhooks(
            "Mutating",
            "mixed",
            "inferenceservices",
            {"inferenceservice.kserve-webhook-server.defaulter": "Fail", "policy.example.com": "Ignore"},
        ),
    )
    old.pods(2)
    preview = refusal(old, "--take-over", "--dry-run")
    assert "+++ ValidatingWebhookConfiguration all-old (deleted)" in preview.stdout
    assert "-  - inferenceservice.finalizers\n" in preview.stdout
    for words in (
        "stop it with `kubectl scale deployment/renamed -n default --replicas=0`",
        "KServe is running",
        "in the way: PyTorchJob default/job has spec.forkOnly, which Slipway's CRD would hide",
        "warning: InferenceService default/guarded asks for authentication",
        "warning: PyTorchJob default/invalid keeps its pods but gets no new ones",
        "warning: each InferenceService (2 in all) rolls its pods once",
        "warning: Deployment default/renamed made PodGroups",
        "warning: Argo CD manages Deployment default/serving",
        "warning: InferenceService default/model runs on Knative",
        "will no longer be served as v1beta2",
    ):
        assert words in preview.stderr

    old.kubectl("delete", "inferenceservice/guarded")
    saved = old.get("validatingwebhookconfiguration/all-old")
    old.patch("validatingwebhookconfiguration/all-old", {"webhooks": []})
    eventually(lambda: not old.patch("pytorchjob/job", {"spec": {"forkOnly": None}}, check=False).returncode)
    old.patch("validatingwebhookconfiguration/all-old", {"webhooks": saved["webhooks"]})
    spec = old.get("pytorchjob/job")["spec"]
    old.kubectl("scale", "deployments", "--all", "--replicas=0")
    assert "has not stopped" in refusal(old, "--take-over", "--timeout=1", code=1).stderr
    old.kubectl("delete", "pods", "--all", "--force", "--wait=false")

    command = ["slipway", *INSTALL, "--take-over"]
    with subprocess.Popen(command, env=old.plane.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"MutatingWebhookConfiguration mixed configured\n"
        process.kill()
    slipway(old.plane, *command[1:])
    assert old.all("validatingwebhookconfigurations") == {}
    (kept,) = old.get("mutatingwebhookconfiguration/mixed")["webhooks"]
    assert kept["name"] == "policy.example.com"
    assert old.get("inferenceservice/model")["metadata"]["finalizers"] == ["example.com/mine"]
    assert old.get("crd/pytorchjobs.kubeflow.org")["spec"]["conversion"] == {"strategy": "None"}
    assert old.get("pytorchjob/job")["spec"]["pytorchReplicaSpecs"] == spec["pytorchReplicaSpecs"]
    old.patch("inferenceservice/model", {"metadata": {"finalizers": None}})

    # As removing the old installation would.
    removal = old.kubectl("delete", "--filename=-", input=json.dumps(jobs), check=False)
    assert "would delete the jobs" in removal.stderr

    old.kubectl("label", "crds", "--selector=slipway.dev/installation", "slipway.dev/installation-")
    assert "slipway-deletion-guard deleted" in slipway(old.plane, "uninstall").stdout
    old.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=json.dumps(jobs))
    assert old.get("crd/pytorchjobs.kubeflow.org")["spec"]["versions"] == jobs["spec"]["versions"]
    assert old.get("pytorchjob/job")["spec"]["pytorchReplicaSpecs"] == spec["pytorchReplicaSpecs"]
    assert "another operator installed the CRDs pytorchjobs.kubeflow.org," in refusal(old).stderr


def test_a_definition_that_cannot_be_replaced_is_named(old):
    define(
        old,
        definition("TFJob", "kubeflow.org", "v1beta2", "v1"),
        definition("DataScienceCluster", "datasciencecluster.opendatahub.io", "v1"),
    )
    said = refusal(old, "--take-over", "--components=trainingoperator,datasciencecluster").stderr
    assert "tfjobs.kubeflow.org may hold objects stored as v1beta2, which Slipway does not serve" in said
    assert "opendatahub.io is not one that Slipway takes over" in said


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_stored_mpi_jobs_are_run_as_the_version_that_they_were_written_in(old, version):
    theirs = definition("MPIJob", "kubeflow.org", version)
    define(old, theirs)
    old.apply(mpi_job(version))
    said = slipway(old.plane, "install", "--no-wait", "--components=trainingoperator", "--take-over").stderr
    assert ("optionalRoles.exec" in said) == (version == "v1")

    def markers():
        reads = [f"/apis/kubeflow.org/{each}/namespaces/default/mpijobs/job" for each in ("v1", "v2beta1")]
        answers = [old.kubectl("get", "--raw", each, check=False).stdout or "{}" for each in reads]
        return {json.loads(each).get("spec", {}).get("writtenAs") for each in answers}

    eventually(lambda: markers() == {version})
    # The first write stores the marker, and here comes through the other version.
    other = "v1" if version == "v2beta1" else "v2beta1"
    old.kubectl(
        "label", f"mpijobs.{other}.kubeflow.org/job", "a=b", f"--cache-dir={old.plane.folder / version}"
    )
    assert markers() == {version}
    # Or the old CRD could not be put back.
    assert old.get("crd/mpijobs.kubeflow.org")["status"]["storedVersions"] == [version]


@pytest.mark.slow
def test_train_jobs_must_be_out_of_their_job_sets(old):
    group = "trainer.kubeflow.org"
    install = ("--take-over", "--components=trainer")
    kinds = [definition(kind, group, "v1alpha1") for kind in ("TrainJob", "TrainingRuntime")]
    define(old, *kinds, definition("JobSet", "jobset.x-k8s.io", "v1alpha2"))
    runtime = training_runtime()
    runtime["metadata"]["finalizers"] = [f"{group}/resource-in-use"]
    done = train_job(name="done") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    old.apply(runtime, done, train_job(name="busy"), train_job(name="paused", spec={"suspend": True}))
    owner = {key: done[key] for key in ("apiVersion", "kind")}
    owner |= {"name": "paused", "uid": old.get("trainjob/paused")["metadata"]["uid"]}
    metadata = {"name": "paused", "ownerReferences": [owner]}
    old.apply({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": metadata})
    said = refusal(old, *install).stderr
    assert said.count("in the way") == 2
    assert "TrainJob default/busy is running" in said
    assert "`kubectl delete jobset/paused -n default`" in said

    old.kubectl("delete", "trainjob/busy", "jobset/paused")
    assert "jobsets" not in slipway(old.plane, *INSTALL, *install).stdout
    assert "finalizers" not in old.get("trainingruntime/mine")["metadata"]


@pytest.mark.slow
def test_services_keep_their_routes_and_can_still_fetch_their_models(old, tmp_path):
    group = "serving.kserve.io"
    containers = definition("ClusterStorageContainer", group, "v1alpha1")
    containers["spec"]["scope"] = "Cluster"
    define(old, definition("InferenceService", group, "v1beta1"), containers)
    their_fetcher = {
        "container": {"name": "storage-initializer", "image": "kserve/storage-initializer:v0.20.0"},
        "supportedUriFormats": [{"prefix": "s3://"}, {"prefix": "gs://"}],
    }
    connection = {"type": "s3", "bucket": "models", "access_key_id": "me", "secret_access_key": "mine"}
    old.apply(
        {"apiVersion": f"{group}/v1alpha1", "kind": "ClusterStorageContainer", "spec": their_fetcher}
        | {"metadata": {"name": "default"}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "storage-config"}}
        | {"stringData": {"store": json.dumps(connection)}},
        service(model(storage={"key": "store", "path": "iris"})),
    )
    owner = {
        "apiVersion": f"{group}/v1beta1",
        "kind": "InferenceService",
        "name": "model",
        "controller": True,
    }
    owner["uid"] = old.get("inferenceservice/model")["metadata"]["uid"]
    spec = {"ingressClassName": "edge", "rules": [{"host": "model-default.models.test"}]}
    metadata = {"name": "model", "ownerReferences": [owner]}
    old.apply({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec})
    before = old.get("ingress/model")["metadata"]["uid"]

    said = refusal(old, "--take-over", "--components=kserve").stderr
    (tmp_path / "values.yaml").write_text(re.findall("Give `(.*?)`", said)[0])
    choices = (f"--image={IMAGE}", "--values", tmp_path / "values.yaml")
    slipway(old.plane, *INSTALL, "--take-over", "--components=kserve", *choices)

    with slipway_operator(old.plane):
        (pod,) = old.pods(1).values()
        old.report(running("kserve-container"), pod["metadata"]["name"])
        eventually(lambda: len(old.get("ingress/model")["spec"]["rules"]) == 2)
    kept = old.get("ingress/model")
    assert (kept["metadata"]["uid"], kept["spec"]["ingressClassName"]) == (before, "edge")
    assert kept["spec"]["rules"][0]["host"] == "model-default.models.test"
    # Only Slipway's own fetcher can read which store a key stands for.
    (fetcher,) = pod["spec"]["initContainers"]
    assert fetcher["image"] == IMAGE


@pytest.mark.slow
def test_a_service_whose_runtime_asks_for_authentication_is_warned_of(old):
    services = definition("InferenceService", "serving.kserve.io", "v1beta1")
    define(old, services, definition("ServingRuntime", "serving.kserve.io", "v1alpha1"))
    guarding = runtime()
    guarding["metadata"]["annotations"] = {"enable-auth": "true"}
    old.apply(guarding, service(model(runtime="mine")))
    result = slipway(old.plane, *INSTALL, "--take-over", "--dry-run")
    assert "warning: InferenceService default/model asks for authentication" in result.stderr


@pytest.mark.slow
def test_a_graphs_router_is_replaced_in_place_and_its_service_never_loses_its_pods(old):
    define(old, definition("InferenceGraph", "serving.kserve.io", "v1alpha1"))
    identity = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "InferenceGraph"}
    root = {"routerType": "Sequence", "steps": [{"serviceUrl": "http://model/predict"}]}
    old.apply(identity | {"metadata": {"name": "flow"}, "spec": {"nodes": {"root": root}}})
    owner = identity | {
        "name": "flow",
        "controller": True,
        "uid": old.get("inferencegraph/flow")["metadata"]["uid"],
    }
    selector = {"app": "isvc.flow"}
    labels = selector | {"serving.kserve.io/inferencegraph": "flow"}
    metadata = {"name": "flow", "labels": labels, "ownerReferences": [owner]}
    router = {"name": "flow", "image": "kserve/router:v0.20.0", "args": ["--graph-json", "{}"]}
    pod = {"containers": [router], "automountServiceAccountToken": False}
    deployment = {
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    address = {"selector": selector, "ports": [{"name": "flow", "port": 80, "targetPort": 8080}]}
    old.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": address},
    )
    (their_pod,) = old.pods(1)
    old.report(running("flow"), their_pod)
    before = old.get("service/flow")["spec"]

    result = slipway(old.plane, *INSTALL, "--take-over", "--components=kserve", f"--image={IMAGE}")
    assert "each InferenceGraph (1 in all) rolls its routers once" in result.stderr

    with slipway_operator(old.plane):
        ((name, ours),) = (each for each in old.pods(2).items() if each[0] != their_pod)
        old.has("ig/flow", "Ready", "True")
        old.report(running("flow"), name)
        old.has("ig/flow", "LatestDeploymentReady", "True")
    (container,) = ours["spec"]["containers"]
    assert [*container["command"], *container["args"]] == ["slipway", "gateway", "--table", "flow-router"]
    assert (ours["spec"]["serviceAccountName"], ours["spec"]["automountServiceAccountToken"]) == (
        "flow-router",
        True,
    )
    assert selector.items() <= ours["metadata"]["labels"].items()
    assert old.get("service/flow")["spec"] == before


def under_open_data_hub(team, name, port):
    """The Deployment and Service that its KServe makes. Each pod has the proxy, used or not."""
    owner = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "name": name}
    owner |= {"uid": team.get(f"inferenceservice/{name}")["metadata"]["uid"], "controller": True}
    selector = {"app": f"isvc.{name}-predictor"}
    labels = selector | {"serving.kserve.io/inferenceservice": name, "component": "predictor"}
    metadata = {"name": f"{name}-predictor", "labels": labels, "ownerReferences": [owner]}
    server = {"name": "kserve-container", "image": "old", "readinessProbe": {"tcpSocket": {"port": 8080}}}
    proxy = {"name": "kube-rbac-proxy", "image": "proxy", "ports": [{"name": "https", "containerPort": 8443}]}
    proxy["volumeMounts"] = [{"name": "proxy-tls", "mountPath": "/etc/tls"}]
    pod = {"containers": [server, proxy], "volumes": [{"name": "proxy-tls", "secret": {"secretName": "tls"}}]}
    spec = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    ports = [port, {"name": "grpc", "port": 9000}]
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
        | {"spec": {"selector": selector, "ports": ports}},
    ]


@pytest.mark.slow
def test_a_protected_service_is_closed_until_it_is_guarded_and_an_open_one_stays(old, tmp_path):
    define(old, definition("InferenceService", "serving.kserve.io", "v1beta1"))
    predictor = {"containers": [{"name": "kserve-container", "image": "new", "args": ["--host=0.0.0.0"]}]}
    asks = {"security.opendatahub.io/enable-auth": "true"}
    old.apply(service(name="closed", annotations=asks, **predictor), service(name="open", **predictor))
    old.apply(
        *under_open_data_hub(old, "closed", {"name": "https", "port": 8443}),
        *under_open_data_hub(old, "open", {"name": "http", "port": 80, "targetPort": 8080}),
    )
    kept = {kind: old.get(f"{kind}/open-predictor")["metadata"]["uid"] for kind in ("service", "deployment")}
    (tmp_path / "values.yaml").write_text("optionalRoles: {gateway: false}")
    take_over = ("--take-over", "--components=kserve", f"--image={IMAGE}")
    said = refusal(old, *take_over, "--values", tmp_path / "values.yaml").stderr
    assert "default/closed needs the value optionalRoles.gateway" in said

    slipway(old.plane, *INSTALL, *take_over)
    assert "closed-predictor" not in {*old.all("services"), *old.all("deployments")}
    with slipway_operator(old.plane):
        eventually(lambda: "closed-predictor" in old.all("deployments"))
        eventually(lambda: "new" in json.dumps(old.get("deployment/open-predictor")["spec"]))
    closed = old.get("service/closed-predictor")["spec"]
    assert "slipway.dev/guarded" in closed["selector"]
    assert [port["targetPort"] for port in closed["ports"]] == [8443]
    assert "proxy-tls" not in json.dumps([each["spec"] for each in old.all("deployments").values()])
    assert {kind: old.get(f"{kind}/open-predictor")["metadata"]["uid"] for kind in kept} == kept


@pytest.mark.slow
def test_an_llm_service_keeps_its_deployment_and_is_told_what_is_left_over(old, tmp_path):
    kinds = ("LLMInferenceService", "LLMInferenceServiceConfig")
    crds = [definition(kind, "serving.kserve.io", "v1alpha2", "v1alpha1") for kind in kinds]
    webhook = {"strategy": "Webhook", "webhook": CALL | {"conversionReviewVersions": ["v1"]}}
    define(old, *(crd | {"spec": crd["spec"] | {"conversion": webhook}} for crd in crds))
    shared = llm_config("shared", namespace="kube-public", template=main(image="shared:1"))
    old.plane.kubectl("apply", "-f", "-", input=json.dumps(shared))
    chat = llm_service(baseRefs=refs("shared"))
    chat["metadata"]["finalizers"] = ["serving.kserve.io/llmisvc-finalizer"]
    old.apply(chat)
    owner = {"apiVersion": chat["apiVersion"], "kind": chat["kind"], "name": "chat", "controller": True}
    owner["uid"] = old.get("llminferenceservice/chat")["metadata"]["uid"]
    kserves_selector = {
        "app.kubernetes.io/component": "llminferenceservice-workload",
        "app.kubernetes.io/name": "chat",
        "app.kubernetes.io/part-of": "llminferenceservice",
        "kserve.io/component": "workload",
        "llm-d.ai/role": "both",
    }
    for name, labels in (
        ("chat-kserve", kserves_selector),
        ("chat-kserve-router-scheduler", {"app": "picker"}),
    ):
        child = controller(name, "theirs:1", labels)
        child["spec"]["template"]["spec"] = main(image="theirs:1")
        child["metadata"]["ownerReferences"] = [owner]
        old.apply(child)
    before = old.get("deployment/chat-kserve")["metadata"]["uid"]

    assert "--profile-namespace=kube-public" in refusal(old, "--take-over", "--components=kserve").stderr
    (tmp_path / "values.yaml").write_text("extraArgs: [--profile-namespace=kube-public]")
    choices = (f"--image={IMAGE}", "--values", tmp_path / "values.yaml")
    said = slipway(old.plane, *INSTALL, "--take-over", "--components=kserve", *choices).stderr
    assert "`kubectl delete -n default deployment/chat-kserve-router-scheduler` once it is ready" in said

    def images():
        pod = old.get("deployment/chat-kserve")["spec"]["template"]["spec"]
        return [container["image"] for container in pod["containers"]]

    with slipway_operator(old.plane):
        eventually(lambda: images() == ["shared:1"], 60)
    assert old.get("deployment/chat-kserve")["metadata"]["uid"] == before
    # The older version can be read only if the conversion webhook is gone.
    assert "finalizers" not in old.get("llminferenceservices.v1alpha1.serving.kserve.io/chat")["metadata"]
