"""The Python API and `slipway serve` on a real node, with only the role `edit` in a restricted namespace."""

import random
import signal
import subprocess
import urllib.request

import pytest

import slipway
from slipway.kube.pod_security import restricted
from tests import small_project
from tests.e2e.project import PATIENCE
from tests.harness.services import file_runtime
from tests.harness.users import editor_of
from tests.harness.waiting import eventually

PORT = 18_321


@pytest.fixture
def home(project, node, tmp_path, monkeypatch):
    """The folder that the test works in, as that user."""
    project.kubectl("label", "namespace", project.namespace, "pod-security.kubernetes.io/enforce=restricted")
    monkeypatch.setenv("KUBECONFIG", editor_of(node, project.namespace, tmp_path)["KUBECONFIG"])
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image", "transformers_image")
async def test_two_nodes_train_survive_a_kill_and_their_checkpoint_is_copied_and_served(
    home, project, node, provide_volume
):
    as_submitted = small_project.write(home)
    volume = node.folder / project.namespace
    volume.mkdir()
    volume.chmod(0o777)
    provide_volume("results", volume)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    project.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "results"}, "spec": size}
    )

    command = "torchrun train.py --wait-to-be-killed"
    job = slipway.run(command, nodes=2, retries=1, mount="results:out", cluster=True)
    eventually(lambda: job.logs().count(as_submitted) == 2, PATIENCE, interval=2)
    (home / "lib/__init__.py").write_text("VERSION = 'a later edit'")
    project.kubectl("delete", "pod", "work-node-0-1", "--grace-period=1", "--wait=false")
    assert job.wait(PATIENCE).logs().count(f"attempt 1 {as_submitted}") == 2

    checkpoint = slipway.get("work").cp("out/model")
    service = slipway.serve(checkpoint, runtime="slipway-transformers", cluster=True).wait(PATIENCE)
    assert small_project.ask_what_grass_is(service) == "green"

    assert {each.name: each.state for each in slipway.list()} == {"work": "Succeeded", "model": "Ready"}
    for each in (job, service):
        each.delete()
    eventually(lambda: not project.kubectl("get", "secrets", "-o=name").stdout, 90)


def test_a_local_model_is_staged_in_a_bucket_and_a_port_leads_to_it(
    home, project, node_minio, operator_image, monkeypatch
):
    runtime = file_runtime(operator_image)
    runtime["spec"]["containers"][0]["securityContext"] = restricted()
    project.apply(runtime)
    (home / "model").mkdir()
    weights = random.Random(0).randbytes(9 * 2**20)
    (home / "model/weights").write_bytes(weights)
    command = ["slipway", "serve", "model", "--format=files", "--cluster", f"--port={PORT}"]
    command += ["--stage", f"s3://{node_minio.bucket}/staged"]
    for name, value in node_minio.env.items():
        monkeypatch.setenv(name, value)
        command += ["-e", f"{name}={value}"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as serving:
        try:
            output = ""
            while "until Ctrl-C" not in output:
                output += next(serving.stdout, None) or pytest.fail(output)
            for _ in range(2):
                with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/weights", timeout=60) as response:
                    assert response.read() == weights
        finally:
            serving.send_signal(signal.SIGINT)
        assert (serving.wait(60), serving.stdout.read()) == (0, "")

    assert slipway.get("model").state == "Ready"
    stored = project.kubectl("get", "inferenceservices,pods", "-o=json").stdout
    assert node_minio.secret_key not in stored + output
