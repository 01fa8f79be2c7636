"""The stand-in for JobSet's CRD. Only Kueue's CRD is here; tests/peers has Kueue itself."""

import json

import pytest

from slipway.api.jobset_stand_in import JOB_SETS
from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.api.team import Team
from tests.harness.commands import run
from tests.harness.installation import NAME, NAMESPACE, minimal_crd, slipway
from tests.harness.waiting import eventually

ONLY_TRAINER = "--components=trainer"
KUEUE = minimal_crd("Workload", "kueue.x-k8s.io")
REAL = minimal_crd("JobSet", "jobset.x-k8s.io")
REAL["metadata"]["labels"] = {"app.kubernetes.io/name": "jobset"}
REAL["spec"]["versions"][0] |= {"name": "v1alpha2", "schema": {"openAPIV3Schema": {"type": "object"}}}


@pytest.fixture
def start_operator(cluster, tmp_path):
    started = []

    def start():
        token = cluster.kubectl("create", "token", NAME, "-n", NAMESPACE).stdout.strip()
        server = {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", server, {"token": token})
        started.append(OperatorProcess(kubeconfig, tmp_path / "log", ONLY_TRAINER))
        return started[-1].ready()

    yield start
    for operator in started:
        operator.kill()
        print(*operator.log(), sep="\n")


def apply(cluster, manifest, *flags):
    cluster.kubectl("apply", *flags, "--filename=-", input=json.dumps(manifest))


def job_sets(cluster):
    found = cluster.kubectl("get", "crd", JOB_SETS, "--ignore-not-found", "--show-managed-fields", "-o=json")
    return json.loads(found.stdout or "{}")


def is_going(crd):
    return "deletionTimestamp" in crd["metadata"]


def is_real(crd):
    return crd["spec"]["versions"] == REAL["spec"]["versions"] and not is_going(crd)


def is_replaceable(cluster):
    found = job_sets(cluster)
    return found and not is_going(found) and "f:spec" not in json.dumps(found["metadata"]["managedFields"])


def test_after_kubectl_apply_the_operator_supplies_it_and_gives_way_to_the_real_one(cluster, start_operator):
    installation = run("slipway", "manifests", ONLY_TRAINER).stdout
    cluster.kubectl("apply", "--filename=-", input=installation)
    operator = start_operator()
    eventually(lambda: cluster.get("clustertrainingruntimes")["items"])
    assert job_sets(cluster) == {}

    apply(cluster, KUEUE)
    for way in ("--server-side=true", "--server-side=false"):
        eventually(lambda: is_replaceable(cluster))
        assert not is_real(job_sets(cluster))
        apply(cluster, REAL, way)
        assert is_real(job_sets(cluster))
        # As when JobSet is removed. Kueue needs the stand-in again.
        # kubectl would wait by name, and for ever if the stand-in is back before its watch begins.
        cluster.kubectl("delete", "crd", JOB_SETS, "--wait=false")

    eventually(lambda: is_replaceable(cluster))
    apply(cluster, REAL, "--server-side")
    before = job_sets(cluster)["metadata"]["generation"]
    operator.kill()
    start_operator()
    cluster.kubectl("apply", "--filename=-", input=installation)
    cluster.kubectl("delete", "--filename=-", "--wait=false", input=installation, check=False)
    assert is_real(job_sets(cluster))
    assert job_sets(cluster)["metadata"]["generation"] == before
    assert "f:spec" in json.dumps(job_sets(cluster)["metadata"]["managedFields"])


@pytest.mark.slow
def test_slipway_install_supplies_it_first_or_refuses(cluster, tmp_path):
    apply(cluster, KUEUE)
    (tmp_path / "off.json").write_text(json.dumps({"jobSetDefinition": False}))
    install = ("install", "--no-wait", ONLY_TRAINER)
    refusal = slipway(cluster, *install, "--values", tmp_path / "off.json", check=False)
    assert (refusal.returncode, "Kueue exits" in refusal.stderr) == (2, True)

    assert slipway(cluster, *install).stdout.startswith(f"CustomResourceDefinition {JOB_SETS} created")
    # What JobSet's controller needs, should Helm 3 install it and skip its CRD.
    team = Team(cluster, "default")
    job_set = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    team.apply(job_set | {"metadata": {"name": "it"}, "spec": {"replicatedJobs": [{"name": "a"}]}})
    team.patch("jobset/it", {"status": {"restarts": 1}}, "--subresource=status")
    assert team.get("jobset/it")["spec"]["replicatedJobs"][0]["replicas"] == 1

    apply(cluster, REAL, "--server-side")
    assert "jobsets" not in slipway(cluster, *install).stdout + slipway(cluster, "uninstall").stdout
    assert is_real(job_sets(cluster))


@pytest.mark.slow
def test_helm_supplies_it_outside_its_release(cluster, packagers, start_operator, tmp_path):
    apply(cluster, KUEUE)
    off = [f"--set=components.{name}=false" for name in ("trainingoperator", "kserve")]
    packagers.helm("install", "slipway", packagers.chart, "--create-namespace", *off, on=cluster)
    try:
        assert job_sets(cluster)
        start_operator()
        eventually(lambda: is_replaceable(cluster))

        chart = tmp_path / "jobset"
        (chart / "crds").mkdir(parents=True)
        (chart / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "it", "version": "1.0.0"}))
        (chart / "crds/jobsets.yaml").write_text(json.dumps(REAL))
        packagers.helm("install", "jobset", chart, on=cluster)
        assert is_real(job_sets(cluster))
        packagers.helm("upgrade", "slipway", packagers.chart, *off, on=cluster)
        packagers.helm("rollback", "slipway", "1", on=cluster)
    finally:
        packagers.helm("uninstall", "slipway", "jobset", "--ignore-not-found", on=cluster)
    assert is_real(job_sets(cluster))
