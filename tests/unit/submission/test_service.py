"""The InferenceService that `slipway serve` makes, and the pod that the planner makes of that."""

import base64
import io
import json
import random
import tarfile

import pytest

from slipway.cli.main import main
from slipway.errors import UserError
from slipway.submission.service import ServeRequest, prepare_service
from tests.unit.serving.planning import template


@pytest.fixture
def folder(tmp_path):
    files = (
        "config.json",
        "tokenizer.json",
        ".env",
        "optimizer.pt",
        "checkpoint-5/config.json",
        "sub/a.json",
    )
    for name in (*(f"My Model/{name}" for name in files), "blob", "iris v2.pkl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "My Model/.gitignore").write_text("*")
    (tmp_path / "My Model/model.safetensors").symlink_to("../blob")
    return tmp_path


def service(folder, source, **flags):
    ((document, _),) = prepare_service(ServeRequest(folder=folder, source=source, **flags)).workloads
    return document.value


def in_a_pod(manifest):
    return template(manifest | {"metadata": manifest["metadata"] | {"name": "model"}})["spec"]


def test_a_dry_run_prints_a_plain_service_and_starts_nothing(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    arguments = ["My Model/", "--port=8000", "-e", "HF_TOKEN=hunter22", "--dry-run", "-o", "json"]
    assert main(["serve", *arguments, "--", "--max-model-len", "$(X)"]) == 0
    printed = capsys.readouterr()
    (manifest,) = json.loads(printed.out)["items"]
    assert manifest["metadata"] == {"name": "my-model", "annotations": {"slipway.dev/local-port": "8000"}}
    model = manifest["spec"]["predictor"]["model"]
    assert model.pop("env")[0]["valueFrom"]["secretKeyRef"]["key"] == "HF_TOKEN"
    assert model == {
        "modelFormat": {"name": "huggingface"},
        "storageUri": f"file://{folder}/My Model",
        "args": ["--max-model-len", "$$(X)"],
    }
    assert "hunter22" not in printed.out + printed.err
    assert not (folder / ".slipway").exists()


@pytest.mark.parametrize(
    ("source", "flags", "name", "image"),
    [
        ("hf://Qwen/Qwen2.5-0.5B:main", {}, "qwen2-5-0-5b", "kserve/huggingfaceserver"),
        ("hf://owner/7b", {"gpus": 1}, "model-7b", "vllm/vllm-openai:"),
        ("hf://owner/smol", {"runtime": "vllm-cpu-runtime"}, "smol", "vllm/vllm-openai-cpu"),
        ("hf://owner/smol", {"runtime": "slipway-transformers"}, "smol", "slipway-transformers"),
        ("https://user:pw@example.com/iris.joblib?a=b", {}, "iris", "seldonio/mlserver"),
        ("gs://bucket/net.onnx", {}, "net", "opendatahub/mlserver"),
        ("oci://registry.example/models/tree:1", {"format": "mlflow"}, "tree", "seldonio/mlserver"),
        ("pvc://models/smol.gguf", {}, "smol", "llama.cpp"),
    ],
)
def test_a_uri_gets_a_name_and_a_runtime(folder, source, flags, name, image):
    manifest = service(folder, source, cluster=True, **flags)
    assert manifest["metadata"]["name"] == name
    assert image in in_a_pod(manifest)["containers"][0]["image"]


@pytest.mark.parametrize("source", ["iris v2.pkl", "pvc://models/iris v2.pkl"])
def test_mlserver_is_told_which_file_to_load(folder, source):
    server = in_a_pod(service(folder, source, cluster=True))["containers"][0]
    assert {"name": "MLSERVER_MODEL_URI", "value": "/mnt/models/iris v2.pkl"} in server["env"]
    assert [mount.get("subPath") for mount in server["volumeMounts"]] == [None]


def test_a_folder_travels_in_secrets_with_its_links_followed_and_its_clutter_left(folder):
    bundle = prepare_service(ServeRequest(folder=folder, source="My Model", cluster=True))
    (secret,) = (document.value for document in bundle.others)
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(secret["data"]["part"]))) as archive:
        assert archive.getnames() == ["config.json", "model.safetensors", "sub/a.json", "tokenizer.json"]
        assert archive.extractfile("model.safetensors").read() == b"blob"
    volumes = in_a_pod(bundle.workloads[0][0].value)["volumes"]
    assert secret["metadata"]["name"] in json.dumps(volumes)


def test_a_file_in_the_home_folder_travels_but_the_home_folder_does_not(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert service(folder, "~/iris v2.pkl", cluster=True)["metadata"]["name"] == "iris-v2"
    with pytest.raises(UserError, match="whole home folder"):
        service(folder, "~", cluster=True, format="triton")


def test_a_large_model_needs_a_bucket_and_is_then_fetched_like_any_other(folder):
    (folder / "blob").write_bytes(random.Random(0).randbytes(9 * 2**20))
    with pytest.raises(UserError, match=r"model.safetensors \(9 MiB\).*--stage s3://BUCKET/PATH"):
        service(folder, "My Model", cluster=True)
    bundle = prepare_service(ServeRequest(folder=folder, source="My Model", cluster=True, stage="s3://b/p/"))
    bundle.upload.file.close()
    (fetcher,) = in_a_pod(bundle.workloads[0][0].value)["initContainers"]
    assert fetcher["args"] == [bundle.upload.reference.uri, "/mnt/models"]


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        ("owner/model", {}, "write hf://owner/model"),
        ("./out", {}, "there is no file or folder ./out; check the path"),
        (" ", {}, "name a model"),
        ("My Model", {"port": 70000}, "from 1 to 65535"),
        ("My Model", {"memory": "16"}, "such as 16Gi"),
        ("hf://a/b", {"stage": "s3://bucket"}, "a cluster fetches a URI by itself"),
    ],
)
def test_a_bad_request_is_refused(folder, source, flags, said):
    with pytest.raises(UserError, match=said):
        service(folder, source, **flags)
