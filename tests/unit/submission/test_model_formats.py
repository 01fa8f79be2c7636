import pytest

from slipway.errors import UserError
from slipway.submission.model_formats import recognize_path, recognize_uri

# How each library's files begin.
PICKLE = b"\x80\x04\x95"
TORCH = b"PK\x03\x04\x00\x00\x08\x08"
LIGHTGBM = b"tree\nversion=v4\nnum_class=1\n"
XGBOOST_JSON = b'{"learner":{"attributes":{}'
XGBOOST_UBJSON = b"{L\0\0\0\0\0\0\0\x07learner{"
TRANSFORMERS = {"config.json": b"{}", "model.safetensors": b"", "training_args.bin": TORCH}


@pytest.fixture
def save(tmp_path):
    def save_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return save_files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (TRANSFORMERS, ("huggingface", "")),
        (TRANSFORMERS | {"model.onnx": b"", "small.gguf": b"GGUF"}, ("huggingface", "")),
        ({"config.json": b"{}", "pytorch_model-00001-of-00002.bin": TORCH}, ("huggingface", "")),
        ({"config.json": b"{}", "smol.Q4.gguf": b"GGUF"}, ("gguf", "smol.Q4.gguf")),
        ({"a-00001-of-00002.gguf": b"GGUF", "a-00002-of-00002.gguf": b"GGUF"}, ("gguf", "")),
        ({"MLmodel": b"", "model.pkl": PICKLE}, ("mlflow", "")),
        ({"Iris.JOBLIB": PICKLE, "._Iris.joblib": b"", "notes.txt": b"tree"}, ("sklearn", "Iris.JOBLIB")),
        ({"model.json": XGBOOST_JSON, "metrics.json": b'{"loss": 1}'}, ("xgboost", "model.json")),
        ({"booster": XGBOOST_UBJSON}, ("xgboost", "booster")),
        ({"model.bst": LIGHTGBM}, ("lightgbm", "model.bst")),
        ({"model.txt": LIGHTGBM.replace(b"\n", b"\r\n")}, ("lightgbm", "model.txt")),
        ({"net.onnx": b"\x08", "net.pt": TORCH}, ("onnx", "net.onnx")),
        ({"1/saved_model.pb": b""}, ("tensorflow", "")),
        ({"net/config.pbtxt": b"", "net/1/model.plan": b""}, ("triton", "")),
    ],
)
def test_a_folder_is_known_by_its_files(save, files, expected):
    assert recognize_path(save(files)) == expected


@pytest.mark.parametrize(
    ("files", "named", "said"),
    [
        ({"model.pt": TORCH}, "", "looks like a PyTorch state dict"),
        ({"model.pt": TORCH}, "model.pt", "save_pretrained"),
        ({"model.pkl": TORCH}, "model.pkl", "looks like a PyTorch state dict"),
        ({"model.safetensors": b""}, "", "looks like a PyTorch state dict"),
        (TRANSFORMERS, "model.safetensors", "only a part of a model; serve its folder"),
        ({"adapter_config.json": b"{}", "adapter_model.safetensors": b""}, "", "merge_and_unload"),
        ({f"checkpoint-5/{name}": b"" for name in TRANSFORMERS}, "", "name one inside it: .*checkpoint-5$"),
        ({"model.pkl": PICKLE, "scaler.pkl": PICKLE}, "", "several models; name one: model.pkl, scaler.pkl"),
        ({"train.py": b""}, "", r"found no model among the files of .* \(train.py\)"),
        ({"data.csv": b""}, "data.csv", "add --format"),
        ({}, "", "is empty"),
    ],
)
def test_what_cannot_be_served_gets_its_reason(save, files, named, said):
    with pytest.raises(UserError, match=said):
        recognize_path(save(files) / named)


def test_a_given_format_chooses_among_a_folders_models(save):
    folder = save({"model.pkl": PICKLE, "model.onnx": b""})
    assert recognize_path(folder, "onnx") == ("onnx", "model.onnx")
    assert recognize_path(folder, "my-own") == ("my-own", "")


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("hf://Qwen/Qwen2.5-0.5B", ("huggingface", "")),
        ("hf://owner/Smol-GGUF:main", ("gguf", "")),
        ("s3://bucket/models/iris.joblib", ("sklearn", "iris.joblib")),
        ("https://example.com/my%20net.onnx?signature=a.pkl", ("onnx", "my net.onnx")),
    ],
)
def test_a_uri_is_known_by_its_name(uri, expected):
    assert recognize_uri(uri) == expected


def test_a_uri_that_does_not_tell_needs_the_flag():
    with pytest.raises(UserError, match="add --format"):
        recognize_uri("s3://bucket/out")
    assert recognize_uri("s3://bucket/out", "mlflow") == ("mlflow", "")
