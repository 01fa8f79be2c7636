"""The examples, unchanged, on a real node."""

import re

import pytest

from tests.e2e.project import Project
from tests.harness import CHECKOUT

pytestmark = pytest.mark.usefixtures("pytorch_image")

EXAMPLES = CHECKOUT / "examples"


def held_out_accuracy(log: str) -> float:
    match = re.search(r"held-out accuracy: (\d\.\d+)", log)
    assert match, log
    return float(match[1])


def test_digits_trains_when_applied_with_kubectl(project: Project):
    project.kubectl("apply", "-f", EXAMPLES / "pytorch-digits.yaml")

    assert project.outcome("digits") == "Succeeded"
    assert held_out_accuracy(project.kubectl("logs", "digits-master-0").stdout) > 0.93
    assert "rank 1 of 2" in project.kubectl("logs", "digits-worker-0").stdout


def test_the_elastic_job_trains_through_slipway_run(project: Project):
    result = project.slipway("run", "--cluster", EXAMPLES / "pytorch-elastic.yaml")

    for replica in ("worker-0", "worker-1"):
        assert re.search(rf"^\W*\S*{replica}\b.*rank \d of 2: step 60/60", result.stdout, re.M), result.stdout
    assert held_out_accuracy(result.stdout) > 0.85
    assert "Succeeded" in project.conditions("elastic")
