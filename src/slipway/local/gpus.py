"""Shares this machine's GPUs out among the pods of one run, as a node's device plugin would."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from slipway.kube.gpus import AMD, NVIDIA, gpus_of
from slipway.kube.objects import Json
from slipway.local.gpu_pool import CUDA_VARIABLE, HIP_VARIABLE, Gpu, GpuPool, find_pool, names_in
from slipway.planning.hints import idle_note
from slipway.planning.kind import Template

NO_GPUS = "GPUs are asked for, but none is visible on this machine; running on the CPU"


@dataclass(frozen=True)
class GpuGrant:
    """The GPUs of one container."""

    asked: int = 0
    gpus: Sequence[Gpu] = ()
    vendor: str = NVIDIA

    @property
    def processes(self) -> int:
        """How many processes keep the GPUs busy. On the CPU, as many as there would be on a cluster."""
        return len(self.gpus) or self.asked or 1

    def variables(self, written: Mapping[str, str]) -> dict[str, str]:
        """The variables that confine a process to these GPUs. `written` are the container's own."""
        if not self.gpus:
            return {}
        names = [gpu.name for gpu in self.gpus]
        # HIP reads the second only if the first is empty, but some programs insist that the two agree.
        keys = (HIP_VARIABLE, CUDA_VARIABLE) if self.vendor == AMD else (CUDA_VARIABLE,)
        if own := [written[key] for key in keys if key in written]:
            # In a pod, these numbers count among the GPUs that it was given.
            by_number = {str(number): name for number, name in enumerate(names)}
            names = [by_number[number] for number in names_in(own[0]) if number in by_number]
        return dict.fromkeys(keys, ",".join(names))

    def notes(self, written: Mapping[str, str]) -> list[str]:
        """Say so if the container's own variable hides its GPUs by naming the machine's."""
        for key, value in self.variables(written).items():
            if not value and names_in(written.get(key, "")):
                return [
                    f"a container's own {key} leaves it no GPU, since it counts from 0 among those that it"
                    " was given; to choose among this machine's, set it for `slipway` itself"
                ]
        return []

    def engine_flags(self, engine: str) -> list[str]:
        """The flags of `podman run` or `docker run`. Inside, the GPUs are numbered from 0."""
        devices = [gpu.device for gpu in self.gpus]
        if not devices:
            return []
        if self.vendor == AMD:
            flags = [f"--device={device}" for device in ("/dev/kfd", *devices)]
            if engine == "podman":
                # A rootless container has the host's groups only in this way.
                return [*flags, "--group-add=keep-groups"]
            groups = {gpu.group for gpu in self.gpus if gpu.group is not None}
            return [*flags, *(f"--group-add={group}" for group in sorted(groups))]
        if engine == "podman":
            # SELinux would keep the container from opening the devices.
            return [*(f"--device=nvidia.com/gpu={each}" for each in devices), "--security-opt=label=disable"]
        # Docker reads this value as CSV, so the quotes are part of it.
        return [f'--gpus="device={",".join(devices)}"']


@dataclass(frozen=True)
class PodGpus:
    """The GPUs that one pod holds, from its start to its end."""

    held: Sequence[Gpu] = ()
    # By container, for those that ask.
    grants: Mapping[str, GpuGrant] = field(default_factory=dict)
    # What the user should know about how this differs from a cluster.
    notes: Sequence[str] = ()

    def of(self, container: Json) -> GpuGrant:
        return self.grants.get(container["name"], GpuGrant())


class GpuLender:
    """Keeps count of how many running pods hold each GPU."""

    def __init__(self, find: Callable[[], GpuPool] = find_pool) -> None:
        self._find = find
        self._holders: Counter[Gpu] = Counter()

    @cached_property
    def pool(self) -> GpuPool:
        """Found when it is first needed, since waking a driver can take seconds."""
        return self._find()

    def lend(self, spec: Json, templates: Sequence[Template] = ()) -> PodGpus:
        """Choose GPUs for a pod. `templates` are all those of its workload."""
        asked = requests(spec, _asked_by_idle_containers(templates))
        if not asked:
            return PodGpus()
        lent = share_out(spec, asked, self.pool, self._holders)
        self._holders.update(lent.held)
        return lent

    def take_back(self, lent: PodGpus) -> None:
        self._holders.subtract(lent.held)


def requests(spec: Json, for_idle_containers: int = 0) -> dict[str, int]:
    """How many GPUs each container needs, for those that need any.

    A container that only waits needs none. Its work is done in another pod, whose first container needs them.
    """
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    asked = {container["name"]: gpus_of(container) for container in containers if not idle_note(container)}
    if not any(map(idle_note, containers)):
        asked[containers[0]["name"]] += for_idle_containers
    return {name: count for name, count in asked.items() if count}


def _asked_by_idle_containers(templates: Sequence[Template]) -> int:
    return sum(
        template.replicas * gpus_of(container)
        for template in templates
        for container in template.spec["containers"]
        if idle_note(container)
    )


def share_out(spec: Json, asked: Mapping[str, int], pool: GpuPool, holders: Mapping[Gpu, int]) -> PodGpus:
    """Give a pod the GPUs that have the fewest holders, and divide them among its containers."""
    if not pool.gpus:
        return PodGpus(grants={name: GpuGrant(count) for name, count in asked.items()}, notes=[NO_GPUS])
    # An init container that is not a sidecar has ended before the next one starts, and leaves its GPUs to it.
    ending = {
        each["name"] for each in spec.get("initContainers", ()) if each.get("restartPolicy") != "Always"
    }
    needed = max(sum(count for name, count in asked.items() if name not in ending), *asked.values())
    held = sorted(pool.gpus, key=lambda gpu: holders.get(gpu, 0))[:needed]

    grants = {}
    next_free = 0
    for name, count in asked.items():
        first = 0 if name in ending else next_free
        gpus = [held[(first + step) % len(held)] for step in range(min(count, len(held)))]
        grants[name] = GpuGrant(count, gpus, pool.vendor)
        if name not in ending:
            next_free += count

    notes = []
    visible = f"this machine shows {len(pool.gpus)}"
    if needed > len(held):
        notes.append(f"a replica asks for {needed} GPUs, but {visible}; it gets no more than that")
    if any(holders.get(gpu) for gpu in held):
        notes.append(
            f"replicas share GPUs, since they ask for more and {visible}; NCCL refuses two ranks on one GPU,"
            " so run fewer replicas, or use the gloo backend"
        )
    return PodGpus(held, grants, notes)
