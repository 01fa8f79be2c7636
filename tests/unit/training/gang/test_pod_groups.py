import pytest

from slipway.kube.objects import COSCHEDULING_GROUP, VOLCANO_GROUP
from tests.builders import job, role, running
from tests.unit.world import started


def admit(world, phase="Inqueue"):
    world.children[VOLCANO_GROUP]["job"]["status"] = {"phase": phase}
    world.settle()


@pytest.mark.parametrize(
    ("policy", "spec"),
    [
        ({}, {"minMember": 4, "minResources": {"cpu": "2500m", "memory": "3Gi", "nvidia.com/gpu": "6"}}),
        (
            {"minAvailable": 2},
            {"minMember": 2, "minResources": {"cpu": "1500m", "memory": "1Gi", "nvidia.com/gpu": "2"}},
        ),
        (
            {"minResources": {"cpu": 9}, "scheduleTimeoutSeconds": 5},
            {"minMember": 4, "minResources": {"cpu": "9"}, "scheduleTimeoutSeconds": 5},
        ),
    ],
)
def test_a_group_asks_for_what_its_members_need(policy, spec):
    resources = {"requests": {"cpu": 0.5}, "limits": {"cpu": 4, "memory": "1Gi", "nvidia.com/gpu": 2}}
    roles = {"Master": role(resources={"limits": {"cpu": "1"}}), "Worker": role(3, resources=resources)}
    world = started(job(**roles, run_policy={"schedulingPolicy": policy}), gang_scheduler="gangs")
    assert world.children[COSCHEDULING_GROUP]["job"]["spec"] == spec
    assert {pod["spec"]["schedulerName"] for pod in world.pods.values()} == {"gangs"}


def test_the_first_wait_for_volcano_is_not_counted_against_the_deadline():
    world = started(job(Master=role(), run_policy={"activeDeadlineSeconds": 60}), gang_scheduler="Volcano")
    world.wait(600).settle()
    assert (world.pods, world.state) == ({}, "Created")
    assert "waiting for Volcano to admit its PodGroup to the queue default" in world.message
    admit(world)
    annotations = world.pods["job-master-0"]["metadata"]["annotations"]
    assert annotations == {"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": "master"}


def test_a_start_timeout_bounds_that_wait_and_frees_the_place_in_the_queue():
    world = started(
        job(Master=role(), annotations={"slipway.dev/start-timeout": "1m"}), gang_scheduler="volcano"
    )
    world.wait(60).settle()
    assert (world.state, world.children[VOLCANO_GROUP]) == ("Failed", {})
    assert "waiting for Volcano" in world.message


def test_a_resumed_job_queues_again():
    world = started(job(Master=role()), gang_scheduler="volcano")
    admit(world)
    world.set_all(running()).settle()
    for suspend in (True, False):
        world.manifest["spec"]["runPolicy"] = {"suspend": suspend}
        world.settle()
        assert (world.pods, bool(world.children[VOLCANO_GROUP])) == ({}, not suspend)
    admit(world)
    assert list(world.pods) == ["job-master-0"]


def test_a_job_that_comes_after_another_holds_no_place_in_the_queue():
    world = started(
        job(Master=role(), annotations={"slipway.dev/after": "TFJob/first"}), gang_scheduler="volcano"
    )
    assert not world.children[VOLCANO_GROUP]


def test_another_scheduler_in_a_template_is_kept_with_a_warning():
    world = started(job(Master=role(pod={"schedulerName": "mine"})), gang_scheduler="gangs")
    assert world.pods["job-master-0"]["spec"]["schedulerName"] == "mine"
    assert [each.reason for each in world.events] == ["SetPodTemplateSchedulerName"]


@pytest.mark.parametrize(
    ("scheduler", "policy"),
    [
        ("gangs", {"queue": "night"}),
        ("volcano", {"scheduleTimeoutSeconds": 5}),
        ("gangs", {"minAvailable": 2}),
    ],
)
def test_a_policy_that_the_scheduler_cannot_act_on_gets_a_warning(scheduler, policy):
    (warning,) = started(
        job(Master=role(), run_policy={"schedulingPolicy": policy}), gang_scheduler=scheduler
    ).events
    assert warning.message.startswith(f"spec.runPolicy.schedulingPolicy.{next(iter(policy))}: ")
