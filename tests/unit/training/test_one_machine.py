"""What planners tell a backend whose pods all share one machine."""

import pytest

from slipway.planning.hints import idle_note
from slipway.planning.settings import CLUSTER, PROCESSES
from tests.builders import env_of, job, mpi_job, role
from tests.unit.world import started

TWO_GPUS = {"limits": {"nvidia.com/gpu": 2}}


@pytest.mark.parametrize(
    ("asked", "resources", "told"),
    [
        ("auto", {}, "1"),
        ("auto", TWO_GPUS, "$(SLIPWAY_DEVICES)"),
        ("cpu", TWO_GPUS, "$(SLIPWAY_CORES)"),
        ("3", {}, "3"),
    ],
)
def test_torchrun_is_told_a_number_of_processes(asked, resources, told):
    master = role(env=[{"name": "PET_NPROC_PER_NODE", "value": asked}], resources=resources)
    world = started(job(Master=master), backend=PROCESSES)
    env = env_of(world.pods["job-master-0"])
    assert (env["PET_NPROC_PER_NODE"], env["SLIPWAY_PROCESSES"]) == (told, "$(PET_NPROC_PER_NODE)")
    assert not [event for event in world.events if event.warning]


@pytest.mark.parametrize(("backend", "idles"), [(PROCESSES, True), (CLUSTER, False)])
def test_mpi_workers_idle_only_without_a_pod_network(backend, idles):
    worker = started(mpi_job("v2beta1"), backend=backend).pods["job-worker-0"]
    assert bool(idle_note(worker["spec"]["containers"][0])) == idles
