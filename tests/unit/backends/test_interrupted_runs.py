import msgspec

from slipway.backends.states import shown_summary
from slipway.kube.objects import Workload
from tests.builders import job, role, running
from tests.unit.world import started


def test_a_run_that_is_over_has_no_running_replica():
    world = started(job(Master=role(), Worker=role()))
    world.set_all(running()).step()
    workload = msgspec.convert(world.manifest, Workload)
    assert shown_summary(workload).replicas == "2/2"
    assert shown_summary(workload, run_is_over=True).replicas == "0/2"
    assert shown_summary(workload, abandoned="was interrupted", run_is_over=True).replicas == "0/2"
