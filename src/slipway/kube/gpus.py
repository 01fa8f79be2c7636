"""Which of a container's resources are GPUs."""

import math
import re

from slipway.kube.objects import Json
from slipway.kube.quantities import requests_of

NVIDIA = "nvidia.com/"
AMD = "amd.com/"

# Whole devices, and slices that a program sees as one. Not amounts of a device, such as nvidia.com/gpumem.
_GPU = re.compile(
    r"[^/]+/v?gpu(-number|-count|\..+)?|nvidia\.com/mig-.+|amd\.com/.+|gpu\.intel\.com/(i915|xe)"
)
# No node has more, and a quantity may be far larger than any count.
_MAX_GPUS = 1_000_000


def gpus_of(container: Json, vendor: str = "") -> int:
    """How many GPUs the container asks for: of any vendor, or of the one with this prefix."""
    amounts = requests_of(container).items()
    total = sum(amount for name, amount in amounts if name.startswith(vendor) and _GPU.fullmatch(name))
    return min(max(math.ceil(total), 0), _MAX_GPUS)


def gpu_resource_of(container: Json) -> str:
    """The name of the first kind of GPU that the container lists, even as 0. Empty if there is none."""
    return next(filter(_GPU.fullmatch, requests_of(container)), "")
