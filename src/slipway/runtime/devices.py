"""Chooses where the model runs, and in which type of number."""

import logging

import torch

from slipway.runtime import LoadError
from slipway.runtime.options import ModelServerOptions

log = logging.getLogger(__name__)


def choose_device(options: ModelServerOptions) -> torch.device:
    """The first GPU, or else the CPU. Raises LoadError if a GPU is required and cannot be used."""
    if options.device == "cpu":
        return torch.device("cpu")
    # PyTorch's build for ROCm also calls its GPUs `cuda`.
    if torch.cuda.is_available():
        if (count := torch.cuda.device_count()) > 1:
            log.warning("this server uses only the first of its %d GPUs; vLLM can use several", count)
        return torch.device("cuda", 0)
    if options.device == "cuda":
        raise LoadError(f"the service asks for a GPU, but {_why_no_gpu()}")
    if options.wants_gpu:
        log.warning("running on the CPU: the service asks for a GPU, but %s", _why_no_gpu())
    return torch.device("cpu")


def _why_no_gpu() -> str:
    if not (torch.version.cuda or torch.version.hip):
        return "this PyTorch is built for the CPU alone; use a build or an image for CUDA or ROCm"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else f"ROCm {torch.version.hip}"
    return f"PyTorch for {build} finds none; check the GPU's make, and that its driver is new enough"


def choose_dtype(asked: str, device: torch.device) -> str:
    """To the library, `auto` is the type that the model was saved in."""
    # Most CPUs have no 16-bit arithmetic, and emulating it halves the speed of a batch.
    return "float32" if asked == "auto" and device.type == "cpu" else asked


def describe(network: torch.nn.Module) -> str:
    dtype = str(network.dtype).removeprefix("torch.")
    if network.device.type == "cpu":
        return f"{dtype} on the CPU, threads: {torch.get_num_threads()}"
    return f"{dtype} on {torch.cuda.get_device_name(network.device)}"
