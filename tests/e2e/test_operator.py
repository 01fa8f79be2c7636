"""The operator as a pod, from the Containerfile's image."""

import json

from tests.e2e.jobs import UNTIL_TOLD, shell_job
from tests.e2e.project import Project
from tests.harness.cluster import Cluster
from tests.harness.installation import NAME, NAMESPACE, operator_pods, wait_for_operator
from tests.harness.waiting import eventually


def test_the_operator_runs_unprivileged_under_its_own_account(installed: Cluster):
    def read(path: str) -> str:
        return installed.kubectl("exec", "-n", NAMESPACE, f"deployment/{NAME}", "--", "cat", path).stdout

    assert {pod["spec"]["serviceAccountName"] for pod in operator_pods(installed)} == {NAME}
    status = dict(line.split(":", 1) for line in read("/proc/1/status").splitlines())
    assert "0" not in status["Uid"].split()
    mounts = [line.split() for line in read("/proc/1/mounts").splitlines()]
    assert ["ro" in options.split(",") for _, path, _, options, *_ in mounts if path == "/"] == [True]


def test_the_operator_serves_health_and_metrics(installed: Cluster):
    pod = operator_pods(installed)[0]["metadata"]["name"]

    def fetch(port: int, path: str) -> str:
        return installed.kubectl(
            "get", f"--raw=/api/v1/namespaces/{NAMESPACE}/pods/{pod}:{port}/proxy{path}"
        ).stdout

    fetch(8081, "/healthz")
    fetch(8081, "/readyz")
    assert "# TYPE " in fetch(8080, "/metrics")


def test_losing_the_operator_mid_job_changes_nothing(project: Project, operator_image: str):
    def pod_uids() -> dict[str, str]:
        return {name: pod["metadata"]["uid"] for name, pod in project.pods("steady").items()}

    job = shell_job("steady", operator_image, master=UNTIL_TOLD, worker=UNTIL_TOLD)
    project.kubectl("apply", "-f", "-", input=job)
    eventually(
        lambda: [pod["status"]["phase"] for pod in project.pods("steady").values()] == ["Running"] * 2, 120
    )
    before = pod_uids()

    for pod in operator_pods(project.cluster):
        project.cluster.kubectl("delete", "pod", "-n", NAMESPACE, pod["metadata"]["name"], "--now")
    wait_for_operator(project.cluster)
    assert not project.conditions("steady") & {"Succeeded", "Failed"}
    for name in ("steady-worker-0", "steady-master-0"):
        project.tell_to_finish(name)

    assert project.outcome("steady") == "Succeeded"
    assert pod_uids() == before


def test_the_image_starts_under_an_arbitrary_uid(project: Project, operator_image: str):
    # As OpenShift runs it: a UID that /etc/passwd does not know, in group 0.
    context = {"runAsUser": 1000740000, "runAsGroup": 0, "readOnlyRootFilesystem": True}
    container = {
        "name": "main",
        "image": operator_image,
        "args": ["manifests", "--crds"],
        "securityContext": context,
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "stranger"},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    }
    project.kubectl("apply", "-f", "-", input=json.dumps(pod))

    def phase() -> str:
        return project.kubectl("get", "pod/stranger", "-o", "jsonpath={.status.phase}").stdout

    eventually(lambda: phase() in {"Succeeded", "Failed"}, 120, interval=0.5)
    log = project.kubectl("logs", "stranger").stdout
    assert phase() == "Succeeded", log
    assert "pytorchjobs.kubeflow.org" in log
