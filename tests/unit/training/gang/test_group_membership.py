"""A PodGroup follows its job's life. The peers' tests show each of these beside the real schedulers."""

import pytest

from slipway.kube.objects import COSCHEDULING_GROUP, VOLCANO_GROUP
from tests.builders import exited, job, mpi_job, replicated, role, running, train_job, training_runtime
from tests.unit.world import World, started

GPU = {"limits": {"nvidia.com/gpu": 1}}
PENDING_AGAIN = {"phase": "Pending", "conditions": [{"type": "Scheduled", "status": "True"}]}
QUEUE = "scheduling.volcano.sh/queue-name"


def group(world):
    return world.children[VOLCANO_GROUP].get("job") or world.children[COSCHEDULING_GROUP].get("job")


def size(world):
    """The group's members, and the GPUs that it asks for."""
    spec = group(world)["spec"]
    return spec["minMember"], int(spec.get("minResources", {}).get("nvidia.com/gpu", 0))


def placed(world, status=None):
    """Admits the group, and gives every pod a node."""
    world.settle()
    group(world)["status"] = {"phase": "Running"}
    world.settle()
    for pod in world.pods.values():
        pod["spec"]["nodeName"] = "node"
        pod.setdefault("status", status or running(pod["spec"]["containers"][0]["name"]))
    world.settle()
    return world


def three(scheduler, **options):
    roles = {"Master": role(1, "ExitCode", resources=GPU), "Worker": role(2, "ExitCode", resources=GPU)}
    return World(job(**roles, **options), gang_scheduler=scheduler)


def training(runtime, scheduler="", **options):
    world = World(train_job(numNodes=3, resourcesPerNode=GPU, **options), gang_scheduler=scheduler)
    world.others.append(runtime)
    world.settle()
    return world


@pytest.mark.parametrize("policy", [{}, {"minAvailable": 3, "minResources": {"nvidia.com/gpu": 3}}])
@pytest.mark.parametrize(("scheduler", "members"), [("volcano", 3), ("gangs", 2)])
def test_a_replica_that_has_succeeded_counts_only_while_the_scheduler_counts_it(scheduler, members, policy):
    world = placed(three(scheduler, run_policy={"schedulingPolicy": policy}))
    world.set("worker-0", exited(0)).settle()
    assert size(world) == (members, 2)
    del world.pods["job-worker-0"]
    world.settle()
    assert size(world) == (2, 2)


@pytest.mark.parametrize("scheduler", ["volcano", "gangs"])
def test_a_replica_that_has_failed_for_good_is_not_waited_for(scheduler):
    world = placed(World(mpi_job("v2beta1", worker=role(3, resources=GPU)), gang_scheduler=scheduler))
    world.set("worker-0", exited(1, "mpi")).settle()
    assert size(world) == (2, 2)


def test_a_group_that_volcano_must_admit_again_asks_only_for_what_it_does_not_hold():
    world = placed(three("volcano"), {"phase": "Pending"})
    del world.pods["job-master-0"]
    group(world)["status"] = {"phase": "Pending"}
    world.settle()
    assert size(world) == (3, 3)
    group(world)["status"] = PENDING_AGAIN
    world.settle()
    assert size(world) == (3, 1)
    group(world)["status"] = {"phase": "Inqueue"}
    world.settle()
    assert size(world) == (3, 3)


def test_a_group_whose_pods_all_have_nodes_is_left_alone_until_its_phase_follows():
    world = placed(three("volcano"))
    group(world)["status"] = PENDING_AGAIN
    world.settle()
    assert size(world) == (3, 3)


def test_a_group_that_needs_nothing_names_no_resources():
    assert "minResources" not in group(started(job(Master=role()), gang_scheduler="volcano"))["spec"]


def test_a_restarting_gang_asks_for_all_its_room_though_its_old_pods_still_hold_it():
    world = placed(three("volcano", annotations={"slipway.dev/restart": "gang"}))
    world.set("worker-0", exited(137)).settle(linger=True)
    group(world)["status"] = PENDING_AGAIN
    world.settle(linger=True)
    assert (len(world.pods), size(world)) == (3, (3, 3))


def test_nodes_that_wait_for_a_server_are_placed_together_once_it_is_ready():
    after = {"dependsOn": [{"name": "store", "status": "Ready"}]}
    world = training(training_runtime(replicated("store", ""), replicated(job=after)), "gangs")
    assert size(world) == (1, 3)
    assert size(placed(world)) == (4, 3)
    world.set("store-0-0", {"phase": "Running"}).settle()
    assert size(world) == (4, 3)


@pytest.mark.parametrize(
    ("policy", "flag", "written", "scheduler", "resource"),
    [
        ("volcano", "", "", "volcano", VOLCANO_GROUP),
        ("volcano", "gangs", "", "volcano", VOLCANO_GROUP),
        ("coscheduling", "gangs", "", "gangs", COSCHEDULING_GROUP),
        ("coscheduling", "volcano", "", "default-scheduler", COSCHEDULING_GROUP),
        ("coscheduling", "", "mine", "mine", COSCHEDULING_GROUP),
        ("", "Volcano", "", "volcano", VOLCANO_GROUP),
        ("", "gangs", "", "gangs", COSCHEDULING_GROUP),
        ("", "volcano", "mine", "mine", None),
        ("", "", "", None, None),
    ],
)
def test_a_train_jobs_pods_go_to_the_scheduler_of_its_group(policy, flag, written, scheduler, resource):
    nodes = replicated(pod={"schedulerName": written} if written else None)
    world = training(training_runtime(nodes, spec={"podGroupPolicy": {policy: {}}} if policy else None), flag)
    assert [pod["spec"].get("schedulerName") for pod in world.pods.values()] == [scheduler] * 3
    with_a_group = [each for each in (VOLCANO_GROUP, COSCHEDULING_GROUP) if world.children[each]]
    assert with_a_group == ([resource] if resource else [])


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_a_job_that_began_without_a_gang_scheduler_goes_on_without_one(kind):
    world = training(training_runtime()) if kind == "TrainJob" else three("")
    world.settle()
    world.settings = three("volcano").settings
    del world.pods[max(world.pods)]
    world.settle()
    assert group(world) is None
    assert [pod["spec"].get("schedulerName") for pod in world.pods.values()] == [None] * 3


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
@pytest.mark.parametrize("scheduler", ["volcano", "gangs", "default-scheduler"])
def test_pods_that_went_to_the_gang_scheduler_by_themselves_are_no_members(kind, scheduler):
    pod = {"schedulerName": scheduler}
    if kind == "TrainJob":
        world = training(training_runtime(replicated(pod=pod)))
    else:
        world = started(job(Master=role(1, "ExitCode", pod=pod), Worker=role(2, "ExitCode", pod=pod)))
    world.settings = three(scheduler).settings
    del world.pods[max(world.pods)]
    world.settle()
    assert (group(world), len(world.pods)) == (None, 3)


def test_every_kind_of_job_may_name_its_queue_in_volcanos_annotation():
    annotations = {QUEUE: "night"}
    worlds = [
        training(training_runtime(), "volcano", annotations=annotations),
        started(job(Master=role(), annotations=annotations), gang_scheduler="volcano"),
        started(mpi_job("v2beta1", annotations=annotations), gang_scheduler="volcano"),
    ]
    assert [group(world)["spec"]["queue"] for world in worlds] == ["night"] * 3


@pytest.mark.parametrize(("each", "total"), [("1G", "2G"), ("500", "1k"), ("512Mi", "1Gi"), ("0.25", "500m")])
def test_amounts_are_written_as_volcano_will_write_them_back(each, total):
    world = started(job(Worker=role(2, resources={"requests": {"memory": each}})), gang_scheduler="volcano")
    assert group(world)["spec"]["minResources"] == {"memory": total}


@pytest.mark.parametrize("scheduler", ["volcano", "gangs"])
def test_the_group_stays_while_workers_outlive_the_jobs_success(scheduler):
    world = placed(three(scheduler))
    world.set("master-0", exited(0)).settle()
    assert world.state == "Succeeded"
    assert group(world)
    world.set_all(exited(0)).settle()
    assert group(world) is None


def test_the_coscheduling_plugin_is_woken_by_an_update_once_the_nodes_are_free():
    world = placed(three("gangs"))
    world.manifest["spec"]["runPolicy"] = {"suspend": True}
    world.settle(linger=True)
    assert size(world) == (3, 3)
    world.pods.clear()
    world.step()
    assert group(world)["spec"] == {"minMember": 1}
    world.step()
    assert group(world) is None
