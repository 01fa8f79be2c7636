import asyncio

import msgspec
import pytest

from slipway.kube.objects import DEPLOYMENT, Workload
from slipway.operator import deferred_writes
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteLimiter
from slipway.planning.plan import Event
from tests.builders import exited, job, model, role, running, service, train_job, training_runtime, waiting
from tests.unit.world import World, started


@pytest.fixture
async def crowded():
    limiter = WriteLimiter(1)
    await limiter.enter(limiter.slot("a"))
    waiter = asyncio.create_task(limiter.enter(limiter.slot("a")))
    await asyncio.sleep(0)
    yield limiter
    waiter.cancel()


@pytest.mark.parametrize("crowd_leaves", [True, False])
async def test_a_deferred_write_is_woken_once_and_not_deferred_again(crowded, crowd_leaves, monkeypatch):
    monkeypatch.setattr(deferred_writes, "MAX_WAIT", 60 if crowd_leaves else 0.01)
    woken = asyncio.Queue()
    routine = deferred_writes.DeferredStatusWrites(crowded, woken.put_nowait)
    task = asyncio.create_task(routine.run())
    assert [routine.defer(key) for key in ("job", "job", "deleted")] == [True] * 3
    routine.forget("deleted")
    await asyncio.sleep(0)
    assert woken.empty()
    if crowd_leaves:
        crowded.leave()
    assert await asyncio.wait_for(woken.get(), 10) == "job"
    assert (woken.empty(), routine.defer("job")) == (True, False)
    routine.forget("job")
    assert routine.defer("job") is not crowd_leaves
    task.cancel()


async def test_a_warning_passes_a_full_backlog_of_normal_events(crowded):
    sent = asyncio.Queue()

    class Sink:
        async def create(self, resource, manifest, into, guard):
            sent.put_nowait(manifest["reason"])

    recorder = Recorder(Sink(), crowded, lambda: None)
    workload = msgspec.convert(job(Master=role()), Workload)
    for _ in range(5_001):
        recorder.record(workload, Event("Good", ""))
    recorder.record(workload, Event("Bad", "", warning=True))
    task = asyncio.create_task(recorder.run())
    assert (await sent.get(), sent.empty()) == ("Bad", True)
    task.cancel()


def test_only_a_jobs_counts_and_progress_are_routine():
    world = World(job(Master=role(), Worker=role(3, "OnFailure")))
    assert not world.step().routine
    assert world.set("worker-0", running()).step().routine
    assert not world.set("master-0", running()).step().routine
    assert not world.set("worker-1", waiting("ErrImagePull", "no such image")).step().routine
    assert not world.set("worker-0", exited(0)).step().routine
    assert not world.set("worker-2", exited(1)).step().routine


def test_only_a_train_jobs_count_of_pods_is_routine():
    world = World(train_job(numNodes=3))
    world.others.append(training_runtime())
    assert not world.step().routine
    world.settle()
    assert world.set("node-0-0", running("node")).step().routine
    assert not world.set_all(running("node")).step().routine
    assert not world.set("node-0-1", exited(0, "node")).step().routine


def test_the_record_that_a_gang_is_launched_is_not_routine():
    world = started(job(Master=role(), Worker=role(2), annotations={"slipway.dev/restart": "gang"}))
    assert not world.step().routine
    assert world.status["slipway"]["recovery"]["launched"]


def test_only_the_steps_of_a_services_start_are_routine():
    world = World(service(model(storageUri="s3://a/b")))
    assert [world.step().routine, world.step().routine] == [False, True]
    world.children[DEPLOYMENT]["model-predictor"]["status"] = {"availableReplicas": 1}
    world.settle()
    world.children[DEPLOYMENT]["model-predictor"]["status"] = {}
    assert not world.step().routine
