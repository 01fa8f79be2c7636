import pytest

from tests.e2e.project import PATIENCE
from tests.harness.commands import run

PROGRAM = """
import sys
from kubeflow.training import TrainingClient
from kubeflow.training.utils import utils

namespace, image = sys.argv[1:]
client = TrainingClient(namespace=namespace)
container = utils.get_container_spec(name="pytorch", base_image=image)
container.command = ["sh", "-c", "echo rank $RANK of $WORLD_SIZE"]
template = utils.get_pod_template_spec(containers=[container])
job = utils.get_pytorchjob_template("sdk", namespace, 1, worker_pod_template_spec=template)
job.spec.run_policy.suspend = True
client.create_job(job)
client.wait_for_job_conditions("sdk", expected_conditions={"Created"}, polling_interval=1)

stored = client.get_job("sdk")
stored.spec.run_policy.suspend = False
client.update_job(stored, "sdk")
client.wait_for_job_conditions("sdk", polling_interval=1)
print("listed", [each.metadata.name for each in client.list_jobs()])
print("logs", client.get_job_logs("sdk")[0])
client.delete_job("sdk")
print("left", client.list_jobs())
"""


@pytest.mark.slow
def test_kubeflows_sdk_creates_updates_waits_for_lists_reads_and_deletes_a_job(
    project, operator_image, training_python
):
    said = run(
        training_python,
        "-c",
        PROGRAM,
        project.namespace,
        operator_image,
        env=project.cluster.env,
        timeout=PATIENCE,
    ).stdout
    assert said.splitlines()[-3:] == ["listed ['sdk']", "logs {'sdk-master-0': 'rank 0 of 1\\n'}", "left []"]
