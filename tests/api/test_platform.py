import contextlib
import http.server
import json
import threading

import pytest
import yaml

from slipway import __version__
from slipway.registry.components import OPTIONAL_ROLES
from slipway.registry.kinds import APPLICATIONS
from tests.builders import (
    FRAMEWORKS,
    condition_of,
    exited,
    job,
    model,
    role,
    running,
    runtime,
    runtime_template,
    service,
    smallest,
    tarball,
    train_job,
)
from tests.harness.commands import run
from tests.harness.corpus import corpus_file, corpus_files
from tests.harness.waiting import eventually

APP = "application/app"
DSC = "dsc/main"
MINE = {"app": "mine"}


def application(*kinds, **spec):
    component_kinds = [{"group": group, "kind": kind} for group, kind in kinds]
    spec = {"selector": {"matchLabels": MINE}, "componentKinds": component_kinds, **spec}
    return {
        "apiVersion": "app.k8s.io/v1beta1",
        "kind": "Application",
        "metadata": {"name": "app"},
        "spec": spec,
    }


def switches(name="main", version="v2", **components):
    components = {
        key: {"managementState": each} if isinstance(each, str) else each for key, each in components.items()
    }
    return {"apiVersion": f"datasciencecluster.opendatahub.io/{version}", "kind": "DataScienceCluster"} | {
        "metadata": {"name": name},
        "spec": {"components": components},
    }


@pytest.fixture(autouse=True)
def no_switches_left(plane):
    yield
    plane.kubectl("delete", "dsc", "--all")


def test_an_application_follows_its_members_and_a_failed_job_is_not_ready(team, operator):
    manifest = job(Master=role(1, "Never"))
    manifest["metadata"]["labels"] = MINE
    team.kubectl("create", "deployment", "mine", "--image=a")
    team.kubectl("create", "deployment", "other", "--image=a", "--replicas=0")
    team.apply(
        manifest,
        application(("apps/v1", "Deployment"), ("kubeflow.org", "PyTorchJob"), assemblyPhase="Pending"),
    )
    assert team.has(APP, "Ready", "False", "AssemblyPending")["componentsReady"] == "0/2"
    team.report(running(), *team.pods(2))
    team.patch(APP, {"spec": {"assemblyPhase": "Succeeded"}})
    team.has(APP, "Ready", "True")
    assert team.kubectl("get", "app", "--no-headers").stdout.split()[-2] == "2/2"
    team.report(exited(1), "job-master-0")
    team.has(APP, "Ready", "False", "PyTorchJob job (Failed)")


def test_adoption_needs_its_role_covers_every_kind_and_cascades(team, operator):
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    replicated = {"selector": {"matchLabels": {"a": "b"}}, "template": pod, "replicas": 0}
    batch = {"suspend": True, "template": {"spec": pod["spec"] | {"restartPolicy": "Never"}}}
    specs = dict.fromkeys(["Deployment", "StatefulSet", "ReplicaSet"], replicated) | {
        "DaemonSet": {key: replicated[key] for key in ("selector", "template")},
        "ReplicationController": {"template": pod, "replicas": 0},
        "Pod": pod["spec"],
        "Service": {"clusterIP": "None"},
        "PersistentVolumeClaim": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1"}},
        },
        "PodDisruptionBudget": {"minAvailable": 0},
        "Job": batch,
        "CronJob": {"schedule": "@yearly", "jobTemplate": {"spec": batch}},
        "Ingress": {"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}},
        "HorizontalPodAutoscaler": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"},
            "maxReplicas": 1,
        },
        **{kind: smallest(kind, role(), run_policy={"suspend": True})["spec"] for kind in FRAMEWORKS},
        "TrainJob": train_job()["spec"],
        "InferenceService": service(model(runtime="none"))["spec"],
        "LLMInferenceService": {"baseRefs": [{"name": "none"}]},
        "InferenceGraph": {"nodes": {}},
    }
    resources = [each.resource for each in APPLICATIONS.member_kinds.values()]
    bodies = {kind: {"spec": spec} for kind, spec in specs.items()} | {
        "RoleBinding": {"roleRef": {"kind": "Role", "name": "mine"}}
    }
    metadata = {"name": "mine", "labels": MINE}
    team.apply(
        *(
            {
                "apiVersion": each.api_version,
                "kind": each.kind,
                "metadata": metadata,
                **bodies.get(each.kind, {}),
            }
            for each in resources
        )
    )
    team.apply(application(*APPLICATIONS.member_kinds, addOwnerRef=True))
    team.has(APP, "Error", "True", "optional role `adoption`")

    def members():
        return team.plane.get(
            ",".join(each.plural for each in resources), "-n", team.namespace, "-l", "app=mine"
        )["items"]

    rules = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "adoption"}}
    team.apply(rules | {"rules": OPTIONAL_ROLES["adoption"]})
    team.kubectl(
        "create", "rolebinding", "adoption", "--role=adoption", "--serviceaccount=slipway-system:slipway"
    )
    eventually(
        lambda: (
            {each["kind"] for each in members() if "ownerReferences" not in each["metadata"]}
            == {"Role", "RoleBinding"}
        ),
        60,
    )
    team.apply(service(model(), name="served", labels=MINE))
    eventually(
        lambda: (
            "served-predictor" in team.all("deployments")
            and team.get("isvc/served")["metadata"].get("ownerReferences")
        )
    )
    assert [
        each["kind"] for each in team.get("deployment/served-predictor")["metadata"]["ownerReferences"]
    ] == ["InferenceService"]
    team.kubectl("delete", APP)
    eventually(lambda: {each["kind"] for each in members()} == {"Role", "RoleBinding"}, 60)


def test_the_operator_makes_an_application_for_its_installation(make_team, start_operator):
    start_operator("--application=slipway", namespace="slipway-system")
    home = make_team("slipway-system")
    eventually(lambda: home.all("applications"))
    # With no node, the installation's own pod never starts.
    home.has("application/slipway", "Ready", "False", "Deployment slipway")
    assert home.get("application/slipway")["spec"]["descriptor"]["version"] == __version__


def test_components_switch_off_and_on_with_no_restart_and_nothing_is_deleted(team, operator):
    team.apply(job(Master=role()), service(model()))
    before = team.pods(2).keys()
    team.apply(switches(version="v1", kserve="Removed", ray="Managed", dashboard="Managed"))
    status = team.has(DSC, "Ready", "True", "not provided by Slipway: ray")
    off = dict.fromkeys(["trainingoperator", "kserve", "ray", "dashboard"], False)
    assert status["installedComponents"] == off | {"trainer": True}
    team.has(DSC, "DashboardReady", "Unknown", "is not switched here")
    team.says("trainingoperator is not Managed")
    team.has("isvc/model", "Ready", "Unknown", "kserve is not Managed")
    team.apply(job(name="late", Master=role()))
    team.says("not Managed", "pytorchjob/late")
    assert team.all("pods").keys() == before

    team.apply(switches("newer", trainingoperator="Managed"))
    team.has("dsc/newer", "Ready", "False", "the older main rules")
    team.kubectl("delete", DSC)
    team.has("dsc/newer", "TrainingOperatorReady", "True")
    assert team.pods(3).keys() == {*before, "late-master-0"}


@pytest.mark.parametrize("way", ["--server-side=false", "--server-side=true"])
def test_train_jobs_run_under_a_v1_cluster_and_not_under_a_v2_one_that_leaves_them_out(team, operator, way):
    def apply(version, **states):
        team.kubectl("apply", way, "-f", "-", input=json.dumps(switches(version=version, **states)))

    apply("v1", kserve="Managed")
    team.has(DSC, "TrainerReady", "True")
    team.apply(train_job("torch-distributed", name="first"))
    team.pods(1)

    apply("v2", kserve="Removed")
    team.has(DSC, "TrainerReady", "False")
    team.apply(train_job("torch-distributed", name="second"))
    team.says("trainer is not Managed", "trainjob/second")

    apply("v1", kserve="Removed")
    team.pods(2)


def test_a_managed_component_that_was_not_installed_is_not_ready(team, start_operator):
    schemes = "--enable-scheme=tfjob", "--enable-scheme=mxjob"
    operator = start_operator(
        "--components=trainingoperator,datasciencecluster", "--zap-log-level=2", *schemes
    )
    team.apply(
        switches(kserve="Managed", trainingoperator="Managed"),
        job(Master=role()),
        job("TFJob", Worker=role()),
    )
    assert team.has(DSC, "Ready", "False", "kserve was left out")["phase"] == "Not Ready"
    assert list(team.pods(1)) == ["job-worker-0"]
    assert [each["kind"] for each in operator.log() if "--enable-scheme" in each["message"]] == ["mxjob"]


@pytest.fixture
def git_host():
    files = {
        "config/base/params.env": "mine-image=mine:dev\nvllm-cuda-image=vllm:dev\n",
        "config/mine.yaml": runtime_template(runtime(container={"image": "$(mine-image)"})),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(302 if self.path == "/team/moved" else 200)
            self.send_header("Location", "/rivals/tarball")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(bytes(17 * 2**20) if self.path == "/team/huge" else tarball(files))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_dev_manifests_load_only_from_where_an_administrator_allows(
    team, foreign_kinds, start_operator, git_host
):
    def point_at(path):
        flags = {"manifests": [{"uri": git_host.url + path, "contextDir": "config"}] if path else []}
        team.apply(switches(version="v1", kserve={"managementState": "Managed", "devFlags": flags}))

    def images():
        return {
            name: each["spec"]["containers"][0]["image"]
            for name, each in team.all("clusterservingruntimes").items()
        }

    start_operator(f"--allow-manifests-from={git_host.url}/team/")
    for path, words in [
        ("/rivals/tarball", "Ignored"),
        ("/team/moved", "redirects to"),
        ("/team/huge", "larger than 16 MiB"),
    ]:
        point_at(path)
        team.has(DSC, "DevManifestsLoaded", "False", words)
    assert "/rivals/tarball" not in git_host.asked
    before = images()
    point_at("/team/tarball")
    team.has(DSC, "DevManifestsLoaded", "True")
    assert images() == before | {
        "mine": "mine:dev",
        "vllm-cuda-runtime": "vllm:dev",
        "kserve-vllm": "vllm:dev",
        "vllm-multinode-runtime": "vllm:dev",
    }
    team.plane.get("template/mine-template", "-n", "slipway-system")
    point_at("")
    eventually(lambda: images() == before)
    eventually(lambda: "mine-template" not in team.plane.kubectl("get", "templates", "-A").stdout)


def test_every_platform_file_in_the_corpus_applies_and_gets_a_true_status(team, operator):
    corpus_file("README.md")
    for file in corpus_files("application", "datasciencecluster"):
        run("slipway", "check", file)
        team.kubectl("apply", "-f", file)
        manifest = yaml.safe_load(file.read_text())
        target = f"{manifest['kind']}/{manifest['metadata']['name']}"
        # None of an Application's members has been applied.
        status = team.has(target, "Ready", str(manifest["kind"] != "Application"))
        if manifest["kind"] == "Application":
            unknown = file.stem != "wordpress"
            assert (status["componentsReady"], condition_of(status, "Error")["status"]) == (
                "0/0",
                str(unknown),
            )
        else:
            written = manifest["spec"]["components"]
            managed = {name for name, each in written.items() if each.get("managementState") == "Managed"}
            if manifest["apiVersion"].endswith("/v1"):
                managed.add("trainer")
            assert {name for name, on in status["installedComponents"].items() if on} == managed & {
                "kserve",
                "trainer",
                "trainingoperator",
            }
            assert all(name in condition_of(status, "Ready")["message"] for name in managed)
            assert team.get(target)["spec"]["components"] == written
        team.kubectl("delete", target)
