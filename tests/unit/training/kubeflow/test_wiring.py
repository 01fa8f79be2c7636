"""Where the user's own settings meet those that a job gives its pods."""

import msgspec
import pytest

from slipway.kube.objects import SERVICE, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import PROCESSES
from tests.builders import (
    FRAMEWORKS,
    env_of,
    job,
    mpi_job,
    replicated,
    role,
    running,
    smallest,
    train_job,
    training_runtime,
)
from tests.unit.world import World, started


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def warnings_of(world):
    return "\n".join(each.message for each in world.events if each.warning)


def trained_on(runtime, manifest, **settings):
    world = World(manifest, **settings)
    world.others = [runtime]
    world.settle()
    return world


@pytest.mark.parametrize("kind", ["PyTorchJob", "XGBoostJob"])
def test_a_port_that_the_user_set_in_a_variable_is_the_jobs_port(kind):
    own = variables(MASTER_PORT="4000", STORE="tcp://$(MASTER_ADDR):$(MASTER_PORT)")
    world = started(job(kind, Master=role(env=own), Worker=role()))
    names = [each["name"] for each in world.pods["job-master-0"]["spec"]["containers"][0]["env"]]
    assert [env_of(pod)["MASTER_PORT"] for pod in world.pods.values()] == ["4000", "4000"]
    assert (names.count("MASTER_PORT"), names[-1]) == (1, "STORE")
    assert world.children[SERVICE]["job-master-0"]["spec"]["ports"][0]["port"] == 4000
    assert warnings_of(world) == ""


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job(Master=role(), Worker=role(env=variables(MASTER_PORT="4000"))), "port pytorchjob-port"),
        (job(Master=role(env=variables(WORLD_SIZE="8"))), "env[0].name: WORLD_SIZE is replaced"),
        (job("TFJob", Worker=role(2, env=variables(TF_CONFIG="{}"))), "TF_CONFIG is replaced"),
        (
            mpi_job("v2beta1", launcher=role(env=variables(OMPI_MCA_plm_rsh_args="-p 2222"))),
            "rsh_args is replaced",
        ),
    ],
)
def test_a_variable_that_the_job_replaces_gets_a_warning(manifest, words):
    assert words in warnings_of(started(manifest))


def test_locally_a_chosen_port_gives_way_to_a_free_one_with_a_warning():
    world = started(job(Master=role(env=variables(MASTER_PORT="4000"))), backend=PROCESSES)
    assert "the port pytorchjob-port gets a free number for each run" in warnings_of(world)


def test_a_key_of_env_from_that_the_job_replaces_gets_a_warning():
    world = World(job(Master=role(envFrom=[{"configMapRef": {"name": "settings"}}]), Worker=role()))
    data = {"MASTER_PORT": "4000", "EPOCHS": "3"}
    world.others = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data}]
    workload = msgspec.convert(world.manifest, Workload)
    (problem,) = world.kind.check_references(workload, Observed(world.now, world.lookup))
    assert (problem.warning, problem.cause) == (True, "the PyTorchJob's own values replace MASTER_PORT")


@pytest.mark.parametrize(("cpu", "started_pods"), [("1e999999999", 0), ("two", 0), ("1e3", 1), (0.5, 1)])
def test_a_quantity_that_the_api_server_could_not_read_is_never_sent_to_it(cpu, started_pods):
    world = started(job(Master=role(resources={"limits": {"cpu": cpu}})))
    assert len(world.pods) == started_pods


def test_a_variable_that_is_only_a_default_gives_way_to_the_users():
    world = started(job(Master=role(env=variables(PET_NPROC_PER_NODE="2", PYTHONUNBUFFERED="0"))))
    env = env_of(world.pods["job-master-0"])
    assert (env["PET_NPROC_PER_NODE"], env["PYTHONUNBUFFERED"], warnings_of(world)) == ("2", "0", "")


@pytest.mark.parametrize("kind", FRAMEWORKS)
@pytest.mark.parametrize(
    ("written", "policy"), [({}, "ClusterFirstWithHostNet"), ({"dnsPolicy": "Default"}, "Default")]
)
def test_a_pod_on_the_hosts_network_can_still_find_its_peers(kind, written, policy):
    (pod,) = started(smallest(kind, role(pod={"hostNetwork": True, **written}))).pods.values()
    assert pod["spec"]["dnsPolicy"] == policy


def test_so_can_a_trainjobs():
    world = trained_on(training_runtime(replicated(pod={"hostNetwork": True})), train_job())
    assert world.pods["job-node-0-0"]["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_a_master_may_have_no_workers():
    world = started(job(Master=role(), Worker=role(0)))
    assert (list(world.pods), env_of(world.pods["job-master-0"])["WORLD_SIZE"]) == (["job-master-0"], "1")


def test_the_masters_name_resolves_only_once_its_main_container_runs():
    world = started(job(Master=role(), Worker=role()), pytorch_init_image="waiter:1")

    def resolves_unready():
        world.settle()
        return world.children[SERVICE]["job-master-0"]["spec"]["publishNotReadyAddresses"]

    world.set("master-0", {"initContainerStatuses": [{"name": "fetch", "state": {"running": {}}}]})
    assert not resolves_unready()
    # Its readiness may depend on its workers.
    world.set("master-0", running() | {"conditions": []})
    assert resolves_unready()


@pytest.mark.parametrize(
    ("resources", "processes"),
    [({"limits": {"memory": "2Gi"}}, "auto"), ({"limits": {"nvidia.com/gpu": 0, "cpu": 3}}, "3")],
)
def test_a_trainjob_counts_the_resources_that_its_pods_end_up_with(resources, processes):
    runtime = training_runtime(replicated(resources={"limits": {"nvidia.com/gpu": 4, "cpu": 2}}))
    world = trained_on(runtime, train_job(resourcesPerNode=resources))
    assert env_of(world.pods["job-node-0-0"])["PET_NPROC_PER_NODE"] == processes


@pytest.mark.parametrize(
    ("manifest", "key"),
    [
        (mpi_job("v2beta1", annotations={"slipway.dev/services": "shared"}), "slipway.dev/services"),
        (
            train_job("torch-distributed", annotations={"slipway.dev/services": "shared"}),
            "slipway.dev/services",
        ),
        (job(Master=role(), annotations={"opendatahub.io/connections": "s3"}), "opendatahub.io/connections"),
        (job(Master=role(), annotations={"serving.kserve.io/stop": "true"}), "serving.kserve.io/stop"),
        (job(Master=role(metadata={"annotations": {"slipway.dev/restart": "gang"}})), "slipway.dev/restart"),
        (
            job(
                Master=role(), annotations={"slipway.dev/linger": "1h"}, run_policy={"cleanPodPolicy": "All"}
            ),
            "slipway.dev/linger",
        ),
    ],
)
def test_an_annotation_that_has_no_effect_gets_a_warning(manifest, key):
    assert f"['{key}']: has no effect" in warnings_of(started(manifest))


def test_a_job_whose_variables_would_make_huge_pods_gets_none():
    worker = role(9000)
    worker["template"]["spec"]["containers"] += [{"name": f"c{n}", "image": "i"} for n in range(99)]
    world = started(job("XGBoostJob", Master=role(), Worker=worker))
    assert (world.pods, "larger than 1 MiB" in world.message) == ({}, True)


@pytest.mark.parametrize(("targets", "volumes"), [(257, 1), (60, 500)])
def test_a_trainjob_whose_patches_multiply_past_the_limit_gets_no_pods(targets, volumes):
    pod = {"volumes": [{"name": f"v{n}", "emptyDir": {}} for n in range(volumes)]}
    overrides = [{"targetJobs": [{"name": "node"}] * targets, "spec": pod}]
    world = trained_on(training_runtime(), train_job(spec={"podTemplateOverrides": overrides}))
    assert (world.pods, "limit of 256 patches" in world.message) == ({}, True)
