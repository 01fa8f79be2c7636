"""Picks the build of a runtime's image that suits the model's version and accelerator."""

import re
from collections.abc import Iterator

from slipway.errors import Problem
from slipway.kube.gpus import AMD, NVIDIA, gpus_of
from slipway.kube.objects import Json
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


def image_for(container: Json, served: ServedModel, runtime: ServingRuntime) -> str:
    """The container's image, with the tag or repository that its `runtimeVersion` and GPUs call for."""
    image: str = container.get("image", "")
    if "@" in image or not image:
        return image
    tagged = re.fullmatch(r"(.+):([^/:]+)", image)
    repository, tag = tagged.groups() if tagged else (image, "")
    # Only the runtime's own image is known to have other builds.
    is_stock = bool(tag) and "image" not in served.container
    version = served.model.runtime_version

    # A version is taken as it is written, but CUDA's build cannot start on AMD's GPUs.
    if is_stock and runtime.server_type == "vllmserver" and (not version or gpus_of(container, AMD)):
        return f"{_vllm_repository(repository, container)}:{version or tag}"
    if version:
        return f"{repository}:{version}"
    if is_stock and runtime.server_type in _HAVE_GPU_TAGS and gpus_of(container, NVIDIA):
        return f"{image.removesuffix('-gpu')}-gpu"
    return image


def check_accelerators(container: Json, served: ServedModel, runtime: ServingRuntime) -> Iterator[Problem]:
    """Warn if the container asks for an accelerator for which vLLM's stock images have no build."""
    if runtime.server_type != "vllmserver" or "image" in served.container:
        return
    if unused := _limit_among(container, _OTHER_ACCELERATORS):
        cause = f"the runtime {runtime.name} has no image that uses {unused}"
        yield Problem(
            (*served.path, "resources"), cause, "set `image`, or name another runtime", warning=True
        )


def _vllm_repository(repository: str, container: Json) -> str:
    """vLLM publishes its builds under the same tags, in a repository each."""
    # A claim does not say what device it is for.
    if gpus_of(container, NVIDIA) or container.get("resources", {}).get("claims"):
        return repository
    suffix = "-rocm" if gpus_of(container, AMD) else "-cpu"
    return repository.removesuffix("-cpu").removesuffix("-rocm") + suffix


def _limit_among(container: Json, prefixes: tuple[str, ...]) -> str:
    """The first resource with one of `prefixes` that the container asks for, or an empty string."""
    limits: Json = container.get("resources", {}).get("limits", {})
    return next((name for name in limits if name.startswith(prefixes) and str(limits[name]) != "0"), "")
