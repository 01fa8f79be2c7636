"""Picks the build of a runtime's image that suits the model's version and accelerator."""

import re
from collections.abc import Iterator

from slipway.errors import Problem
from slipway.kube.gpus import AMD, NVIDIA, gpus_of
from slipway.kube.merging import merge
from slipway.kube.objects import Json
from slipway.planning.settings import Capabilities
from slipway.serving.inference_service import ServedModel
from slipway.serving.runtimes import ServingRuntime

_OTHER_ACCELERATORS = (
    "aws.amazon.com/neuron",
    "google.com/tpu",
    "gpu.intel.com/",
    "habana.ai/",
    "huawei.com/",
    "ibm.com/spyre",
)
_HAVE_GPU_TAGS = ("tensorflow-serving", "torchserve", "huggingfaceserver")
# These have a tag for CUDA and one for ROCm. They can run on a CPU, so they are told when they should not.
_READ_GPU_VARIABLE = ("slipway-transformers", "llama-cpp")
_GPU_VARIABLE = "SLIPWAY_GPU"


def image_for(container: Json, served: ServedModel, runtime: ServingRuntime, has_gpus: bool) -> str:
    """The container's image, with the tag or repository that its `runtimeVersion` and GPUs call for."""
    image: str = container.get("image", "")
    if "@" in image or not image:
        return image
    tagged = re.fullmatch(r"(.+):([^/:]+)", image)
    repository, tag = tagged.groups() if tagged else (image, "")
    # Only the runtime's own image is known to have other builds.
    is_stock = bool(tag) and "image" not in served.container
    version = served.model.runtime_version
    if not has_gpus:
        container = container | {"resources": {}}

    # A version is taken as it is written, but CUDA's build cannot start on AMD's GPUs.
    if is_stock and runtime.server_type == "vllmserver" and (not version or gpus_of(container, AMD)):
        return f"{_vllm_repository(repository, container)}:{version or tag}"
    if version:
        return f"{repository}:{version}"
    if is_stock and runtime.server_type in _HAVE_GPU_TAGS and gpus_of(container, NVIDIA):
        return f"{image.removesuffix('-gpu')}-gpu"
    if is_stock and runtime.server_type in _READ_GPU_VARIABLE:
        return f"{repository}:{_tag_for_gpus(tag, container)}"
    return image


def insist_on_gpus(container: Json, runtime: ServingRuntime, backend: Capabilities) -> None:
    """Tell a server that asks for a GPU to fail without one or, where none is promised, to say so."""
    if runtime.server_type not in _READ_GPU_VARIABLE or not (gpus_of(container) or _has_claims(container)):
        return
    is_promised = backend.reserves_resources and gpus_of(container)
    variable = {"name": _GPU_VARIABLE, "value": "required" if is_promised else "wanted"}
    container |= merge({"env": [variable]}, container)


def _tag_for_gpus(tag: str, container: Json) -> str:
    """llama.cpp's `server-b1` becomes `server-cuda-b1`, and Slipway's own `1.0` becomes `1.0-cuda`."""
    if "cuda" in tag or "rocm" in tag or "vulkan" in tag:
        return tag
    if gpus_of(container, AMD):
        build = "rocm"
    elif gpus_of(container, NVIDIA) or _has_claims(container):
        build = "cuda"
    else:
        return tag
    if tag.startswith("server"):
        return f"server-{build}{tag.removeprefix('server')}"
    return f"{tag}-{build}"


def _has_claims(container: Json) -> bool:
    """A claim does not say what device it is for. Most are for NVIDIA's GPUs."""
    return bool(container.get("resources", {}).get("claims"))


def check_accelerators(container: Json, served: ServedModel, runtime: ServingRuntime) -> Iterator[Problem]:
    """Warn if the container asks for an accelerator for which the stock images have no build."""
    if runtime.server_type not in ("vllmserver", *_READ_GPU_VARIABLE) or "image" in served.container:
        return
    if unused := _limit_among(container, _OTHER_ACCELERATORS):
        cause = f"the runtime {runtime.name} has no image that uses {unused}"
        yield Problem(
            (*served.path, "resources"), cause, "set `image`, or name another runtime", warning=True
        )


def _vllm_repository(repository: str, container: Json) -> str:
    """vLLM publishes its builds under the same tags, in a repository each."""
    if gpus_of(container, NVIDIA) or _has_claims(container):
        return repository
    suffix = "-rocm" if gpus_of(container, AMD) else "-cpu"
    return repository.removesuffix("-cpu").removesuffix("-rocm") + suffix


def _limit_among(container: Json, prefixes: tuple[str, ...]) -> str:
    """The first resource with one of `prefixes` that the container asks for, or an empty string."""
    limits: Json = container.get("resources", {}).get("limits", {})
    return next((name for name in limits if name.startswith(prefixes) and str(limits[name]) != "0"), "")
