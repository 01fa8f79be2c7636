import subprocess

import pytest

from slipway.kube.objects import CONFIG_MAP, ROLE, SECRET, SERVICE, SERVICE_ACCOUNT, VOLCANO_GROUP
from tests.builders import condition_of, conditions_of, env_of, evicted, exited, mpi_job, role, running
from tests.unit.world import World, started

BOTH = pytest.mark.parametrize("version", ["v1", "v2beta1"])


def under_way(version, **options):
    world = started(mpi_job(version, **options))
    for _ in range(2):
        world.set_all(running("mpi")).settle()
    return world


def files(world):
    return world.children[CONFIG_MAP]["job-config"]["data"]


def test_v1_makes_the_launcher_once_its_workers_are_ready():
    world = started(mpi_job("v1", spec={"slotsPerWorker": 4}))
    assert (list(world.pods), world.message) == (
        ["job-worker-0", "job-worker-1"],
        "Launcher waits for Worker",
    )
    assert world.pods["job-worker-0"]["spec"]["containers"][0]["command"] == ["sleep"]
    world.set("worker-1", running("mpi")).settle()
    assert "job-launcher" not in world.pods
    assert files(world)["hostfile"] == "job-worker-0 slots=4\njob-worker-1 slots=4\n"
    assert subprocess.check_output(["sh", "-c", files(world)["discover_hosts.sh"]]) == b"job-worker-1:4\n"

    world.set_all(running("mpi")).settle()
    launcher = world.pods["job-launcher"]
    assert launcher["spec"]["serviceAccountName"] in world.children[SERVICE_ACCOUNT]
    assert env_of(launcher)["OMPI_MCA_plm_rsh_agent"] == "/etc/mpi/kubexec.sh"
    assert env_of(launcher)["NVIDIA_VISIBLE_DEVICES"] == ""
    assert launcher["metadata"]["labels"] == {
        "training.kubeflow.org/job-name": "job",
        "training.kubeflow.org/operator-name": "mpijob-controller",
        "training.kubeflow.org/replica-type": "launcher",
        "training.kubeflow.org/job-role": "master",
        "slipway.dev/attempt": "0",
    }
    assert not world.children[SERVICE]


def test_v1_with_no_workers_may_enter_no_pod():
    worker = role()
    del worker["replicas"]
    world = started(mpi_job("v1", worker=worker))
    world.settle()
    assert list(world.pods) == ["job-launcher"]
    assert [rule["resources"] for rule in world.children[ROLE]["job-launcher"]["rules"]] == [["pods"]]


def test_a_v1_launcher_with_a_gpu_takes_ranks_and_keeps_the_users_bootstrap():
    env = [{"name": "I_MPI_HYDRA_BOOTSTRAP", "value": "ssh"}]
    world = under_way("v1", launcher=role(resources={"limits": {"nvidia.com/gpu": 1}}, env=env))
    assert files(world)["hostfile"].startswith("job-launcher slots=1\n")
    assert env_of(world.pods["job-launcher"])["I_MPI_HYDRA_BOOTSTRAP"] == "ssh"
    assert "NVIDIA_VISIBLE_DEVICES" not in env_of(world.pods["job-launcher"])


@pytest.mark.parametrize(
    ("implementation", "line", "variable"),
    [
        ("OpenMPI", "job-worker-0.job.team.svc slots=1", "OMPI_MCA_orte_default_hostfile"),
        ("Intel", "job-worker-0.job.team.svc:1", "I_MPI_HYDRA_HOST_FILE"),
        ("MPICH", "job-worker-0.job.team.svc:1", "HYDRA_HOST_FILE"),
    ],
)
def test_v2beta1_tells_each_mpi_where_the_workers_are(implementation, line, variable):
    world = under_way("v2beta1", spec={"mpiImplementation": implementation})
    assert files(world)["hostfile"].splitlines()[0] == line
    assert env_of(world.pods["job-launcher"])[variable] == "/etc/mpi/hostfile"
    worker = world.pods["job-worker-0"]["spec"]
    assert worker["containers"][0]["command"] == ["/usr/sbin/sshd", "-De"]
    assert (worker["hostname"], worker["subdomain"]) == ("job-worker-0", "job")
    assert worker["volumes"][0]["secret"]["defaultMode"] == 0o600


def test_a_launcher_that_works_comes_first_and_scaling_down_keeps_the_last_wanted_worker():
    world = under_way("v2beta1", workers=3, spec={"runLauncherAsWorker": True})
    world.manifest["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] = 2
    world.settle()
    indexes = {
        name: pod["metadata"]["labels"]["training.kubeflow.org/replica-index"]
        for name, pod in world.pods.items()
    }
    assert indexes == {"job-launcher": "0", "job-worker-0": "1", "job-worker-1": "2"}
    assert files(world)["hostfile"].startswith("job-launcher.job.team.svc ")
    assert world.children[SERVICE]["job"]["spec"]["publishNotReadyAddresses"]


@BOTH
def test_the_launchers_success_ends_the_job(version):
    world = under_way(version, run_policy={"cleanPodPolicy": "Running"})
    world.set("launcher", exited(0, "mpi")).settle()
    assert conditions_of(world.status) == [("Created", "True"), ("Running", "False"), ("Succeeded", "True")]
    assert world.status["replicaStatuses"] == {"Launcher": {"succeeded": 1}, "Worker": {}}
    assert list(world.pods) == ["job-launcher"]


def test_a_v2beta1_launcher_is_replaced_after_growing_pauses_until_its_limit():
    world = under_way("v2beta1", launcher=role(1, "Never"), run_policy={"backoffLimit": 2})
    for pause in (10, 20):
        world.set("launcher", exited(1, "mpi")).settle()
        world.wait(pause - 1).settle()
        assert "job-launcher" not in world.pods
        world.wait(1).settle()
        assert world.state == "Running"
    world.set("launcher", exited(1, "mpi")).settle()
    assert condition_of(world.status, "Failed")["reason"] == "BackoffLimitExceeded"
    assert world.status["replicaStatuses"]["Launcher"] == {"failed": 3}
    assert "job-launcher" in world.pods


def test_only_the_launchers_restarts_count_six_by_default_and_its_last_words_are_kept():
    world = under_way("v2beta1", worker=role(2, "OnFailure"))
    crashing = running("mpi", restarts=5)
    crashing["containerStatuses"][0]["lastState"]["terminated"]["message"] = "one\ntwo\n"
    world.set("launcher", crashing).settle()
    world.set("worker-0", running("mpi", restarts=50)).settle()
    assert world.state == "Running"
    world.set("launcher", running("mpi", restarts=6)).settle()
    assert world.state == "Failed"
    assert world.stopped == ["launcher", "worker-0", "worker-1"]
    assert world.status["replicaStatuses"] == {"Launcher": {"failed": 1}, "Worker": {}}
    assert world.status["slipway"]["firstFailure"]["lastLines"] == ["one", "two"]


def test_a_v2beta1_worker_fails_the_job_only_when_evicted():
    world = under_way("v2beta1")
    world.set("worker-0", exited(1, "mpi")).settle()
    assert (world.state, world.status["replicaStatuses"]["Worker"]) == ("Running", {"active": 1, "failed": 1})
    assert world.message == "running, though job-worker-0 failed with exit code 1"
    world.set("worker-1", evicted()).settle()
    assert condition_of(world.status, "Failed")["reason"] == "MPIJobEvicted"
    world.set_all(exited(0, "mpi")).settle()
    assert (world.state, "completionTime" in world.status) == ("Failed", True)


def test_a_v2beta1_launcher_waits_for_its_workers_unless_it_is_told_not_to():
    world = started(mpi_job("v2beta1"))
    world.set("worker-0", running("mpi")).settle()
    assert ("job-launcher" in world.pods, world.message) == (False, "Launcher waits for Worker")
    world.set("worker-1", running("mpi")).settle()
    assert "job-launcher" in world.pods
    assert "job-launcher" in started(mpi_job("v2beta1", spec={"launcherCreationPolicy": "AtStartup"})).pods


def test_the_default_wait_for_workers_cannot_keep_a_job_from_ending():
    world = started(mpi_job("v2beta1"))
    world.set("worker-0", running("mpi")).set("worker-1", exited(1, "mpi")).settle()
    assert "job-launcher" in world.pods

    world = started(mpi_job("v2beta1", run_policy={"activeDeadlineSeconds": 60}))
    world.wait(60).settle()
    assert condition_of(world.status, "Failed")["reason"] == "DeadlineExceeded"


def test_workers_with_no_count_are_not_counted_and_none_may_be_asked_for():
    manifest = mpi_job("v1")
    del manifest["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]
    assert started(manifest).summary.replicas == "0/1"
    assert list(started(mpi_job("v2beta1", 0)).pods) == ["job-launcher"]


@pytest.mark.parametrize(("restarts", "launched"), [(1, False), (2, True)])
def test_a_worker_that_keeps_crashing_does_not_hold_the_launcher_back_for_ever(restarts, launched):
    crashing = running("mpi", restarts=restarts) | {"conditions": []}
    world = started(mpi_job("v2beta1"))
    world.set("worker-0", running("mpi")).set("worker-1", crashing).settle()
    assert ("job-launcher" in world.pods) == launched


def test_a_launcher_that_waits_for_a_worker_that_is_lost_says_so():
    world = started(mpi_job("v2beta1", spec={"launcherCreationPolicy": "WaitForWorkersReady"}))
    assert world.set("worker-0", exited(1, "mpi")).settle().hopeless
    assert "job-worker-0 failed with exit code 1" in world.message


def test_the_v2beta1_deadline_leaves_out_the_wait_for_workers():
    spec = {"launcherCreationPolicy": "WaitForWorkersReady"}
    policy = {"activeDeadlineSeconds": 60}
    world = started(mpi_job("v2beta1", spec=spec, run_policy=policy))
    world.wait(600).set_all(running("mpi")).settle()
    assert world.wait(59).settle().seconds_to_wake(world.now) == 1
    world.wait(1).settle()
    assert condition_of(world.status, "Failed")["reason"] == "DeadlineExceeded"
    assert list(world.pods) == ["job-worker-0", "job-worker-1"]


def test_the_v2beta1_time_to_live_takes_only_the_launcher_and_for_good():
    world = under_way("v2beta1", run_policy={"ttlSecondsAfterFinished": 30})
    assert world.set("launcher", exited(0, "mpi")).wait(0).settle().wake_at
    assert not world.wait(30).settle().expired
    assert list(world.pods) == ["job-worker-0", "job-worker-1"]


def test_a_suspended_v2beta1_job_keeps_its_keys_and_waits_for_its_workers_again():
    world = under_way("v2beta1", spec={"launcherCreationPolicy": "WaitForWorkersReady"})
    keys = world.children[SECRET]["job-ssh"]["metadata"]["uid"]
    world.manifest["spec"]["runPolicy"] = {"suspend": True}
    world.settle()
    assert conditions_of(world.status) == [("Created", "True"), ("Running", "False"), ("Suspended", "True")]
    assert (world.pods, world.status["replicaStatuses"]) == ({}, {"Launcher": {}, "Worker": {}})
    world.manifest["spec"]["runPolicy"] = {}
    world.settle()
    assert list(world.pods) == ["job-worker-0", "job-worker-1"]
    assert world.children[SECRET]["job-ssh"]["metadata"]["uid"] == keys


@BOTH
def test_a_gang_restart_replaces_the_launcher_and_every_worker(version):
    world = under_way(version, annotations={"slipway.dev/restart": "gang"})
    world.set("worker-1", exited(137, "mpi")).settle()
    world.set_all(running("mpi")).settle()
    assert [pod["metadata"]["labels"]["slipway.dev/attempt"] for pod in world.pods.values()] == ["1"] * 3


@pytest.mark.parametrize(
    ("version", "spec", "members"),
    [
        ("v1", {}, 2),
        ("v2beta1", {"launcherCreationPolicy": "WaitForWorkersReady"}, 2),
        ("v2beta1", {}, 2),
        ("v2beta1", {"launcherCreationPolicy": "AtStartup"}, 3),
    ],
)
def test_a_launcher_that_is_held_back_has_room_in_the_pod_group_but_is_no_member(version, spec, members):
    cpu = {"resources": {"requests": {"cpu": 1}}}
    policy = {"schedulingPolicy": {"minAvailable": 3}}
    manifest = mpi_job(version, launcher=role(**cpu), worker=role(2, **cpu), spec=spec, run_policy=policy)
    world = started(manifest, gang_scheduler="volcano")
    group = world.children[VOLCANO_GROUP]["job"]["spec"]
    assert (group["minMember"], group["minResources"]) == (members, {"cpu": "3"})
    assert any("minAvailable" in each.message for each in world.events) == (members == 2)


@pytest.mark.parametrize(
    ("version", "spec"), [("v1", {"runLauncherAsWorker": True}), ("v2beta1", {"mainContainer": "mpi"})]
)
def test_a_field_of_the_other_version_gets_a_warning(version, spec):
    (warning,) = started(mpi_job(version, spec=spec | {"sshAuthMountPath": "/root/.ssh"})).events
    assert warning.message.startswith(f"spec.{next(iter(spec))}: has no effect in kubeflow.org/{version}")


def test_v1_loses_its_rights_with_its_workers_even_if_it_has_become_invalid():
    world = under_way("v1")
    world.manifest["metadata"]["annotations"] = {"slipway.dev/restart": "gnag"}
    world.settle()
    assert world.children[ROLE]
    del world.pods["job-worker-0"]
    world.settle()
    assert not world.children[ROLE]


def test_v1_makes_no_service_account_that_exists():
    world = World(mpi_job("v1"))
    world.others.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "job-launcher"}})
    world.settle()
    assert (bool(world.pods), world.children[SERVICE_ACCOUNT]) == (True, {})
