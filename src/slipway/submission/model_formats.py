"""Tells a model's format from its files or, where those are out of reach, from its URI."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from slipway.errors import UserError

_FORMAT_BY_SUFFIX = {
    ".gguf": "gguf",
    ".joblib": "sklearn",
    ".pickle": "sklearn",
    ".pkl": "sklearn",
    ".bst": "xgboost",
    ".ubj": "xgboost",
    ".xgb": "xgboost",
    ".lgb": "lightgbm",
    ".onnx": "onnx",
    ".pmml": "pmml",
}
# These libraries save under any name, and both use `.bst`. XGBoost writes JSON, or its binary twin UBJSON.
_FORMAT_BY_FIRST_BYTES = {
    re.compile(rb"GGUF"): "gguf",
    re.compile(rb"tree\r?\nversion="): "lightgbm",
    re.compile(rb'\{\s*"learner"|\{L.{8}learner', re.DOTALL): "xgboost",
}
_FIRST_BYTES = 32
_WEIGHTS_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")
# What torch.save writes, whatever the file is called.
_ZIP_FILE = b"PK\x03\x04"
_MAX_NAMED = 5


class ModelFiles(NamedTuple):
    """What a model's files turned out to be."""

    # KServe's name for the format.
    format: str
    # The one file that a server is to load. It is empty if the model is a whole folder.
    file: str = ""


def recognize_path(path: Path, given_format: str = "") -> ModelFiles:
    """Look at a file or a folder. `given_format` is believed, but the file to load is still looked for."""
    if not path.is_dir():
        model_format = given_format or _format_of_file(path)
        if not model_format:
            raise _unrecognized_file(path)
        return ModelFiles(model_format, path.name)
    if whole := _format_of_whole_folder(path):
        return ModelFiles(given_format or whole)
    models = _single_file_models(path)
    if given_format:
        models = [model for model in models if model.format == given_format]
    if len(models) == 1:
        return models[0]
    if {model.format for model in models} == {"gguf"}:
        # Its runtime tells the parts of a split model from several models.
        return ModelFiles("gguf")
    if models:
        raise UserError(f"{path} holds several models; name one: {_listed([each.file for each in models])}")
    if given_format:
        return ModelFiles(given_format)
    raise _unrecognized_folder(path)


def recognize_uri(uri: str, given_format: str = "") -> ModelFiles:
    """Go by the URI alone, since only the cluster may have the right to read what it names."""
    scheme, _, location = uri.partition("://")
    if scheme in ("http", "https"):
        location = unquote(urlsplit(uri).path)
    elif scheme == "hf":
        location = location.partition(":")[0]
    last_part = PurePosixPath(location)
    if by_suffix := _FORMAT_BY_SUFFIX.get(last_part.suffix.lower()):
        return ModelFiles(given_format or by_suffix, last_part.name)
    if given_format:
        return ModelFiles(given_format)
    if scheme == "hf":
        return ModelFiles("gguf" if "gguf" in location.lower() else "huggingface")
    if last_part.suffix.lower() in _WEIGHTS_SUFFIXES:
        raise _bare_weights(last_part.name)
    raise UserError(
        "the URI does not tell what kind of model it is; add --format, as in --format huggingface"
    )


def _format_of_whole_folder(folder: Path) -> str:
    def has(pattern: str) -> bool:
        return any(folder.glob(pattern))

    if has("MLmodel"):
        return "mlflow"
    if has("config.json") and (has("*.safetensors") or has("pytorch_model*.bin")):
        return "huggingface"
    if has("*/config.pbtxt"):
        return "triton"
    if has("saved_model.pb") or has("[0-9]*/saved_model.pb"):
        return "tensorflow"
    return ""


def _single_file_models(folder: Path) -> list[ModelFiles]:
    files = (file for file in sorted(folder.iterdir()) if file.is_file() and not file.name.startswith("."))
    models = (ModelFiles(_format_of_file(file), file.name) for file in files)
    return [model for model in models if model.format]


def _format_of_file(file: Path) -> str:
    first_bytes = _first_bytes(file)
    for pattern, model_format in _FORMAT_BY_FIRST_BYTES.items():
        if pattern.match(first_bytes):
            return model_format
    if first_bytes.startswith(_ZIP_FILE):
        return ""
    return _FORMAT_BY_SUFFIX.get(file.suffix.lower(), "")


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_FIRST_BYTES)


def _is_bare_weights(file: Path) -> bool:
    if not file.is_file():
        return False
    suffix = file.suffix.lower()
    is_named_as_a_pickle = _FORMAT_BY_SUFFIX.get(suffix) == "sklearn"
    return suffix in _WEIGHTS_SUFFIXES or (is_named_as_a_pickle and _first_bytes(file).startswith(_ZIP_FILE))


def _unrecognized_file(file: Path) -> UserError:
    if _format_of_whole_folder(file.parent):
        return UserError(f"{file} is only a part of a model; serve its folder, {file.parent}")
    if _is_bare_weights(file):
        return _bare_weights(str(file))
    return UserError(f"cannot tell what kind of model {file} is; add --format, as in --format sklearn")


def _unrecognized_folder(folder: Path) -> UserError:
    if (folder / "adapter_config.json").exists():
        return UserError(
            f"{folder} holds an adapter without its base model; "
            "save the two together, with `model.merge_and_unload().save_pretrained(FOLDER)`"
        )
    entries = sorted(folder.iterdir())
    if inner := [str(entry) for entry in entries if entry.is_dir() and _format_of_whole_folder(entry)]:
        return UserError(f"{folder} is not a model itself; name one inside it: {_listed(inner)}")
    if weights := next(filter(_is_bare_weights, entries), None):
        return _bare_weights(str(weights))
    if not entries:
        return UserError(f"{folder} is empty")
    return UserError(
        f"found no model among the files of {folder} ({_listed([entry.name for entry in entries])}); "
        "name the model's own folder or file, or add --format"
    )


def _bare_weights(name: str) -> UserError:
    return UserError(
        f"{name} looks like a PyTorch state dict, which has weights but not the network that a server needs; "
        "save a transformers model with `save_pretrained(FOLDER)`, or any other with `torch.onnx.export`"
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
