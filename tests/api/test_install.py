"""Installing and removing, on an API server of its own. With no node, the operator's pod never starts."""

import base64
import json
import subprocess

import pytest

from slipway.api.platform import DATA_SCIENCE_CLUSTER
from slipway.install.deletion_guard import BINDING, POLICY
from slipway.install.names import title
from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.api.team import Team
from tests.builders import job, role, running
from tests.harness import CHECKOUT
from tests.harness.daemons import free_port
from tests.harness.installation import (
    add_openshift_kinds,
    delete_definitions,
    empty,
    slipway,
    wait_for_definitions,
)
from tests.harness.packagers import parse
from tests.harness.waiting import eventually
from tests.peers.installed import slipway_operator

GUARD = f"{POLICY.plural},{BINDING.plural}"
ROLES = "clusterroles,clusterrolebindings,roles,rolebindings"
KINDS = f"crds,{GUARD},{ROLES},serviceaccounts,deployments,namespaces"
JOB = job(Master=role())
SERVICE = {
    "apiVersion": "serving.kserve.io/v1beta1",
    "kind": "InferenceService",
    "metadata": {"name": "model", "labels": {"networking.kserve.io/visibility": "exposed"}},
    "spec": {"predictor": {"model": {"modelFormat": {"name": "sklearn"}, "storageUri": "pvc://models/it"}}},
}


def installed(cluster):
    """Each of our objects, and a number that moves when it is written."""
    found = cluster.get(KINDS, "--all-namespaces", "--selector=slipway.dev/installation")["items"]
    return {
        title(each): each["metadata"].get("generation") or each["metadata"]["resourceVersion"]
        for each in found
    }


def refused(cluster, *args):
    before = installed(cluster)
    result = slipway(cluster, *args, check=False)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert installed(cluster) == before
    return result.stderr


def refuses_deletion(cluster, target):
    def probe():
        return cluster.kubectl("delete", target, "--dry-run=server", check=False).returncode

    eventually(probe, what=f"the deletion of {target} to be refused")


def wait_for_policies(cluster):
    """The server takes in changes to policies late. Once a new one acts, it has seen the earlier ones."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"]}
    specs = {
        POLICY: {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]},
        BINDING: {"policyName": "marker", "validationActions": ["Deny"]},
    }
    marker = "".join(
        json.dumps(
            {"apiVersion": it.api_version, "kind": it.kind, "metadata": {"name": "marker"}, "spec": spec}
        )
        for it, spec in specs.items()
    )
    cluster.kubectl("create", "-f", "-", input=marker)
    refuses_deletion(cluster, "configmap/kube-root-ca.crt")
    cluster.kubectl("delete", "-f", "-", input=marker)


def kubeconfig_of(cluster, namespace, account, file):
    token = cluster.kubectl("create", "token", account, "-n", namespace).stdout.strip()
    server = {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}
    return write_kubeconfig(file, server, {"token": token}, namespace)


def test_install_upgrade_and_uninstall(cluster):
    before = installed(cluster)
    preview = slipway(cluster, "install", "--dry-run", "-n", "fresh").stdout
    assert "+++ Deployment fresh/slipway (created)" in preview
    assert installed(cluster) == before

    printed = [title(each) for each in parse(slipway(cluster, "manifests", "-n", "fresh").stdout)]
    first = slipway(cluster, "install", "--no-wait", "-n", "fresh").stdout
    assert first.splitlines() == [f"{name} created" for name in printed]
    cluster.kubectl("apply", "-f", "-", input=json.dumps(JOB))
    before = installed(cluster)
    again = slipway(cluster, "install", "--no-wait", "-n", "fresh").stdout
    assert {line.split()[-1] for line in again.splitlines()} == {"unchanged"}

    upgrade = ("install", "--no-wait", "-n", "fresh", "--components=trainingoperator", "--image=other:2")
    diff = slipway(cluster, *upgrade, "--dry-run").stdout
    assert "+        image: other:2\n" in diff
    assert "+++ ClusterRole slipway-cluster (deleted)" in diff
    assert installed(cluster) == before
    slipway(cluster, *upgrade)
    pruned = before.keys() - installed(cluster).keys()
    kinds = ("ClusterRole", "ClusterRoleBinding")
    assert pruned == {f"{kind} slipway-{name}" for kind in kinds for name in ("cluster", "runtimes")}

    assert "already runs as Deployment fresh/slipway" in refused(cluster, "install")
    assert "not in the namespace other" in refused(cluster, "uninstall", "-n", "other")
    before = installed(cluster)
    assert "+++ Deployment fresh/slipway (deleted)" in slipway(cluster, "uninstall", "--dry-run").stdout
    assert installed(cluster) == before
    slipway(cluster, "uninstall")
    assert {name.split()[0] for name in installed(cluster)} == {
        "CustomResourceDefinition",
        "Namespace",
        POLICY.kind,
        BINDING.kind,
    }
    assert "would delete the jobs" in cluster.kubectl("delete", "namespace/fresh", check=False).stderr
    assert cluster.get("pytorchjob/job")["spec"]


@pytest.mark.slow
def test_an_interrupted_install_can_be_run_again_and_says_what_it_waits_for(cluster):
    subset = "--components=application,datasciencecluster"
    with subprocess.Popen(["slipway", "install", subset], env=cluster.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().endswith(b"created\n")
        process.kill()
    slipway(cluster, "install", subset, "--no-wait")
    assert {title(each) for each in parse(slipway(cluster, "manifests", subset).stdout)} <= installed(
        cluster
    ).keys()
    # Only now, since the limit also covers the wait for the CRDs.
    result = slipway(cluster, "install", subset, "--timeout=1", check=False)
    assert result.returncode == 1
    assert "after 1 s, the operator is not ready" in result.stderr


def test_our_own_pods_are_admitted_at_the_restricted_level(cluster):
    home = Team(cluster, "strict")
    cluster.kubectl("create", "namespace", home.namespace)
    cluster.kubectl("label", "namespace", home.namespace, "pod-security.kubernetes.io/enforce=restricted")
    slipway(cluster, "install", "--no-wait", "-n", home.namespace, "--components=application,dashboard")
    assert {pod["spec"]["containers"][0]["name"] for pod in home.pods(2).values()} == {
        "operator",
        "dashboard",
    }


@pytest.mark.slow
def test_a_cluster_is_not_ready_once_a_runtimes_definition_has_gone(cluster):
    slipway(cluster, "install", "--no-wait", "--components=kserve,datasciencecluster")
    team = Team(cluster, "default")
    spec = {"components": {"kserve": {"managementState": "Managed"}}}
    identity = {"apiVersion": DATA_SCIENCE_CLUSTER.api_version, "kind": DATA_SCIENCE_CLUSTER.kind}
    team.apply(identity | {"metadata": {"name": "main"}, "spec": spec})
    with slipway_operator(cluster):
        team.has("dsc/main", "Ready", "True")
        delete_definitions(cluster, "servingruntimes.serving.kserve.io")
        team.has("dsc/main", "Ready", "False", "kserve lacks the CRD of ServingRuntime")


def test_what_the_cluster_would_refuse_stops_everything(spare_plane, tmp_path):
    file = tmp_path / "values.json"
    for values, words in [
        ({"resources": {"limits": {"cpu": "1m"}}}, "must be less than or equal to cpu limit"),
        ({"watchNamespace": "absent"}, 'namespaces "absent" not found'),
        ({"monitoring": {"podMonitor": True}}, "no kind PodMonitor"),
    ]:
        file.write_text(json.dumps(values | {"components": {"kserve": False, "trainingoperator": False}}))
        assert words in refused(spare_plane, "install", "-n", "never-made", "--values", file)


def test_a_missing_right_stops_everything(spare_plane, tmp_path):
    # Enough for what goes first, but not for the roles.
    first = "crds,namespaces,validatingadmissionpolicies,validatingadmissionpolicybindings"
    spare_plane.kubectl("create", "serviceaccount", "limited")
    for name, rule in {"reads": ("get,list", "*.*"), "defines": ("*", first)}.items():
        spare_plane.kubectl("create", "clusterrole", name, f"--verb={rule[0]}", f"--resource={rule[1]}")
        spare_plane.kubectl(
            "create", "clusterrolebinding", name, f"--clusterrole={name}", "--serviceaccount=default:limited"
        )
    kubeconfig = kubeconfig_of(spare_plane, "default", "limited", tmp_path / "kubeconfig")
    message = refused(spare_plane, "install", "--kubeconfig", kubeconfig)
    assert 'cannot patch resource "clusterroles"' in message
    assert "nothing was changed" in message


def test_an_unreachable_cluster_is_named(spare_plane, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", {"server": server}, {"token": "any"})
    assert f"no answer from {server}" in refused(spare_plane, "install", "--kubeconfig", kubeconfig)


def test_a_helm_release_has_room_to_grow_and_leaves_its_definitions(cluster, packagers):
    packagers.helm("install", "slipway", packagers.chart, "--create-namespace", on=cluster)
    try:
        (record,) = cluster.get("secrets", "-n", "slipway-system", "--selector=owner=helm")["items"]
        size = len(base64.b64decode(record["data"]["release"]))
        schemas = sum(file.stat().st_size for file in (packagers.chart / "definitions").iterdir())
        assert size * (1 + 8 * 60 * 2**10 / schemas) < 2**20
        for command in ("install", "uninstall"):
            assert "belongs to the Helm release slipway" in refused(cluster, command)
        wait_for_definitions(cluster)
        cluster.kubectl("apply", "-f", "-", input=json.dumps(JOB))
    finally:
        packagers.helm("uninstall", "slipway", on=cluster)
    assert cluster.get("pytorchjob/job")["spec"]
    # Helm made the namespace, which so has no label of ours.
    refuses_deletion(cluster, "namespace/slipway-system")
    refuses_deletion(cluster, "crd/pytorchjobs.kubeflow.org")


@pytest.mark.parametrize("way", ["--filename", pytest.param("--kustomize", marks=pytest.mark.slow)])
def test_kubectl_delete_keeps_jobs_and_services_until_that_is_allowed(cluster, packagers, tmp_path, way):
    if way == "--filename":
        source = CHECKOUT / "deploy/slipway.yaml"
        home = Team(cluster, "slipway-system")
    else:
        source = packagers.overlay(tmp_path, "base", namespace="shared")
        home = Team(cluster, "shared")
    cluster.kubectl("apply", way, source)
    wait_for_definitions(cluster)
    home.apply(JOB, SERVICE)
    refuses_deletion(cluster, "crd/pytorchjobs.kubeflow.org")

    cluster.kubectl("delete", way, source, check=False)
    assert home.all("deployments") == {}
    wait_for_policies(cluster)
    for again in ((way, source, "--ignore-not-found"), ("crds", "--all")):
        assert "slipway.dev/allow-deletion=true" in cluster.kubectl("delete", *again, check=False).stderr
    holders = [*cluster.get("crds")["items"], cluster.get(f"namespace/{home.namespace}")]
    assert [title(each) for each in holders if "deletionTimestamp" in each["metadata"]] == []
    assert len(home.get("pytorchjobs,inferenceservices")["items"]) == 2

    cluster.kubectl("apply", way, source)
    assert "slipway" in home.all("deployments")
    slipway(cluster, "uninstall")
    assert len(cluster.get(GUARD)["items"]) == 2
    empty(cluster)
    assert cluster.get(GUARD)["items"] == []


@pytest.mark.slow
def test_on_openshift_editors_get_routes_and_viewers_only_look(cluster, packagers, tmp_path):
    add_openshift_kinds(cluster)
    team = Team(cluster, "team")
    for namespace in ("opendatahub", team.namespace):
        cluster.kubectl("create", "namespace", namespace)
    cluster.kubectl("apply", "-k", packagers.kustomize / "overlays/rhoai")
    wait_for_definitions(cluster)
    for name in ("edit", "view"):
        team.kubectl("create", "rolebinding", name, f"--clusterrole={name}", f"--user={name}")
    both = json.dumps(JOB) + json.dumps(SERVICE)
    eventually(lambda: team.kubectl("apply", "--as=edit", "-f", "-", input=both, check=False).returncode == 0)
    eventually(lambda: "model" in team.kubectl("get", "--as=view", "pytorchjobs,isvc", check=False).stdout)
    for verb in ("create", "delete"):
        assert (
            team.kubectl(verb, "--as=view", "-f", "-", input=both, check=False).stderr.count("(Forbidden)")
            == 2
        )

    deployment = cluster.get("deployment/kubeflow-training-operator", "-n", "opendatahub")
    flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    kubeconfig = kubeconfig_of(cluster, "opendatahub", "slipway", tmp_path / "kubeconfig")
    operator = OperatorProcess(kubeconfig, tmp_path / "log", *flags)
    try:
        (predictor,) = (name for name in team.pods(2) if name.startswith("model-"))
        team.report(running("kserve-container"), predictor)
        eventually(lambda: team.all("routes"), 60)
        eventually(lambda: "vllm" in " ".join(Team(cluster, "opendatahub").all("templates")), 60)
        eventually(lambda: Team(cluster, "opendatahub").all("applications"), 60)
    finally:
        operator.kill()
        print(*operator.log(), sep="\n")

    supplied = ("templates", "applications", "clusterservingruntimes")
    for kind in supplied:
        copy = cluster.get(kind, "-n", "opendatahub")["items"][0]
        copy["metadata"] |= {"name": "my-copy", "resourceVersion": None}
        cluster.kubectl("create", "-f", "-", input=json.dumps(copy))

    slipway(cluster, "uninstall")
    left = cluster.get(",".join([*supplied, "podmonitors,leases,deployments"]), "-n", "opendatahub")["items"]
    assert [each["metadata"]["name"] for each in left] == ["my-copy"] * len(supplied)
    assert team.all("routes")
