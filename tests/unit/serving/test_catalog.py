import json

import pytest
import yaml

from slipway import __version__
from slipway.cli.main import main
from slipway.serving import catalog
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
    assert deployments == {
        f"{each['metadata']['name']}-{role}"
        for each in services
        for role in each["spec"].keys() - {"explainer"}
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
    assert server["volumeMounts"] == [
        {"name": "kserve-pvc-source", "mountPath": "/mnt/models", "readOnly": True, "subPath": "gpt2"}
    ]
    assert template["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "vlmm-gpt2-claim"}
    assert [server[f"{probe}Probe"]["httpGet"] for probe in ("startup", "readiness", "liveness")] == [
        {"path": "/health", "port": 8080}
    ] * 3
    annotations = template["metadata"]["annotations"]
    assert (annotations["prometheus.io/port"], annotations["prometheus.io/path"]) == ("8080", "/metrics")
