"""Finds the GPUs that a run may use: those that the caller's variables name, or else all of the machine's."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from slipway.kube.gpus import AMD, NVIDIA

CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"
HIP_VARIABLE = "HIP_VISIBLE_DEVICES"
ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"

_NAME = re.compile(r"[0-9]{1,9}|(GPU|MIG)-[\w/-]+")
_LISTED_GPU = re.compile(r"GPU ([0-9]+): .*\(UUID: (\S+)\)")
_LISTED_SLICE = re.compile(r"\s+MIG .*Device +([0-9]+): \(UUID: (\S+)\)")
_LISTING_SECONDS = 20


@dataclass(frozen=True)
class Gpu:
    """A GPU, or a MIG slice of one."""

    # What selects it in CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES: a number or a UUID.
    name: str
    # What selects it for a container engine: NVIDIA's number for it, or the path of AMD's render node.
    device: str
    uuid: str = ""
    # The group that may open AMD's render node.
    group: int | None = None


@dataclass(frozen=True)
class GpuPool:
    """The GPUs that a run shares out, all from one vendor."""

    vendor: str = NVIDIA
    gpus: Sequence[Gpu] = ()


def find_pool() -> GpuPool:
    return pool_from(os.environ, nvidia_gpus(_nvidia_listing()), list(amd_gpus(Path("/"))))


def pool_from(environment: Mapping[str, str], nvidia: Sequence[Gpu], amd: Sequence[Gpu]) -> GpuPool:
    """Narrow the machine's GPUs down as CUDA or ROCm would, for a program with this environment."""
    # NVIDIA comes first, since an AMD GPU beside one is mostly the processor's own.
    if nvidia or not (amd or HIP_VARIABLE in environment or ROCR_VARIABLE in environment):
        return GpuPool(NVIDIA, select(nvidia, environment.get(CUDA_VARIABLE)))
    # ROCm applies its own variable first, and numbers what is left from 0. HIP then chooses among those.
    left = select(amd, environment.get(ROCR_VARIABLE))
    if ROCR_VARIABLE in environment and not left:
        return GpuPool(AMD)
    renumbered = [replace(gpu, name=str(number)) for number, gpu in enumerate(left)]
    return GpuPool(AMD, select(renumbered, environment.get(HIP_VARIABLE, environment.get(CUDA_VARIABLE))))


def select(gpus: Sequence[Gpu], variable: str | None) -> list[Gpu]:
    """The GPUs that a variable names. A name is believed even if we know of no such GPU."""
    if variable is None:
        return list(gpus)
    chosen: dict[str, Gpu] = {}
    for name in names_in(variable):
        gpu = replace(next((gpu for gpu in gpus if _is_named(gpu, name)), Gpu(name, name)), name=name)
        chosen.setdefault(gpu.device, gpu)
    return list(chosen.values())


def names_in(variable: str) -> list[str]:
    """As for CUDA, the list ends at the first word that names no GPU, such as -1."""
    return list(takewhile(_NAME.fullmatch, (word.strip() for word in variable.split(","))))


def _is_named(gpu: Gpu, name: str) -> bool:
    # CUDA takes the beginning of a UUID for the whole.
    return gpu.name == name or (not name.isdecimal() and gpu.uuid.startswith(name))


def nvidia_gpus(listing: str) -> list[Gpu]:
    """Read the output of `nvidia-smi --list-gpus`. A GPU that is cut into MIG slices counts as those."""
    whole = []
    slices = []
    for line in listing.splitlines():
        if found := _LISTED_GPU.match(line):
            whole.append(Gpu(name=found[1], device=found[1], uuid=found[2]))
        elif whole and (found := _LISTED_SLICE.match(line)):
            slices.append(Gpu(name=found[2], device=f"{whole[-1].device}:{found[1]}", uuid=found[2]))
    if not slices:
        return whole
    # Once there are slices, CUDA's numbers are no longer those of the listing.
    sliced = {each.device.partition(":")[0] for each in slices}
    return [*(replace(gpu, name=gpu.uuid) for gpu in whole if gpu.device not in sliced), *slices]


def _nvidia_listing() -> str:
    command = ["nvidia-smi", "--list-gpus"]
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_LISTING_SECONDS
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def amd_gpus(root: Path) -> Iterator[Gpu]:
    """The GPUs that ROCm's driver lists and this user may open, in ROCm's order."""
    nodes = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    number = 0
    for node in sorted(nodes, key=lambda folder: int(folder.name)):
        try:
            lines = (node / "properties").read_text().splitlines()
        except OSError:  # A control group may hide a GPU in this way.
            continue
        properties = {key: value for key, _, value in (line.partition(" ") for line in lines)}
        device = f"dev/dri/renderD{properties.get('drm_render_minor')}"
        # Processors are listed too.
        if int(properties.get("simd_count", 0)) and os.access(root / device, os.R_OK | os.W_OK):
            uuid = f"GPU-{int(properties.get('unique_id', 0)):016x}"
            yield Gpu(str(number), f"/{device}", uuid, (root / device).stat().st_gid)
            number += 1
