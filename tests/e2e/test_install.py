"""Each way of installing, on a node of its own that starts empty and holds no image but the operator's."""

import json
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from slipway import __version__
from slipway.planning.settings import OWN_IMAGE
from tests.e2e.jobs import UNTIL_TOLD, shell_job
from tests.e2e.project import Project
from tests.e2e.separate_node import separate_node
from tests.harness import CHECKOUT, distributions
from tests.harness.commands import run
from tests.harness.installation import (
    NAMESPACE,
    add_openshift_kinds,
    empty,
    slipway,
    wait_for_definitions,
    wait_for_operator,
)
from tests.harness.node_cluster import NodeCluster
from tests.harness.packagers import Packagers
from tests.harness.waiting import eventually

# A second node costs minutes. The api tier installs in the same ways, without running the operator's pod.
pytestmark = pytest.mark.slow

# The same image under a second name, to upgrade to.
NEXT_IMAGE = "next/slipway:2"
ARBITRARY_UID = 1000740000


@pytest.fixture(scope="module")
def spare_node() -> Iterator[NodeCluster]:
    with separate_node() as cluster:
        cluster.tag_image(OWN_IMAGE, NEXT_IMAGE)
        yield cluster


@pytest.fixture
def project(spare_node: NodeCluster) -> Iterator[Project]:
    empty(spare_node)
    project = Project(spare_node, f"team-{secrets.token_hex(3)}")
    spare_node.kubectl("create", "namespace", project.namespace)
    yield project
    print(spare_node.kubectl("get", "pods,events", "--all-namespaces").stdout)


def run_a_job(project: Project) -> None:
    wait_for_definitions(project.cluster)
    project.kubectl("apply", "-f", "-", input=shell_job("job", OWN_IMAGE, master="true", worker="true"))
    assert project.outcome("job") == "Succeeded"


def test_slipway_install(project: Project):
    cluster = project.cluster
    assert "is ready" in slipway(cluster, "install").stderr
    assert cluster.get("deployment/slipway", "-n", NAMESPACE)["status"]["availableReplicas"] == 1
    run_a_job(project)

    cluster.kubectl("wait", "--for=condition=Ready", "application/slipway", "-n", NAMESPACE, "--timeout=60s")
    application = cluster.get("application/slipway", "-n", NAMESPACE)
    assert application["spec"]["descriptor"]["version"] == __version__
    members = {each["kind"] for each in application["status"]["components"]}
    assert members == {"Deployment", "ServiceAccount", "Role", "RoleBinding"}

    assert cluster.get("clusterservingruntimes")["items"]
    slipway(cluster, "uninstall")
    assert cluster.get("clusterservingruntimes,applications,leases", "-n", NAMESPACE)["items"] == []
    # The operator has stopped, but the kubelet removes its pod a moment later.
    eventually(lambda: not cluster.get("pods", "-n", NAMESPACE)["items"])
    assert "Succeeded" in project.conditions("job")


@pytest.mark.parametrize(("flag", "path"), [("-f", "slipway.yaml"), ("-k", "kustomize/base")])
def test_kubectl_apply(project: Project, flag: str, path: str):
    project.cluster.kubectl("apply", flag, CHECKOUT / "deploy" / path)
    run_a_job(project)


def test_each_file_of_make_dist_installs_the_images_that_it_was_given(
    project: Project, packagers: Packagers, tmp_path: Path
):
    cluster = project.cluster
    dist = distributions.build(NEXT_IMAGE, tmp_path / "dist")

    def check_installation() -> None:
        wait_for_operator(cluster)
        runtime = "clusterservingruntime/slipway-transformers"
        cluster.kubectl("wait", "--for=create", runtime, "--timeout=120s")
        assert cluster.get(runtime)["spec"]["containers"][0]["image"] == "next/slipway-transformers:2"
        pod = cluster.get("deployment/slipway", "-n", NAMESPACE)["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == NEXT_IMAGE

    cluster.kubectl("apply", "-f", dist.manifest)
    check_installation()
    empty(cluster)

    shell = distributions.install(dist.wheel.as_uri(), tmp_path / "venv")
    run("slipway", "install", f"--kubeconfig={cluster.kubeconfig}", env=shell, timeout=400)
    check_installation()
    empty(cluster)

    packagers.helm("install", "slipway", dist.chart, "--create-namespace", on=cluster)
    try:
        check_installation()
    finally:
        packagers.helm("uninstall", "slipway", on=cluster)


def test_helm_installs_and_then_upgrades_under_a_running_job(
    project: Project, packagers: Packagers, tmp_path: Path
):
    def pods() -> list[tuple[str, str, int]]:
        return [
            (pod["metadata"]["uid"], pod["status"]["phase"], each["restartCount"])
            for pod in project.pods("steady").values()
            for each in pod["status"].get("containerStatuses", ())
        ]

    cluster = project.cluster
    newer = shutil.copytree(packagers.chart, tmp_path / "chart")
    definition = newer / "definitions/pytorchjobs.yaml"
    definition.write_text(definition.read_text().replace("name: Age", "name: Since"))
    packagers.helm("install", "slipway", packagers.chart, "--create-namespace", on=cluster)
    try:
        wait_for_definitions(cluster)
        job = shell_job("steady", OWN_IMAGE, master=UNTIL_TOLD, worker=UNTIL_TOLD)
        project.kubectl("apply", "-f", "-", input=job)
        eventually(lambda: [phase for _, phase, _ in pods()] == ["Running"] * 2, 120, interval=0.5)
        before = pods()

        image = "image.repository={},image.tag={}".format(*NEXT_IMAGE.split(":"))
        packagers.helm("upgrade", "slipway", newer, "--set-string", image, "--wait", on=cluster)

        def only_the_new_one_leads() -> bool:
            holder = cluster.get("lease/slipway", "-n", NAMESPACE)["spec"]["holderIdentity"]
            operators = cluster.get("pods", "-n", NAMESPACE)["items"]
            return [
                (pod["spec"]["containers"][0]["image"], holder.startswith(pod["metadata"]["name"]))
                for pod in operators
            ] == [(NEXT_IMAGE, True)]

        eventually(only_the_new_one_leads, 120, interval=0.5)
        assert "SINCE" in project.kubectl("get", "pytorchjobs").stdout
        assert pods() == before
        for name in ("steady-worker-0", "steady-master-0"):
            project.tell_to_finish(name)
        assert project.outcome("steady") == "Succeeded"
        assert [uid for uid, _, _ in pods()] == [uid for uid, _, _ in before]
    finally:
        packagers.helm("uninstall", "slipway", on=cluster)


def test_the_rhoai_overlay_as_openshift_would_run_it(project: Project, packagers: Packagers, tmp_path: Path):
    cluster = project.cluster
    home = Project(project.cluster, "opendatahub")
    add_openshift_kinds(cluster)
    cluster.kubectl("create", "namespace", home.namespace)
    restricted = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", home.namespace, project.namespace, restricted)
    # OpenShift's admission would fill this in.
    user = {"op": "add", "path": "/spec/template/spec/securityContext/runAsUser", "value": ARBITRARY_UID}
    # No pod until the changes below are made, which saves two rollouts.
    stopped = {"op": "add", "path": "/spec/replicas", "value": 0}
    patches = [{"target": {"kind": "Deployment"}, "patch": json.dumps([user, stopped])}]
    cluster.kubectl("apply", "-k", packagers.overlay(tmp_path, "overlays/rhoai", patches=patches))

    deployment = "deployment/kubeflow-training-operator"
    home.kubectl("set", "image", deployment, f"training-operator={NEXT_IMAGE}")
    command = ["/manager", f"--pytorch-init-container-image={NEXT_IMAGE}", "--zap-log-level=2"]
    replacement = [{"op": "replace", "path": "/spec/template/spec/containers/0/command", "value": command}]
    home.kubectl("patch", deployment, "--type=json", "--patch", json.dumps(replacement))
    home.kubectl("scale", deployment, "--replicas=1")
    home.kubectl("rollout", "status", deployment, "--timeout=180s")
    assert home.kubectl("exec", deployment, "--", "id", "-u").stdout.strip() == str(ARBITRARY_UID)

    job = json.loads(shell_job("job", OWN_IMAGE, master=UNTIL_TOLD, worker="true"))
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        pod = role["template"]["spec"]
        pod["securityContext"] = {
            "runAsNonRoot": True,
            "runAsUser": ARBITRARY_UID + 10000,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        pod["containers"][0]["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
    project.kubectl("apply", "-f", "-", input=json.dumps(job))
    # The master's end would end the job, perhaps before the worker had got through its init container.
    eventually(
        lambda: project.pods("job").get("job-worker-0", {}).get("status", {}).get("phase") == "Succeeded",
        120,
        interval=0.5,
    )
    project.kubectl("wait", "--for=condition=Ready", "pod/job-master-0", "--timeout=120s")
    project.tell_to_finish("job-master-0")
    assert project.outcome("job") == "Succeeded"
    worker = project.pods("job")["job-worker-0"]
    assert [each["image"] for each in worker["spec"]["initContainers"]] == [NEXT_IMAGE]
    assert cluster.get("events", "--all-namespaces", "--field-selector=reason=Pulling")["items"] == []
