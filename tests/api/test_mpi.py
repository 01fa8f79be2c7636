import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization

from tests.builders import exited, job, mpi_job, role, running
from tests.harness.rights import grant
from tests.harness.waiting import eventually

MPI = "mpijob/job"
JOB_NAME = "training.kubeflow.org/job-name"


def test_a_job_keeps_the_version_that_it_was_written_in(team):
    team.apply(mpi_job("v1", name="old", spec={"mainContainer": "mpi"}), mpi_job("v2beta1", name="new"))
    for version in ("v1", "v2beta1"):
        seen = team.all(f"mpijobs.{version}.kubeflow.org")
        assert {name: each["spec"]["writtenAs"] for name, each in seen.items()} == {
            "old": "v1",
            "new": "v2beta1",
        }
        assert seen["old"]["spec"]["mainContainer"] == "mpi"
        assert seen["new"]["spec"]["sshAuthMountPath"] == "/root/.ssh"

    # A typed client drops the field that it does not know.
    for name, accepted in (("new", True), ("old", False)):
        del seen[name]["spec"]["writtenAs"]
        result = team.kubectl("replace", "-f", "-", input=json.dumps(seen[name]), check=False)
        assert (result.returncode == 0) == accepted, result.stderr
    assert "must be edited through the version that created it" in result.stderr


@pytest.mark.parametrize(
    ("version", "worker", "refusal"),
    [
        ("v2beta1", {"template": role()["template"]}, "Worker must say how many replicas it has"),
        ("v2beta1", role(0), ""),
        ("v2beta1", role(1, "ExitCode"), "restartPolicy must be Never or OnFailure"),
        ("v1", role(0, "ExitCode"), ""),
    ],
)
def test_each_version_has_its_own_rules(team, version, worker, refusal):
    result = team.apply(mpi_job(version, worker=worker), check=False)
    assert (bool(result.returncode), refusal in result.stderr) == (bool(refusal), True)


@pytest.mark.usefixtures("operator")
def test_v2beta1_gets_a_working_key_pair_once_and_ends_with_its_launcher(team):
    team.apply(mpi_job("v2beta1", run_policy={"cleanPodPolicy": "Running"}))
    team.report(running("mpi"), *team.pods(2))
    team.report(running("mpi"), *team.pods(3))
    team.reaches("Running", MPI)
    secret = team.get("secret/job-ssh")
    private, public = (base64.b64decode(secret["data"][key]) for key in ("ssh-privatekey", "ssh-publickey"))
    key = serialization.load_pem_private_key(private, None)
    assert (key.curve.name, key.public_key()) == ("secp521r1", serialization.load_ssh_public_key(public))
    eventually(lambda: team.get("configmap/job-config")["data"]["discover_hosts.sh"].count("echo") == 2)

    team.gets_back("configmap/job-config", JOB_NAME)
    team.gets_back("secret/job-ssh", JOB_NAME)
    assert team.get("secret/job-ssh")["data"] == secret["data"]
    team.report(exited(0, "mpi"), "job-launcher")
    team.reaches("Succeeded", MPI)
    assert list(team.pods(1)) == ["job-launcher"]


def test_v1_asks_for_the_exec_role_and_lets_its_launcher_into_its_own_workers_alone(team, start_operator):
    start_operator()
    team.apply(job(name="other", Worker=role()), mpi_job("v1"))
    team.says("optional role `exec`", MPI)
    grant(team, "exec")
    team.report(running("mpi"), *team.pods(3))
    assert "job-launcher" in team.pods(4)

    def may_enter(pod):
        launcher = f"--as=system:serviceaccount:{team.namespace}:job-launcher"
        question = ("auth", "can-i", "create", f"pods/{pod}", "--subresource=exec", launcher)
        return team.kubectl(*question, check=False).returncode == 0

    assert (may_enter("job-worker-1"), may_enter("other-worker-0")) == (True, False)
    team.report(exited(0, "mpi"), "job-launcher")
    team.reaches("Succeeded", MPI)
    eventually(lambda: not may_enter("job-worker-1"))


def test_a_launcher_that_the_mpi_operator_made_is_followed_and_not_doubled(team, start_operator):
    team.apply(mpi_job("v2beta1"))
    began = {"conditions": [{"type": "Created", "status": "True"}], "startTime": "2026-01-01T00:00:00Z"}
    team.patch(MPI, {"status": began}, "--subresource=status")
    uid = team.get(MPI)["metadata"]["uid"]
    owner = {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "name": "job",
        "uid": uid,
        "controller": True,
    }
    pod = {"restartPolicy": "Never", "containers": [{"name": "mpi", "image": "image:1"}]}
    team.apply(
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "job-launcher", "ownerReferences": [owner]},
            "spec": {"template": {"spec": pod}},
        }
    )
    start_operator()
    pods = team.pods(3)
    team.report(running("mpi"), *pods)
    team.says("under the Job job-launcher", MPI)
    assert team.all("pods").keys() == pods.keys()
    team.report(exited(0, "mpi"), *(name for name in pods if "launcher" in name))
    team.reaches("Succeeded", MPI)
