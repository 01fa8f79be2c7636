import gzip
import json

import msgspec
import pytest

from slipway.api.platform import ManifestSource
from slipway.kube.objects import SelectedObject
from slipway.platform.application import matches
from slipway.platform.members import BUILT_IN
from slipway.platform.switches import is_allowed
from slipway.platform.tarballs import MAX_UNPACKED, TarballError, read_tarball
from tests.builders import runtime, runtime_template, tarball


def expression(operator, *values):
    return {"matchExpressions": [{"key": "a", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "matched"),
    [
        (None, []),
        ({}, ["1", "2", None]),
        ({"matchLabels": {"a": "1"}}, ["1"]),
        (expression("In", "2", "3"), ["2"]),
        (expression("NotIn", "2"), ["1", None]),
        (expression("Exists"), ["1", "2"]),
        (expression("DoesNotExist"), [None]),
    ],
)
def test_selectors(selector, matched):
    assert [
        value for value in ("1", "2", None) if matches(selector, {"a": value} if value else {})
    ] == matched


def holds(kind, **more):
    return {"conditions": [{"type": kind, "status": "True", **more}]}


ALL_UP = {"observedGeneration": 2} | dict.fromkeys(
    ["replicas", "readyReplicas", "availableReplicas", "updatedReplicas", "currentReplicas"], 1
)
READINESS = [
    ("Deployment", ALL_UP, "Ready"),
    ("Deployment", ALL_UP | {"observedGeneration": 1}, "InProgress"),
    ("Deployment", ALL_UP | {"replicas": 2}, "InProgress"),
    ("Deployment", ALL_UP | holds("Progressing", reason="ProgressDeadlineExceeded"), "Failed"),
    ("StatefulSet", ALL_UP, "Ready"),
    ("StatefulSet", ALL_UP | {"readyReplicas": 0}, "InProgress"),
    ("ReplicaSet", ALL_UP | holds("ReplicaFailure"), "InProgress"),
    ("DaemonSet", {"observedGeneration": 2, "desiredNumberScheduled": 1}, "InProgress"),
    ("Pod", {"phase": "Succeeded"}, "Ready"),
    ("Pod", {"phase": "Running"}, "InProgress"),
    ("Job", {"startTime": "then"} | holds("Failed"), "Failed"),
    ("Job", holds("Complete"), "Ready"),
    ("Job", {"startTime": "then", "active": 1}, "InProgress"),
    ("Service", {"loadBalancer": {}}, "InProgress"),
    ("Service", {"loadBalancer": {"ingress": [{"hostname": "a"}]}}, "Ready"),
    ("PersistentVolumeClaim", {"phase": "Pending"}, "InProgress"),
    (
        "PodDisruptionBudget",
        {"observedGeneration": 2, "currentHealthy": 1, "desiredHealthy": 2},
        "InProgress",
    ),
]


@pytest.mark.parametrize(("kind", "status", "expected"), READINESS)
def test_readiness(kind, status, expected):
    member = msgspec.convert(
        {"metadata": {"generation": 2}, "spec": {"type": "LoadBalancer"}, "status": status}, SelectedObject
    )
    (judge,) = (each.judge for (_, name), each in BUILT_IN.items() if name == kind)
    assert judge(member) == expected


URIS = {"https://git.example/team/a/tarball/main": True, "https://git.example/team": True}
URIS |= dict.fromkeys(
    [
        "http://git.example/team/a",
        "https://git.example.evil/team/a",
        "https://git.example@evil/team/a",
        "https://git.example/team-of-rivals/a",
        "https://git.example/team/../rivals/a",
        "https://git.example/team/%2e%2e/rivals",
        "https://git.example/team/%252e%252e/rivals",
        "https://[bad/team/a",
    ],
    False,
)


@pytest.mark.parametrize(("uri", "allowed"), URIS.items())
def test_only_urls_under_an_allowed_prefix_are_loaded(uri, allowed):
    assert is_allowed(uri, ["https://git.example/team"]) == allowed


def test_only_runtime_templates_and_images_under_the_context_are_taken():
    role = {
        "apiVersion": "v1",
        "kind": "Template",
        "objects": [{"kind": "ClusterRoleBinding"}],
        "note": "ServingRuntime",
    }
    files = {
        "config/runtimes/a.yaml": runtime_template(runtime("a", container={"image": "$(a-image)"})),
        "config/base/params.env": "# images\r\na-image = chosen:1\r\n",
        "config/other/params.env": "a-image=other:1\n",
        "config/role.yaml": json.dumps(role),
        "config/../outside.yaml": runtime_template(runtime("outside")),
        "config-old/b.yaml": runtime_template(runtime("b")),
    }
    (template,) = read_tarball(tarball(files), ManifestSource(context_dir="config")).templates
    assert template["objects"][0]["spec"]["containers"][0]["image"] == "chosen:1"


BAD = {
    "not a tarball": (lambda: b"<html>", "not a gzipped tar"),
    "a bomb": (lambda: gzip.compress(bytes(MAX_UNPACKED + 1), 1), "more than 64 MiB"),
    "the wrong folder": (lambda: tarball({"config/params.env": "a=b"}), "under manifests/"),
    "a bad runtime": (
        lambda: tarball({"manifests/a.yaml": runtime_template(runtime(contaners=[]))}),
        "contaners",
    ),
}


@pytest.mark.parametrize(("make", "words"), BAD.values(), ids=BAD)
def test_a_bad_tarball_is_named(make, words):
    with pytest.raises(TarballError, match=words):
        read_tarball(make(), ManifestSource())
