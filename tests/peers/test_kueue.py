"""Real Kueue, with its webhooks, in charge of Slipway's jobs."""

import secrets
from functools import partial

import pytest

from tests.api.team import Team
from tests.builders import condition_of, conditions_of, exited, job, mpi_job, role, running, train_job
from tests.harness import CHECKOUT
from tests.harness.control_plane import ControlPlane
from tests.harness.upstream import Kueue
from tests.harness.waiting import eventually
from tests.peers.installed import install, slipway_operator

ONE_CORE = {"requests": {"cpu": "1"}}
POOL = {"example.com/pool": "training"}


def kueue(kind, name, **body):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, **body}


@pytest.fixture(scope="module")
def spare_plane():
    with ControlPlane() as plane:
        install(plane)
        with slipway_operator(plane), Kueue(plane):
            shared = (
                kueue("ResourceFlavor", "pool", spec={"nodeLabels": POOL}),
                kueue("WorkloadPriorityClass", "low", value=1),
                kueue("WorkloadPriorityClass", "high", value=2),
            )
            eventually(lambda: not Team(plane, "default").apply(*shared, check=False).returncode)
            yield plane


@pytest.fixture
def team(spare_plane):
    """A namespace whose queue has room for one job of three cores."""
    team = Team(spare_plane, f"team-{secrets.token_hex(4)}")
    spare_plane.kubectl("create", "namespace", team.namespace)
    flavor = {"name": "pool", "resources": [{"name": "cpu", "nominalQuota": 3}]}
    quota = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
    }
    team.apply(
        kueue("ClusterQueue", team.namespace, spec=quota),
        kueue("LocalQueue", "queue", spec={"clusterQueue": team.namespace}),
    )
    return team


def queued(manifest, priority="low"):
    labels = {"kueue.x-k8s.io/queue-name": "queue", "kueue.x-k8s.io/priority-class": priority}
    return manifest | {"metadata": manifest["metadata"] | {"labels": labels}}


def pytorch_job(name):
    return job(name=name, Master=role(resources=ONE_CORE), Worker=role(2, resources=ONE_CORE))


def mpi_job_in(version, name):
    return mpi_job(version, name=name, launcher=role(resources=ONE_CORE), worker=role(2, resources=ONE_CORE))


def torch_train_job(name):
    return train_job("torch-distributed", name=name, numNodes=3, resourcesPerNode=ONE_CORE)


MAKERS = {
    "PyTorchJob": pytorch_job,
    "MPIJob-v2beta1": partial(mpi_job_in, "v2beta1"),
    "MPIJob-v1": partial(mpi_job_in, "v1"),
    "TrainJob": torch_train_job,
}


def admitted(team, name):
    """Waits until the three pods of that job are the only live ones, starts them, and returns them."""

    def start_what_there_is():
        pods = {key: pod for key, pod in team.all("pods").items() if pod["status"]["phase"] != "Succeeded"}
        for key, pod in pods.items():
            if key.startswith(name) and pod["status"]["phase"] == "Pending":
                team.report(running(pod["spec"]["containers"][0]["name"]), key)
        assert [key.partition("-")[0] for key in pods] == [name] * 3
        return pods

    pods = eventually(start_what_there_is, 90, interval=0.5)
    assert [pod["spec"]["nodeSelector"] for pod in pods.values()] == [POOL] * 3
    return pods


def succeed(team, pods):
    # Workers first, since the lead's end may remove them.
    for name in sorted(pods, reverse=True):
        team.report(exited(0, pods[name]["spec"]["containers"][0]["name"]), name)


def workload_has(team, name, kind):
    def probe():
        (found,) = (
            each
            for each in team.all("workloads").values()
            if each["metadata"]["ownerReferences"][0]["name"] == name
        )
        condition = condition_of(found.get("status", {}), kind)
        return condition.get("status") == "True" and condition

    return eventually(probe, 60, what=f"the Workload of {name} to be {kind}")


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_kueue_admits_preempts_and_resumes(team, make):
    target = f"{make('first')['kind']}/first"
    team.apply(queued(make("first")))
    before = admitted(team, "first")
    eventually(lambda: "Running" in team.slipway("list").stdout)

    team.apply(queued(make("urgent"), "high"))
    urgent = admitted(team, "urgent")
    assert workload_has(team, "first", "Evicted")["reason"] == "Preempted"
    assert ("Suspended", "True") in conditions_of(team.status(target))
    team.says("waiting for Kueue", target)

    succeed(team, urgent)
    assert workload_has(team, "urgent", "Finished")["reason"] == "Succeeded"
    after = admitted(team, "first")
    assert all(after[name]["metadata"]["uid"] != pod["metadata"]["uid"] for name, pod in before.items())
    succeed(team, after)
    assert workload_has(team, "first", "Finished")["reason"] == "Succeeded"
    assert len(team.all("workloads")) == 2


@pytest.mark.usefixtures("spare_plane")
def test_without_the_job_set_definition_kueue_would_exit():
    """Which is why there is a stand-in. If this fails, a newer Kueue no longer needs it."""
    with ControlPlane() as plane:
        install(plane, jobSetDefinition=False)
        with Kueue(plane) as peer:
            eventually(lambda: "Could not run manager" in peer.log.read_text(), 200, interval=2)
            assert "caches to sync kind source: *v1alpha2.JobSet" in peer.log.read_text()


def train_job_lines(peer):
    return "".join(line for line in peer.log.read_text().splitlines() if '"logger":"trainjob"' in line)


def test_a_running_kueue_takes_train_jobs_after_kubectl_has_installed_slipway():
    with ControlPlane() as plane, Kueue(plane) as peer:
        plane.kubectl("apply", "--filename", CHECKOUT / "deploy/slipway.yaml")
        team = Team(plane, "default")
        with slipway_operator(plane):
            # Kueue looks for new CRDs as seldom as every two minutes, and refuses TrainJobs until then.
            eventually(lambda: "Starting workers" in train_job_lines(peer), 200, interval=1)
            team.apply(kueue("WorkloadPriorityClass", "low", value=1), queued(torch_train_job("first")))
            eventually(lambda: team.all("workloads"), 60)
        assert "Could not run manager" not in peer.log.read_text()
