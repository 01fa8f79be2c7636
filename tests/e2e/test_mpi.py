import pytest
import yaml

from tests.e2e.project import PATIENCE
from tests.harness import CHECKOUT
from tests.harness.rights import grant
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("mpi_image")
@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_open_mpi_computes_with_ranks_in_every_worker(project, version):
    manifest = yaml.safe_load((CHECKOUT / "examples/mpi-pi.yaml").read_text())
    if version == "v1":
        grant(project, "exec")
        worker = manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
        del worker["command"], worker["readinessProbe"]
    project.apply(manifest | {"apiVersion": f"kubeflow.org/{version}"})

    def ending():
        status = project.cluster.get("mpijob/pi", "-n", project.namespace).get("status", {})
        return "completionTime" in status and status["conditions"][-1]["type"]

    ended = eventually(ending, PATIENCE, interval=1)
    said = project.slipway("why", "pi").stdout + project.slipway("logs", "pi").stdout
    assert ended == "Succeeded", said
    assert "pi is 3.14159265, from 4 ranks on 2 hosts" in said
    eventually(lambda: all(pod["status"]["phase"] != "Running" for pod in project.pods("pi").values()), 90)
