"""The corpus's services under Slipway and under KServe's controller, each on a cluster of its own."""

import json
import re

import pytest

from tests.harness.control_plane import ControlPlane
from tests.harness.corpus import ABSENT, corpus_file, corpus_files
from tests.harness.packagers import parse
from tests.harness.upstream_kserve import KServe
from tests.peers.installed import install, slipway_operator
from tests.peers.serving_differences import differences
from tests.peers.serving_listed import LISTED
from tests.peers.serving_stories import SERVED, is_ready, play

# What KServe's own configuration says.
ROUTES = ["--ingress-domain=example.com", "--ingress-class=istio"]


def serving_files():
    """Each file of services, with the namespace's runtime that it names."""
    files = {file.stem: parse(file.read_text()) for file in corpus_files("inferenceservice")}
    if not files:
        pytest.skip(ABSENT)
    (template,) = parse(corpus_file("servingruntime/openshift-wrapped-vllm-cuda.yaml").read_text())
    (vllm,) = template["objects"]
    vllm["metadata"]["name"] = "kserve-vllm"
    files["vllm-gpt2-openai"].insert(0, vllm)
    files["openvino"][:0] = parse(corpus_file("servingruntime/openvino.yaml").read_text())
    return files


def add_runtimes(plane, shipped):
    """Both controllers get the same ones, so that only the controllers are compared."""
    in_corpus = [each for file in corpus_files("clusterservingruntime") for each in parse(file.read_text())]
    runtimes = {each["metadata"]["name"]: each for each in (*shipped, *in_corpus)}
    text = "".join(json.dumps(each) for each in runtimes.values() if each["kind"] == "ClusterServingRuntime")
    plane.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=text)


def under_kserve(files):
    with ControlPlane() as plane, KServe(plane) as kserve:
        kserve.add_cluster_resources()
        shipped = kserve.cluster_resources()
        add_runtimes(plane, shipped)
        return play(plane, files), shipped


def under_slipway(plane, files, shipped):
    install(plane, extraArgs=ROUTES)
    add_runtimes(plane, shipped)
    with slipway_operator(plane):
        return play(plane, files)


def test_every_difference_is_listed(spare_plane):
    files = serving_files()
    theirs, shipped = under_kserve(files)
    ours = under_slipway(spare_plane, files, shipped)
    found = [f"{name} {each}" for name in files for each in differences(theirs[name], ours[name])]
    listed = {
        words: [line for line in found if any(re.fullmatch(each, line) for each in patterns)]
        for words, patterns in LISTED.items()
    }
    print(f"{len(files)} files; {len(found)} differences:")
    print(*(f"{len(lines):6} {words}" for words, lines in listed.items()), sep="\n")
    unlisted = sorted(set(found).difference(*listed.values()))
    assert not unlisted, "\n".join(unlisted)
    for name in files:
        served = [each for (kind, _), each in ours[name]["resume"].items() if kind in SERVED]
        assert served
        assert all(map(is_ready, served)), name
