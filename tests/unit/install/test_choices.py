"""The flags that choose what is installed, through `slipway manifests`, which shares them with `install`."""

import json

import pytest

from slipway.cli.main import main
from tests.harness.corpus import corpus_files


def cluster(**states):
    components = {name: {"managementState": state} for name, state in states.items()}
    api_version = "datasciencecluster.opendatahub.io/v2"
    return {"apiVersion": api_version, "kind": "DataScienceCluster", "spec": {"components": components}}


def kfdef(*names):
    applications = [{"name": name, "kustomizeConfig": {}} for name in names]
    return {
        "apiVersion": "kfdef.apps.kubeflow.org/v1",
        "kind": "KfDef",
        "spec": {"applications": applications},
    }


@pytest.fixture
def manifests(capsys, tmp_path):
    def run(*flags):
        """A flag's value that is not text goes into a file."""
        file = tmp_path / "input.json"
        for each in flags:
            if not isinstance(each, str):
                file.write_text(json.dumps(each | {"metadata": {"name": "it"}} if "kind" in each else each))
        code = main(["manifests", "-o", "json", *(it if isinstance(it, str) else str(file) for it in flags)])
        out, notes = capsys.readouterr()
        return code, json.loads(out)["items"] if out else None, notes

    return run


def operator(objects):
    deployment = next(each for each in objects if each["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]


LISTS = {
    "only what is Managed": (
        cluster(kserve="Managed", trainingoperator="Removed", ray="Managed", kueue="Unmanaged"),
        "application,datasciencecluster,kserve",
        "ray",
    ),
    "a version that cannot name trainer": (
        cluster(kserve="Managed", ray="Managed") | {"apiVersion": "datasciencecluster.opendatahub.io/v1"},
        "application,datasciencecluster,kserve,trainer",
        "ray",
    ),
    "applications by name": (kfdef("istio", "pytorch-operator"), "application,trainingoperator", "istio"),
    "a whole stack": (
        kfdef("application", "cert-manager", "kubeflow-apps"),
        "application,kserve,trainingoperator",
        "cert-manager, the rest of kubeflow-apps",
    ),
}


@pytest.mark.parametrize(("listing", "components", "lacking"), LISTS.values(), ids=LISTS)
def test_components_come_from_a_list(manifests, listing, components, lacking):
    _, objects, notes = manifests("--from", listing)
    assert f"--components={components}" in operator(objects)["args"]
    assert f"does not provide: {lacking}\n" in notes


@pytest.mark.parametrize("file", corpus_files("datasciencecluster"), ids=lambda file: file.name)
def test_real_lists_are_read(manifests, file):
    code, _, notes = manifests("--from", str(file))
    assert (code, "kserve" in notes, "dashboard" in notes.partition("does not provide")[0]) == (0, True, True)


@pytest.mark.parametrize(
    "flags",
    [
        ("--dashboard",),
        ("--components", "kserve,dashboard"),
        ("--from", cluster(kserve="Managed", dashboard="Managed")),
        ("--values", {"components": {"dashboard": True}}),
    ],
)
def test_the_dashboard_comes_when_asked_for_with_no_right_and_no_token(manifests, flags):
    assert "slipway-dashboard" not in json.dumps(manifests()[1])
    objects = manifests(*flags)[1]
    parts = {each["kind"]: each for each in objects if "slipway-dashboard" in json.dumps(each)}
    assert parts.keys() == {"ServiceAccount", "Service", "Deployment"}
    pod = parts["Deployment"]["spec"]["template"]["spec"]
    assert (pod["automountServiceAccountToken"], [each.keys() for each in pod["volumes"]]) == (
        False,
        [{"name", "configMap"}],
    )
    assert pod["containers"][0]["image"] == operator(objects)["image"]
    assert "dashboard" not in json.dumps(operator(objects))


def test_flags_win_over_a_values_file(manifests):
    file = {"image": {"repository": "theirs", "pullPolicy": "Never"}}
    container = operator(manifests("--image", "mine:1", "--values", file)[1])
    assert (container["image"], container["imagePullPolicy"]) == ("mine:1", "Never")


def test_null_in_a_values_file_removes_the_default(manifests):
    objects = manifests("--values", {"resources": {"requests": {"cpu": None}}, "userRoles": None})[1]
    assert operator(objects)["resources"] == {"requests": {"memory": "128Mi"}}
    assert "slipway-edit" not in json.dumps(objects)


BAD = {
    "replicas cannot be null": ("--values", {"replicas": None}),
    "named 'kserv'": ("--values", {"components": {"kserv": None}}),
    "did you mean 'kserve'": ("--components", "kserv"),
    "is not an image": ("--image", "two words"),
    "cannot read": ("--values", "no-such-file.yaml"),
    "does not hold values": ("--values", [1]),
    "none of the operator's components, but for ray": ("--from", cluster(ray="Managed")),
    "write Managed or Removed": ("--from", cluster(kserve="managed")),
    "Expected `str`": ("--from", cluster(kserve=True)),
    "one DataScienceCluster or KfDef": ("--from", {"apiVersion": "v1", "kind": "ConfigMap"}),
}


@pytest.mark.parametrize(("words", "flags"), BAD.items(), ids=BAD)
def test_bad_input_prints_only_its_cause(manifests, words, flags):
    code, objects, notes = manifests(*flags)
    assert (code, objects) == (2, None)
    assert words in notes
