"""The last values that a finished job's status keeps."""

import pytest

from tests.builders import exited, job, role, running
from tests.unit.world import started


@pytest.mark.parametrize(("code", "state"), [(0, "Succeeded"), (1, "Failed")])
def test_they_are_written_once_with_the_end_and_outlast_the_pods(code, state):
    roles = {"Master": role(1, "Never"), "Worker": role(3, "Never")}
    world = started(job(**roles, run_policy={"cleanPodPolicy": "All"}))
    world.logs = {"master-0": ["step 1 loss=2", "step 2 loss=nan"], "worker-2": ["val_acc: 0.75"]}
    world.set_all(running()).settle()
    assert (world.logs_read, world.summary.final_metrics) == ([], {})

    world.set_all(exited(code)).step()
    kept = {"loss": "nan", "val_acc": "0.75"}
    assert (world.state, world.status["slipway"]["finalMetrics"]) == (state, kept)
    reads = len(world.logs_read)
    world.settle()
    assert (world.pods, world.status["slipway"]["finalMetrics"], len(world.logs_read)) == ({}, kept, reads)
