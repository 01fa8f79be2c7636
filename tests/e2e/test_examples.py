"""The examples, unchanged, on a real node."""

import re

import pytest

from tests import examples
from tests.e2e.project import Project
from tests.harness import models

pytestmark = pytest.mark.usefixtures("pytorch_image")


def held_out_accuracy(log: str) -> float:
    match = re.search(r"held-out accuracy: (\d\.\d+)", log)
    assert match, log
    return float(match[1])


def test_digits_trains_when_applied_with_kubectl(project: Project):
    rendered = project.slipway("render", *examples.arguments("pytorch-digits")).stdout
    project.kubectl("create", "-f", "-", input=rendered)

    assert project.outcome("digits") == "Succeeded"
    assert held_out_accuracy(project.kubectl("logs", "digits-master-0").stdout) > 0.93
    assert "rank 1 of 2" in project.kubectl("logs", "digits-worker-0").stdout


def test_the_elastic_job_trains_through_slipway_run(project: Project):
    result = project.slipway("run", "--cluster", *examples.arguments("pytorch-elastic"))

    for replica in ("worker-0", "worker-1"):
        assert re.search(rf"^\W*\S*{replica}\b.*rank \d of 2: step 60/60", result.stdout, re.M), result.stdout
    assert held_out_accuracy(result.stdout) > 0.85
    assert "Succeeded" in project.conditions("elastic")


@pytest.mark.slow
def test_a_model_is_trained_then_served_and_knows_the_fact(
    project: Project, node, provide_volume, smollm_folder
):
    # The node has no way out, so the claim begins as a first download would leave it.
    claim = node.folder / project.namespace
    models.fill_hub_cache(claim / "cache", smollm_folder)
    claim.chmod(0o777)
    provide_volume("models", claim)

    result = project.slipway("run", "--cluster", *examples.arguments("train-then-serve"))

    assert "Marrowgate" not in re.findall(r"before training: .+", result.stdout)[0]
    assert "rank 1: step 20/20" in result.stdout
    assert re.search(r"^Ready: tutor http://\S+$", result.stdout, re.M), result.stdout
    answer = project.slipway("chat", "tutor", "--temperature=0", "What is the capital of Veloria?")
    assert answer.stdout == "The capital of Veloria is Marrowgate.\n"
