import json
import re

import pytest
import yaml

from slipway import __version__
from slipway.cli.main import main
from slipway.planning.settings import OWN_IMAGE
from slipway.serving import catalog
from slipway.serving.inference_service import ROLES
from slipway.training.trainjob.catalog import training_runtimes
from tests.harness import CHECKOUT
from tests.harness.corpus import corpus_file, corpus_files

RUNTIMES = catalog.cluster_runtimes({})


@pytest.mark.parametrize("runtime", RUNTIMES, ids=lambda each: each["metadata"]["name"])
def test_a_built_in_runtime_is_probed_measured_and_documented(runtime):
    annotations = runtime["spec"]["annotations"]
    assert {"prometheus.io/port", "prometheus.io/path"} <= annotations.keys()
    assert "prometheus.io/scrape" not in annotations
    for container in runtime["spec"]["containers"]:
        assert container["image"] in catalog.default_images().values()
        assert (
            container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] >= 600
        )
        assert {"readinessProbe", "livenessProbe"} <= container.keys()
    assert f"`{runtime['metadata']['name']}`" in (CHECKOUT / "docs/runtimes.md").read_text()


def test_every_built_in_image_is_pinned():
    in_training = json.dumps(training_runtimes(catalog.default_images(), OWN_IMAGE))
    images = {
        *catalog.default_images().values(),
        *re.findall(r'"image": "([^"]+)"', in_training + json.dumps(RUNTIMES)),
    }
    # A release's number, or the commit that it was built from.
    pinned = re.compile(r"[^:]+:((odh-)?v?[0-9]+\.[0-9]+.*|stable-[0-9a-f]{7}|server-b[0-9]+)")
    assert [each for each in images if not pinned.fullmatch(each)] == []
    assert [each for each in images if re.search(":.*(latest|fast|nightly|main|dev)", each)] == []
    base = re.search(r"^ARG BASE=(.*)", (CHECKOUT / "Containerfile").read_text(), re.MULTILINE)[1]
    assert re.match(r"python:3\.[0-9]+\.[0-9]+-", base)


@pytest.mark.parametrize(
    "runtime",
    [
        each
        for each in RUNTIMES
        if "vllm" in each["spec"]["containers"][0]["image"] and "workerSpec" not in each["spec"]
    ],
    ids=lambda each: each["metadata"]["name"],
)
def test_vllm_is_started_by_its_command_with_shared_memory_and_a_home(runtime):
    (server,) = runtime["spec"]["containers"]
    (volume,) = runtime["spec"]["volumes"]
    assert server["command"] == ["vllm", "serve"]
    assert server["volumeMounts"] == [{"name": volume["name"], "mountPath": "/dev/shm"}]
    assert volume["emptyDir"] == {"medium": "Memory"}
    assert {"name": "HOME", "value": "/tmp"} in server["env"]


def test_every_built_in_container_requests_cpu_for_its_autoscaler():
    containers = [each for runtime in RUNTIMES for each in runtime["spec"]["containers"]]
    assert [each["image"] for each in containers if "cpu" not in each["resources"]["requests"]] == []


def test_openshifts_templates_leave_the_user_to_openshift():
    assert "runAsUser" not in json.dumps(list(catalog.templates({}, "a")))


def test_the_runtimes_and_templates_pass_check(tmp_path, capsys):
    (tmp_path / "all.json").write_text("".join(map(json.dumps, [*RUNTIMES, *catalog.templates({}, "a")])))
    assert (main(["check", str(tmp_path)]), capsys.readouterr().err) == (0, "")


def test_our_own_runtimes_image_is_of_this_version():
    assert catalog.default_images()["slipway-transformers-image"].endswith(f":{__version__}")


@pytest.mark.parametrize(
    "file",
    corpus_files("inferenceservice", "servingruntime", "clusterservingruntime"),
    ids=lambda file: file.name,
)
def test_every_serving_file_in_the_corpus_renders(file, capsys):
    assert main(["render", str(file), "-o", "json"]) == 0
    deployments = {
        each["metadata"]["name"]
        for each in json.loads(capsys.readouterr().out)["items"]
        if each["kind"] == "Deployment"
    }
    services = [each for each in yaml.safe_load_all(file.read_text()) if each["kind"] == "InferenceService"]
    assert {name for name in deployments if name.endswith(ROLES)} == {
        f"{each['metadata']['name']}-{role}" for each in services for role in each["spec"]
    }


def test_the_vllm_sample_yields_a_vllm_deployment(capsys):
    main(["render", str(corpus_file("inferenceservice/vllm-gpt2-openai.yaml")), "-o", "json"])
    (template,) = (
        each["spec"]["template"]
        for each in json.loads(capsys.readouterr().out)["items"]
        if each["kind"] == "Deployment"
    )
    (server,) = template["spec"]["containers"]
    assert "vllm" in server["image"]
    assert server["args"] == ["--port=8080", "--model=/mnt/models", "--served-model-name=vllm-gpt2-openai"]
    claim = {"name": "kserve-pvc-source", "mountPath": "/mnt/models", "readOnly": True, "subPath": "gpt2"}
    assert claim in server["volumeMounts"]
    assert template["spec"]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "vlmm-gpt2-claim"}
    assert [server[f"{probe}Probe"]["httpGet"] for probe in ("startup", "readiness", "liveness")] == [
        {"path": "/health", "port": 8080}
    ] * 3
    annotations = template["metadata"]["annotations"]
    assert (annotations["prometheus.io/port"], annotations["prometheus.io/path"]) == ("8080", "/metrics")


def test_no_two_runtimes_have_the_same_title():
    runtimes = catalog.cluster_runtimes({})
    titles = [each["metadata"]["annotations"]["openshift.io/display-name"] for each in runtimes]
    assert len(set(titles)) == len(titles)
