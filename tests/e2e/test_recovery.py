import json
import re

import pytest

from tests import examples
from tests.builders import job, role
from tests.e2e.project import PATIENCE
from tests.harness.rights import grant
from tests.harness.waiting import eventually


def test_a_stalled_job_is_restarted_and_why_quotes_the_failure_that_ends_it(project, operator_image):
    grant(project, "logs")
    script = 'echo attempt $SLIPWAY_ATTEMPT; [ "$SLIPWAY_ATTEMPT" = 0 ] || exit 7; exec sleep 600'
    master = role(script=script, image=operator_image, pod={"terminationGracePeriodSeconds": 0})
    # The second attempt, too, has only this long to be seen to fail.
    annotations = {"slipway.dev/restart": "gang", "slipway.dev/stall-timeout": "10s"}
    project.apply(job(Master=master, annotations=annotations, run_policy={"backoffLimit": 1}))
    assert project.outcome("job") == "Failed"
    assert project.slipway("why", "job").stdout.endswith("exit code 7. Its last lines:\n  attempt 1\n")
    eventually(lambda: "no replica has logged for 10 s" in project.kubectl("get", "events").stdout)


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image")
def test_a_killed_worker_restarts_the_gang_once_and_the_weights_come_out_the_same(
    project, provide_volume, tmp_path
):
    training, claim = examples.manifests("pytorch-recovery")
    # There is one node.
    claim["spec"]["accessModes"] = ["ReadWriteOnce"]
    tmp_path.chmod(0o777)
    provide_volume("checkpoints", tmp_path)
    project.apply(claim)

    def start(name):
        flags = ["--cluster", "--detach", "--name", name, *examples.workdir("pytorch-recovery")]
        project.slipway("run", "-", *flags, input=json.dumps(training))

    def log(pod):
        return project.kubectl("logs", pod, "-c", "pytorch", check=False).stdout

    start("recovery")
    eventually(lambda: (tmp_path / "recovery.pt").exists(), PATIENCE)
    project.kubectl("delete", "pod/recovery-worker-1", "--grace-period=0", "--force", "--wait=false")
    assert project.outcome("recovery") == "Succeeded"
    disturbed = log("recovery-master-0")
    assert re.search(r"attempt 1: process \d+ starts at step [1-9]", disturbed)

    start("calm")
    assert project.outcome("calm") == "Succeeded"
    (weights,) = re.findall(r"weights: \w+", log("calm-master-0"))
    assert weights in disturbed
