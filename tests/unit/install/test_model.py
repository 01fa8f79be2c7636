"""What the installation holds, and that the files and the manual say the same."""

import json
import re
from collections import Counter

import pytest
import yaml

from slipway.errors import UserError
from slipway.install import inventory, model, monitoring, values
from slipway.install.deletion_guard import BINDING, POLICY
from slipway.install.deploy_files import deploy_files
from slipway.install.names import LABELS
from slipway.install.template import HelmRelease
from slipway.kube.objects import DEPLOYMENT
from slipway.registry.components import COMPONENTS, OPTIONAL_ROLES
from slipway.serving.catalog import default_images
from tests.builders import model as served_model
from tests.builders import service
from tests.harness import CHECKOUT
from tests.unit.serving.planning import planned

DIGEST = "sha256:" + "0" * 64


def installation(*layers):
    return model.installation(HelmRelease("home", values.choose(*layers)))


def container(*layers):
    (deployment,) = (each for each in installation(*layers) if each["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]


def test_the_committed_packagings_are_current():
    folder = CHECKOUT / "deploy"
    found = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    wanted = deploy_files()
    stale = sorted(name for name in found.keys() | wanted.keys() if found.get(name) != wanted.get(name))
    assert stale == [], "run `make deploy-files`"


def test_no_role_has_a_wildcard_or_can_raise_itself():
    everything = installation({"optionalRoles": dict.fromkeys(OPTIONAL_ROLES, True)})
    rules = [rule for each in everything for rule in each.get("rules", ())]
    assert rules
    assert "*" not in json.dumps(rules)
    assert not {verb for rule in rules for verb in rule["verbs"]} & {"bind", "escalate", "impersonate"}


def test_the_operator_may_read_logs_unless_that_is_turned_off():
    assert "pods/log" in json.dumps(installation())
    assert "pods/log" not in json.dumps(installation({"optionalRoles": {"logs": False}}))


def test_what_holds_users_objects_and_what_guards_them_is_never_pruned():
    kinds = ("CustomResourceDefinition", "Namespace", POLICY.kind, BINDING.kind)
    objects = [each for each in installation({"watchNamespace": "team"}) if each["kind"] in kinds]
    assert {each["kind"] for each in objects} == set(kinds)
    for annotations in (each["metadata"]["annotations"] for each in objects):
        assert annotations["helm.sh/resource-policy"] == "keep"
        assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"
        assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


def test_cluster_wide_objects_come_first():
    namespaced = ["namespace" in each["metadata"] for each in installation({"watchNamespace": "team"})]
    assert namespaced == sorted(namespaced)


@pytest.mark.parametrize("name", COMPONENTS)
def test_a_component_alone_brings_only_its_own_kinds(name):
    alone = values.component_values([name])
    crds = [each for each in installation(alone) if each["kind"] == "CustomResourceDefinition"]
    assert [each["spec"]["names"]["kind"] for each in crds] == list(COMPONENTS[name].kinds)
    assert f"--components={name}" in container(alone)["args"]
    assert ("--application=slipway" in container(alone)["args"]) == (name == "application")


def test_watching_one_namespace_binds_no_right_over_the_others():
    everything = installation({"watchNamespace": "team", "optionalRoles": {"adoption": True}})
    bindings = {
        each["metadata"]["name"]: each["metadata"].get("namespace")
        for each in everything
        if "roleRef" in each
    }
    assert bindings == {
        "slipway": "team",
        "slipway-adoption": "team",
        "slipway-gateway": "team",
        "slipway-logs": "team",
        "slipway-home": "home",
        "slipway-cluster": None,
        "slipway-runtimes": None,
    }


IMAGES = {
    "slipway:dev": ("slipway:dev", "mirror.example/ml/slipway:dev"),
    "slipway:2": ("slipway:2", "mirror.example/ml/slipway:2"),
    "slipway:2.1-rc": ("slipway:2.1-rc", "mirror.example/ml/slipway:2.1-rc"),
    "me/slipway": ("me/slipway:latest", "mirror.example/ml/me/slipway:latest"),
    "localhost/slipway:1": ("localhost/slipway:1", "mirror.example/ml/slipway:1"),
    "host:5000/a/slipway:1": ("host:5000/a/slipway:1", "mirror.example/ml/a/slipway:1"),
    f"a.example/slipway:1@{DIGEST}": (f"a.example/slipway@{DIGEST}", f"mirror.example/ml/slipway@{DIGEST}"),
}


@pytest.mark.parametrize(("typed", "expected"), IMAGES.items(), ids=[name[:24] for name in IMAGES])
def test_an_image_is_used_as_typed_or_moved_to_the_mirror(typed, expected):
    image = values.image_values(typed)
    assert (container(image)["image"], container(image, {"mirror": "mirror.example/ml"})["image"]) == expected


def test_the_mirror_moves_every_runtime_but_one_that_is_named():
    flags = container({"mirror": "mirror.example", "runtimeImages": {"tgis-image": "mine:1"}})["args"]
    images = dict(flag.split("=")[1:] for flag in flags if flag.startswith("--runtime-image="))
    assert images.keys() == default_images().keys()
    assert images.pop("tgis-image") == "mine:1"
    assert images["vllm-cuda-image"] == "mirror.example/vllm/vllm-openai:v0.33.0"
    assert {image.partition("/")[0] for image in images.values()} == {"mirror.example"}


BAD_VALUES = {
    "did you mean 'replicas'": {"replica": 2},
    "did you mean 'kserve'": {"components": {"kserv": True}},
    "did you mean 'adoption'": {"optionalRoles": {"adopt": True}},
    "did you mean 'tgis-image'": {"runtimeImages": {"tgis_image": "x"}},
    "got `str` - at `replicas`": {"replicas": "2"},
    "at `image.pullPolicy`": {"image": {"pullPolicy": "Sometimes"}},
    "at `mirror`": {"mirror": "https://mirror.example"},
    "every component of the operator is off": values.component_values(["dashboard"]),
}


@pytest.mark.parametrize(("words", "layer"), BAD_VALUES.items(), ids=BAD_VALUES)
def test_a_bad_value_is_named(words, layer):
    with pytest.raises(UserError, match=re.escape(words)):
        values.choose(layer)


def test_the_manual_lists_every_value():
    manual = (CHECKOUT / "docs/install.md").read_text()
    assert [key for key in values.defaults() if not re.search(f"`{key}[`.]", manual)] == []


def test_the_manual_counts_our_footprint():
    objects = list(yaml.load_all((CHECKOUT / "deploy/slipway.yaml").read_text(), yaml.CSafeLoader))
    kinds = Counter(each["kind"] for each in objects)
    (spec,) = (each["spec"] for each in objects if each["kind"] == "Deployment")
    (only,) = containers = spec["template"]["spec"]["containers"]
    counts = [
        kinds["Deployment"],
        spec["replicas"],
        len(containers),
        kinds["CustomResourceDefinition"],
        len({each["image"] for each in containers}),
        sum(len(each.get("webhooks", ())) for each in objects),
        *only["resources"]["requests"].values(),
    ]
    row = f"| **Slipway** | {' | '.join(map(str, counts))} |"
    assert row in (CHECKOUT / "docs/install.md").read_text(), f"docs/install.md should have the row {row}"


def test_a_gateway_is_scraped_and_is_never_taken_for_a_part_of_the_installation():
    manifest = service(served_model(), minReplicas=0)
    manifest["metadata"]["labels"] = dict(LABELS)
    gateway = planned(manifest).children[DEPLOYMENT]["model-gateway"]
    pod = gateway["spec"]["template"]
    assert not inventory.is_ours(gateway)
    assert not inventory.is_ours(pod)
    monitor = monitoring.gateway_monitor()["spec"]
    assert monitor["selector"]["matchExpressions"][0]["key"] in pod["metadata"]["labels"]
    ports = [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
    assert monitor["podMetricsEndpoints"][0]["port"] in ports
