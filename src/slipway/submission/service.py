"""Turns a request to serve a model into an InferenceService, in a bundle that any backend can be given."""

import hashlib
import os
import posixpath
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from slipway.api.annotations import LOCAL_PORT
from slipway.api.kserve import INFERENCE_SERVICE, MODEL_PATH
from slipway.api.run_annotations import NAMED_AFTER_LABEL
from slipway.errors import RejectedError, UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import Bundle, gather
from slipway.serving.catalog import cluster_runtimes
from slipway.storage.report import without_credentials
from slipway.submission.attachments import attached_secret, generated
from slipway.submission.callers import AUTH_ANNOTATION, caller_objects
from slipway.submission.command_job import name_from, resources_for
from slipway.submission.model_delivery import ModelDelivery, deliver_model
from slipway.submission.model_formats import ModelFiles, recognize_path, recognize_uri
from slipway.submission.variables import JobVariables, check_text, literal

# MLServer serves these, here and on a cluster, so the same request works in both places.
_MLSERVER_FORMATS = ("sklearn", "xgboost", "lightgbm", "mlflow", "onnx")
# The other runtimes for ONNX want a repository of models, laid out in their own way.
_DEFAULT_RUNTIMES = {"onnx": "mlserver-runtime"}
_AUTO_VERSION = "storage.kserve.io/ovms-auto-versioning"
_LAST_PORT = 65535


@dataclass(frozen=True, kw_only=True)
class ServeRequest:
    """The model to serve, and the flags that shape its InferenceService. See docs/serving.md."""

    # Relative paths begin here. It takes the place of the current folder.
    folder: Path
    # A file, a folder or a storage URI.
    source: str | Path
    # For the model server.
    args: Sequence[str] = ()
    cluster: bool = False
    namespace: str | None = None
    name: str | None = None
    format: str | None = None
    runtime: str | None = None
    port: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    gpus: int | None = None
    cpu: str | float | None = None
    memory: str | None = None
    stage: str | None = None
    auth: bool = False


def prepare_service(request: ServeRequest) -> Bundle:
    """Do for a model what `prepare` does for a job. Nothing is printed, sent or started."""
    _check_flags(request)
    files, delivery = _find_model(request)
    variables = JobVariables.sort(_variables_for(files) | dict(request.env), {})
    secret_name = f"slipway-env-{secrets.token_hex(8)}"
    model = _model(request, files, delivery.uri)
    if env := variables.entries(secret_name):
        model["env"] = env
    service = {
        "apiVersion": INFERENCE_SERVICE.api_version,
        "kind": INFERENCE_SERVICE.kind,
        "metadata": _metadata(request, files, delivery),
        "spec": {"predictor": {"model": model}},
    }
    bundle = gather([generated(service)], [], request.namespace)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    attached = list(delivery.secrets)
    if variables.secret:
        data = {name: value.encode() for name, value in variables.secret.items()}
        attached.append(attached_secret(secret_name, data, immutable=True))
    bundle.others += map(generated, attached)
    if request.auth and request.cluster:
        ((_, workload),) = bundle.workloads
        bundle.others += map(generated, caller_objects(workload, request.namespace))
    if delivery.upload:
        bundle.upload = replace(delivery.upload, variables=request.env)
    bundle.notes += delivery.notes
    return bundle


def _check_flags(request: ServeRequest) -> None:
    for flag in ("name", "format", "runtime", "stage"):
        if getattr(request, flag) == "":
            raise UserError(f"--{flag} is empty; give it a value, or leave it out")
    if not str(request.source).strip():
        raise UserError("name a model: a folder, a file or a URI")
    for text in (str(request.source), *request.args):
        check_text(text, "an argument")
    if request.port is not None and not 1 <= request.port <= _LAST_PORT:
        raise UserError(f"--port {request.port}: write a number from 1 to {_LAST_PORT}")
    if request.gpus is not None and request.gpus < 0:
        raise UserError(f"--gpus {request.gpus}: it must be at least 0")


def _find_model(request: ServeRequest) -> tuple[ModelFiles, ModelDelivery]:
    source = str(request.source).removeprefix("file://")
    if "://" in source:
        if request.stage:
            raise UserError("--stage is for a model on this machine; a cluster fetches a URI by itself")
        uri = source.strip()
        files = recognize_uri(uri, request.format or "")
        if files.file and uri.startswith("pvc://"):
            # Servers expect a folder, and a claim's file would be mounted in the folder's place.
            uri = posixpath.dirname(uri)
        return files, ModelDelivery(uri)
    path = request.folder / Path(source).expanduser()
    if not path.exists():
        remedy = (
            f"for a model on Hugging Face, write hf://{source}" if _is_hub_name(source) else "check the path"
        )
        raise UserError(f"there is no file or folder {source}; {remedy}")
    # A link keeps its own name, since the file behind it may have no suffix, as in Hugging Face's cache.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    files = recognize_path(path, request.format or "")
    if path.is_dir() and files.file:
        # Whatever lies beside it need not travel.
        path /= files.file
    return files, deliver_model(path, cluster=request.cluster, stage=request.stage)


def _is_hub_name(source: str) -> bool:
    return source.count("/") == 1 and not source.startswith((".", "/", "~"))


def _metadata(request: ServeRequest, files: ModelFiles, delivery: ModelDelivery) -> Json:
    metadata: Json = {"name": request.name or _default_name(request, files)}
    if request.namespace:
        metadata["namespace"] = request.namespace
    if request.cluster and not request.name:
        digest = hashlib.sha256(os.fsencode(_whole_source(request))).hexdigest()
        metadata["labels"] = {NAMED_AFTER_LABEL: digest[:16]}
    annotations = {}
    if request.auth:
        annotations[AUTH_ANNOTATION] = "true"
    if request.port and not request.cluster:
        annotations[LOCAL_PORT.key] = str(request.port)
    if files.format == "tensorflow" and delivery.is_fetched:
        # TensorFlow Serving looks only in numbered folders.
        annotations[_AUTO_VERSION] = "1"
    return metadata | {"annotations": annotations} if annotations else metadata


def _whole_source(request: ServeRequest) -> str:
    """An absolute path, or a URI without its login."""
    source = str(request.source).strip()
    if "://" in source:
        return without_credentials(source).rstrip("/")
    return posixpath.normpath(request.folder / Path(source).expanduser())


def _default_name(request: ServeRequest, files: ModelFiles) -> str:
    source = _whole_source(request)
    last_part = PurePosixPath(source).name
    if "://" in source:
        # What follows is a revision or a tag.
        last_part = last_part.partition(":")[0]
    if last_part == files.file:
        last_part = PurePosixPath(last_part).stem
    return name_from(last_part, "model")


def _model(request: ServeRequest, files: ModelFiles, uri: str) -> Json:
    model: Json = {"modelFormat": {"name": _format_name(request, files)}, "storageUri": uri}
    if runtime := request.runtime or _DEFAULT_RUNTIMES.get(files.format):
        model["runtime"] = runtime
    elif files.format in _MLSERVER_FORMATS:
        model["protocolVersion"] = "v2"
    arguments = [literal(word) for word in request.args]
    if files.format == "gguf" and files.file and uri.startswith("pvc://"):
        arguments.insert(0, literal(f"--model={MODEL_PATH}/{files.file}"))
    if arguments:
        model["args"] = arguments
    if resources := resources_for(request.cpu, request.memory, request.gpus):
        model["resources"] = resources
    return model


def _format_name(request: ServeRequest, files: ModelFiles) -> str:
    """A transformers model is `vLLM` to some runtimes and `huggingface` to others."""
    if files.format != "huggingface" or request.format:
        return files.format
    if not request.runtime:
        # KServe's Hugging Face server is limited to 2Gi, which suits no model that needs a GPU.
        return "vLLM" if request.gpus and request.cluster else files.format
    offered = {
        entry["name"]
        for runtime in cluster_runtimes({})
        if runtime["metadata"]["name"] == request.runtime
        for entry in runtime["spec"]["supportedModelFormats"]
    }
    return "vLLM" if offered == {"vLLM"} else files.format


def _variables_for(files: ModelFiles) -> dict[str, str]:
    """By itself, MLServer finds only a file with one of a few names."""
    if files.file and files.format in _MLSERVER_FORMATS:
        return {"MLSERVER_MODEL_URI": f"{MODEL_PATH}/{files.file}"}
    return {}
