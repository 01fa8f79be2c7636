import msgspec
import pytest

from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome
from slipway.training.gang.history import MAX_SUSPENSIONS
from slipway.ui.timeline import timeline
from slipway.ui.view import Detail
from tests.builders import job, role, train_job, training_runtime
from tests.unit.world import NOON, World


def switched(manifest, *suspensions):
    """The timeline, in minutes, of a job whose `suspend` takes one of these values each minute."""
    world = World(manifest)
    world.others = [training_runtime()]
    spec = manifest["spec"]
    holder = spec if manifest["kind"] == "TrainJob" else spec.setdefault("runPolicy", {})
    for suspended in suspensions:
        holder["suspend"] = suspended
        world.settle()
        world.wait(60)
    workload = msgspec.convert(world.manifest, Workload)
    events = timeline(workload, Detail(Outcome(workload), world.summary, ()))
    return [((event.time - NOON).seconds // 60, event.title) for event in events]


@pytest.mark.parametrize("make", [lambda: job(Master=role()), train_job], ids=["PyTorchJob", "TrainJob"])
def test_the_first_start_and_every_suspension_are_kept(make):
    assert switched(make(), False, True, True, False, True) == [
        (0, "Started"),
        (1, "Suspended"),
        (3, "Resumed"),
        (4, "Suspended"),
    ]


def test_a_job_that_is_often_preempted_keeps_its_first_start_and_its_latest_suspensions():
    events = switched(job(Master=role()), *[True, False] * 15)
    assert events[:3] == [(0, "Suspended"), (1, "Started"), (2, "Suspended")]
    assert events[-2:] == [(28, "Suspended"), (29, "Resumed")]
    assert [title for _, title in events].count("Suspended") == MAX_SUSPENSIONS
