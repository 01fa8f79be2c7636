"""What a job's status says while its gang scheduler keeps it waiting, in the schedulers' own wording."""

import pytest

from slipway.kube.objects import VOLCANO_GROUP
from tests.builders import job, mpi_job, role, train_job
from tests.unit.world import World

FULL = "queue resource quota insufficient: insufficient nvidia.com/gpu"
COUNT = "0/0 tasks in gang unschedulable: pod group is not ready, 3 minAvailable"
COULD_FIT = "Pod team/job-master-0 can possibly be assigned to node-0, once minAvailable is satisfied"
NO_FIT = "0/4 nodes are unavailable: 4 Insufficient nvidia.com/gpu."
AFTERMATH = (
    " no new claims to deallocate, preemption: 0/4 nodes are available: 4 Preemption is not helpful for "
    "scheduling., PodGroup team/job gets rejected due to Pod job-worker-1 is unschedulable "
    "even after PostFilter"
)
TOO_FEW = (
    "0/4 nodes are available: pre-filter pod job-master-0 cannot find enough sibling pods, "
    f"current pods number: 1, minMember of group: 3.{AFTERMATH}"
)
GAP = (
    "0/4 nodes are available: resource gap: map[cpu:{{500 -3} {<nil>}  DecimalSI} "
    f"nvidia.com/gpu:{{{{4 0}} {{<nil>}}  DecimalSI}}].{AFTERMATH}"
)
REJECTED = "optimistic rejection in PostFilter"
FITS_NOWHERE = f"waiting for room for its whole PodGroup, since one of its pods fits nowhere: {NO_FIT[:-1]}"
MAKERS = {
    "PyTorchJob": lambda: job(Master=role(), Worker=role(2)),
    "MPIJob": lambda: mpi_job("v2beta1"),
    "TrainJob": lambda: train_job("torch-distributed", numNodes=3),
}


def scheduled_by(scheduler, kind="PyTorchJob", phase="Inqueue"):
    world = World(MAKERS[kind](), gang_scheduler=scheduler)
    world.settle()
    for group in world.children[VOLCANO_GROUP].values():
        group["status"] = {"phase": phase}
    world.settle()
    return world


def answer(world, *messages):
    """The scheduler's verdicts on the pods, in order. It has not answered for one whose message is empty."""
    for pod, message in zip(world.pods.values(), messages, strict=False):
        pod["metadata"]["creationTimestamp"] = world.now.isoformat()
        verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        pod["status"] = {"phase": "Pending", "conditions": [verdict] if message else []}
    world.wait(60).settle()


def tell(world, *messages):
    """Volcano's events about the group, oldest first."""
    # The World gives a child a new UID with each write, so an event must follow the last of them.
    group = world.children[VOLCANO_GROUP]["job"]
    for version, message in enumerate(messages):
        world.others.append(
            {
                "kind": "Event",
                "metadata": {"name": f"event-{version}", "resourceVersion": str(version)},
                "involvedObject": {"kind": "PodGroup", "name": "job", "uid": group["metadata"]["uid"]},
                "reason": "Unschedulable",
                "message": message,
            }
        )
    world.step()


@pytest.mark.parametrize("kind", MAKERS)
def test_every_kind_of_job_says_why_volcano_has_not_admitted_it(kind):
    world = scheduled_by("volcano", kind, phase="Pending")
    answer(world, *["pod group is not ready, 3 Pending, 3 minAvailable"] * 3)
    assert world.message.endswith("to the queue default; check that the queue is open and has room")
    tell(world, "resource in cluster is overused: overused cpu", FULL, COUNT)
    assert world.message == f"waiting for Volcano to admit its PodGroup to the queue default: {FULL}"


@pytest.mark.parametrize(("scheduler", "verdict"), [("volcano", COUNT), ("gangs", TOO_FEW)])
def test_a_group_that_asks_for_more_pods_than_the_job_has_says_so(scheduler, verdict):
    world = scheduled_by(scheduler)
    world.manifest["spec"]["runPolicy"] = {"schedulingPolicy": {"minAvailable": 5}}
    answer(world, *[verdict] * 3)
    assert "minAvailable is 5, and the job has 3 replicas; lower it" in world.message


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(("phase", "queue"), [("Pending", "night"), ("Inqueue", "default")])
def test_a_job_may_change_its_queue_until_it_is_admitted(kind, phase, queue):
    world = scheduled_by("volcano", kind, phase)
    world.manifest["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "night"}
    world.step()
    assert world.children[VOLCANO_GROUP]["job"]["spec"]["queue"] == queue


def test_what_volcano_said_of_an_earlier_group_is_not_repeated():
    world = scheduled_by("volcano", phase="Pending")
    tell(world, FULL)
    world.children[VOLCANO_GROUP]["job"]["metadata"]["uid"] = "resumed"
    world.step()
    assert FULL not in world.message


@pytest.mark.parametrize(
    ("scheduler", "verdicts", "message"),
    [
        (
            "volcano",
            [COULD_FIT, COULD_FIT, NO_FIT],
            FITS_NOWHERE,
        ),
        (
            "gangs",
            [TOO_FEW, REJECTED, NO_FIT + AFTERMATH],
            FITS_NOWHERE,
        ),
        (
            "gangs",
            [TOO_FEW, TOO_FEW, GAP],
            "waiting for room for its whole PodGroup: gangs finds too little cpu and nvidia.com/gpu",
        ),
        (
            "volcano",
            [COULD_FIT, COUNT, COUNT],
            "waiting for volcano to place its whole PodGroup; "
            "if this lasts, check that the cluster and the queue default have room for all of it",
        ),
        ("gangs", ["", "", REJECTED], "waiting for gangs to place its whole PodGroup"),
        ("gangs", ["", "", ""], "job-master-0 is not scheduled: no scheduler named gangs has answered"),
    ],
)
def test_the_pod_with_a_cause_speaks_for_the_group(scheduler, verdicts, message):
    world = scheduled_by(scheduler)
    answer(world, *verdicts)
    assert world.message.startswith(message)


def test_the_plugins_endless_tries_cost_no_writes():
    world = scheduled_by("gangs")
    answer(world, REJECTED, REJECTED, NO_FIT + AFTERMATH)
    assert world.message == FITS_NOWHERE
    status = world.status
    for verdicts in ([REJECTED] * 3, [NO_FIT, REJECTED, REJECTED], [GAP, NO_FIT, REJECTED]):
        answer(world, *verdicts)
        assert world.status == status
    answer(world, GAP, GAP, GAP)
    assert "finds too little" in world.message
