import msgspec
import pytest

from slipway.backends.states import shown_summary
from slipway.kube.objects import Workload
from tests.builders import exited, job, role, running
from tests.unit.world import started


@pytest.mark.parametrize(("worker", "state"), [(running(), "Interrupted"), (exited(0), "Succeeded")])
def test_a_local_run_that_ended_while_a_worker_still_saved_is_no_success(worker, state):
    world = started(job(Master=role(), Worker=role())).set("master-0", exited(0)).set("worker-0", worker)
    world.settle()
    assert shown_summary(msgspec.convert(world.manifest, Workload), run_is_over=True).state == state
