"""The last release, installed by its own means and in full use, is upgraded to this one."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from slipway.planning.settings import OWN_IMAGE
from tests.e2e import upgrade_workloads as workloads
from tests.e2e.project import PATIENCE, Project
from tests.e2e.separate_node import separate_node
from tests.e2e.traffic.callers import Caller, SteadyLoad
from tests.harness import images, last_release
from tests.harness.commands import run
from tests.harness.installation import NAMESPACE, empty, operator_log, slipway, wait_for_definitions
from tests.harness.last_release import LastRelease
from tests.harness.node_cluster import NODE_ADDRESS, NodeCluster
from tests.harness.object_stores import MinIO
from tests.harness.packagers import Packagers
from tests.harness.services import data_connection
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

JOB_KINDS = "pytorchjobs,tfjobs,xgboostjobs,jaxjobs,paddlejobs,mpijobs,trainjobs"
CHILD_KINDS = "services,secrets,configmaps,serviceaccounts,roles,rolebindings,deployments,replicasets,hpa"
# The last release ignored `minReplicas: 0`. This one puts a gateway in front of the running model.
SERVICES = {"plain": {}, "sleepy": {"minReplicas": 0}}
# The changelog names this one: the pods of a job that has ended are stopped.
LEFT_RUNNING = "failed-worker-0"


@pytest.fixture(scope="module")
def old_release() -> LastRelease:
    return last_release.prepare()


@pytest.fixture(scope="module")
def spare_node(old_release: LastRelease) -> Iterator[NodeCluster]:
    with separate_node() as node:
        node.import_image(old_release.image_archive)
        # Both have what the stand-in server needs, and spare us gigabytes.
        node.tag_image(last_release.IMAGE, f"library/slipway-transformers:{last_release.VERSION}")
        node.tag_image(OWN_IMAGE, f"library/{images.TRANSFORMERS}")
        archive = node.folder / "mpi.tar"
        layers = [images.mpi_layer()]
        images.write_archive(
            archive, "localhost/open-mpi:test", layers, path=images.DEBIAN_PATH, command=["sh"]
        )
        node.import_image(archive)
        yield node


@pytest.fixture
def project(spare_node: NodeCluster) -> Iterator[Project]:
    project = Project(spare_node, f"team-{secrets.token_hex(3)}")
    spare_node.kubectl("create", "namespace", project.namespace)
    with MinIO(NODE_ADDRESS) as minio:
        stand_in = Path(__file__).parent / "traffic/stand_in.py"
        minio.put(f"{minio.bucket}/chat/stand_in.py", stand_in.read_bytes())
        project.apply(data_connection(minio))
        yield project
    # pytest shows this only for a test that failed.
    everything = project.kubectl("get", f"{JOB_KINDS},inferenceservices,pods", "-o=wide", check=False)
    print(everything.stdout, project.kubectl("events", "--types=Warning").stdout, operator_log(spare_node))


@pytest.fixture
def helm(packagers: Packagers, project: Project) -> Iterator[Packagers]:
    yield packagers
    packagers.helm("uninstall", "slipway", "--ignore-not-found", on=project.cluster)


def test_by_helm(project: Project, helm: Packagers, old_release: LastRelease):
    cluster = project.cluster
    empty(cluster)
    flags = ["--create-namespace", "--set=optionalRoles.exec=true"]
    helm.helm("install", "slipway", old_release.chart, *flags, on=cluster)
    start_work(project)

    with nothing_disturbed(project):
        helm.helm("upgrade", "slipway", helm.chart, "--reset-then-reuse-values", "--wait", on=cluster)

    finish_work(project)


def test_by_slipway_install(project: Project, old_release: LastRelease, tmp_path: Path):
    cluster = project.cluster
    empty(cluster)
    values = tmp_path / "values.yaml"
    values.write_text("optionalRoles: {exec: true}")
    # With the checkout on its path, the old command would run the new code.
    env = cluster.env | {"PYTHONPATH": ""}
    run(old_release.command, "install", f"--values={values}", env=env, timeout=PATIENCE)
    start_work(project)

    with nothing_disturbed(project):
        slipway(cluster, "install", f"--values={values}")

    finish_work(project)


def start_work(project: Project) -> None:
    wait_for_definitions(project.cluster)
    wait_until_led_by(project, last_release.IMAGE)
    services = [workloads.chat_service(name, **fields) for name, fields in SERVICES.items()]
    project.apply(*services, *workloads.other_objects(), *workloads.running_jobs())

    def all_under_way() -> bool:
        found = pods(project)
        running = {name for name, pod in found.items() if pod["status"]["phase"] == "Running"}
        ended = {"failed-chief-0", "staged-dataset-initializer-0-0"}
        assert found.keys() - running == ended
        assert {"over-ssh-launcher", "over-exec-launcher", "staged-node-0-1", LEFT_RUNNING} <= running
        for name in ("gang-worker-0", "gang-worker-1"):
            assert name in running
            assert found[name]["metadata"]["labels"]["slipway.dev/attempt"] == "1"
        return "Failed" in conditions(project)["failed"]

    eventually(all_under_way, PATIENCE, interval=1)
    for name in SERVICES:
        project.readiness(name, "True")


@contextmanager
def nothing_disturbed(project: Project) -> Iterator[None]:
    """From before the block until the new operator has dealt with every workload."""
    containers_before = containers(project)
    children_before = children(project)
    conditions_before = conditions(project)
    callers = [Caller(project.url(f"{name}-predictor")) for name in SERVICES]

    with SteadyLoad(callers, tokens=5) as load:
        eventually(lambda: {outcome.version for outcome in load.outcomes} >= SERVICES.keys(), 60)
        yield
        wait_until_led_by(project, OWN_IMAGE)
        wait_until_taken_up(project)
        answered = len(load.outcomes)
        eventually(lambda: len(load.outcomes) > answered + 20, 120)

    assert load.failures == []
    del containers_before[LEFT_RUNNING]
    containers_after = containers(project)
    assert {name: containers_after.get(name) for name in containers_before} == containers_before
    new_pods = containers_after.keys() - containers_before.keys() - {LEFT_RUNNING}
    assert {name for name in new_pods if not name.startswith("sleepy-gateway-")} == set()
    # An autoscaler cannot go to zero, so the gateway takes its place.
    del children_before["HorizontalPodAutoscaler", "sleepy-predictor"]
    children_after = children(project)
    assert {key: children_after.get(key) for key in children_before} == children_before
    assert conditions(project) == conditions_before


def wait_until_led_by(project: Project, image: str) -> None:
    def leads_alone() -> bool:
        found = project.cluster.get("leases,pods", "-n", NAMESPACE)["items"]
        holders = [each["spec"].get("holderIdentity", "") for each in found if each["kind"] == "Lease"]
        operators = [each for each in found if each["kind"] == "Pod"]
        assert [pod["spec"]["containers"][0]["image"] for pod in operators] == [image]
        return any(holder.startswith(operators[0]["metadata"]["name"]) for holder in holders)

    eventually(leads_alone, PATIENCE, interval=1)


def wait_until_taken_up(project: Project) -> None:
    """Waits for each thing that the changelog says will happen."""

    def has_happened() -> bool:
        assert pods(project)[LEFT_RUNNING]["status"]["phase"] != "Running"
        for name in SERVICES:
            reasons = {each["type"]: each.get("reason") for each in project.status(name)["conditions"]}
            assert reasons["LatestDeploymentReady"] == "UpdateAvailable"
        selector = "--selector=kubernetes.io/service-name=sleepy-predictor"
        slices = project.cluster.get("endpointslices", selector, "-n", project.namespace)["items"]
        behind = [endpoint["targetRef"]["name"] for each in slices for endpoint in each["endpoints"] or []]
        return bool(behind) and all(name.startswith("sleepy-gateway-") for name in behind)

    eventually(has_happened, PATIENCE, interval=1)


def finish_work(project: Project) -> None:
    # A worker of the new release joins a master of the old one.
    replaced = pods(project)["torch-worker-0"]["metadata"]["uid"]
    project.kubectl("delete", "pod/torch-worker-0", "--wait=false")
    project.kubectl("rollout", "restart", "deployment/plain-predictor")

    def worker_is_back() -> bool:
        worker = pods(project).get("torch-worker-0")
        return (
            bool(worker) and worker["metadata"]["uid"] != replaced and worker["status"]["phase"] == "Running"
        )

    eventually(worker_is_back, PATIENCE, interval=1)
    project.slipway("resume", "suspended")
    project.apply(workloads.SIGNAL)

    names = [each["metadata"]["name"] for each in workloads.running_jobs()]
    project.slipway("wait", "suspended", *names)
    for name in ("over-ssh", "over-exec"):
        assert "pi is 3.14159265, from 4 ranks on 2 hosts" in project.slipway("logs", name).stdout

    def model_is_updated() -> bool:
        specs = [pod["spec"] for name, pod in pods(project).items() if name.startswith("plain-")]
        in_use = [each["image"] for spec in specs for each in spec["initContainers"] + spec["containers"]]
        return in_use == [OWN_IMAGE, images.TRANSFORMERS]

    eventually(model_is_updated, PATIENCE, interval=1)
    caller = Caller(project.url("plain-predictor"))
    eventually(lambda: caller.ask().version == "plain")


def pods(project: Project) -> dict[str, dict]:
    return {
        pod["metadata"]["name"]: pod for pod in project.cluster.get("pods", "-n", project.namespace)["items"]
    }


def containers(project: Project) -> dict[str, object]:
    """For each pod, what changes if it is replaced, restarted, stopped or being deleted."""
    return {
        name: (
            pod["metadata"]["uid"],
            pod["metadata"].get("deletionTimestamp"),
            pod["spec"].get("activeDeadlineSeconds"),
            [(each.get("containerID"), each["state"]) for each in pod["status"].get("containerStatuses", [])],
        )
        for name, pod in pods(project).items()
    }


def children(project: Project) -> dict[tuple[str, str], object]:
    """The other objects of the workloads, with the keys and host files in them."""
    found = project.cluster.get(CHILD_KINDS, "-n", project.namespace)["items"]
    return {
        (each["kind"], each["metadata"]["name"]): (each["metadata"]["uid"], each.get("data"))
        for each in found
        # A job that has ended gives up its Services along with its pods.
        if not each["metadata"]["name"].startswith("failed-")
    }


def conditions(project: Project) -> dict[str, set[str]]:
    """The types of each job's true conditions."""
    return {
        job["metadata"]["name"]: {
            each["type"] for each in job.get("status", {}).get("conditions", []) if each["status"] == "True"
        }
        for job in project.cluster.get(JOB_KINDS, "-n", project.namespace)["items"]
    }
