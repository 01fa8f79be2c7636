import pytest

from tests.builders import exited, job, role
from tests.harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("foreign_kinds")

JOB_NAME = "training.kubeflow.org/job-name"


def test_pods_wait_until_volcano_admits_their_group(team, start_operator):
    start_operator("--gang-scheduler-name=volcano")
    team.apply(job(Master=role(), Worker=role(2), run_policy={"schedulingPolicy": {"queue": "night"}}))
    group = "podgroups.scheduling.volcano.sh/job"
    assert eventually(lambda: team.all(group.removesuffix("/job")))["job"]["spec"]["minMember"] == 3
    team.patch(group, {"status": {"phase": "Pending"}})
    team.says("check that the queue is open")
    subject = {"kind": "PodGroup", "name": "job", "namespace": team.namespace}
    subject["uid"] = team.get(group)["metadata"]["uid"]
    refusal = {"reason": "Unschedulable", "message": "queue resource quota insufficient"}
    team.apply(
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "full"}, "involvedObject": subject}
        | refusal
    )
    team.says("to the queue night: queue resource quota insufficient")
    assert "Volcano" in team.slipway("why", "job").stdout
    assert not team.all("pods")

    team.patch(group, {"status": {"phase": "Inqueue"}})
    assert {pod["spec"]["schedulerName"] for pod in team.pods(3).values()} == {"volcano"}
    team.gets_back(group, JOB_NAME)
    team.report(exited(0), "job-master-0")
    eventually(lambda: not team.all(group.removesuffix("/job")))


def test_a_scheduler_plugins_group_follows_the_jobs_size_and_goes_on_suspension(team, start_operator):
    start_operator("--gang-scheduler-name=gangs")
    groups = "podgroups.scheduling.x-k8s.io"
    team.apply(job(Master=role(), Worker=role(1)))
    assert {pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] for pod in team.pods(2).values()} == {
        "job"
    }
    team.kubectl("scale", "pytorchjob/job", "--replicas=3")
    eventually(lambda: team.all(groups)["job"]["spec"]["minMember"] == 4)
    team.gets_back(f"{groups}/job", JOB_NAME)
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": True}}})
    eventually(lambda: not team.all(groups))
